"""`capacity-reporter report`."""

import argparse

from capacity_reporter.cli import _source, ceph_client, output
from capacity_reporter.cli._captures import captures_for
from capacity_reporter.cli._studies import studier
from capacity_reporter.cli._target import Target
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.page.render import CinderFacts, render
from capacity_reporter.planning import _audited, _reclaim, _rows
from capacity_reporter.planning._forecast import cluster
from capacity_reporter.planning._verdict import verdict_of
from capacity_reporter.planning.rebalance import _surveyed
from capacity_reporter.planning.rebalance.facts import Limits
from capacity_reporter.survey._gaps import problems_of
from capacity_reporter.survey._value import Part, Survey

_CINDER_PARTS = _audited.PARTS | _surveyed.PARTS | {Part.PROJECT_NAMES}


def run(arguments: argparse.Namespace) -> int:
    target = Target(arguments, is_capture=False)
    parts = _CINDER_PARTS | _reclaim.PARTS | cluster.PARTS
    has_login = _source.access_of(arguments).has_login
    # If OpenStack fails, what Ceph said is still worth having.
    captures = captures_for(arguments, parts, parts if has_login else cluster.WITHOUT_LOGIN)
    survey = captures.latest
    if not (snapshot := survey.snapshot).reports:
        return ceph_client.failure_status(snapshot)
    facts, reclaimable, own = None, None, list[str]()
    try:
        if survey.has(_CINDER_PARTS):
            facts = _cinder_facts(survey)
            own += _audited.unchecked(survey)
        if survey.has(_reclaim.NEEDED):
            reclaimable = _reclaim.reclaimable(survey)
    except CapacityReporterError as error:
        own.append(str(error))
    for problem in own:
        output.complain(problem)
    problems = [*problems_of(survey, parts), *own]
    options = cluster.Options(arguments.growth, arguments.months, arguments.fill)
    with studier() as studies_of:
        verdict = verdict_of(studies_of(survey), captures.readings, options, reclaimable)
    page = render(snapshot, survey.taken_at.astimezone(), problems, facts, verdict)
    target.write(page.encode(), problems, f"{', which is incomplete' * bool(problems)}.")
    is_counted = all(pool["complete"] for pool in _rows.pool_rows(survey))
    has_failed = own or survey.problems or survey.faults or survey.skipped_files
    return 0 if is_counted and not has_failed else ceph_client.failure_status(snapshot)


def _cinder_facts(survey: Survey) -> CinderFacts:
    return CinderFacts(
        projects=_rows.project_rows(survey, _rows.images_in(survey), with_written=True),
        audit=_audited.audit_document(survey),
        plan=_surveyed.plan_of(survey, Limits()),
    )
