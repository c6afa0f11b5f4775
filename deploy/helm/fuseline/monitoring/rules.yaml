# For Compose and for the chart. Every selector must name the job just as these do, since the chart
# puts its release's job in that place.
groups:
  - name: fuseline
    rules:
      # What the alerts, the dashboard and the autoscaler share.

      # Probes and metadata are left out, so that they dilute no share.
      - record: job_code:fuseline_requests:rate1m
        expr: |
          sum by (namespace, job, code) (rate(
            fuseline_requests_total{job="fuseline", method=~"Execute|ModelInfer|ModelStreamInfer"}[1m]
          ))

      - record: job:fuseline_requests:rate1m
        expr: sum without (code) (job_code:fuseline_requests:rate1m{job="fuseline"})

      # A code has no series until it first occurs, and an idle server has no shares: hence `or`.
      - record: job:fuseline_requests_failed:ratio1m
        expr: |
          sum without (code) (
            job_code:fuseline_requests:rate1m{job="fuseline", code=~"INTERNAL|UNAVAILABLE|UNKNOWN"}
          ) / (job:fuseline_requests:rate1m{job="fuseline"} > 0)
          or 0 * job:fuseline_requests:rate1m{job="fuseline"}

      - record: job:fuseline_requests_shed:ratio1m
        expr: |
          sum without (code) (
            job_code:fuseline_requests:rate1m{job="fuseline", code=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}
          ) / (job:fuseline_requests:rate1m{job="fuseline"} > 0)
          or 0 * job:fuseline_requests:rate1m{job="fuseline"}

      - record: job:fuseline_requests_denied:ratio1m
        expr: |
          sum without (code) (
            job_code:fuseline_requests:rate1m{job="fuseline", code=~"UNAUTHENTICATED|PERMISSION_DENIED"}
          ) / (job:fuseline_requests:rate1m{job="fuseline"} > 0)
          or 0 * job:fuseline_requests:rate1m{job="fuseline"}

      # 0 for an idle replica. Without a number, the autoscaler would never remove it.
      - record: instance:fuseline_queue_seconds:mean1m
        expr: |
          rate(fuseline_queue_duration_seconds_sum{job="fuseline"}[1m])
            / (rate(fuseline_queue_duration_seconds_count{job="fuseline"}[1m]) > 0)
          or rate(fuseline_queue_duration_seconds_count{job="fuseline"}[1m])

      - record: instance_device:fuseline_evictions:rate5m
        expr: rate(fuseline_evictions_total{job="fuseline"}[5m])

      - alert: FuselineDown
        expr: absent(up{job="fuseline"}) or max by (namespace, job) (up{job="fuseline"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} answers.
          action: A server that cannot start says why in the last line of its log.

      - alert: FuselineReplicaDown
        expr: up{job="fuseline"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Read its log, and see whether it was killed for its memory.

      - alert: FuselineDeviceUnhealthy
        expr: fuseline_device_healthy{job="fuseline"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Device {{ $labels.device }} of {{ $labels.instance }} is lost or hangs.
          action: Restart the server. If that does not help, take its host out of service.

      - alert: FuselineDeviceFailed
        expr: increase(fuseline_device_failures_total{job="fuseline"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Device {{ $labels.device }} of {{ $labels.instance }} was lost or hung.
          action: Look for the driver's errors in the host's kernel log.

      - alert: FuselineModelFailed
        expr: fuseline_models_failed{job="fuseline"} > 0
        labels: {severity: warning}
        annotations:
          summary: A model failed to load on {{ $labels.instance }}.
          action: "`fuseline models` says which and why. Mend and load it again, or unload it."

      - alert: FuselineRequestsFailing
        expr: job:fuseline_requests_failed:ratio1m{job="fuseline"} > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} fail."
          action: The log says why. UNAVAILABLE may be a model that failed to load, or a full queue.

      - alert: FuselineRequestsShed
        expr: job:fuseline_requests_shed:ratio1m{job="fuseline"} > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has no room or time for {{ $value | humanizePercentage }} of its requests."
          action: Add replicas, or raise the limit that the log names.

      - alert: FuselineRequestsDenied
        expr: job:fuseline_requests_denied:ratio1m{job="fuseline"} > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} lack a valid token."
          action: The log names the callers. One may have missed a change of tokens.

      - alert: FuselineQueueSlow
        expr: instance:fuseline_queue_seconds:mean1m{job="fuseline"} > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests wait {{ $value | humanizeDuration }} at {{ $labels.instance }}.
          action: Add replicas, unless the others are idle; then have the clients balance their calls.

      - alert: FuselineMemoryShort
        expr: instance_device:fuseline_evictions:rate5m{job="fuseline"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Device {{ $labels.device }} of {{ $labels.instance }} keeps evicting models.
          action: Spread the models over more deployments, or raise --max-device-memory.
