"""The monitor's HTTP port. It answers from what the last survey has left, and never waits."""

import math
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import prometheus_client
from prometheus_client.core import CounterMetricFamily, Metric

from capacity_reporter.monitor import gauges
from capacity_reporter.monitor.loop import Monitor
from capacity_reporter.service import health
from capacity_reporter.survey.value import utc_now

# The listing of a large cloud takes many minutes.
_STUCK_SECONDS = 2 * 3600
_LATE_AFTER_SURVEYS = 3


def _age(moment: datetime | None) -> float:
    return (utc_now() - moment).total_seconds() if moment else math.inf


class _Collector:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        yield from (*self._monitor.of_disks, *self._monitor.of_projects)
        yield from gauges.families(self._of_itself())
        text = "The surveys that have ended, well or not."
        yield CounterMetricFamily("capacity_reporter_surveys", text, self._monitor.survey_count)

    def _of_itself(self) -> Iterator[gauges.Sample]:
        monitor = self._monitor
        yield "survey_age_seconds", {}, _age(monitor.surveyed_at)
        yield "survey_complete", {}, monitor.is_complete
        yield "survey_duration_seconds", {}, monitor.duration_seconds or None
        yield "monitor_unfinished_writes", {}, monitor.state.unfinished_count
        for source, fault in monitor.faults.items():
            yield "monitor_fault", {"source": source}, bool(fault)
        for source, moment in (
            ("ceph", monitor.images_read_at),
            ("openstack", monitor.records.listed_at),
            ("captures", monitor.state.last_capture_at),
        ):
            yield "monitor_source_age_seconds", {"source": source}, _age(moment) if moment else None


def serve(monitor: Monitor, interval: float, host: str, port: int) -> None:
    def why_not_alive() -> str | None:
        late = time.monotonic() - monitor.turned_at
        return f"a survey has taken {late:.0f} s" if late > interval + _STUCK_SECONDS else None

    def why_not_fresh() -> str | None:
        if not monitor.surveyed_at:
            return "no survey has ended yet"
        age, usual = _age(monitor.surveyed_at), interval + monitor.duration_seconds
        return f"the last survey is {age:.0f} s old" if age > _LATE_AFTER_SURVEYS * usual else None

    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    registry.register(_Collector(monitor))
    metrics = prometheus_client.make_wsgi_app(registry)

    def other_paths(environ: Any, start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"].rstrip("/") == "/metrics":
            return metrics(environ, start_response)  # type: ignore[no-any-return]
        start_response("404 Not Found", [("Content-Type", "text/plain")])
        return [b"There is only /metrics, /healthcheck and /healthcheck/live.\n"]

    remedy = "stop what holds it, or give another --host or --port"
    health.serve(health.Checks(why_not_fresh, why_not_alive), host, port, other_paths, remedy)
