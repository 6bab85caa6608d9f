"""`capacity-reporter capture`."""

import argparse

from capacity_reporter.cli import ceph_client, source
from capacity_reporter.cli.target import Target
from capacity_reporter.survey import capture
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import CEPH_PARTS, Part
from capacity_reporter.text import human_bytes


def run(arguments: argparse.Namespace) -> int:
    target, has_login = Target(arguments, is_capture=True), source.access_of(arguments).has_login
    parts = set(Part) if has_login else CEPH_PARTS
    survey = source.survey_for(arguments, parts, keeps_going=True)
    if not survey.reports:
        return ceph_client.failure_status(survey.snapshot)
    if target.path.is_dir():
        target.path /= f"capture-{survey.taken_at:%Y%m%dT%H%M%SZ}.json.gz"
    data, problems = capture.encode(survey), problems_of(survey, parts)
    remark = f" ({human_bytes(len(data))}){', which is incomplete' * bool(problems)}."
    remark += " It has nothing of OpenStack's, since no login was given." * (not has_login)
    target.write(data, problems, remark, size_bytes=len(data))
    has_failed = survey.faults or survey.problems or Part.TYPE_RULES.value in survey.absences
    return ceph_client.failure_status(survey.snapshot) if has_failed else 0
