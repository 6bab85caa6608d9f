"""What a pool's numbers may be missing. With no problem, they are complete."""

from collections.abc import Collection, Iterable, Mapping

from capacity_reporter.model.count import UNREAD_NAMESPACE, PoolCount
from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.text import some_of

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
        tiers = (self._layout.pools_by_id[id_].name for id_ in pool.cache_tiers)
        left_out = (f"its cache tier {name} holds data that these numbers lack" for name in tiers)
        own = (f"pool {pool.name}: {each}" for each in (*pool.problems, *left_out))
        return [*self._found[disks], *own, *self._old_maps]

    def of_all(self, names: Collection[str] = ()) -> list[str]:
        """Those of the named pools or else of all, with one line for all that are not counted."""
        pools = [pool for pool in self._layout.pools if pool.may_hold_images]
        found = {line: None for p in pools if not names or p.name in names for line in self.of(p)}
        if len(uncounted := [pool.name for pool in pools if pool.id not in self._counts]) < 2:
            return list(found)
        each = set(map(_not_counted, uncounted))
        return [f"pools {some_of(uncounted)} are not counted", *(x for x in found if x not in each)]

    def _find(self, pool: Pool) -> list[str]:
        sharing = {pool.id, *(each.id for each in self._layout.neighbours(pool))}
        found = list(self._layout.problems)
        for other in self._layout.pools:
            # An image may keep its data in any pool, and only its own header says so.
            if (count := self._counts.get(other.id)) is None:
                found += [_not_counted(other.name)] * other.may_hold_images
                continue
            is_near = other.id in sharing or not sharing.isdisjoint(count.committed_bytes)
            found += (
                f"pool {other.name}: {problem}"
                for problem in count.problems
                if is_near or problem.startswith(UNREAD_NAMESPACE)
            )
        return found


def _not_counted(name: str) -> str:
    return f"pool {name} is not counted"
