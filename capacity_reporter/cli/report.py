"""`capacity-reporter report`."""

import argparse
from pathlib import Path

from capacity_reporter.cli import _source, ceph_client, output
from capacity_reporter.cli._captures import captures_for
from capacity_reporter.cli._studies import studier
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.page.render import CinderFacts, render
from capacity_reporter.planning import _audited, _reclaim, _rows
from capacity_reporter.planning._forecast import cluster
from capacity_reporter.planning._verdict import verdict_of
from capacity_reporter.planning.rebalance import _surveyed
from capacity_reporter.planning.rebalance.facts import Limits
from capacity_reporter.survey import _files
from capacity_reporter.survey._value import Part, Survey

_CINDER_PARTS = _audited.PARTS | _surveyed.PARTS | {Part.PROJECT_NAMES}


def run(arguments: argparse.Namespace) -> int:
    path: Path = arguments.output
    _files.check_writable(path)
    parts = _CINDER_PARTS | _reclaim.PARTS | cluster.PARTS
    has_login = _source.access_of(arguments).has_login
    # If OpenStack fails, what Ceph said is still worth having.
    captures = captures_for(arguments, parts, parts if has_login else cluster.WITHOUT_LOGIN)
    survey = captures.latest
    if not (snapshot := survey.snapshot).reports:
        return ceph_client.failure_status(snapshot)
    facts, reclaimable, problems = None, None, list(survey.problems)
    try:
        if survey.has(_CINDER_PARTS):
            facts = _cinder_facts(survey)
            problems += facts.audit["problems"]
        if survey.has(_reclaim.NEEDED):
            reclaimable = _reclaim.reclaimable(survey)
    except CapacityReporterError as error:
        problems.append(str(error))
    for problem in problems:
        output.complain(problem)
    given = vars(arguments)
    options = cluster.Options(given.get("growth"), given.get("months", 12), given.get("fill"))
    with studier() as studies_of:
        verdict = verdict_of(studies_of(survey), captures.readings, options, reclaimable)
    page = render(snapshot, survey.taken_at.astimezone(), problems, facts, verdict)
    _files.write(path, page.encode())
    is_counted = all(pool["complete"] for pool in _rows.pool_rows(survey))
    complete = is_counted and not (problems or snapshot.faults or captures.has_skipped)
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
