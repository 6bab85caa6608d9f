# Each forecast extends a straight line through the last 7 days, with one point an hour.
# `instance` is dropped before the line is fitted, so a reporter may restart or move to another
# host. `last_over_time` bridges the gap while it does.
groups:
  - name: capacity-reporter-forecasts
    rules:
      # A forecast needs 6 hours: less would turn one busy hour into a trend.
      - record: pool:capacity_reporter_history_hours:count7d
        expr: count_over_time(max by (fsid, pool) (capacity_reporter_pool_stored_bytes)[7d:1h])

      - record: pool:capacity_reporter_use_history_hours:count7d
        expr: count_over_time(max by (fsid, pool) (capacity_reporter_pool_fullest_osd_use)[7d:1h])

      # While Ceph does not tell the quota's use, the written data stands in for it.
      - record: pool_limit:capacity_reporter_days_until_full:deriv7d
        labels: {limit: quota}
        expr: |
          (
            min by (fsid, pool) (last_over_time(capacity_reporter_pool_quota_bytes[15m])) - (
              max by (fsid, pool) (last_over_time(capacity_reporter_pool_quota_used_bytes[15m]))
                or max by (fsid, pool) (last_over_time(capacity_reporter_pool_stored_bytes[15m]))
            )
          ) / (
            86400 * (
              deriv(max by (fsid, pool) (capacity_reporter_pool_quota_used_bytes)[7d:1h])
                or deriv(max by (fsid, pool) (capacity_reporter_pool_stored_bytes)[7d:1h])
            ) > 0
          )

      # Free space falls with the writes of every pool on the same disks.
      - record: pool_limit:capacity_reporter_days_until_full:deriv7d
        labels: {limit: disks}
        expr: |
          min by (fsid, pool) (last_over_time(capacity_reporter_pool_max_avail_bytes[15m]))
          / (
            -86400 * deriv(min by (fsid, pool) (capacity_reporter_pool_max_avail_bytes)[7d:1h]) > 0
          )

      - record: pool:capacity_reporter_days_until_full:deriv7d
        expr: |
          0 * (max by (fsid, pool) (last_over_time(capacity_reporter_pool_full[15m])) == 1)
          or (
            clamp_min(min by (fsid, pool) (pool_limit:capacity_reporter_days_until_full:deriv7d), 0)
              and pool:capacity_reporter_history_hours:count7d >= 6
          )

      - record: pool_limit:capacity_reporter_days_until_nearfull:deriv7d
        labels: {limit: quota}
        expr: |
          (
            min by (fsid, pool) (last_over_time(capacity_reporter_pool_quota_bytes[15m]))
              * on (fsid) group_left () min by (fsid) (last_over_time(capacity_reporter_nearfull_ratio[15m]))
              - max by (fsid, pool) (last_over_time(capacity_reporter_pool_quota_used_bytes[15m]))
          ) / (
            86400 * deriv(max by (fsid, pool) (capacity_reporter_pool_quota_used_bytes)[7d:1h]) > 0
          )

      - record: pool_limit:capacity_reporter_days_until_nearfull:deriv7d
        labels: {limit: disks}
        expr: |
          (
            min by (fsid) (last_over_time(capacity_reporter_nearfull_ratio[15m]))
              - on (fsid) group_right () max by (fsid, pool) (last_over_time(capacity_reporter_pool_fullest_osd_use[15m]))
          ) / (
            86400 * deriv(max by (fsid, pool) (capacity_reporter_pool_fullest_osd_use)[7d:1h]) > 0
          )

      - record: pool:capacity_reporter_days_until_nearfull:deriv7d
        expr: |
          0 * (max by (fsid, pool) (last_over_time(capacity_reporter_pool_nearly_full[15m])) == 1)
          or (
            clamp_min(min by (fsid, pool) (pool_limit:capacity_reporter_days_until_nearfull:deriv7d), 0)
              and pool:capacity_reporter_use_history_hours:count7d >= 6
          )

      # The ratio is +Inf while a pool has no usable capacity, and no line fits such a point.
      - record: pool:capacity_reporter_days_until_allowed_ratio:deriv7d
        expr: |
          0 * (
            min by (fsid, pool) (last_over_time(capacity_reporter_pool_allowed_ratio[15m]))
              < max by (fsid, pool) (last_over_time(capacity_reporter_pool_virtual_usage_ratio[15m]))
          )
          or (
            (
              min by (fsid, pool) (last_over_time(capacity_reporter_pool_allowed_ratio[15m]))
                - max by (fsid, pool) (last_over_time(capacity_reporter_pool_virtual_usage_ratio[15m]))
            ) / (
              86400 * deriv(max by (fsid, pool) (capacity_reporter_pool_virtual_usage_ratio < +Inf)[7d:1h]) > 0
            )
            and pool:capacity_reporter_history_hours:count7d >= 6
          )
