"""The time that the plugin adds to one request, with 200 pools on 2,000 OSDs.

Both schedulers run in this process. The lookup of services in the database, the same for both, is
left out; our cast to the other schedulers goes to a real broker.
"""

import random
import statistics
import time
import uuid
from typing import Any
from unittest import mock

from cinder import context, objects, rpc
from oslo_config import cfg

from capacity_reporter import report
from capacity_reporter.count import PoolCount
from tools.generated_maps import FSID, Disk, PoolPlan, layout_of
from tools.sandbox.processes import Sandbox
from tools.sandbox.servers import RabbitMQ

_POOLS, _OSDS, _REQUESTS = 200, 2000, 300
_TIB = 2**40


def _report() -> report.Report:
    """Ten racks of mixed, reweighted disks; pools on a rack, a device class or the whole root."""
    draw, disks = random.Random(1), []
    for number in range(_OSDS):
        size = draw.choice((4, 8, 16))
        roots = ("default", draw.choice(("ssd", "hdd")), f"rack{number % 10}")
        disks.append(Disk(size * _TIB, dict.fromkeys(roots, size), draw.uniform(0.8, 1)))
    takes = sorted({root for disk in disks for root in disk.weights})
    plans = [
        PoolPlan(f"p{n}", {draw.choice(takes): 3}, quota_bytes=50 * _TIB) for n in range(_POOLS)
    ]
    now = time.monotonic()
    sizes = [draw.randrange(20 * _TIB) for _ in plans]
    counts = {
        n: PoolCount(1, s, 0, {n: s}, checked_at=now, oldest_read_at=now)
        for n, s in enumerate(sizes)
    }
    routes = tuple(report.Route(f"host@{plan.name}", plan.name, plan.name) for plan in plans)
    return report.Report(layout_of(disks, plans), counts, routes)


def _add_backends(scheduler: Any) -> None:
    from cinder.scheduler.host_manager import BackendState

    for number in range(_POOLS):
        state = BackendState(f"host@p{number}", None)
        capabilities = {
            "volume_backend_name": f"p{number}",
            "location_info": f"ceph:ceph.conf:{FSID}:cinder:p{number}",
            "total_capacity_gb": 51200,
            "free_capacity_gb": 50000,
            "reserved_percentage": 0,
            "thin_provisioning_support": True,
            "max_over_subscription_ratio": "20.0",
            "timestamp": None,
        }
        state.update_from_volume_capability(capabilities, service={"availability_zone": "nova"})
        scheduler.host_manager.backend_state_map[state.host] = state


def _milliseconds(scheduler: Any, weigher: str) -> float:
    cfg.CONF.set_override("scheduler_default_weighers", [weigher])
    spec = {
        "volume_id": str(uuid.uuid4()),
        "volume_properties": {"size": 10, "project_id": "p"},
        "volume_type": {"extra_specs": {}},
    }
    admin = context.get_admin_context()
    started = time.perf_counter()
    if not scheduler._schedule(admin, spec, {}):
        raise SystemExit("no backend was chosen")
    return (time.perf_counter() - started) * 1000


def run(sandbox: Sandbox) -> None:
    objects.register_all()
    from cinder.common import config  # noqa: F401
    from cinder.scheduler import filter_scheduler, host_manager

    from capacity_reporter.scheduler.driver import VirtualUsageScheduler

    broker = RabbitMQ(sandbox)
    broker.wait_until_ready()
    conf = sandbox.path / "cinder.conf"
    conf.write_text(f"[DEFAULT]\ntransport_url = {broker.url}\n")
    cfg.CONF([f"--config-file={conf}"])
    rpc.init(cfg.CONF)
    with (
        mock.patch.object(host_manager.HostManager, "_update_backend_state_map"),
        mock.patch("cinder.volume.rpcapi.VolumeAPI"),
    ):
        stock, ours = filter_scheduler.FilterScheduler(), VirtualUsageScheduler()
        for scheduler in (stock, ours):
            _add_backends(scheduler)
        payload = report.encode(report.Sender().message(report=_report()))
        started = time.perf_counter()
        ours.host_manager.update_service_capabilities(
            report.SERVICE_NAME, "host", payload, None, None
        )
        print(f"taking in a report: {(time.perf_counter() - started) * 1000:.1f} ms")
        times = [
            (_milliseconds(stock, "CapacityWeigher"), _milliseconds(ours, "VirtualUsageWeigher"))
            for _ in range(_REQUESTS)
        ]
        pools = ours.get_pools(None, None)
    if sum(pool["capabilities"]["pending_capacity_gb"] for pool in pools) != 10 * _REQUESTS:
        raise SystemExit("the plugin did not record every placement")
    without, with_plugin = map(statistics.median, zip(*times, strict=True))
    print(f"one request: {without:.1f} ms stock, {with_plugin:.1f} ms with the plugin")
    print(f"added: {with_plugin - without:.1f} ms")
