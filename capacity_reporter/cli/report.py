"""`capacity-reporter report`."""

import argparse
from collections.abc import Sequence

from capacity_reporter.cli import flags, output
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.cli.studies import studier
from capacity_reporter.cli.target import Target
from capacity_reporter.survey.value import utc_now
from capacity_reporter.text import percent_text, sentence, size_text
from capacity_reporter.views import overview
from capacity_reporter.views.forecast.cluster import WITHOUT_LOGIN, Options
from capacity_reporter.views.growth.changes import Marks
from capacity_reporter.views.verdict import judge
from capacity_reporter.views.verdict.rows import DisksVerdict, Verdict

_LEGEND = {
    "Recoverable": "What can still be written before Ceph could not recover from the worst loss. "
    "It is negative past that, and - if Ceph would backfill no loss.",
    "Unused": "The most that `reclaim` finds that nothing uses. It takes a login.",
}


def add_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write the page to this file, or - for standard output (default: print the verdict)",
    )
    flags.add_forecast_flags(command)
    flags.add_login_flags(command)


def run(arguments: argparse.Namespace) -> int:
    target = None if arguments.output is None else Target(arguments, is_capture=False)
    parts = overview.PARTS if target else judge.PARTS
    survey, readings = Source(arguments).history(parts, WITHOUT_LOGIN)
    if not survey.reports:
        return failure_status(survey)
    options = Options(arguments.growth, arguments.months, arguments.fill)
    with studier() as studies_of:
        assessment = judge.Assessment(studies := studies_of(survey), readings, options, utc_now())
        whole = None
        if target:
            own = [each for each in readings if each.fsid in survey.reports]
            earlier = overview.a_month_before(own, survey.counted_at)
            whole = overview.overview_of(
                studies, assessment, Marks.of(earlier.open()) if earlier else None
            )
        verdict = whole.verdict if whole else assessment.verdict()
    for failure in (failures := whole.failures if whole else assessment.failures):
        output.complain(failure)
    if target and whole:
        # Importing Jinja would slow the verdict down.
        from capacity_reporter.page.render import render

        remark = f"{', which is incomplete' * bool(whole.problems)}."
        target.write(render(whole).encode(), whole.problems, remark)
    elif arguments.format == "table":
        _print(verdict)
    else:
        columns = output.columns_of(DisksVerdict)
        output.print_data(arguments.format, verdict, verdict.disks, columns, verdict.problems)
    has_failed = failures or survey.problems or survey.faults or survey.skipped_files
    return 0 if assessment.is_counted and not has_failed else failure_status(survey)


def _print(verdict: Verdict) -> None:
    output.print_problems(verdict.problems)
    output.print_line(f"{verdict.urgency.label}: {verdict.headline}")
    print()
    headers = ("Disks", "Verdict", "Fullest OSD", "Recoverable", "Unused")
    output.print_table(headers, map(_cells, verdict.disks), right=(2, 3, 4))
    for number, action in enumerate(verdict.actions, 1):
        print()
        output.print_beside(f"{number}.", f"{action.summary} {action.detail}".rstrip(), 3)
        if action.command:
            output.print_command(action.command, 5)
        if action.result:
            output.print_beside("", action.result, 3)
    output.print_legend(_LEGEND)


def _cells(row: DisksVerdict) -> Sequence[str]:
    sizes = map(size_text, (row.recoverable_bytes, row.unused_bytes))
    title = sentence(row.title.removeprefix("the "))
    return f"{title}, {row.name}", row.urgency.label, percent_text(row.fullest_osd_use), *sizes
