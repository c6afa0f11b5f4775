# One address, which balances connections.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fuseline.name" . }}
  {{- include "fuseline.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "fuseline.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      appProtocol: {{ include "fuseline.appProtocol" . }}
---
# Each ready replica's address, for clients that balance calls. Only this one has the metrics port,
# which has no guard and so must not reach a load balancer.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fuseline.name" . }}-headless
  {{- include "fuseline.metadata" . | nindent 2 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector:
    {{- include "fuseline.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: {{ include "fuseline.appProtocol" . }}
    - name: metrics
      port: 8002
      targetPort: metrics
      appProtocol: http
