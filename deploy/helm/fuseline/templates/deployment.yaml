{{- $secrets := dict "tls" .Values.tls.secret "client-ca" .Values.tls.clientCaSecret "tokens" .Values.tokens.secret -}}
{{- $resources := deepCopy .Values.resources -}}
{{- $tolerations := .Values.tolerations -}}
{{- with .Values.gpu }}
{{- if .count }}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict .resource .count)) }}
{{- $tolerations = append $tolerations (dict "key" .resource "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fuseline.name" . }}
  {{- include "fuseline.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels:
      {{- include "fuseline.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "fuseline.labels" . | fromYaml) .Values.podLabels | toJson }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      # After its timeout the server takes up to two seconds to answer what is left.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.graceSeconds .Values.shutdown.timeoutSeconds 2 }}
      automountServiceAccountToken: false
      # Their variables would start with FUSELINE_, as the server's own do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "serviceAccountName" "priorityClassName" "runtimeClassName" "nodeSelector" "affinity" "initContainers" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with $tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "fuseline.selector" . | nindent 14 }}
      containers:
        - name: fuseline
          {{- $tag := .Values.image.tag | default (printf "%s-%s" .Chart.AppVersion (include "fuseline.devices" .)) }}
          image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --listen=0.0.0.0:8001
            - --metrics=0.0.0.0:8002
            - --devices={{ include "fuseline.devices" . }}
            - --kernel-cache=/var/cache/fuseline
            - --shutdown-grace={{ .Values.shutdown.graceSeconds }}
            - --shutdown-timeout={{ .Values.shutdown.timeoutSeconds }}
            {{- if .Values.models.volume }}
            - --models=/models
            {{- end }}
            {{- if .Values.tls.secret }}
            - --tls-cert=/etc/fuseline/tls/tls.crt
            - --tls-key=/etc/fuseline/tls/tls.key
            {{- end }}
            {{- if .Values.tls.clientCaSecret }}
            - --tls-client-ca=/etc/fuseline/client-ca/ca.crt
            {{- end }}
            {{- if .Values.tokens.secret }}
            - --tokens=/etc/fuseline/tokens/tokens
            {{- end }}
            {{- if .Values.allowUnauthenticated }}
            - --allow-unauthenticated
            {{- end }}
            {{- range $flag, $value := .Values.flags }}
            {{- /* As JSON, since Helm would print a million as 1e+06. */}}
            - {{ printf "--%s=%s" $flag (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The kubelet's gRPC probes cannot speak TLS, and this port never needs it. The server
          # opens it once its devices are set up, and is live while its models load.
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{ toJson $resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/fuseline}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.models.volume }}
            - name: models
              mountPath: /models
              readOnly: true
              {{- with .Values.models.subPath }}
              subPath: {{ quote . }}
              {{- end }}
            {{- end }}
            {{- /* Whole folders, since a file that is mounted by subPath is never renewed. */}}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/fuseline/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: cache
          {{- .Values.kernelCache.volume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        # The CPU device runs its kernels from here.
        - name: tmp
          emptyDir: {}
        {{- with .Values.models.volume }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- /* With the keys named, a secret that lacks one is reported in the pod's events. */}}
        {{- $keys := dict "tls" (list "tls.crt" "tls.key") "client-ca" (list "ca.crt") "tokens" (list "tokens") }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret:
            secretName: {{ quote $secret }}
            defaultMode: 288  # 0440
            items:
              {{- range get $keys $name }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- end }}
        {{- end }}
