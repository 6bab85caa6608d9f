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
          summary: "The reporter cannot read a cluster, a backend or a pool, or cannot publish. Run `capacity-reporter check`."

      - alert: CapacityReporterThrottled
        expr: rate(capacity_reporter_cpu_throttled_seconds_total[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A CPU limit slows the reporter down. Raise CPUQuota."

      - alert: SchedulerFallenBack
        expr: max by (scheduler) (capacity_reporter_scheduler_fallback_backends) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The scheduler on {{ $labels.scheduler }} has no fresh report for some backends, and so goes by Cinder's own numbers. Run `capacity-reporter check`."

      # The rules below drop `instance`, so two reporters of one pool raise one alert.
      - alert: PoolCountIncomplete
        expr: max by (fsid, pool) (capacity_reporter_pool_complete) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some images that may keep their data on the disks of pool {{ $labels.pool }} are not counted, so its ratios may be too low. Run `capacity-reporter scan`."

      - alert: PoolOverPromised
        expr: |
          max by (fsid, pool) (capacity_reporter_pool_virtual_usage_ratio)
            > min by (fsid, pool) (capacity_reporter_pool_allowed_ratio)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has provisioned {{ $value | humanize }} times its capacity, counting every pool on its disks. That is above max_over_subscription_ratio, which only VirtualUsageFilter enforces in this way. Add capacity, or move volumes."

      - alert: PoolWrittenNearQuota
        expr: |
          max by (fsid, pool) (capacity_reporter_pool_quota_used_bytes / capacity_reporter_pool_quota_bytes)
            >= on (fsid) group_left () min by (fsid) (capacity_reporter_nearfull_ratio)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has used {{ $value | humanizePercentage }} of its quota. Ceph stops all writes at 100%. Delete data, move volumes, or raise the quota if the disks have room."
          runbook: docs/filling-up.md

      # Every nearly full pool, except one that only its quota makes so: the alert above has that.
      - alert: PoolNearlyFull
        expr: |
          max by (fsid, pool) (capacity_reporter_pool_fullest_osd_use)
            and max by (fsid, pool) (capacity_reporter_pool_nearly_full) == 1
            unless (
              max by (fsid, pool) (capacity_reporter_pool_quota_used_bytes / capacity_reporter_pool_quota_bytes)
                >= on (fsid) group_left () min by (fsid) (capacity_reporter_nearfull_ratio)
              and max by (fsid, pool) (capacity_reporter_pool_fullest_osd_use)
                < on (fsid) group_left () min by (fsid) (capacity_reporter_nearfull_ratio)
            )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} is nearly full, and its fullest OSD is at {{ $value | humanizePercentage }}. `capacity-reporter report` names the disks, and gives the steps."
          runbook: docs/filling-up.md

      # These two need recording-rules.yml. At 0 days, the alerts above take over.
      - alert: PoolNearlyFullSoon
        expr: pool:capacity_reporter_days_until_nearfull:deriv7d > 0 < 30
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "At the last week's rate of writing, pool {{ $labels.pool }} is nearly full in {{ $value | printf \"%.0f\" }} days. `capacity-reporter report` gives the steps."
          runbook: docs/filling-up.md

      - alert: PoolFullSoon
        expr: pool:capacity_reporter_days_until_full:deriv7d > 0 < 30
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "At the last week's rate of writing, Ceph stops all writes to pool {{ $labels.pool }} in {{ $value | printf \"%.0f\" }} days. `capacity-reporter report` gives the steps."
          runbook: docs/filling-up.md

      # The rest need `capacity-reporter monitor`. There is one for each set of disks.
      - alert: DisksUnrecoverable
        expr: min by (fsid, disks) (capacity_reporter_disks_recoverable_bytes) < 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The disks {{ $labels.disks }} are too full for Ceph to recover from the worst loss. `capacity-reporter report` gives the steps."
          runbook: docs/filling-up.md

      # It fires at once, and stays for 15 minutes. Disks that are nearly full count until full.
      # The writer is no label, or each new one would be a new alert.
      - alert: DisksFillingFast
        expr: |
          min by (fsid, disks) (min_over_time(capacity_reporter_disks_until_nearfull_seconds[15m]) > 0 < 6 * 3600)
            or min by (fsid, disks) (min_over_time(capacity_reporter_disks_until_full_seconds[15m]) < 6 * 3600)
        labels: {severity: critical}
        annotations:
          summary: >-
            At this pace the disks {{ $labels.disks }} are nearly full, or full, in {{ $value | humanizeDuration }}.
            {{- range printf "topk(1, max_over_time(capacity_reporter_image_growth_bytes_per_second{fsid=%q,disks=%q}[15m]))" $labels.fsid $labels.disks | query }}
            The fastest is {{ or .Labels.owner .Labels.image }}{{ with .Labels.server }}, on server {{ . }}{{ end }}{{ with .Labels.project }}, of project {{ . }}{{ end }}, at {{ .Value | humanize1024 }}B/s.
            {{- end }}
            `capacity-reporter top` gives the command that slows a writer.
          runbook: docs/filling-up.md

      - alert: DisksNearlyFullSoon
        expr: |
          (min by (fsid, disks) (capacity_reporter_disks_nearfull_timestamp_seconds{bound="earliest"}) - time()) / 86400 < 90
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "At the earliest, the disks {{ $labels.disks }} are nearly full in {{ $value | printf \"%.0f\" }} days. The monitor's page gives the steps, and what to buy."
          runbook: docs/filling-up.md

      # Also for a monitor that was scraped in the last day, and is gone.
      - alert: CapacitySurveyStale
        expr: |
          max by (job) (capacity_reporter_survey_age_seconds) > 1800
            or (max by (job) (max_over_time(capacity_reporter_survey_complete[1d])) unless max by (job) (capacity_reporter_survey_complete))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The monitor has not surveyed the disks lately, so no alert on them can be trusted. Read its log."

      - alert: CapacityMonitorFault
        expr: capacity_reporter_monitor_fault > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The monitor has a fault with {{ $labels.source }}, so some of what it says is old. Read its log."
