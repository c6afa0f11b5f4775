# Fuseline as a KServe runtime, for gRPC. Set `image` to where you pushed it.
#
# It holds no guard, and the server does not start without one. Each InferenceService gives it
# tokens, as inference-service.yaml does, or sets FUSELINE_ALLOW_UNAUTHENTICATED.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: fuseline
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  # Never chosen unasked, since it has no REST API for those who expect one.
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
    - {name: fuseline, version: "1", autoSelect: false}
  protocolVersions: [grpc-v2]
  containers:
    - name: kserve-container
      image: fuseline:0.1.0-gpu
      args:
        - --listen=0.0.0.0:8001
        - --metrics=0.0.0.0:8002
        - --models=/mnt/models
        - --kernel-cache=/var/cache/fuseline
      # As variables, which an InferenceService's own replace. The limits fit `resources`.
      env:
        - {name: FUSELINE_LOG_FORMAT, value: json}
        - {name: FUSELINE_MAX_MESSAGE_BYTES, value: 512MiB}
        - {name: FUSELINE_MAX_QUEUED_BYTES, value: 512MiB}
        - {name: FUSELINE_MAX_GRAPH_BYTES, value: 1GiB}
      # Knative takes one port, and this name makes it speak HTTP/2.
      ports:
        - {name: h2c, containerPort: 8001, protocol: TCP}
      readinessProbe:
        httpGet: {path: /readyz, port: 8002}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 2
      livenessProbe:
        httpGet: {path: /livez, port: 8002}
        initialDelaySeconds: 60
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 3
      resources:
        requests: {cpu: "2", memory: 8Gi}
        limits: {cpu: "8", memory: 8Gi, nvidia.com/gpu: "1"}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: cache, mountPath: /var/cache/fuseline}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: cache, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
