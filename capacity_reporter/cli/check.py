"""`capacity-reporter check`: named checks, each a success, a warning or a failure."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from oslo_config import cfg

from capacity_reporter import rpc
from capacity_reporter.cli import output, scheduler_client
from capacity_reporter.cli.output import Row
from capacity_reporter.conf import backends, files, options
from capacity_reporter.exception import AccessDenied, CapacityReporterError, NoAnswer
from capacity_reporter.placement import capabilities
from capacity_reporter.placement.ledger import Ledger
from capacity_reporter.placement.standing import Standing
from capacity_reporter.report import Sender
from capacity_reporter.settings import Backend, Settings
from capacity_reporter.text import one_safe_line
from capacity_reporter.watch.watcher import Watcher

_STALE_SECONDS = 30
_PING_TIMEOUT = 5


class Result(NamedTuple):
    check: str
    status: Literal["success", "warning", "failure"]
    detail: str


def run(arguments: argparse.Namespace) -> int:
    conf = files.load(arguments.config, cfg.CONF)
    results = [r._replace(detail=one_safe_line(r.detail)) for r in _checks(conf)]
    if arguments.format == "table":
        output.print_table(("Check", "Status", "Detail"), results)
    else:
        rows = [result._asdict() for result in results]
        output.print_data(arguments.format, {"checks": rows}, rows, Result._fields)
    return int(any(result.status == "failure" for result in results))


def _checks(conf: cfg.ConfigOpts) -> Iterator[Result]:
    try:
        settings, found = options.read_settings(conf), backends.rbd_backends(conf)
        transport = rpc.make_transport(conf)
    except CapacityReporterError as error:
        yield Result("configuration", "failure", str(error))
        return
    yield Result("configuration", "success", f"RBD backends: {', '.join(b.name for b in found)}")
    watcher = None
    try:
        watcher = Watcher(settings, found)
    except CapacityReporterError as error:
        yield Result("bindings", "failure", str(error))
    else:
        yield Result("bindings", "success", "rados and rbd can be imported")
        watcher.walk_once()
        yield from _ceph(watcher, found)
    try:
        reporter = _reporter(transport, found)
    except CapacityReporterError as error:
        yield Result("broker", "failure", str(error))
        return
    yield Result("broker", "success", "connected")
    yield reporter
    try:
        answer = scheduler_client.inspect(transport)
    except CapacityReporterError as error:
        yield Result("plugin", "failure", str(error))
        return
    yield _plugin(answer)
    if answer["plugin"]:
        yield from _report_ages(answer["backends"], found)
    if watcher:
        yield from _capacity_filter(answer["backends"], watcher, settings)


def _ceph(watcher: Watcher, found: Sequence[Backend]) -> Iterator[Result]:
    own_pools = {f"pool {backend.pool}" for backend in found}
    results = []
    for fault in watcher.faults():
        is_neighbour = fault.subject.startswith("pool ") and fault.subject not in own_pools
        name = "key" if isinstance(fault.error, AccessDenied) else "ceph"
        results.append(Result(name, "warning" if is_neighbour else "failure", str(fault)))
    for cluster in watcher.clusters.values():
        results += (
            Result("ceph", "warning", str(pool.problems))
            for pool in cluster.pools.values()
            if pool.problems
        )
    yield from results
    if not watcher.faults():
        counted = sum(len(report.counts) for report in watcher.reports().values())
        yield Result("key", "success", f"every RBD pool can be read ({counted} in all)")


def _reporter(transport: rpc.Transport, found: Sequence[Backend]) -> Result:
    try:
        host = scheduler_client.in_time(
            lambda: rpc.ping_reporter(transport, _PING_TIMEOUT), rpc.spare_nodes(transport)
        )
    except NoAnswer:
        if all(backend.reports_itself for backend in found):
            return Result("reporter", "success", "every backend reports from its volume driver")
        return Result("reporter", "failure", "none is running; start `capacity-reporter serve`")
    return Result("reporter", "success", f"running on {host}")


def _plugin(answer: Row) -> Result:
    if not answer["plugin"]:
        return Result("plugin", "warning", f"not enabled; {scheduler_client.HOW_TO_ENABLE}")
    if "VirtualUsageWeigher" not in answer["weighers"]:
        return Result("plugin", "warning", f"the weigher is off; {scheduler_client.HOW_TO_ENABLE}")
    if silent := [backend["name"] for backend in answer["backends"] if backend["report"] == "none"]:
        return Result(
            "plugin",
            "warning",
            f"a request that could go to {', '.join(silent)} is weighed by free capacity, for "
            "lack of a report; run a reporter there, or separate it with a volume type",
        )
    return Result("plugin", "success", f"enabled on {answer['scheduler']}")


def _report_ages(held: Sequence[Row], found: Sequence[Backend]) -> Iterator[Result]:
    by_name = {backend["name"].partition("#")[0]: backend for backend in held}
    reported = (name for name, backend in by_name.items() if backend["report"] != "none")
    for name in dict.fromkeys([*(backend.name for backend in found), *reported]):
        remedy = "see that a reporter runs beside it, and read that reporter's log"
        if (backend := by_name.get(name)) is None:
            yield Result("report age", "warning", f"{name} is not up; see `cinder service-list`")
        elif backend["report"] != "fresh":
            yield Result("report age", "failure", f"{name} has no fresh report; {remedy}")
        elif (age := backend["report_age_seconds"]) > _STALE_SECONDS:
            yield Result("report age", "warning", f"{name}: {age:.0f} s; {remedy}")
        else:
            yield Result("report age", "success", f"{name}: {age:.0f} s")


def _capacity_filter(held: Sequence[Row], watcher: Watcher, settings: Settings) -> Iterator[Result]:
    """A snapshot or a clone asks `CapacityFilter` for as much as its volume's size."""
    ledger, sender = Ledger(settings), Sender()
    for report in watcher.reports().values():
        ledger.receive(sender.message(report=report))
    for backend in held:
        location = capabilities.location_of(backend["name"], backend["capabilities"])
        standing = location and ledger.standings([location]).get(location)
        if not location or not isinstance(standing, Standing):
            continue
        merged = backend["capabilities"] | capabilities.measured(standing)
        if not capabilities.has_known_size(merged):
            continue
        images = watcher.clusters[location.fsid].pools[standing.image_pool.id].inventory.images()
        largest = capabilities.whole_gib(max((i.size_bytes or 0 for _, i in images), default=1))
        headroom = capabilities.headroom_gb(merged)
        facts = f"{location.backend} has promised {merged['provisioned_capacity_gb']} GiB"
        if headroom >= largest:
            yield Result(
                "capacity filter", "success", f"{facts}; {headroom:.0f} GiB more may follow"
            )
            continue
        refused = "all" if headroom < 1 else f"those over {headroom:.0f} GiB"
        yield Result(
            "capacity filter",
            "warning",
            f"{facts}, so with the plugin CapacityFilter refuses creates, extends and snapshots "
            f"({refused}); raise its max_over_subscription_ratio, or add capacity",
        )
