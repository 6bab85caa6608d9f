"""All that the page says, from one survey and the history before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.usage.pools import PoolRow
from capacity_reporter.views.audit import surveyed as audit
from capacity_reporter.views.audit.rows import Audit
from capacity_reporter.views.forecast.history import Reading
from capacity_reporter.views.growth.changes import Marks
from capacity_reporter.views.growth.top import Growth
from capacity_reporter.views.holdings.groups import ProjectRow, project_rows
from capacity_reporter.views.holdings.pools import images_in, pool_rows
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance import surveyed as rebalance
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.verdict import judge
from capacity_reporter.views.verdict.judge import Assessment
from capacity_reporter.views.verdict.rows import Verdict

_CINDER_PARTS = audit.PARTS | rebalance.NEEDED | {Part.PROJECT_NAMES}
PARTS = _CINDER_PARTS | judge.PARTS | {Part.QUOTAS}
_MONTH = timedelta(days=30)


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
    assessment: Assessment
    verdict: Verdict
    cinder: CinderFacts | None
    # None without an earlier capture, or without the owners.
    growth: Growth | None
    # Why a view failed or fell short, although its parts were read.
    failures: Sequence[str]

    @property
    def problems(self) -> list[str]:
        found = (*problems_of(self.survey, PARTS), *self.verdict.problems, *self.failures)
        return list(dict.fromkeys(found))


def a_month_before(readings: Sequence[Reading], moment: datetime) -> Reading | None:
    """The one to tell who grew most by. It is of an earlier day."""
    earlier = (each for each in readings if each.taken_at.date() < moment.date())
    return min(earlier, key=lambda r: abs(moment.date() - r.taken_at.date() - _MONTH), default=None)


def overview_of(studies: Studies, assessment: Assessment, earlier: Marks | None = None) -> Overview:
    survey, cinder, failures = studies.survey, None, list[str]()
    try:
        if survey.has(_CINDER_PARTS):
            cinder = CinderFacts(
                project_rows(survey, images_in(survey)),
                audit.audit_of(survey),
                rebalance.plan_of(studies, Limits()),
            )
            failures += audit.unchecked(survey)
    except CapacityReporterError as error:
        failures.append(str(error))
    verdict = assessment.verdict()
    failures = list(dict.fromkeys([*failures, *assessment.failures]))
    has_owners = earlier and earlier.images and survey.has([Part.DESCRIPTIONS, Part.VOLUMES])
    growth = Growth(earlier, survey) if earlier and has_owners else None
    return Overview(survey, pool_rows(survey), assessment, verdict, cinder, growth, failures)
