"""`capacity-reporter capture`."""

import argparse
from pathlib import Path

from capacity_reporter.cli import _source, ceph_client, output
from capacity_reporter.survey import _capture, _files
from capacity_reporter.survey._value import CEPH_PARTS, Part
from capacity_reporter.text import human_bytes


def run(arguments: argparse.Namespace) -> int:
    path: Path = arguments.output
    if not path.is_dir():
        _files.check_writable(path)
    has_login = _source.access_of(arguments).has_login
    survey = _source.survey_for(arguments, set(Part) if has_login else CEPH_PARTS, keeps_going=True)
    if not survey.reports:
        return ceph_client.failure_status(survey.snapshot)
    if path.is_dir():
        path /= f"capture-{survey.taken_at:%Y%m%dT%H%M%SZ}.json.gz"
    data = _capture.encode(survey)
    _files.write(path, data, is_private=True)
    for problem in survey.problems:
        output.complain(problem)
    complete = not (survey.faults or survey.problems)
    result = {"output": str(path), "complete": complete, "size_bytes": len(data)}
    if arguments.format == "table":
        output.print_line(
            f"Wrote {path} ({human_bytes(len(data))}){'' if complete else ', which is incomplete'}."
            + " It has nothing of OpenStack's, since no login was given." * (not has_login)
        )
    else:
        output.print_data(arguments.format, result, [result], list(result))
    return 0 if complete else ceph_client.failure_status(survey.snapshot)
