{{- if .Values.monitoring.dashboard -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fuseline.name" . }}-dashboard
  {{- include "fuseline.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  fuseline.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
