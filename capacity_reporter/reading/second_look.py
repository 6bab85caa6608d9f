"""Reading Ceph and Cinder a second time, if the first reading seems to show a fault."""

from collections.abc import Callable
from dataclasses import replace
from operator import methodcaller
from typing import TYPE_CHECKING

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.survey.value import SecondLook, Survey
from capacity_reporter.views.audit.surveyed import first_findings
from capacity_reporter.watch.details import (
    Sessions,
    read_descriptions,
    read_snapshot_use,
    with_any_key,
)

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def look_again(
    survey: Survey, count: Callable[[], Survey], sessions: Sessions, cinder: "Cinder"
) -> Survey:
    """`views.audit.compare` says why the order is Ceph, Cinder, Ceph and Cinder."""
    if not (findings := first_findings(survey)):
        return replace(survey, second_look=SecondLook())
    later = count()
    doubted = {orphan.image for orphan in findings.orphans}.intersection(later.need(later.images))
    resized = {each.image for each in findings.mismatched}.intersection(later.need(later.images))
    found = read_descriptions(sessions, doubted | resized)
    use = read_snapshot_use(sessions, (i for i, each in found.items() if each and each.snapshots))
    later = replace(later, descriptions=found, snapshot_use=use, volumes=tuple(cinder.volumes()))
    # Only with this template can an orphan be an image that Glance is uploading.
    is_bare = survey.configuration.name_template == "%s"
    watched = frozenset(i for i in doubted if is_bare and _is_watched(i, later, sessions))
    return replace(survey, second_look=SecondLook(later, watched))


def _is_watched(image: ImageRecord, survey: Survey, sessions: Sessions) -> bool:
    pool = survey.reports[image.fsid].layout.pools_by_id[image.pool_id].name
    opened = with_any_key(sessions(image.fsid), methodcaller("open_image", pool, image.name))
    return opened is not None and opened.is_watched
