"""All that the page says, from one survey and the history before it."""

from collections.abc import Sequence
from dataclasses import dataclass

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import IDLE_DAYS, Part, Survey
from capacity_reporter.usage.pools import PoolRow
from capacity_reporter.views.audit import surveyed as audit
from capacity_reporter.views.audit.rows import Audit
from capacity_reporter.views.forecast import cluster as forecast
from capacity_reporter.views.forecast.history import Reading
from capacity_reporter.views.holdings.groups import ProjectRow, project_rows
from capacity_reporter.views.holdings.pools import images_in, pool_rows
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance import surveyed as rebalance
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.reclaim import surveyed as reclaim
from capacity_reporter.views.verdict import Verdict, verdict_of

_CINDER_PARTS = audit.PARTS | rebalance.PARTS | {Part.PROJECT_NAMES}
PARTS = _CINDER_PARTS | reclaim.PARTS | forecast.PARTS


@dataclass(frozen=True)
class CinderFacts:
    """What can be said only with a login."""

    projects: Sequence[ProjectRow]
    audit: Audit
    plan: Plan


@dataclass(frozen=True)
class Overview:
    survey: Survey
    pools: Sequence[PoolRow]
    verdict: Verdict
    cinder: CinderFacts | None
    # Why a view failed or fell short, although its parts were read.
    failures: Sequence[str]

    @property
    def problems(self) -> list[str]:
        return [*problems_of(self.survey, PARTS), *self.failures]


def overview_of(
    studies: Studies, readings: Sequence[Reading], options: forecast.Options
) -> Overview:
    survey, cinder, gains, failures = studies.survey, None, None, list[str]()
    try:
        if survey.has(_CINDER_PARTS):
            cinder = CinderFacts(
                project_rows(survey, images_in(survey)),
                audit.audit_of(survey),
                rebalance.plan_of(survey, Limits()),
            )
            failures += audit.unchecked(survey)
        if survey.has(reclaim.NEEDED):
            gains = reclaim.Leftovers(survey, IDLE_DAYS).gains
    except CapacityReporterError as error:
        failures.append(str(error))
    verdict = verdict_of(studies, readings, options, gains)
    return Overview(survey, pool_rows(survey), verdict, cinder, failures)
