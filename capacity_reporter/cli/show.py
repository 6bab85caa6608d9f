"""`capacity-reporter show`."""

import argparse
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oslo_config import cfg

from capacity_reporter import rpc
from capacity_reporter.cli import output, scheduler_client
from capacity_reporter.conf import files
from capacity_reporter.model.answer import Answer, BackendAnswer, Question
from capacity_reporter.placement.capabilities import location_of
from capacity_reporter.settings import service_of
from capacity_reporter.text import GIB, percent_text, size_text, some_of, times_text

_COLUMNS = (
    "name",
    "pool",
    "report",
    "report_age_seconds",
    "oldest_read_age_seconds",
    "committed_bytes",
    "pending_bytes",
    "own_ratio",
    "storage_ratio",
    "virtual_usage_ratio",
    "allocated_bytes",
    "allocated_drift_bytes",
    "complete",
    "problems",
    "service",
    "placement",
    "fullest_osd_use",
    "quota_used_bytes",
    "writable_bytes",
    "nearly_full",
    "quota_bytes",
)
_LEGEND = {
    "Provisioned": "The total size of the images whose data goes to the backend's pool.",
    "Pending": "Volumes that were placed, and that no report shows yet. The ratios include them.",
    "Own ratio": "Provisioned / the usable part of the pool's quota, or of its disks.",
    "OSD ratio": "What all pools have provisioned on its fullest OSD / that OSD's usable capacity. "
    "A backend is ranked by the higher of its two ratios. At 1.00x it would be just full if "
    "every image were written to its end.",
    "Age": "The time since the reporter checked the pool.",
    "Drift": "Cinder's allocated_capacity_gb less Provisioned. A negative number means that Ceph "
    "holds more than Cinder counts: other images, new volumes, or volumes that were migrated "
    "here. Cinder goes on counting a migrated volume where it was.",
}
_WRITTEN_LEGEND = {
    "Fullest OSD": "How full the fullest of the pool's OSDs is with written data.",
    "Quota used": "What Ceph counts against the pool's quota.",
    "Writable": "What can still be written before an OSD or the quota is nearly full. Pools on the "
    "same disks share it.",
}


class _Allocation(NamedTuple):
    backend: BackendAnswer
    allocated_bytes: int
    allocated_drift_bytes: int | None


def run(arguments: argparse.Namespace) -> int:
    transport = rpc.make_transport(files.load(arguments.config, cfg.CONF))
    answer = scheduler_client.query(transport, Question(out_of_service=True))
    allocations = list(_allocations(sorted(answer.backends, key=lambda backend: backend.name)))
    problems = scheduler_client.problems_of(answer)
    if arguments.format == "table":
        output.print_problems(problems)
        _print_table(allocations, answer)
    else:
        merged = [dataclasses.asdict(each.backend) | each._asdict() for each in allocations]
        rows = output.as_dicts(merged, _COLUMNS)
        document = {
            "scheduler": answer.scheduler,
            "backends": rows,
            "observe_only": answer.observe_only,
        }
        output.print_data(arguments.format, document, rows, _COLUMNS, problems)
    if answer.scheduler is None:
        output.complain(scheduler_client.NO_PLUGIN)
    return int(answer.scheduler is None)


def _allocations(backends: Sequence[BackendAnswer]) -> Iterator[_Allocation]:
    def pool_of(backend: BackendAnswer) -> object:
        location = location_of(backend.name, backend.capabilities)
        return location and location.fsid, backend.pool

    own = [round(each.capabilities.get("allocated_capacity_gb", 0) * GIB) for each in backends]
    # Backends on one pool share Ceph's total, so it is their sum that should match it.
    by_pool: Counter[object] = Counter()
    for backend, allocated in zip(backends, own, strict=True):
        by_pool[pool_of(backend)] += allocated
    for backend, allocated in zip(backends, own, strict=True):
        counted = backend.committed_bytes
        drift = None if counted is None else by_pool[pool_of(backend)] - counted
        yield _Allocation(backend, allocated, drift)


def _name(row: BackendAnswer) -> str:
    return service_of(row.name)


def _print_table(allocations: Sequence[_Allocation], answer: Answer) -> None:
    rows = [each.backend for each in allocations]

    def cells(allocation: _Allocation) -> list[str]:
        row = allocation.backend
        service = "" if row.service == "enabled" else f" ({row.service})"
        fresh = row.report == "fresh"
        return [
            _name(row) + service + (" *" if row.problems else ""),
            size_text(row.committed_bytes),
            size_text(row.pending_bytes),
            times_text(row.own_ratio),
            times_text(row.storage_ratio),
            f"{row.report_age_seconds:.0f} s" if fresh else row.report,
            size_text(allocation.allocated_drift_bytes),
        ]

    headers = ("Backend", "Provisioned", "Pending", "Own ratio", "OSD ratio", "Age", "Drift")
    output.print_warnings(_warnings(rows))
    output.print_table(headers, map(cells, allocations), right=range(1, 7))
    if written := [row for row in rows if row.writable_bytes is not None]:
        print()
        output.print_table(("Backend", *_WRITTEN_LEGEND), map(_written_cells, written), range(1, 4))
    output.print_notes(_notes(rows, answer))
    output.print_legend(_LEGEND | _WRITTEN_LEGEND if written else _LEGEND)


def _written_cells(row: BackendAnswer) -> list[str]:
    return [
        _name(row) + " (nearfull)" * bool(row.nearly_full),
        percent_text(row.fullest_osd_use),
        output.quota_use_text(row.quota_used_bytes, row.quota_bytes),
        size_text(row.writable_bytes),
    ]


def _warnings(rows: Sequence[BackendAnswer]) -> Iterator[str]:
    if nearly_full := [_name(row) for row in rows if row.nearly_full]:
        yield (
            f"The disks or the quota of {some_of(nearly_full)} are nearly full of written data. "
            "`capacity-reporter scan` says which."
        )


def _notes(rows: Sequence[BackendAnswer], answer: Answer) -> Iterator[str]:
    if answer.observe_only:
        yield "observe_only is set: Cinder places volumes without these numbers."
    if expected := [_name(row) for row in rows if row.placement == "expected"]:
        yield f"By the expected placement of data, not a measured one: {some_of(expected)}."
