"""`capacity-reporter report`."""

import argparse

from capacity_reporter.cli import ceph_client, output, source
from capacity_reporter.cli.captures import captures_for
from capacity_reporter.cli.studies import studier
from capacity_reporter.cli.target import Target
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.page.render import CinderFacts, render
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.views import reclaim
from capacity_reporter.views.audit import rows
from capacity_reporter.views.forecast import cluster
from capacity_reporter.views.holdings.rows import images_in, pool_rows, project_rows
from capacity_reporter.views.rebalance import surveyed
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.verdict import verdict_of

_CINDER_PARTS = rows.PARTS | surveyed.PARTS | {Part.PROJECT_NAMES}


def run(arguments: argparse.Namespace) -> int:
    target = Target(arguments, is_capture=False)
    parts = _CINDER_PARTS | reclaim.PARTS | cluster.PARTS
    has_login = source.access_of(arguments).has_login
    # If OpenStack fails, what Ceph said is still worth having.
    captures = captures_for(arguments, parts, parts if has_login else cluster.WITHOUT_LOGIN)
    survey = captures.latest
    if not (snapshot := survey.snapshot).reports:
        return ceph_client.failure_status(snapshot)
    facts, reclaimable, own = None, None, list[str]()
    try:
        if survey.has(_CINDER_PARTS):
            facts = _cinder_facts(survey)
            own += rows.unchecked(survey)
        if survey.has(reclaim.NEEDED):
            reclaimable = reclaim.reclaimable(survey)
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
    is_counted = all(pool["complete"] for pool in pool_rows(survey))
    has_failed = own or survey.problems or survey.faults or survey.skipped_files
    return 0 if is_counted and not has_failed else ceph_client.failure_status(snapshot)


def _cinder_facts(survey: Survey) -> CinderFacts:
    return CinderFacts(
        projects=project_rows(survey, images_in(survey), with_written=True),
        audit=rows.audit_document(survey),
        plan=surveyed.plan_of(survey, Limits()),
    )
