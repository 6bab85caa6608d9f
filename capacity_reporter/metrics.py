"""Prometheus metrics, worked out at each scrape from `last_capabilities`."""

import time
from collections.abc import Iterator
from typing import Any

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from capacity_reporter import health
from capacity_reporter.manager import ReporterManager
from capacity_reporter.summary import pool_summaries
from capacity_reporter.text import printable
from capacity_reporter.throttle import throttled_seconds
from capacity_reporter.usage import INFINITY

_PREFIX = "capacity_reporter_"
_POOL_GAUGES = {
    "image_count": "Images listed in the pool.",
    "provisioned_bytes": "The total size of the images listed in the pool.",
    "trash_bytes": "The total size of the images in the pool's trash.",
    "committed_bytes": "The total size of the images, from any pool, whose data goes to this one.",
    "stored_bytes": "Data written to the pool, before replication.",
    "raw_used_bytes": "Disk space that the pool uses, after replication.",
    "quota_bytes": "The pool's byte quota, if it has one.",
    "room_bytes": "The room of the pool's OSDs, divided by its overhead.",
    "own_ratio": "Committed bytes over the quota, or over the room. +Inf with no room.",
    "storage_ratio": "All pools' promises over the room, on the pool's fullest OSD.",
    "virtual_usage_ratio": "The higher of own_ratio and storage_ratio.",
    "complete": "1 if nothing that bears on the pool was left uncounted.",
    "walk_success": "1 if the pool's last walk succeeded.",
    "walk_duration_seconds": "How long the last successful walk took.",
    "report_age_seconds": "Time since the pool's directory was last checked.",
    "oldest_read_age_seconds": "Time since the least recently read image header was read.",
}


class _Collector:
    def __init__(self, manager: ReporterManager) -> None:
        self._manager = manager

    def collect(self) -> Iterator[Metric]:
        labels = ["fsid", "pool", "pool_id"]
        gauges = {
            key: GaugeMetricFamily(f"{_PREFIX}pool_{key}", text, labels=labels)
            for key, text in _POOL_GAUGES.items()
        }
        for pool in self._pools():
            for key, gauge in gauges.items():
                if pool.get(key) is not None:
                    names = [pool["fsid"], printable(pool["name"]), str(pool["id"])]
                    gauge.add_metric(names, float(pool[key]))
        yield from gauges.values()
        manager = self._manager
        yield GaugeMetricFamily(
            f"{_PREFIX}faults",
            "Logins, clusters, backends and pools that cannot be read now.",
            len(manager.watcher.faults()),
        )
        yield GaugeMetricFamily(
            f"{_PREFIX}publish_age_seconds",
            "Time since a report last reached the broker. +Inf if none has.",
            time.monotonic() - manager.published_at if manager.published_at else INFINITY,
        )
        if (throttled := throttled_seconds()) is not None:
            yield CounterMetricFamily(
                f"{_PREFIX}cpu_throttled_seconds", "Time held back by a CPU limit.", throttled
            )

    def _pools(self) -> Iterator[dict[str, Any]]:
        snapshot = self._manager.watcher.snapshot()
        for fsid, report in snapshot.reports.items():
            for pool in pool_summaries(report):
                count, walk = report.counts.get(pool["id"]), snapshot.walks.get((fsid, pool["id"]))
                if walk:
                    pool["walk_success"] = walk.is_counted and not walk.has_fault
                    pool["walk_duration_seconds"] = walk.last_seconds
                if count:
                    pool["report_age_seconds"] = time.monotonic() - count.checked_at
                    pool["oldest_read_age_seconds"] = time.monotonic() - count.oldest_read_at
                    for key in ("own_ratio", "storage_ratio", "virtual_usage_ratio"):
                        pool[key] = INFINITY if pool[key] is None else pool[key]
                yield pool


def serve(manager: ReporterManager, host: str, port: int) -> None:
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    registry.register(_Collector(manager))
    health.serve(manager, host, port, prometheus_client.make_wsgi_app(registry))
