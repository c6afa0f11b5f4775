{{- /* What the schema could not say in words that help. This file renders nothing. */ -}}
{{- with .Values }}

{{- if not .image.repository }}
{{- fail "Set image.repository to where you pushed the image." }}
{{- end }}

{{- $guarded := or .tokens.secret .tls.clientCaSecret }}
{{- if not (or $guarded .allowUnauthenticated) }}
{{- fail "Any pod could use this server. Set tokens.secret or tls.clientCaSecret; or allowUnauthenticated=true, if something else guards it." }}
{{- end }}
{{- if and $guarded .allowUnauthenticated }}
{{- fail "allowUnauthenticated contradicts tokens.secret and tls.clientCaSecret. Set one or the other." }}
{{- end }}
{{- if and .tls.clientCaSecret (not .tls.secret) }}
{{- fail "tls.clientCaSecret needs tls.secret, the server's own certificate." }}
{{- end }}
{{- if and (ne .service.type "ClusterIP") (not (and $guarded .tls.secret)) }}
{{- fail (printf "A %s is reached from outside the cluster, so it needs tls.secret, and tokens.secret or tls.clientCaSecret." .service.type) }}
{{- end }}

{{- $owners := dict
  "listen" "service" "metrics" "monitoring" "devices" "gpu" "models" "models.volume"
  "kernel-cache" "kernelCache.volume" "tokens" "tokens.secret" "tls-cert" "tls.secret"
  "tls-key" "tls.secret" "tls-client-ca" "tls.clientCaSecret"
  "allow-unauthenticated" "allowUnauthenticated" "shutdown-grace" "shutdown.graceSeconds"
  "shutdown-timeout" "shutdown.timeoutSeconds" }}
{{- range $flag, $_ := .flags }}
{{- with get $owners $flag }}
{{- fail (printf "The chart sets flags.%s itself. Use %s." $flag .) }}
{{- end }}
{{- end }}
{{- if and (not .models.volume) (or .models.subPath .flags.precision) }}
{{- fail "models.subPath and flags.precision need models.volume." }}
{{- end }}

{{- if and .autoscaling.enabled (not .monitoring.enabled) }}
{{- fail "autoscaling needs monitoring.enabled, whose rules record the queue time." }}
{{- end }}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end }}

{{- end }}
