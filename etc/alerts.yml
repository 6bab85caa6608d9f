groups:
  - name: capacity-reporter
    rules:
      - alert: CapacityReportStale
        expr: capacity_reporter_pool_report_age_seconds > 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has not been counted for over 2 minutes. Read the reporter's log."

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
          summary: "Prometheus scrapes no reporter. Start the reporter, or set metrics_port."

      - alert: CapacityReporterFault
        expr: capacity_reporter_faults > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The reporter cannot read a cluster, a backend or a pool. Run `capacity-reporter check`."

      - alert: CapacityReporterThrottled
        expr: rate(capacity_reporter_cpu_throttled_seconds_total[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A CPU limit slows the reporter down. Raise CPUQuota."

      # The rules below drop `instance`, so two reporters of one pool raise one alert.
      - alert: PoolCountIncomplete
        expr: max by (fsid, pool) (capacity_reporter_pool_complete) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some images on the disks of pool {{ $labels.pool }} are not counted, so its ratios may be too low. Run `capacity-reporter scan`."

      - alert: PoolOverPromised
        expr: |
          max by (fsid, pool) (capacity_reporter_pool_virtual_usage_ratio)
            > min by (fsid, pool) (capacity_reporter_pool_allowed_ratio)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has provisioned {{ $value | humanize }} times its capacity, more than max_over_subscription_ratio allows. Add capacity, or move volumes."

      # 0.85 is where Ceph itself calls an OSD nearly full.
      - alert: PoolWrittenNearQuota
        expr: |
          max by (fsid, pool) (capacity_reporter_pool_stored_bytes / capacity_reporter_pool_quota_bytes)
            > 0.85
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has written {{ $value | humanizePercentage }} of its quota. Ceph stops all writes at 100%. Raise the quota, or move volumes."
