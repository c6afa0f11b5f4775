# For `promtool test rules`. Each alert is quiet, fires, and ends.
rule_files: [../../deploy/helm/fuseline/monitoring/rules.yaml]
evaluation_interval: 30s

tests:
  - name: One replica is down, and then both
    interval: 30s
    input_series:
      - series: up{job="fuseline", instance="a"}
        values: 1x2 0x30 1x10
      - series: up{job="fuseline", instance="b"}
        values: 1x20 0x10 1x12
    alert_rule_test:
      - {eval_time: 6m, alertname: FuselineReplicaDown}
      - eval_time: 7m
        alertname: FuselineReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: fuseline, instance: a}
            exp_annotations:
              summary: a does not answer.
              action: Read its log, and see whether it was killed for its memory.
      - {eval_time: 12m, alertname: FuselineDown}
      - eval_time: 13m
        alertname: FuselineDown
        exp_alerts:
          - exp_labels: {severity: critical, job: fuseline}
            exp_annotations:
              summary: No replica of fuseline answers.
              action: A server that cannot start says why in the last line of its log.
      - {eval_time: 16m, alertname: FuselineDown}
      - {eval_time: 17m, alertname: FuselineReplicaDown}

  - name: There are no replicas to scrape
    interval: 30s
    input_series:
      - series: up{job="other", instance="a"}
        values: 1x10
    alert_rule_test:
      - eval_time: 3m
        alertname: FuselineDown
        exp_alerts:
          - exp_labels: {severity: critical, job: fuseline}
            exp_annotations:
              summary: No replica of fuseline answers.
              action: A server that cannot start says why in the last line of its log.

  - name: A model fails to load, and is mended
    interval: 30s
    input_series:
      - series: fuseline_models_failed{job="fuseline", instance="a"}
        values: 0 0 1 1 0
    alert_rule_test:
      - {eval_time: 30s, alertname: FuselineModelFailed}
      - eval_time: 1m
        alertname: FuselineModelFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: fuseline, instance: a}
            exp_annotations:
              summary: A model failed to load on a.
              action: "`fuseline models` says which and why. Mend and load it again, or unload it."
      - {eval_time: 2m, alertname: FuselineModelFailed}

  - name: A device is rebuilt at once, and later stays lost
    interval: 30s
    input_series:
      - series: fuseline_device_healthy{job="fuseline", instance="a", device="0"}
        values: 1 1 0 1x40 0x5 1x10
      - series: fuseline_device_failures_total{job="fuseline", instance="a", device="0"}
        values: 0 0 1x41 2x16
    alert_rule_test:
      - {eval_time: 30s, alertname: FuselineDeviceFailed}
      - {eval_time: 1m, alertname: FuselineDeviceUnhealthy}
      - eval_time: 2m
        alertname: FuselineDeviceFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: fuseline, instance: a, device: "0"}
            exp_annotations:
              summary: Device 0 of a was lost or hung.
              action: Look for the driver's errors in the host's kernel log.
      - {eval_time: 17m, alertname: FuselineDeviceFailed}
      - eval_time: 24m
        alertname: FuselineDeviceUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, job: fuseline, instance: a, device: "0"}
            exp_annotations:
              summary: Device 0 of a is lost or hangs.
              action: Restart the server. If that does not help, take its host out of service.
      - {eval_time: 26m, alertname: FuselineDeviceUnhealthy}

  - name: Failures count over all replicas, and probes do not dilute them
    interval: 30s
    input_series:
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="OK"}
        values: 0+900x40
      - series: fuseline_requests_total{job="fuseline", instance="a", method="ServerReady", code="OK"}
        values: 0+90000x40
      - series: fuseline_requests_total{job="fuseline", instance="b", method="ModelInfer", code="INTERNAL"}
        values: 0+100x20 2000x20
    alert_rule_test:
      - {eval_time: 5m, alertname: FuselineRequestsFailing}
      - eval_time: 7m
        alertname: FuselineRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: fuseline}
            exp_annotations:
              summary: 10% of the requests to fuseline fail.
              action: The log says why. UNAVAILABLE may be a model that failed to load, or a full queue.
      - {eval_time: 12m, alertname: FuselineRequestsFailing}

  - name: The callers' mistakes, rare failures and a restart raise nothing
    interval: 30s
    input_series:
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="OK"}
        values: 0+1000x15 0+1000x15
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="INVALID_ARGUMENT"}
        values: 0+1000x15 0+1000x15
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="NOT_FOUND"}
        values: 0+1000x15 0+1000x15
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="UNAVAILABLE"}
        values: 0+10x15 0+10x15
    alert_rule_test:
      - {eval_time: 14m, alertname: FuselineRequestsFailing}
      - {eval_time: 14m, alertname: FuselineRequestsShed}
      - {eval_time: 14m, alertname: FuselineRequestsDenied}

  - name: Requests are shed and denied
    interval: 30s
    input_series:
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="OK"}
        values: 0+500x40
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="RESOURCE_EXHAUSTED"}
        values: 0+100x30 3000x10
      - series: fuseline_requests_total{job="fuseline", instance="a", method="ModelStreamInfer", code="DEADLINE_EXCEEDED"}
        values: 0+100x30 3000x10
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="UNAUTHENTICATED"}
        values: 0+300x30 9000x10
    alert_rule_test:
      - {eval_time: 10m, alertname: FuselineRequestsShed}
      - {eval_time: 10m, alertname: FuselineRequestsDenied}
      - {eval_time: 12m, alertname: FuselineRequestsFailing}
      - eval_time: 12m
        alertname: FuselineRequestsShed
        exp_alerts:
          - exp_labels: {severity: warning, job: fuseline}
            exp_annotations:
              summary: fuseline has no room or time for 20% of its requests.
              action: Add replicas, or raise the limit that the log names.
      - eval_time: 12m
        alertname: FuselineRequestsDenied
        exp_alerts:
          - exp_labels: {severity: warning, job: fuseline}
            exp_annotations:
              summary: 30% of the requests to fuseline lack a valid token.
              action: The log names the callers. One may have missed a change of tokens.
      - {eval_time: 17m, alertname: FuselineRequestsShed}
      - {eval_time: 17m, alertname: FuselineRequestsDenied}

  - name: One replica's queue is slow, and then idle
    interval: 30s
    input_series:
      - series: fuseline_queue_duration_seconds_sum{job="fuseline", instance="a"}
        values: 0+60x30 1800x10
      - series: fuseline_queue_duration_seconds_count{job="fuseline", instance="a"}
        values: 0+120x30 3600x10
      - series: fuseline_queue_duration_seconds_sum{job="fuseline", instance="b"}
        values: 0+60x40
      - series: fuseline_queue_duration_seconds_count{job="fuseline", instance="b"}
        values: 0+60000x40
      - series: fuseline_requests_total{job="fuseline", instance="a", method="Execute", code="OK"}
        values: 0+120x30 3600x10
    alert_rule_test:
      - {eval_time: 10m, alertname: FuselineQueueSlow}
      - eval_time: 12m
        alertname: FuselineQueueSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: fuseline, instance: a}
            exp_annotations:
              summary: Requests wait 500ms at a.
              action: Add replicas, unless the others are idle; then have the clients balance their calls.
      - {eval_time: 17m, alertname: FuselineQueueSlow}
    promql_expr_test:
      - eval_time: 17m
        expr: sum(instance:fuseline_queue_seconds:mean1m{instance="a"})
        exp_samples: [{labels: '{}', value: 0}]
      - eval_time: 17m
        expr: sum(job:fuseline_requests_failed:ratio1m)
        exp_samples: [{labels: '{}', value: 0}]

  - name: A device evicts once, and later all the time
    interval: 30s
    input_series:
      - series: fuseline_evictions_total{job="fuseline", instance="a", device="0"}
        values: 0 1x39 2+1x40 42x20
    alert_rule_test:
      - {eval_time: 16m, alertname: FuselineMemoryShort}
      - {eval_time: 34m, alertname: FuselineMemoryShort}
      - eval_time: 37m
        alertname: FuselineMemoryShort
        exp_alerts:
          - exp_labels: {severity: warning, job: fuseline, instance: a, device: "0"}
            exp_annotations:
              summary: Device 0 of a keeps evicting models.
              action: Spread the models over more deployments, or raise --max-device-memory.
      - {eval_time: 47m, alertname: FuselineMemoryShort}
