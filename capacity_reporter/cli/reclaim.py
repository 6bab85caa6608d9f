"""`capacity-reporter reclaim`."""

import argparse
from collections.abc import Iterator

from capacity_reporter.cli import flags, output
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.survey.gaps import failed_reads
from capacity_reporter.survey.value import IDLE_DAYS
from capacity_reporter.text import age_text, on_one_line, percent_text, size_text, some_of
from capacity_reporter.views.reclaim.commands import DEFERMENT
from capacity_reporter.views.reclaim.finding import Confidence, Finding, Leftover, Reclaimable
from capacity_reporter.views.reclaim.surveyed import PARTS, Leftovers

_Sizes = dict[tuple[Confidence, str], list[int | None]]
_FINDINGS_IN_A_TABLE = 50
_LEGEND = {
    "unused": "Nothing can refer to it, and no client had its image open.",
    "ask": "Only a person can know whether it is still needed.",
    "waiting": "It is in the trash, and keeps its space until someone removes it.",
    "Frees": "The most that it frees, before replication. An object that is partly written counts "
    "in full. It is - where that is unknown.",
}


def add_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--pool",
        action="append",
        default=[],
        metavar="NAME",
        help="list only what is in this pool; may be repeated",
    )
    command.add_argument(
        "--unused",
        action="store_true",
        help="list only what nobody need be asked about, and what waits in the trash",
    )
    command.add_argument(
        "--idle-days",
        type=flags.whole_number(36_500),
        default=IDLE_DAYS,
        metavar="N",
        help="list a detached volume once it has been unchanged for N days (default: %(default)s)",
    )
    command.add_argument(
        "--limit",
        type=flags.whole_number(10**9),
        metavar="N",
        help="list only the N largest findings (default: 50 in a table, otherwise all)",
    )
    flags.add_source_flags(command)
    flags.add_login_flags(command)


def run(arguments: argparse.Namespace) -> int:
    survey = Source(arguments, idle_days=arguments.idle_days).survey(PARTS, arguments.pool)
    if not survey.reports:
        return failure_status(survey)
    leftovers = Leftovers(survey, arguments.idle_days, arguments.pool, arguments.unused)
    if arguments.format == "table":
        found = leftovers.reclaimable(arguments.limit or _FINDINGS_IN_A_TABLE)
        output.print_problems(found.problems)
        _print_report(found, leftovers.sizes_by_kind(), survey.addresses is not None)
    else:
        found = leftovers.reclaimable(arguments.limit)
        rows = [
            row
            | {
                "commands": " && ".join(map(on_one_line, row["commands"])),
                "obstacles": " ".join(row["obstacles"]),
                "commands_to_free_now": " && ".join(map(on_one_line, row["commands_to_free_now"])),
            }
            for row in output.as_dicts(
                (*found.findings, *found.waiting) if arguments.format == "csv" else ()
            )
        ]
        output.print_data(arguments.format, found, rows, output.columns_of(Finding), found.problems)
        said = set(failed_reads(survey, PARTS))
        for problem in (each for each in found.problems if each not in said):
            output.complain(problem)
    return failure_status(survey) if survey.faults else 0


def _print_report(found: Reclaimable, sizes: _Sizes, has_commands: bool) -> None:
    if not found.findings and not found.waiting:
        output.print_line(
            "Nothing was found that could be freed."
            if found.complete
            else "It could not look everywhere, so whether anything can be freed is unknown."
        )
        return
    for line in _totals(found):
        output.print_line(line)
    print()
    if sizes:
        _print_kinds(sizes)
        print()
    disks = (
        (
            f"{each.name} ({some_of(each.pools, 3)})",
            *map(percent_text, (each.fullest_osd_use, each.after_unused, each.after_all)),
            *[percent_text(each.after_unused_and_waiting)] * bool(found.waiting),
        )
        for each in found.disks
    )
    headers = ("Fullest OSD, at best", "Now", "Without unused", "Without all")
    with_trash = ("Without unused and waiting",) * bool(found.waiting)
    output.print_table((*headers, *with_trash), disks, right=range(1, 5))
    for number, finding in enumerate((*found.findings, *found.waiting), 1):
        print()
        _print_finding(number, finding)
    output.print_notes(_notes(sum(map(len, sizes.values())) - len(found.findings), has_commands))
    output.print_legend(_LEGEND)


def _totals(found: Reclaimable) -> Iterator[str]:
    def when(size_bytes: int, later_bytes: int) -> str:
        now, later = size_text(size_bytes - later_bytes), size_text(later_bytes)
        text = f" {now} of that is freed at once, and {later} after {DEFERMENT} in the trash."
        return text * bool(later_bytes)

    unused, ask = found.unused_bytes, found.ask_bytes
    yield f"Up to {size_text(unused)} is unused.{when(unused, found.unused_later_bytes)}"
    if ask:
        yield (
            f"Up to {size_text(ask)} more could be freed if its owners agree."
            + when(ask, found.ask_later_bytes)
        )
    if found.waiting:
        yield f"Up to {size_text(found.waiting_bytes)} waits in the trash."


def _print_kinds(sizes: _Sizes) -> None:
    def total(own: list[int | None]) -> str:
        known = [size for size in own if size is not None]
        more = f" and {len(own) - len(known):,} unknown" * (len(known) < len(own))
        return size_text(sum(known)) + more if known else "-"

    ordered = sorted(sizes.items(), key=lambda item: (-sum(filter(None, item[1])), item[0]))
    rows = ((kind, confidence, f"{len(own):,}", total(own)) for (confidence, kind), own in ordered)
    output.print_table(("Kind", "Confidence", "Findings", "Frees"), rows, right=(2, 3))


def _print_finding(number: int, finding: Finding) -> None:
    frees = finding.frees_at_most_bytes
    size = "no figure" if frees is None else size_text(frees)
    meaning = Leftover[finding.kind.upper()].value
    output.print_line(f"{number}. {size}, {finding.confidence}: {meaning}.")
    path = "/".join(filter(None, (finding.pool, finding.namespace, finding.name)))
    output.print_line(f"   {path}{f'@{finding.snapshot}' if finding.snapshot else ''}")
    project = finding.project_name or finding.project_id
    owner = (
        f"{finding.owner_name or finding.owner_id}, of project {project}" if project else "unknown"
    )
    output.print_line(f"   Owner: {owner}. Age: {age_text(finding.age_seconds)}.")
    if finding.confidence == "waiting":
        output.print_line(f"   It is deferred until {finding.deferred_until:%Y-%m-%d %H:%M} UTC.")
    for obstacle in finding.obstacles:
        output.print_line(f"   {obstacle}")
    for command in finding.commands:
        output.print_command(command, 5)
    if finding.commands_to_free_now:
        then = "then " * bool(finding.commands)
        output.print_line(f"   To free its space now, and give up the undo, {then}run:")
    for command in finding.commands_to_free_now:
        output.print_command(command, 5)


def _notes(more: int, has_commands: bool) -> Iterator[str]:
    if more > 0:
        yield f"And {more:,} more, none larger: raise --limit, or use -f json."
    if has_commands:
        yield (
            "Nothing was changed. Run a finding's commands in their order, with a key that may "
            "write, and stop if one fails. Only `rbd trash mv` can be undone; what it moves keeps "
            "its space until it is removed from the trash."
        )
    else:
        yield "A capture is too old to act on. For the commands, run this on the cloud itself."
