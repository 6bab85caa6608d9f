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
