"""What a pool's numbers may be missing. With no problem, they are complete."""

from collections.abc import Mapping

from capacity_reporter.count import PoolCount
from capacity_reporter.layout import Layout, Pool


class Problems:
    """Pools on the same OSDs have the same problems, so they are worked out once for them all."""

    def __init__(self, layout: Layout, counts: Mapping[int, PoolCount]) -> None:
        self._layout, self._counts = layout, counts
        self._found: dict[object, list[str]] = {}

    def of(self, pool: Pool) -> list[str]:
        disks = self._layout.groups_of[pool.id] or pool.id
        if disks not in self._found:
            self._found[disks] = self._find(pool)
        return [*self._found[disks], *(f"pool {pool.name}: {each}" for each in pool.problems)]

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
