"""Times the stock scheduler and the plugin in one process.

Only the first figure includes the lookup of services in the database, which is the same for both.
The cast to the other schedulers goes to a real broker, and the log to a file.
"""

import functools
import json
import statistics
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from cinder import context, objects, rpc
from oslo_config import cfg
from oslo_log import log

from capacity_reporter.model import report

_REQUESTS = 200
_GIB = 2**30


def _milliseconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def _with_backends(scheduler: Any, message: Any) -> Any:
    from cinder.scheduler.host_manager import BackendState

    layout = message["report"]["layout"]
    for name in (pool["name"] for pool in layout["pools"]):
        state = BackendState(f"host@{name}", None)
        capabilities = {
            "volume_backend_name": name,
            "location_info": f"ceph:ceph.conf:{layout['fsid']}:cinder:{name}",
            "total_capacity_gb": 51200,
            "free_capacity_gb": 50000,
            "reserved_percentage": 0,
            "thin_provisioning_support": True,
            "max_over_subscription_ratio": "20.0",
            "timestamp": None,
        }
        manager = scheduler.host_manager
        manager.update_service_capabilities("volume", state.host, capabilities, None, None)
        state.update_from_volume_capability(capabilities, service={"availability_zone": "nova"})
        manager.backend_state_map[state.host] = state
    return scheduler


class _Plugin:
    def __init__(self, message: Any) -> None:
        from capacity_reporter.scheduler.driver import VirtualUsageScheduler

        self.scheduler = _with_backends(VirtualUsageScheduler(), message)
        self._sequence, self._fsid = 0, message["report"]["layout"]["fsid"]
        self.first_report_ms = self.take_in(message)

    def take_in(self, message: Any) -> float:
        """From the text on the wire, through Cinder's serializer, until the numbers are ready."""
        from cinder.objects.base import CinderObjectSerializer

        self._sequence += 1
        text = json.dumps(message | {"sequence": self._sequence, "sent_at": time.monotonic()})
        manager, serializer = self.scheduler.host_manager, CinderObjectSerializer()

        def receive() -> None:
            payload = serializer.deserialize_entity(None, json.loads(text))
            manager.update_service_capabilities(report.SERVICE_NAME, "host", payload, None, None)
            manager.ledger.standings([])

        return _milliseconds(receive)

    def add_pending(self, count: int, pools: int, may_change_id: bool) -> None:
        for number in range(count):
            where = report.Location(f"host@p{number % pools}", self._fsid, f"p{number % pools}")
            placement = report.Placement(str(uuid.uuid4()), "r", 1, where, 0, _GIB, may_change_id)
            self.scheduler.host_manager.ledger.receive(
                self.scheduler.sender.message(None, placement)
            )


def _request_ms(scheduler: Any, weigher: str) -> float:
    cfg.CONF.set_override("scheduler_default_weighers", [weigher])
    spec = {
        "volume_id": str(uuid.uuid4()),
        "volume_properties": {"size": 10, "project_id": "p"},
        "volume_type": {"extra_specs": {}},
    }
    admin = context.get_admin_context()
    return _milliseconds(lambda: scheduler._schedule(admin, spec, {}).obj)


def _compare(case: str, stock: Any, plugin: _Plugin, requests: int = _REQUESTS) -> None:
    times = [
        (
            _request_ms(stock, "CapacityWeigher"),
            _request_ms(plugin.scheduler, "VirtualUsageWeigher"),
        )
        for _ in range(requests)
    ]
    without, ours = map(statistics.median, zip(*times, strict=True))
    print(f"{case}: {ours:.1f} ms, {ours / without:.2f} times stock's {without:.1f} ms")


def _wire_kb(message: Any) -> float:
    # oslo.messaging puts the JSON into a string in its envelope.
    return len(json.dumps(json.dumps(message))) / 1000


def _measure_with_database(message: Any) -> None:
    from cinder.scheduler.filter_scheduler import FilterScheduler

    stock, plugin = _with_backends(FilterScheduler(), message), _Plugin(message)
    for host in stock.host_manager.backend_state_map:
        fields = {"binary": "cinder-volume", "topic": "cinder-volume", "availability_zone": "nova"}
        objects.Service(context.get_admin_context(), host=host, **fields).create()
    _compare("one whole request, with the database", stock, plugin)


def _measure(messages: Any) -> None:
    from cinder.scheduler.filter_scheduler import FilterScheduler

    [quiet], storm = messages["quiet"], messages["storm"]
    stock, plugin = _with_backends(FilterScheduler(), quiet), _Plugin(quiet)
    at_rest = statistics.median(plugin.take_in(quiet) for _ in range(30))
    print(
        f"a report of {_wire_kb(quiet):.0f} kB: {at_rest:.1f} ms; {plugin.first_report_ms:.1f} new"
    )
    _compare("one request", stock, plugin)
    pools = plugin.scheduler.get_pools(None, None)
    if sum(pool["capabilities"]["pending_capacity_gb"] for pool in pools) != 10 * _REQUESTS:
        raise SystemExit("the plugin did not record every placement")
    plugin.add_pending(5000, 200, may_change_id=False)
    _compare("5,000 pending", stock, plugin, 50)
    times = [plugin.take_in(message) for message in storm]
    print(
        f"a storm, with those pending: {len(storm)} messages of at most "
        f"{max(map(_wire_kb, storm)):.0f} kB, taken in {statistics.median(times):.0f} ms each, "
        f"{max(times):.0f} at most"
    )
    for count in (1000, 2000):
        plugin = _Plugin(quiet)
        plugin.add_pending(count, 1, may_change_id=True)
        # Their targets appear: new images of their size, which nobody placed.
        counts, now = dict(quiet["report"]["counts"]), time.monotonic()
        changes = {str(uuid.uuid4()): [_GIB, now] for _ in range(count // 2)}
        counts["0"] = counts["0"] | {"changes": changes}
        taken = plugin.take_in(quiet | {"report": quiet["report"] | {"counts": counts}})
        _compare(f"{count} pending migrations (their report: {taken:.0f} ms)", stock, plugin, 30)
    for count in (1000, 2000):
        scheduler = _Plugin(messages[f"{count} pools"][0]).scheduler
        show = functools.partial(scheduler.get_pools, None, {"capacity_reporter": {"size_gb": 0}})
        shown = statistics.median(_milliseconds(show) for _ in range(5))
        print(f"the answer to show, {count} pools: {shown:.0f} ms")


if __name__ == "__main__":
    objects.register_all()
    from cinder.common import config  # noqa: F401

    cfg.CONF([f"--config-file={sys.argv[1]}"])
    log.setup(cfg.CONF, "cinder")
    rpc.init(cfg.CONF)
    given = json.loads(Path(sys.argv[2]).read_text())
    with mock.patch("cinder.volume.rpcapi.VolumeAPI"):
        _measure_with_database(*given["quiet"])
        with mock.patch("cinder.scheduler.host_manager.HostManager._update_backend_state_map"):
            _measure(given)
