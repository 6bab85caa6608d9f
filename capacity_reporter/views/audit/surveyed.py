"""The audit of a survey."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from capacity_reporter.model.census import ImageRecord, PoolKey
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.owners import check_template
from capacity_reporter.survey.value import Part, SecondLook, Survey
from capacity_reporter.survey.written import Written
from capacity_reporter.text import some_of
from capacity_reporter.views.audit import compare
from capacity_reporter.views.audit.rows import Audit, audit_from

PARTS = frozenset({Part.IMAGES, Part.VOLUMES, Part.BACKENDS, Part.SECOND_LOOK})


def first_findings(survey: Survey) -> compare.Findings:
    """Those that a second look has yet to confirm."""
    return _compare(survey, survey.counted_homes(survey.need(survey.backends).homes))


def audit_of(survey: Survey) -> Audit:
    template, second = survey.configuration.name_template, survey.need(survey.second_look)
    homes = _counted_twice(survey)
    findings, created, written = _compare(survey, homes), {}, {}
    if later := second.survey:
        findings = findings.confirmed_by(_compare(later, homes))
        described = later.need(later.descriptions).items()
        created = {image: found.created_at if found else None for image, found in described}
        written = {image: Written(later).whole(image) for image in created}
    # Glance too names its images by a bare id.
    if template == "%s":
        others = (o for o in findings.orphans if not _may_be_glance_s(o.image, second))
        findings = replace(findings, orphans=frozenset(others))
    names, now = survey.pool_names, (later or survey).taken_at.timestamp()
    problems = (*unchecked(survey), *problems_of(survey, PARTS))
    return audit_from(findings, names, template, created, now, written, problems)


def _compare(survey: Survey, homes: Mapping[str, PoolKey]) -> compare.Findings:
    images, volumes = survey.need(survey.images), survey.need(survey.volumes)
    check_template(survey)
    return compare.compare(images, volumes, homes, survey.configuration.name_template)


def _counted_twice(survey: Survey) -> dict[str, PoolKey]:
    pools, later = survey.need(survey.backends).homes, survey.need(survey.second_look).survey
    return dict(
        survey.counted_homes(pools).items() & (later or survey).counted_homes(pools).items()
    )


def unchecked(survey: Survey) -> Iterator[str]:
    """Why volumes could not be compared with their images."""
    pools, homes = survey.need(survey.backends).homes, _counted_twice(survey)
    if not pools:
        yield "no running backend of this Cinder uses the Ceph cluster that was counted"
    if unread := sorted({name for backend, (_, name) in pools.items() if backend not in homes}):
        yield f"{some_of(unread)} could not be counted, so the volumes there were not checked"


def _may_be_glance_s(image: ImageRecord, second: SecondLook) -> bool:
    """Glance keeps an image open during the upload, and then gives it a snapshot of this name."""
    found = second.survey.need(second.survey.descriptions).get(image) if second.survey else None
    return not found or image in second.watched or any(s.name == "snap" for s in found.snapshots)
