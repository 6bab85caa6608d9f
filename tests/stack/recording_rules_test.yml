rule_files: [../../etc/recording-rules.yml]
evaluation_interval: 10m
tests:
  # One step is 10 minutes, so a series that changes by 1 a step changes by 144 a day.
  - name: days until written data fills a pool
    interval: 10m
    input_series:
      - {series: 'capacity_reporter_pool_stored_bytes{pool="quota first"}', values: 0+1x144}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="quota first"}', values: 1584+0x144}
      - {series: 'capacity_reporter_pool_max_avail_bytes{pool="quota first"}', values: 14544-1x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="busy neighbour"}', values: 5+0x144}
      - {series: 'capacity_reporter_pool_max_avail_bytes{pool="busy neighbour"}', values: 864-2x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="quota raised"}', values: 0+1x144}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="quota raised"}', values: 200+0x99 576+0x44}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="full"}', values: 100+0x144}
      - {series: 'capacity_reporter_pool_full{pool="full"}', values: 1+0x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="at rest"}', values: 50+0x144}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="at rest"}', values: 100+0x144}
      - {series: 'capacity_reporter_pool_max_avail_bytes{pool="at rest"}', values: 100+0x144}
      - {series: 'capacity_reporter_pool_full{pool="at rest"}', values: 0+0x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="shrinking"}', values: 500-1x144}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="shrinking"}', values: 1000+0x144}
      - {series: 'capacity_reporter_pool_max_avail_bytes{pool="shrinking"}', values: 100+1x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="3 hours old"}', values: _x126 0+9x18}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="3 hours old"}', values: _x126 999+0x18}
    promql_expr_test:
      - expr: &full round(pool:capacity_reporter_days_until_full:deriv7d * 100)
        eval_time: 24h
        exp_samples:
          - {labels: '{pool="quota first"}', value: 1000}
          - {labels: '{pool="busy neighbour"}', value: 200}
          - {labels: '{pool="quota raised"}', value: 300}
          - {labels: '{pool="full"}', value: 0}
      - expr: round(pool_limit:capacity_reporter_days_until_full:deriv7d{pool="quota first"})
        eval_time: 24h
        exp_samples:
          - {labels: '{pool="quota first",limit="quota"}', value: 10}
          - {labels: '{pool="quota first",limit="disks"}', value: 100}
      - expr: sum by (pool) (pool:capacity_reporter_history_hours:count7d{pool=~"full|3 hours old"})
        eval_time: 24h
        exp_samples:
          - {labels: '{pool="full"}', value: 25}
          - {labels: '{pool="3 hours old"}', value: 4}

  - name: days until a pool passes its allowed ratio
    interval: 10m
    input_series:
      - {series: 'capacity_reporter_pool_stored_bytes{pool="growing"}', values: 0+0x144}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="growing"}', values: 0+0.01x144}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="growing"}', values: 7.2+0x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="once infinite"}', values: 0+0x144}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="once infinite"}', values: 0+0.01x59 Inf 0.61+0.01x83}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="once infinite"}', values: 7.2+0x144}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="already over"}', values: 3+0x144}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="already over"}', values: 2+0x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="at rest"}', values: 0+0x144}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="at rest"}', values: 1.1+0x144}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="at rest"}', values: 2+0x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="no allowed ratio"}', values: 0+0x144}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="no allowed ratio"}', values: 0+1x144}
    promql_expr_test:
      - expr: &allowed round(pool:capacity_reporter_days_until_allowed_ratio:deriv7d * 100)
        eval_time: 24h
        exp_samples:
          - {labels: '{pool="growing"}', value: 400}
          - {labels: '{pool="once infinite"}', value: 400}
          - {labels: '{pool="already over"}', value: 0}

  # The old reporter stops after 23h40m, none runs at 23h50m, and the new one starts at 24h.
  - name: the reporter moves to another host
    interval: 10m
    input_series:
      - {series: 'capacity_reporter_pool_stored_bytes{pool="p",instance="old"}', values: 0+1x142 stale}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="p",instance="new"}', values: _x144 144+1x9}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="p",instance="old"}', values: 1584+0x142 stale}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="p",instance="new"}', values: _x144 1584+0x9}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="p",instance="old"}', values: 0+0.01x142 stale}
      - {series: 'capacity_reporter_pool_virtual_usage_ratio{pool="p",instance="new"}', values: _x144 1.44+0.01x9}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="p",instance="old"}', values: 7.2+0x142 stale}
      - {series: 'capacity_reporter_pool_allowed_ratio{pool="p",instance="new"}', values: _x144 7.2+0x9}
    promql_expr_test:
      - {expr: *full, eval_time: 23h40m, exp_samples: [{labels: '{pool="p"}', value: 1001}]}
      - {expr: *full, eval_time: 23h50m, exp_samples: [{labels: '{pool="p"}', value: 1001}]}
      - {expr: *full, eval_time: 24h, exp_samples: [{labels: '{pool="p"}', value: 1000}]}
      - {expr: *allowed, eval_time: 23h40m, exp_samples: [{labels: '{pool="p"}', value: 401}]}
      - {expr: *allowed, eval_time: 23h50m, exp_samples: [{labels: '{pool="p"}', value: 401}]}
      - {expr: *allowed, eval_time: 24h, exp_samples: [{labels: '{pool="p"}', value: 400}]}

  - name: days until a pool is nearly full
    interval: 10m
    input_series:
      - {series: capacity_reporter_nearfull_ratio, values: 0.85+0x144}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="no quota"}', values: 0.5476+0.0001x144}
      - {series: 'capacity_reporter_pool_nearly_full{pool="no quota"}', values: 0+0x144}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="scattered"}', values: 0.1+0.000001x144}
      - {series: 'capacity_reporter_pool_stored_bytes{pool="scattered"}', values: 0+0.01x144}
      - {series: 'capacity_reporter_pool_quota_used_bytes{pool="scattered"}', values: 116+1x144}
      - {series: 'capacity_reporter_pool_quota_bytes{pool="scattered"}', values: 2000+0x144}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="there"}', values: 0.87+0x144}
      - {series: 'capacity_reporter_pool_nearly_full{pool="there"}', values: 1+0x144}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="at rest"}', values: 0.8+0x144}
      - {series: 'capacity_reporter_pool_fullest_osd_use{pool="3 hours old"}', values: _x126 0.5+0.01x18}
    promql_expr_test:
      - expr: round(pool:capacity_reporter_days_until_nearfull:deriv7d * 100)
        eval_time: 24h
        exp_samples:
          - {labels: '{pool="no quota"}', value: 2000}
          - {labels: '{pool="scattered"}', value: 1000}
          - {labels: '{pool="there"}', value: 0}
      - expr: round(pool_limit:capacity_reporter_days_until_nearfull:deriv7d{pool="scattered"})
        eval_time: 24h
        exp_samples:
          - {labels: '{pool="scattered",limit="quota"}', value: 10}
          - {labels: '{pool="scattered",limit="disks"}', value: 5207}
      - expr: *full
        eval_time: 24h
        exp_samples:
          - {labels: '{pool="scattered"}', value: 1208}
      - expr: sum(pool:capacity_reporter_use_history_hours:count7d{pool="3 hours old"})
        eval_time: 24h
        exp_samples: [{labels: '{}', value: 4}]
