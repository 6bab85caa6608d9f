"""`capacity-reporter top`."""

import argparse
import sys
import time
from collections.abc import Sequence

from capacity_reporter.cli import flags, output
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.reading.memory import Memory
from capacity_reporter.survey.gaps import absences
from capacity_reporter.survey.value import Survey
from capacity_reporter.text import age_text, percent_text, sentence, size_text
from capacity_reporter.views.growth.changes import Marks
from capacity_reporter.views.growth.rows import GrowingImage, GrowingProject, Top
from capacity_reporter.views.growth.top import PARTS, WITHOUT_LOGIN, Growth

_DEFAULT_SECONDS = 60
_ROWS_IN_A_TABLE, _WITH_COMMANDS = 20, 3
_LEGEND = {
    "Grown": "The data that was added, with what snapshots came to hold, before replication. "
    "Writing over data adds none.",
    "Unexplained": "What Ceph has allocated beyond that, as for small writes. Its figures lag by "
    "10 s or more.",
}


def add_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--for",
        dest="seconds",
        type=flags.whole_number(86_400),
        metavar="SECONDS",
        help=f"the time between the two readings (default: {_DEFAULT_SECONDS})",
    )
    flags.add_history_flag(
        command, "compare the first and the last of these captures, with no Ceph and no OpenStack"
    )
    command.add_argument(
        "--since",
        type=flags.age,
        metavar="AGE",
        help="with --from, start at the capture that is nearest to that long before the last, "
        "as in 30d",
    )
    command.add_argument("--by", choices=("project",), help="add the images up")
    command.add_argument(
        "--limit",
        type=flags.whole_number(10**9),
        metavar="N",
        help=f"list only the N fastest (default: {_ROWS_IN_A_TABLE} in a table, otherwise all)",
    )
    flags.add_ceph_flags(command)
    flags.add_login_flags(command)


def run(arguments: argparse.Namespace) -> int:
    if arguments.capture and arguments.seconds:
        raise ConfigurationError("--for is for the cloud as it is now; with --from, give --since")
    if arguments.since and not arguments.capture:
        raise ConfigurationError("--since needs earlier captures; add --from with their directory")
    source = Source(arguments, memory=(memory := Memory()))
    earlier, survey = (_from_captures if arguments.capture else _from_the_cloud)(source, arguments)
    if not survey.reports:
        return failure_status(survey)
    survey.need(survey.descriptions)
    if arguments.by:
        survey.need(survey.volumes)
    limit = arguments.limit or (_ROWS_IN_A_TABLE if arguments.format == "table" else None)
    top = Growth(earlier, survey, memory.closeups).top(limit)
    if arguments.format == "table":
        _print(top, bool(arguments.by))
    else:
        _print_data(top, bool(arguments.by), arguments.format)
    return 0 if set(absences(survey, PARTS)).issuperset(top.problems) else failure_status(survey)


def _from_the_cloud(source: Source, arguments: argparse.Namespace) -> tuple[Marks, Survey]:
    source.access.check()
    if arguments.by and not source.access.has_login:
        raise ConfigurationError(
            "--by project needs an admin's login; give --os-cloud, or set OS_*"
        )
    seconds, started = arguments.seconds or _DEFAULT_SECONDS, time.monotonic()
    first = source.surveyor.read(WITHOUT_LOGIN)
    if not first.reports:
        source.print_gaps(first, WITHOUT_LOGIN)
        return Marks.of(first), first
    earlier, left = Marks.of(first), max(0, started + seconds - time.monotonic())
    del first
    if sys.stderr.isatty():
        output.print_line(f"The second reading is in {left:.0f} s.", sys.stderr)
    time.sleep(left)
    parts = PARTS if source.access.has_login else WITHOUT_LOGIN
    return earlier, source.survey(parts, keeps_going=True)


def _from_captures(source: Source, arguments: argparse.Namespace) -> tuple[Marks, Survey]:
    survey, readings = source.history(PARTS, WITHOUT_LOGIN)
    earlier = [r for r in readings if r.taken_at < survey.taken_at and r.fsid in survey.reports]
    if not earlier:
        raise ConfigurationError(
            "--from has only one capture of the cluster; give an earlier one too"
        )
    start = survey.taken_at - arguments.since if arguments.since else None
    first = min(
        earlier, key=lambda r: abs(r.taken_at - start) if start else r.taken_at - survey.taken_at
    )
    return Marks.of(first.open()), survey


def _print_data(top: Top, is_by_project: bool, form: str) -> None:
    [document] = output.as_dicts([top])
    del document["images" if is_by_project else "groups"]
    columns = output.columns_of(GrowingProject if is_by_project else GrowingImage)
    rows = top.groups if is_by_project else top.images
    columns = [name for name in columns if name not in ("snapshots", "commands")]
    output.print_data(form, document, rows, columns, top.problems)


def _print(top: Top, is_by_project: bool) -> None:
    def pace(row: GrowingImage | GrowingProject) -> tuple[str, str]:
        if seconds < 3 * 3600:
            return size_text(row.grown_bytes), f"{size_text(row.growth_bytes_per_second)}/s"
        return size_text(row.grown_bytes), f"{size_text(row.growth_bytes_per_second * 86400)}/day"

    output.print_problems(top.problems)
    seconds = round((top.counted_at - top.since).total_seconds())
    output.print_line(f"From {top.since:%Y-%m-%d %H:%M:%S} UTC, for {age_text(seconds)}.")
    for disks in top.disks:
        line = (
            f"{sentence(disks.title)} are {percent_text(disks.fullest_osd_use)} full, and grew by "
            f"{size_text(disks.grown_bytes)}. Unexplained: {size_text(disks.unexplained_bytes)}."
        )
        if disks.seconds_until_full is not None and disks.grown_bytes > 0:
            nearfull = f"nearly full in {age_text(disks.seconds_until_nearfull)}, and "
            line += f" At that pace they are {nearfull * bool(disks.seconds_until_nearfull)}"
            line += f"full in {age_text(disks.seconds_until_full)}."
        output.print_line(line)
    print()
    images = [each for each in top.images if each.mapped_bytes > 0]
    if is_by_project and top.groups:
        projects = ((row.name or "(no project)", *pace(row)) for row in top.groups)
        output.print_table(("Project", "Grown", "Pace"), projects, right=(1, 2))
    elif images and not is_by_project:
        headers = ("Grown", "Pace", "Volume", "Server", "Project", "RBD image")
        output.print_table(headers, ((*pace(row), *_names(row)) for row in images), right=(0, 1))
        _print_commands(images[:_WITH_COMMANDS])
    else:
        output.print_line("No image has grown.")
    output.print_notes(top.notes)
    output.print_legend(_LEGEND)


def _names(row: GrowingImage) -> Sequence[str]:
    volume = row.owner_name or row.owner_id if row.kind != "server" else None
    names = volume, row.server_name, row.project_name or row.project_id
    path = "/".join(filter(None, (row.pool, row.namespace, row.name)))
    return *(name or "-" for name in names), path


def _print_commands(images: Sequence[GrowingImage]) -> None:
    for image in (each for each in images if each.commands):
        print()
        output.print_line(
            f"To slow the writes of {image.owner_name or image.name}, and to undo that:"
        )
        for command in image.commands:
            output.print_command(command, 2)
