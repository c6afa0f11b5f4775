{{/* Short enough for a Service's name to end in -headless. */}}
{{- define "fuseline.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (regexMatch "^([a-z].*)?fuseline" $name) }}{{ $name = print "fuseline-" $name }}{{ end -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "fuseline.selector" -}}
app.kubernetes.io/name: fuseline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fuseline.labels" -}}
{{ include "fuseline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* It ends in the labels, so that more may follow. */}}
{{- define "fuseline.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "fuseline.labels" . | nindent 2 }}
{{- end }}

{{/* The label that tells this release's series from those of others. */}}
{{- define "fuseline.job" -}}
{{ .Release.Namespace }}/{{ include "fuseline.name" . }}
{{- end }}

{{- define "fuseline.devices" -}}
{{ if .Values.gpu.count }}gpu{{ else }}cpu{{ end }}
{{- end }}

{{- define "fuseline.appProtocol" -}}
{{ if .Values.tls.secret }}https{{ else }}kubernetes.io/h2c{{ end }}
{{- end }}
