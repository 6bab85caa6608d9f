"""Prometheus metrics, worked out at each scrape from a census of the watcher."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from capacity_reporter import __version__
from capacity_reporter.model.census import Census
from capacity_reporter.service import health
from capacity_reporter.service.manager import ReporterManager
from capacity_reporter.service.throttle import throttled_seconds
from capacity_reporter.text import printable
from capacity_reporter.usage.pools import pool_rows_of
from capacity_reporter.usage.ratios import INFINITY

_PREFIX = "capacity_reporter_"
_POOL_LABELS = ("fsid", "pool", "pool_id")
_POOL_GAUGES = {
    "image_count": "The number of images listed in the pool.",
    "provisioned_bytes": "The total size of the images listed in the pool.",
    "trash_bytes": "The total size of the images in the pool's trash.",
    "committed_bytes": "The total size of the images, from any pool, whose data goes to this one.",
    "stored_bytes": "The data written to the pool, before replication.",
    "raw_used_bytes": "The disk space that the pool uses, after replication.",
    "snapshot_bytes": "An estimate of the data that only snapshots hold, before replication.",
    "available_bytes": "What the pool can still provision before virtual_usage_ratio reaches 1.",
    "placement_measured": "1 if the ratios use the measured placement, 0 if the expected one.",
    "max_avail_bytes": "What can still be written before an OSD is full: Ceph's MAX AVAIL.",
    "quota_bytes": "The pool's quota, if it has one.",
    "quota_used_bytes": "What Ceph counts against the pool's quota, or would if it had one.",
    "fullest_osd_use": "How full the fullest of the pool's OSDs is, from 0 to 1.",
    "writable_bytes": "What can still be written before an OSD or the quota is nearly full.",
    "nearly_full": "1 if Ceph flags the pool, or an OSD or quota of it is at the nearfull ratio.",
    "room_bytes": "The usable capacity: what the pool alone could hold before an OSD is full.",
    "own_ratio": "committed_bytes divided by the usable part of the quota, or else of the disks.",
    "storage_ratio": (
        "The provisioned bytes of all pools on an OSD, divided by its usable capacity. "
        "The highest value among this pool's OSDs."
    ),
    "virtual_usage_ratio": "The higher of own_ratio and storage_ratio.",
    "allowed_ratio": "The lowest numeric max_over_subscription_ratio of the pool's backends.",
    "full": "1 if Ceph has stopped writes to the pool, because its quota or an OSD is full.",
    "complete": "1 if every image that affects the pool's ratios has a current count.",
    "walk_success": "1 if the last attempt to count the pool succeeded.",
    "walk_duration_seconds": "How long the last successful count took.",
    "report_age_seconds": "The time since the pool's list of images was last checked.",
    "oldest_read_age_seconds": "The age of the oldest image size in the count.",
}


def _pools(census: Census, max_age: float) -> Iterator[dict[str, Any]]:
    for fsid, report in census.reports.items():
        for row in pool_rows_of(report, now=time.monotonic(), max_age=max_age):
            pool: dict[str, Any] = msgspec.to_builtins(row)
            count, walk = report.counts.get(pool["id"]), census.walks.get((fsid, pool["id"]))
            if pool["placement"]:
                pool["placement_measured"] = pool["placement"] == "measured"
            if walk:
                pool["walk_success"] = walk.is_counted and not walk.has_fault
                pool["walk_duration_seconds"] = walk.last_seconds
            if count:
                pool["report_age_seconds"] = time.monotonic() - count.checked_at
                pool["oldest_read_age_seconds"] = time.monotonic() - count.oldest_read_at
                for key in ("own_ratio", "storage_ratio", "virtual_usage_ratio"):
                    pool[key] = INFINITY if pool[key] is None else pool[key]
            yield pool


def _pool_gauges(census: Census, max_age: float) -> Iterator[Metric]:
    pools = [
        (pool, [pool["fsid"], printable(pool["name"]), str(pool["id"])])
        for pool in _pools(census, max_age)
    ]
    for key, text in _POOL_GAUGES.items():
        gauge = GaugeMetricFamily(f"{_PREFIX}pool_{key}", text, labels=_POOL_LABELS)
        for pool, labels in pools:
            if pool.get(key) is not None:
                gauge.add_metric(labels, float(pool[key]))
        yield gauge


def _nearfull_ratio(census: Census) -> Metric:
    gauge = GaugeMetricFamily(
        f"{_PREFIX}nearfull_ratio",
        "The use at which an OSD or a quota is nearly full: Ceph's nearfull_ratio.",
        labels=["fsid"],
    )
    for fsid, report in census.reports.items():
        gauge.add_metric([fsid], report.layout.nearfull_ratio)
    return gauge


def _backend_info(census: Census) -> Metric:
    gauge = GaugeMetricFamily(
        f"{_PREFIX}backend_info",
        "Always 1. It joins a Cinder backend to the pool that gets its data.",
        labels=[*_POOL_LABELS, "backend", "rbd_pool"],
    )
    for fsid, report in census.reports.items():
        for route in report.routes:
            if pool := report.layout.pools_by_name.get(route.data_pool):
                labels = (fsid, pool.name, str(pool.id), route.backend, route.pool)
                gauge.add_metric([printable(label) for label in labels], 1)
    return gauge


def _version_info(plugin: str | None) -> Metric:
    gauge = GaugeMetricFamily(
        f"{_PREFIX}version_info",
        "Always 1. The version of the reporter, and of the plugin in one of the schedulers.",
        labels=["component", "version"],
    )
    gauge.add_metric(["reporter", __version__], 1)
    if plugin:
        gauge.add_metric(["plugin", printable(plugin)], 1)
    return gauge


def _fallback(counts: Mapping[str, int]) -> Metric:
    gauge = GaugeMetricFamily(
        f"{_PREFIX}scheduler_fallback_backends",
        "The number of this reporter's backends for which a scheduler has no fresh report.",
        labels=["scheduler"],
    )
    for scheduler, count in counts.items():
        gauge.add_metric([printable(scheduler)], count)
    return gauge


class _Collector:
    def __init__(self, manager: ReporterManager) -> None:
        self._manager = manager

    def collect(self) -> Iterator[Metric]:
        census, published_at = self._manager.watcher.census(), self._manager.published_at
        yield from _pool_gauges(census, self._manager.watcher.settings.max_report_age)
        yield _nearfull_ratio(census)
        yield _backend_info(census)
        yield _version_info(self._manager.schedulers.plugin_version)
        yield _fallback(self._manager.schedulers.fallen_back())
        yield GaugeMetricFamily(
            f"{_PREFIX}faults",
            "The number of logins, clusters, backends and pools that cannot be read now, plus 1 "
            "while reports cannot be published.",
            len(census.faults) + bool(self._manager.publisher.fault),
        )
        yield GaugeMetricFamily(
            f"{_PREFIX}publish_age_seconds",
            "The time since a report last reached the broker. +Inf if none has.",
            time.monotonic() - published_at if published_at else INFINITY,
        )
        if (throttled := throttled_seconds()) is not None:
            yield CounterMetricFamily(
                f"{_PREFIX}cpu_throttled_seconds",
                "The time for which a CPU limit has paused the reporter.",
                throttled,
            )


def serve(manager: ReporterManager, host: str, port: int) -> None:
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    registry.register(_Collector(manager))
    remedy = "still trying, so stop what holds it, or change metrics_host or metrics_port"
    metrics = prometheus_client.make_wsgi_app(registry)
    health.serve(health.Checks.of(manager), host, port, metrics, remedy)
