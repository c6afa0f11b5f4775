# On top of compose.yaml: the server on all of the host's NVIDIA GPUs.
services:
  fuseline:
    image: fuseline
    build: {target: gpu}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
