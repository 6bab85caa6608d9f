"""`capacity-reporter capture`."""

import argparse

from capacity_reporter.cli import flags
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.cli.target import Target
from capacity_reporter.survey import capture
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import CEPH_PARTS, Part
from capacity_reporter.text import human_bytes


def add_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="the file, a directory for one that is named by the time, or - for standard output",
    )
    flags.add_ceph_flags(command)
    flags.add_login_flags(command)


def run(arguments: argparse.Namespace) -> int:
    target, source = Target(arguments, is_capture=True), Source(arguments)
    has_login = source.access.has_login
    parts = set(Part) if has_login else CEPH_PARTS
    survey = source.survey(parts, keeps_going=True)
    if not survey.reports:
        return failure_status(survey)
    if target.path.is_dir():
        target.path /= capture.file_name(survey)
    data, problems = capture.encode(survey), problems_of(survey, parts)
    remark = f" ({human_bytes(len(data))}){', which is incomplete' * bool(problems)}."
    remark += " It has nothing of OpenStack's, since no login was given." * (not has_login)
    target.write(data, problems, remark, size_bytes=len(data))
    has_failed = survey.faults or survey.problems or Part.TYPE_RULES.value in survey.absences
    return failure_status(survey) if has_failed else 0
