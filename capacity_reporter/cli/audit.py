"""`capacity-reporter audit`."""

import argparse
import dataclasses
import itertools

from capacity_reporter.cli import flags, output
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.model.census import FaultKind
from capacity_reporter.text import age_text, size_text
from capacity_reporter.views.audit import surveyed, words
from capacity_reporter.views.audit.rows import Audit, AuditRow

_LEGEND = {
    "Size": "The provisioned size of the image or, if it is missing, of the volume.",
    "Written": "The data in the image and its snapshots, which is the most that removing it frees.",
    "Age": "The time since the volume, or the orphan, was created.",
}


def add_flags(command: argparse.ArgumentParser) -> None:
    flags.add_source_flags(command)
    flags.add_login_flags(command)


def run(arguments: argparse.Namespace) -> int:
    survey = Source(arguments).survey(surveyed.PARTS)
    if not survey.reports:
        return failure_status(survey)
    audit = surveyed.audit_of(survey)
    if arguments.format == "table":
        output.print_problems(audit.problems)
        _print_tables(audit)
        for line in words.conclusions(audit):
            output.print_line(line)
        if audit.by_kind:
            output.print_legend(_LEGEND)
    else:
        rows = [{"kind": kind, **dataclasses.asdict(row)} for kind, row in audit.by_kind]
        columns = ["kind", *output.columns_of(AuditRow)]
        output.print_data(arguments.format, audit, rows, columns, audit.problems)
    for problem in (unchecked := list(surveyed.unchecked(survey))):
        output.complain(problem)
    # A pool that no backend uses does not matter here.
    if unchecked or any(fault.kind is not FaultKind.POOL for fault in survey.faults):
        return failure_status(survey)
    return 0


def _print_tables(audit: Audit) -> None:
    """One for each kind, so that an image's name has as much of the line as it can."""
    for kind, alike in itertools.groupby(audit.by_kind, lambda pair: pair[0]):
        output.print_line(f"{kind.capitalize()}: {words.MEANINGS[kind]}")
        print()
        cells = []
        for _, row in alike:
            sizes = size_text(row.size_bytes), size_text(row.written_bytes)
            cells.append([row.pool, row.name, *sizes, age_text(row.age_seconds)])
            if row.detail:
                cells.append(["", f"  ({row.detail})", "", "", ""])
        output.print_table(("Pool", "Image", "Size", "Written", "Age"), cells, right=(2, 3, 4))
        print()
