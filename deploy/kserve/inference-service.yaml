# Serves the model folder in the claim `models` on one GPU, to callers with a token from the secret
# `fuseline-tokens`. Models keep the names that they have in the folder.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: models
spec:
  predictor:
    model:
      runtime: fuseline
      modelFormat: {name: onnx}
      protocolVersion: grpc-v2
      storageUri: pvc://models/
      env:
        - {name: FUSELINE_TOKENS, value: /etc/fuseline/tokens/tokens}
      volumeMounts:
        - {name: tokens, mountPath: /etc/fuseline/tokens, readOnly: true}
    volumes:
      - name: tokens
        secret: {secretName: fuseline-tokens}
