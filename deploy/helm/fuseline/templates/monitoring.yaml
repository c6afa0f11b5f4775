{{- if .Values.monitoring.enabled }}
{{- $labels := merge (dict) .Values.monitoring.labels (include "fuseline.labels" . | fromYaml) -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "fuseline.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      {{- include "fuseline.selector" . | nindent 6 }}
      app.kubernetes.io/component: headless
  endpoints:
    - port: metrics
      # The rules take rates over a minute.
      interval: 15s
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ include "fuseline.job" . | quote }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "fuseline.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- $job := printf "job=%q" (include "fuseline.job" .) }}
  {{- .Files.Get "monitoring/rules.yaml" | replace `job="fuseline"` $job | fromYaml | toYaml | nindent 2 }}
{{- end }}
