"""What each project has on a set of disks."""

from collections.abc import Collection, Mapping

from capacity_reporter.views.forecast.image_sums import Holding, Holdings
from capacity_reporter.views.forecast.rows import ProjectGrowth

_MOST_PROJECTS = 5


def held_in(by_pool: Mapping[int, Holding], pool_ids: Collection[int]) -> Holding:
    own = [by_pool[id_] for id_ in pool_ids if id_ in by_pool]
    return Holding(sum(h.provisioned_bytes for h in own), sum(h.written_bytes for h in own))


def fastest_growing(
    now: Holdings, before: Holdings, pool_ids: Collection[int], names: Mapping[str, str]
) -> tuple[ProjectGrowth, ...]:
    """By written data, which is what fills the disks."""

    def growth(id_: str) -> ProjectGrowth:
        new, old = held_in(now[id_], pool_ids), held_in(before.get(id_, {}), pool_ids)
        return ProjectGrowth(
            name=names.get(id_, id_),
            project_id=id_,
            provisioned_bytes=new.provisioned_bytes - old.provisioned_bytes,
            written_bytes=new.written_bytes - old.written_bytes,
        )

    grown = [
        each for each in map(growth, now) if max(each.written_bytes, each.provisioned_bytes) > 0
    ]
    grown.sort(key=lambda each: (-each.written_bytes, -each.provisioned_bytes, each.name))
    return tuple(grown[:_MOST_PROJECTS])
