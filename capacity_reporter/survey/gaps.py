"""What an answer from a survey lacks. With nothing here, the answer is complete."""

from collections.abc import Collection, Iterator

from capacity_reporter.model.census import fault_lines
from capacity_reporter.survey.value import OPTIONAL_SERVICES, Part, Survey
from capacity_reporter.usage.problems import Problems

_NAMES = {part: f"the {service} service" for part, service in OPTIONAL_SERVICES.items()} | {
    Part.MAPPINGS: "the placement groups",
    Part.TYPE_RULES: "some quotas",
    Part.QUOTAS: "the projects' quotas",
}


def problems_of(survey: Survey, parts: Collection[Part], pools: Collection[str] = ()) -> list[str]:
    """For an answer that uses these parts, and is about these pools or else about all."""
    of_pools = (
        line
        for report in survey.reports.values()
        for line in Problems(report.layout, report.counts).of_all(pools)
    )
    return list(dict.fromkeys([*failed_reads(survey, parts), *of_pools]))


def failed_reads(survey: Survey, parts: Collection[Part]) -> Iterator[str]:
    """Each with its cause. To have been given no login to OpenStack is no failure."""
    yield from survey.skipped_files
    yield from (line for _, line in fault_lines(survey.faults))
    if not survey.has(parts):
        yield from survey.problems
    yield from absences(survey, parts)


def absences(survey: Survey, parts: Collection[Part]) -> Iterator[str]:
    """Those among the parts that an answer can do without."""
    for part, name in _NAMES.items():
        is_due = part is Part.MAPPINGS or survey.volumes is not None
        if part in parts and (cause := survey.absences.get(part.value)):
            yield f"going on without {name}: {cause}"
        elif part in parts and is_due and not survey.has([part]):
            yield f"going on without {name}: this capture lacks that; take a new one"
