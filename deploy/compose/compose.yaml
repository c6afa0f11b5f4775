# The server on the CPU, with Prometheus and Grafana. compose.gpu.yaml moves it to the GPUs.
# Nothing here asks for a password, so every port is published on loopback alone.
name: fuseline

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  fuseline:
    <<: *confined
    image: fuseline:cpu
    pull_policy: build
    build: {context: ../.., target: cpu}
    environment:
      FUSELINE_MODELS: /models
      FUSELINE_ALLOW_UNAUTHENTICATED: "1"
    ports: ["127.0.0.1:8001:8001", "127.0.0.1:8002:8002"]
    volumes:
      - type: bind
        source: ${MODELS:-../../demo}
        target: /models
        read_only: true
        # A misspelt folder is an error, and not an empty one.
        bind: {create_host_path: false}
      - kernels:/var/cache/fuseline
    # The CPU device runs its kernels from here.
    tmpfs: ["/tmp:exec"]
    # The server's drain. Docker's own ten seconds would cut it short.
    stop_grace_period: 30s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../helm/fuseline/monitoring/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      # Anyone may look, and nobody may log in with the default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fuseline.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/fuseline.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/fuseline.yaml:ro
      - ../helm/fuseline/monitoring/dashboard.json:/etc/grafana/dashboards/fuseline.json:ro
      - grafana:/var/lib/grafana
    tmpfs: [/tmp]

volumes:
  kernels:
  prometheus:
  grafana:
