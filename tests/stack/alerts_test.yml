rule_files: [../../etc/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'capacity_reporter_pool_report_age_seconds{pool="hung"}', values: 0+60x30}
      - {series: 'capacity_reporter_pool_report_age_seconds{pool="well"}', values: 2+0x30}
      - {series: capacity_reporter_publish_age_seconds, values: 3+0x9 60+60x20}
      - {series: capacity_reporter_faults, values: 0+0x9}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{fsid="f",pool="hung"}', values: 2.5+0x30}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{fsid="f",pool="well"}', values: 1.9+0x30}
      - {series: 'capacity_reporter_cpu_throttled_seconds_total{instance="tight"}', values: 0+50x30}
      - {series: 'capacity_reporter_cpu_throttled_seconds_total{instance="roomy"}', values: 0+1x30}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, pool, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="CapacityReportStale",pool="hung"}', value: 1}
          - {labels: '{alertname="CapacityReportsNotPublished"}', value: 1}
          - {labels: '{alertname="CapacityReporterAbsent"}', value: 1}
          - {labels: '{alertname="PoolOverPromised",pool="hung"}', value: 1}
          - {labels: '{alertname="CapacityReporterThrottled",instance="tight"}', value: 1}
