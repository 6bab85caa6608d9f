"""What a pool's numbers may be missing. With no problem, they are complete."""

from collections.abc import Iterable, Mapping

from capacity_reporter.count import PoolCount
from capacity_reporter.layout import Layout, Pool

# More than the longest map_interval.
_OLD_MAPS_SECONDS = 300


class Problems:
    """Lists what could not be counted among the things that a pool's numbers depend on.

    Pools on the same OSDs have the same problems, so they are worked out once for them all.
    """

    def __init__(self, layout: Layout, counts: Mapping[int, PoolCount]) -> None:
        self._layout, self._counts = layout, counts
        self._found: dict[object, list[str]] = {}
        self._old_maps: list[str] = []

    @classmethod
    def at_age(
        cls,
        layout: Layout,
        layout_age: float,
        counts: Iterable[tuple[int, PoolCount, float]],
        max_age: float,
    ) -> "Problems":
        """For numbers that are kept while Ceph does not answer: what has expired is missing too.

        Each of `counts` is a pool's id, its count, and the seconds since that was checked.
        """
        problems = cls(layout, {id_: count for id_, count, age in counts if age <= max_age})
        if layout_age > max(max_age, _OLD_MAPS_SECONDS):
            problems._old_maps = [f"the cluster's maps are {layout_age:.0f} s old"]
        return problems

    def of(self, pool: Pool) -> list[str]:
        disks = self._layout.groups_of[pool.id] or pool.id
        if disks not in self._found:
            self._found[disks] = self._find(pool)
        own = (f"pool {pool.name}: {each}" for each in pool.problems)
        return [*self._found[disks], *own, *self._old_maps]

    def _find(self, pool: Pool) -> list[str]:
        on_its_disks = [pool, *self._layout.neighbours(pool)]
        sharing = {each.id for each in on_its_disks}
        # An erasure-coded pool lists no images: its data could come from any pool.
        takes_from_any = any(each.erasure_coded and each.may_hold_images for each in on_its_disks)
        found = list(self._layout.problems)
        for other in self._layout.pools:
            count = self._counts.get(other.id)
            if count is None:
                if other.may_hold_images and (other.id in sharing or takes_from_any):
                    found.append(f"pool {other.name} is not counted")
            elif other.id in sharing or not sharing.isdisjoint(count.committed_bytes):
                found += (f"pool {other.name}: {problem}" for problem in count.problems)
        return found
