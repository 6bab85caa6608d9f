"""What each project has on a set of disks."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from capacity_reporter.survey.owners import Owners
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.views.forecast.rows import ProjectGrowth

_MOST_PROJECTS = 5


@dataclass
class Holding:
    """Both by the id of the pool that has the data."""

    provisioned: Counter[int] = field(default_factory=Counter)
    # An image with no valid object map counts as empty.
    written: Counter[int] = field(default_factory=Counter)


# By project id.
Holdings = dict[str, Holding]


def holdings(survey: Survey, fsid: str, made_by: datetime | None = None) -> Holdings | None:
    """None if the survey has no owners. With `made_by`, it leaves out the images that are newer."""
    if not survey.has([Part.IMAGES, Part.DESCRIPTIONS, Part.VOLUMES]):
        return None
    owners, descriptions = Owners(survey), survey.need(survey.descriptions)
    latest = made_by.timestamp() if made_by else float("inf")
    held: Holdings = defaultdict(Holding)
    for image in survey.need(survey.images):
        found = descriptions.get(image)
        is_counted = image.fsid == fsid and ((found and found.created_at) or 0) <= latest
        if is_counted and (project_id := owners.of(image).project_id):
            held[project_id].provisioned[image.data_pool_id] += image.size_bytes
            held[project_id].written[image.data_pool_id] += (found and found.written_bytes) or 0
    return dict(held)


def grown_most(
    now: Holdings, before: Holdings, pool_ids: Collection[int], survey: Survey
) -> tuple[ProjectGrowth, ...]:
    """By written data, which is what fills the disks."""

    def growth(id_: str) -> ProjectGrowth:
        new, old = now[id_], before.get(id_, Holding())
        return ProjectGrowth(
            name=(survey.project_names or {}).get(id_, id_),
            project_id=id_,
            provisioned_bytes=sum(new.provisioned[i] - old.provisioned[i] for i in pool_ids),
            written_bytes=sum(new.written[i] - old.written[i] for i in pool_ids),
        )

    grown = [
        each for each in map(growth, now) if max(each.written_bytes, each.provisioned_bytes) > 0
    ]
    grown.sort(key=lambda each: (-each.written_bytes, -each.provisioned_bytes, each.name))
    return tuple(grown[:_MOST_PROJECTS])
