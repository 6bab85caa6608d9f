"""`capacity-reporter report`."""

import argparse
from pathlib import Path

from capacity_reporter.cli import _source, ceph_client, output
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.page.render import CinderFacts, render
from capacity_reporter.planning import _audited, _rows
from capacity_reporter.planning.rebalance import _surveyed
from capacity_reporter.planning.rebalance.facts import Limits
from capacity_reporter.survey import _files
from capacity_reporter.survey._value import Part, Survey

_PARTS = _audited.PARTS | _surveyed.PARTS | {Part.PROJECT_NAMES}


def run(arguments: argparse.Namespace) -> int:
    path: Path = arguments.output
    _files.check_writable(path)
    is_whole = getattr(arguments, "capture", None) or _source.access_of(arguments).has_login
    # If OpenStack fails, what Ceph said is still worth having.
    survey = _source.survey_for(arguments, _PARTS if is_whole else set(), keeps_going=True)
    if not (snapshot := survey.snapshot).reports:
        return ceph_client.failure_status(snapshot)
    facts, problems = None, list(survey.problems)
    if survey.has(_PARTS):
        try:
            facts = _cinder_facts(survey)
            problems += facts.audit["problems"]
        except CapacityReporterError as error:
            problems.append(str(error))
    for problem in problems:
        output.complain(problem)
    _files.write(path, render(snapshot, survey.taken_at.astimezone(), problems, facts).encode())
    is_counted = all(pool["complete"] for pool in _rows.pool_rows(survey))
    complete = is_counted and not (problems or snapshot.faults)
    result = {"output": str(path), "complete": complete}
    if arguments.format == "table":
        output.print_line(f"Wrote {path}{'' if complete else ', which is incomplete'}.")
    else:
        output.print_data(arguments.format, result, [result], list(result))
    return 0 if complete else ceph_client.failure_status(snapshot)


def _cinder_facts(survey: Survey) -> CinderFacts:
    return CinderFacts(
        projects=_rows.project_rows(survey, _rows.images_in(survey), with_written=True),
        audit=_audited.audit_document(survey),
        plan=_surveyed.plan_of(survey, Limits()),
    )
