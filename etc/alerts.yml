groups:
  - name: capacity-reporter
    rules:
      - alert: CapacityReportStale
        expr: capacity_reporter_pool_report_age_seconds > 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The count of pool {{ $labels.pool }} is old, and will expire. Read the reporter's log."

      - alert: CapacityReportsNotPublished
        expr: capacity_reporter_publish_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No report reaches the message broker. Run `capacity-reporter check`."

      - alert: CapacityReporterAbsent
        expr: absent(capacity_reporter_faults)
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "No reporter is being scraped. Start it, or set metrics_port."

      # 1 would be a pool that is just full once every image is written to its end. Set the
      # over-subscription that you accept.
      - alert: PoolOverPromised
        expr: max by (fsid, pool) (capacity_reporter_pool_virtual_usage_ratio) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has promised {{ $value | humanize }} times its room. Add capacity."

      - alert: CapacityReporterThrottled
        expr: rate(capacity_reporter_cpu_throttled_seconds_total[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A CPU limit holds the reporter back. Raise CPUQuota."
