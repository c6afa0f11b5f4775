apiVersion: v2
name: fuseline
description: A gRPC server that runs ONNX models, fused graphs and tensor operations on GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
