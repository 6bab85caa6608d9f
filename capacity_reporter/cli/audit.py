"""`capacity-reporter audit`."""

import argparse
import itertools
from collections.abc import Sequence

from capacity_reporter.cli import ceph_client, output, source
from capacity_reporter.cli.output import Row, size_text
from capacity_reporter.model.census import FaultKind
from capacity_reporter.views.audit import rows as _audited
from capacity_reporter.views.audit import words

_COLUMNS = (
    "kind",
    "pool",
    "name",
    "size_bytes",
    "age_seconds",
    "volume_id",
    "volume_size_bytes",
    "project_id",
    "detail",
    "fsid",
    "written_bytes",
)
_LEGEND = {
    "Size": "The provisioned size of the image or, if it is missing, of the volume.",
    "Written": "The data in the image and its snapshots, which is the most that removing it frees.",
    "Age": "The time since the volume, or the orphan, was created.",
}


def run(arguments: argparse.Namespace) -> int:
    survey = source.survey_for(arguments, _audited.PARTS)
    snapshot = survey.snapshot
    if not snapshot.reports:
        return ceph_client.failure_status(snapshot)
    document = _audited.audit_document(survey)
    rows = words.all_rows(document)
    if arguments.format == "table":
        output.print_problems(document["problems"])
        _print_tables(rows)
        for line in words.conclusions(document):
            output.print_line(line)
        if rows:
            output.print_legend(_LEGEND)
    else:
        output.print_data(arguments.format, document, rows, _COLUMNS, document["problems"])
    for problem in (unchecked := list(_audited.unchecked(survey))):
        output.complain(problem)
    # A pool that no backend uses does not matter here.
    if unchecked or any(fault.kind is not FaultKind.POOL for fault in snapshot.faults):
        return ceph_client.failure_status(snapshot)
    return 0


def _print_tables(rows: Sequence[Row]) -> None:
    """One for each kind, so that an image's name has as much of the line as it can."""
    for kind, alike in itertools.groupby(rows, lambda row: row["kind"]):
        output.print_line(f"{kind.capitalize()}: {words.MEANINGS[kind]}")
        print()
        cells = []
        for row in alike:
            age = words.age_text(row["age_seconds"])
            sizes = size_text(row["size_bytes"]), size_text(row["written_bytes"])
            cells.append([row["pool"], row["name"], *sizes, age])
            if row["detail"]:
                cells.append(["", f"  ({row['detail']})", "", "", ""])
        output.print_table(("Pool", "Image", "Size", "Written", "Age"), cells, right=(2, 3, 4))
        print()
