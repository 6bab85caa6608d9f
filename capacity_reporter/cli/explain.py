"""`capacity-reporter explain`."""

import argparse
from collections.abc import Iterator

from oslo_config import cfg

from capacity_reporter.cli import output, scheduler_client
from capacity_reporter.cli.output import Row, size_text
from capacity_reporter.conf import files
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.text import GIB, printable

_COLUMNS = (
    "rank",
    "name",
    "pool",
    "report",
    "weighed_ratio",
    "own_ratio_after",
    "committed_bytes",
    "pending_bytes",
    "own_limit_bytes",
    "own_limit",
    "storage_ratio",
    "limiting_osd",
    "storage_ratio_by_pool",
    "refusal",
)


def run(arguments: argparse.Namespace) -> int:
    answer = scheduler_client.ask(files.load(arguments.config, cfg.CONF), arguments.size)
    if not answer.pop("plugin"):
        raise CapacityReporterError(
            f"the scheduler runs without the plugin; {scheduler_client.HOW_TO_ENABLE}"
        )
    rows = [{column: backend.get(column) for column in _COLUMNS} for backend in answer["backends"]]
    document = answer | {"size_bytes": arguments.size * GIB, "backends": rows}
    if arguments.format != "table":
        output.print_data(arguments.format, document, rows, _COLUMNS)
        return 0
    for row in rows:
        print(*map(printable, _working(row, document)), sep="\n")
    output.print_notes(_notes(document))
    return 0


def _ratio(value: float | None) -> str:
    return "no room" if value is None else f"{value:.3f}"


def _working(row: Row, document: Row) -> Iterator[str]:
    title = f"{row['rank'] or '-'}. {row['name'].partition('#')[0]}"
    if row["report"] != "fresh":
        yield f"{title}: {'its report has expired' if row['report'] == 'expired' else 'no report'}"
        return
    yield f"{title}, pool {row['pool']}: {_ratio(row['weighed_ratio'])}"
    amounts = (row["committed_bytes"], row["pending_bytes"], document["size_bytes"])
    yield (
        f"   own   {_ratio(row['own_ratio_after'])} = ({' + '.join(map(size_text, amounts))})"
        f" / {size_text(row['own_limit_bytes'])} {row['own_limit']}"
    )
    parts = " + ".join(f"{name} {part:.3f}" for name, part in row["storage_ratio_by_pool"].items())
    osd = "" if row["limiting_osd"] is None else f", on osd.{row['limiting_osd']}"
    yield f"   disks {_ratio(row['storage_ratio'])}{parts and ' = '}{parts}{osd}"
    if row["refusal"]:
        verb = (
            "refused"
            if document["filter_enabled"]
            else "VirtualUsageFilter is off, or would refuse"
        )
        yield f"   {verb}: {row['refusal']}"


def _notes(document: Row) -> Iterator[str]:
    if document["by_virtual_usage"]:
        yield "own is (committed + pending + this volume) / limit. A backend is weighed by the"
        yield "higher of own and disks; the lowest wins, and own breaks a tie."
    elif any(row["rank"] for row in document["backends"]):
        yield "Ranked by free capacity: a backend has never had a report, or none is fresh."
    else:
        yield "No backend would take this volume."
    if document["weighers"] != ["VirtualUsageWeigher"]:
        yield f"The scheduler may differ: its weighers are {', '.join(document['weighers'])}."
    yield "Cinder's own filters, such as the volume type's, may rule out more."
