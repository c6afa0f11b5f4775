# Values for the Prometheus Adapter's chart, which give the autoscaler each pod's queue time.
rules:
  custom:
    - seriesQuery: instance:fuseline_queue_seconds:mean1m{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        matches: ^.*$
        as: fuseline_queue_seconds
      metricsQuery: max by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
