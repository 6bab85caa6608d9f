# For each alert, one series makes it fire and one does not.
rule_files: [../../etc/alerts.yml]
tests:
  - name: the reporter's own health
    interval: 1m
    input_series:
      - {series: 'capacity_reporter_pool_report_age_seconds{pool="hung"}', values: 0+60x30}
      - {series: 'capacity_reporter_pool_report_age_seconds{pool="well"}', values: 2+0x30}
      - {series: 'capacity_reporter_publish_age_seconds{instance="cut off"}', values: 3+0x9 60+60x20}
      - {series: 'capacity_reporter_publish_age_seconds{instance="well"}', values: 3+0x30}
      - {series: 'capacity_reporter_faults{instance="pool missing"}', values: 1+0x30}
      - {series: 'capacity_reporter_faults{instance="brief fault"}', values: 0+0x22 1+0x3 0+0x4}
      - {series: 'capacity_reporter_faults{instance="well"}', values: 0+0x30}
      - {series: 'capacity_reporter_cpu_throttled_seconds_total{instance="tight"}', values: 0+50x30}
      - {series: 'capacity_reporter_cpu_throttled_seconds_total{instance="well"}', values: 0+1x30}
    promql_expr_test:
      - expr: &firing count by (alertname, pool, instance) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="CapacityReportStale",pool="hung"}', value: 1}
          - {labels: '{alertname="CapacityReportsNotPublished",instance="cut off"}', value: 1}
          - {labels: '{alertname="CapacityReporterFault",instance="pool missing"}', value: 1}
          - {labels: '{alertname="CapacityReporterThrottled",instance="tight"}', value: 1}

  - name: no reporter is scraped
    interval: 1m
    input_series:
      - {series: capacity_reporter_faults, values: 0+0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="CapacityReporterAbsent"}', value: 1}]

  - name: the pools
    interval: 1m
    input_series:
      - {series: capacity_reporter_faults, values: 0+0x30}
      # Two reporters with different backends on one pool: the lower allowed ratio holds.
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="over",instance="a"}', values: 2.5+0x30}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="over",instance="b"}', values: 2.5+0x30}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="over",instance="a"}', values: 2+0x30}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="over",instance="b"}', values: 20+0x30}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="just allowed"}', values: 20+0x30}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="just allowed"}', values: 20+0x30}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="no allowed ratio"}', values: 99+0x30}
      - {series: 'capacity_reporter_pool_complete{pool="unreadable"}', values: 0+0x30}
      - {series: 'capacity_reporter_pool_complete{pool="one key sees all",instance="a"}', values: 0+0x30}
      - {series: 'capacity_reporter_pool_complete{pool="one key sees all",instance="b"}', values: 1+0x30}
      - {series: 'capacity_reporter_pool_quota_used_bytes{pool="nearly full"}', values: 90+0x30}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="nearly full"}', values: 100+0x30}
      - {series: 'capacity_reporter_pool_quota_used_bytes{pool="well"}', values: 80+0x30}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="well"}', values: 100+0x30}
      - {series: 'capacity_reporter_pool_quota_used_bytes{pool="no quota"}', values: 900+0x30}
      - {series: capacity_reporter_nearfull_ratio, values: 0.85+0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="PoolOverPromised",pool="over"}', value: 1}
          - {labels: '{alertname="PoolCountIncomplete",pool="unreadable"}', value: 1}
          - {labels: '{alertname="PoolWrittenNearQuota",pool="nearly full"}', value: 1}

  # This cluster's nearfull ratio is 0.8.
  - name: written data
    interval: 1m
    input_series:
      - {series: capacity_reporter_faults, values: 0+0x90}
      - {series: capacity_reporter_nearfull_ratio, values: 0.8+0x90}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="disks"}', values: 0.87+0x90}
      - {series: 'capacity_reporter_pool_nearly_full{pool="disks"}', values: 1+0x90}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="flagged"}', values: 0.5+0x90}
      - {series: 'capacity_reporter_pool_nearly_full{pool="flagged"}', values: 1+0x90}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="scattered"}', values: 0.1+0x90}
      - {series: 'capacity_reporter_pool_nearly_full{pool="scattered"}', values: 1+0x90}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="scattered"}', values: 100+0x90}
      - {series: 'capacity_reporter_pool_quota_used_bytes{pool="scattered"}', values: 82+0x90}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="scattered"}', values: 2+0x90}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="both"}', values: 0.87+0x90}
      - {series: 'capacity_reporter_pool_nearly_full{pool="both"}', values: 1+0x90}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="both"}', values: 100+0x90}
      - {series: 'capacity_reporter_pool_quota_used_bytes{pool="both"}', values: 90+0x90}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="both"}', values: 90+0x90}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="degraded"}', values: 0.5+0x90}
      - {series: 'capacity_reporter_pool_nearly_full{pool="degraded"}', values: 0+0x90}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="degraded"}', values: 100+0x90}
      - {series: 'capacity_reporter_pool_quota_used_bytes{pool="degraded"}', values: 78+0x90}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="degraded"}', values: 102+0x90}
      - {series: 'pool:capacity_reporter_days_until_nearfull:deriv7d{pool="soon"}', values: 29+0x90}
      - {series: 'pool:capacity_reporter_days_until_nearfull:deriv7d{pool="later"}', values: 31+0x90}
      - {series: 'pool:capacity_reporter_days_until_nearfull:deriv7d{pool="disks"}', values: 0+0x90}
      - {series: 'pool:capacity_reporter_days_until_full:deriv7d{pool="soon"}', values: 29+0x90}
      - {series: 'pool:capacity_reporter_days_until_full:deriv7d{pool="later"}', values: 31+0x90}
      - {series: 'pool:capacity_reporter_days_until_full:deriv7d{pool="disks"}', values: 0+0x90}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="PoolNearlyFull",pool="disks"}', value: 1}
          - {labels: '{alertname="PoolNearlyFull",pool="flagged"}', value: 1}
          - {labels: '{alertname="PoolNearlyFull",pool="both"}', value: 1}
          - {labels: '{alertname="PoolWrittenNearQuota",pool="both"}', value: 1}
          - {labels: '{alertname="PoolWrittenNearQuota",pool="scattered"}', value: 1}
          - {labels: '{alertname="PoolNearlyFullSoon",pool="soon"}', value: 1}
          - {labels: '{alertname="PoolFullSoon",pool="soon"}', value: 1}

  - name: the monitor and the schedulers
    interval: 1m
    input_series:
      - {series: capacity_reporter_faults, values: 0+0x90}
      - {series: 'capacity_reporter_scheduler_fallback_backends{scheduler="deaf"}', values: 2+0x90}
      - {series: 'capacity_reporter_scheduler_fallback_backends{scheduler="well"}', values: 0+0x90}
      - {series: 'capacity_reporter_disks_recoverable_bytes{disks="past"}', values: -1+0x90}
      - {series: 'capacity_reporter_disks_recoverable_bytes{disks="well"}', values: 1+0x90}
      - {series: 'capacity_reporter_disks_until_nearfull_seconds{fsid="f",disks="fast"}', values: 7200+0x90}
      - {series: 'capacity_reporter_disks_until_full_seconds{fsid="f",disks="fast"}', values: 9000+0x90}
      - {series: 'capacity_reporter_disks_until_nearfull_seconds{disks="slow"}', values: 0+0x90}
      - {series: 'capacity_reporter_disks_until_full_seconds{disks="slow"}', values: 900000+0x90}
      - series: 'capacity_reporter_image_growth_bytes_per_second{fsid="f",disks="fast",image="i",owner="{{ 7 }} <b>",project="web",server="db-1"}'
        values: 2097152+0x90
      - {series: 'capacity_reporter_image_growth_bytes_per_second{fsid="f",disks="fast",image="j"}', values: 5+0x90}
      - {series: 'capacity_reporter_disks_nearfull_timestamp_seconds{disks="soon",bound="earliest"}', values: 7000000+0x90}
      - {series: 'capacity_reporter_disks_nearfull_timestamp_seconds{disks="well",bound="earliest"}', values: 9000000+0x90}
      - {series: 'capacity_reporter_survey_age_seconds{job="hung"}', values: 0+60x90}
      - {series: 'capacity_reporter_survey_complete{job="gone"}', values: 1+0x30}
      - {series: 'capacity_reporter_survey_age_seconds{job="well"}', values: 200+0x90}
      - {series: 'capacity_reporter_survey_complete{job="well"}', values: 0+0x90}
      - {series: 'capacity_reporter_monitor_fault{source="openstack"}', values: 1+0x90}
      - {series: 'capacity_reporter_monitor_fault{source="ceph"}', values: 0+0x90}
    promql_expr_test:
      - expr: count by (alertname, disks, job, scheduler, source) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="SchedulerFallenBack",scheduler="deaf"}', value: 1}
          - {labels: '{alertname="DisksUnrecoverable",disks="past"}', value: 1}
          - {labels: '{alertname="DisksFillingFast",disks="fast"}', value: 1}
          - {labels: '{alertname="DisksNearlyFullSoon",disks="soon"}', value: 1}
          - {labels: '{alertname="CapacitySurveyStale",job="hung"}', value: 1}
          - {labels: '{alertname="CapacitySurveyStale",job="gone"}', value: 1}
          - {labels: '{alertname="CapacityMonitorFault",source="openstack"}', value: 1}
    alert_rule_test:
      - alertname: DisksFillingFast
        eval_time: 1m
        exp_alerts:
          - exp_labels: {fsid: f, disks: fast, severity: critical}
            exp_annotations:
              runbook: docs/filling-up.md
              summary: >-
                At this pace the disks fast are nearly full, or full, in 2h 0m 0s. The fastest is {{ 7 }} <b>, on server db-1,
                of project web, at 2MiB/s. `capacity-reporter top` gives the command that slows a writer.
