"""`capacity-reporter show`."""

import argparse
from collections import Counter
from collections.abc import Sequence
from typing import Any

from oslo_config import cfg

from capacity_reporter.cli import output, scheduler_client
from capacity_reporter.cli.output import Row, ratio_text, size_text
from capacity_reporter.conf import files
from capacity_reporter.placement.capabilities import location_of
from capacity_reporter.text import GIB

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
)


def run(arguments: argparse.Namespace) -> int:
    answer = scheduler_client.ask(files.load(arguments.config, cfg.CONF))
    rows = _rows(sorted(answer["backends"], key=lambda backend: backend["name"]))
    if arguments.format == "table":
        _print_table(rows)
    else:
        document = {"scheduler": answer.get("scheduler"), "backends": rows}
        output.print_data(arguments.format, document, rows, _COLUMNS)
    if not answer["plugin"]:
        output.complain(f"the scheduler runs without the plugin; {scheduler_client.HOW_TO_ENABLE}")
    return 0 if answer["plugin"] else 1


def _rows(backends: Sequence[Row]) -> list[dict[str, Any]]:
    rows, pools = [], []
    # Backends on one pool share Ceph's total, so it is their sum that should match it.
    allocated_by_pool: Counter[object] = Counter()
    for backend in backends:
        row = {column: backend.get(column) for column in _COLUMNS}
        row["allocated_bytes"] = round(
            backend["capabilities"].get("allocated_capacity_gb", 0) * GIB
        )
        location = location_of(backend["name"], backend["capabilities"])
        pool = (location and location.fsid, row["pool"])
        allocated_by_pool[pool] += row["allocated_bytes"] or 0
        rows.append(row)
        pools.append(pool)
    for row, pool in zip(rows, pools, strict=True):
        if row["committed_bytes"] is not None:
            row["allocated_drift_bytes"] = allocated_by_pool[pool] - row["committed_bytes"]
    return rows


def _print_table(rows: Sequence[Row]) -> None:
    def cells(row: Row) -> list[str]:
        fresh = row["report"] == "fresh"
        return [
            row["name"].partition("#")[0] + (" *" if row["problems"] else ""),
            size_text(row["committed_bytes"]),
            size_text(row["pending_bytes"]),
            ratio_text(row["own_ratio"]),
            ratio_text(row["storage_ratio"]),
            ratio_text(row["virtual_usage_ratio"]),
            f"{row['report_age_seconds']:.0f} s" if fresh else row["report"],
            size_text(row["allocated_drift_bytes"]),
        ]

    headers = ("Backend", "Committed", "Pending", "Own", "Disks", "Usage", "Age", "Drift")
    output.print_table(headers, map(cells, rows), right=range(1, 8))
    output.print_notes(
        [
            "Drift is Cinder's allocated_capacity_gb less Ceph's committed total.",
            *(f"* incomplete: {problem}" for row in rows for problem in row["problems"] or ()),
        ]
    )
