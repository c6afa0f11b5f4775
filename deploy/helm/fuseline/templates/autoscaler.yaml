{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "fuseline.name" . }}
  {{- include "fuseline.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "fuseline.name" . }}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  # Not the devices' busy time: batches shrink with the load, so a device is nearly always busy long
  # before it is full.
  metrics:
    - type: Pods
      pods:
        metric: {name: fuseline_queue_seconds}
        target:
          type: AverageValue
          averageValue: {{ int .Values.autoscaling.queueMilliseconds }}m
  # Queue time is far from proportional to load: it stays near zero and then soars. So it gives the
  # direction, and these give the steps.
  behavior:
    scaleUp:
      # Longer than the metric's minute, so that one wait for a compiler adds no replica.
      stabilizationWindowSeconds: 90
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
        - {type: Percent, value: 50, periodSeconds: 60}
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
{{- end }}
