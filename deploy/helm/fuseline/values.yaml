# An install needs `image.repository`, and one of `tokens.secret`, `tls.clientCaSecret` and
# `allowUnauthenticated`.

image:
  # Where you pushed the image.
  repository: ""
  # By default VERSION-gpu, or VERSION-cpu if gpu.count is 0.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of secrets.
  pullSecrets: []

# Not used with autoscaling.
replicas: 1

gpu:
  # For each replica. With 0 the server runs on the CPU; otherwise it never does.
  count: 1
  resource: nvidia.com/gpu

# Secrets are in the release's namespace. The server follows changes to them without a restart.
tokens:
  # A secret whose key `tokens` is the server's token file.
  secret: ""
tls:
  # A secret with `tls.crt` and `tls.key`.
  secret: ""
  # A secret with `ca.crt`. Each client then needs a certificate that it signed.
  clientCaSecret: ""
# Serve every pod that can connect, as where a service mesh is the guard.
allowUnauthenticated: false

models:
  # The source of the model folder, such as `persistentVolumeClaim: {claimName: models}`. Without
  # one the server runs graphs and operations only.
  volume: {}
  subPath: ""
# They can fill the volume `models`, if it is an emptyDir.
initContainers: []

kernelCache:
  # By default an emptyDir. With a volume that outlasts the pod, a new replica compiles nothing.
  volume: {}

# The server's other flags, without their dashes. These three limits fit `resources`.
flags:
  log-format: json
  max-message-bytes: 512MiB
  max-queued-bytes: 512MiB
  max-graph-bytes: 1GiB

# The GPUs are added to the limits. There is no CPU limit, since throttling stalls whole batches.
resources:
  requests:
    cpu: 2
    memory: 8Gi
  limits:
    memory: 8Gi

# The pod's grace period follows from these.
shutdown:
  # How long a replica serves on while balancers forget it.
  graceSeconds: 5
  # How long it then waits for the calls that it took.
  timeoutSeconds: 25

# A new replica is ready before an old one stops, which takes spare GPUs. Without any, swap the two.
rollingUpdate:
  maxSurge: 1
  maxUnavailable: 0

disruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 8001
  annotations: {}

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
  enabled: false
  # For both: those that your Prometheus selects, such as `release: kube-prometheus-stack`.
  labels: {}
  # A ConfigMap for Grafana's sidecar. One release's dashboard shows all releases.
  dashboard: false

# Needs `monitoring.enabled`, and the Prometheus Adapter with ../prometheus-adapter.yaml.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  # The mean time that a request waits for its batch to start.
  queueMilliseconds: 50

podAnnotations: {}
podLabels: {}
serviceAccountName: ""
priorityClassName: ""
runtimeClassName: ""
nodeSelector: {}
affinity: {}
# A taint named for gpu.resource is tolerated already.
tolerations: []
