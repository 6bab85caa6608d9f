"""How much can be written before Ceph could no longer recover from a loss."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from capacity_reporter.model.layout import Pool
from capacity_reporter.model.report import Report
from capacity_reporter.views.losses.aftermath import Aftermath, Amounts
from capacity_reporter.views.losses.room import DiskRoom, steps_until
from capacity_reporter.views.losses.study import Study
from capacity_reporter.views.losses.worst import WORK, Domain, Worst, worst_losses

Loss = tuple[Domain, Aftermath]
# With less than this part of the room asked for, it does not matter which loss is the worst.
_FAR_FROM_THE_LIMIT = 0.25


class Headroom(NamedTuple):
    # Until the loss takes an OSD to the backfillfull ratio. It is below 0 past that.
    size_bytes: float = math.inf
    # None if Ceph would backfill no loss.
    loss: Loss | None = None


class Recovery:
    """For one cluster.

    The loss that is worst with today's data need not be the worst on fuller disks. So where much
    could still be written, the search is made again, with the disks filled that far.
    """

    def __init__(self, study: Study, worst: Callable[[], Worst]) -> None:
        self._study, self._worst = study, worst
        # By the pools that grew in such a search.
        self._later: dict[frozenset[int], list[Loss]] = {}
        self._rooms: dict[tuple[int, bool], Headroom] = {}

    def as_of(self, report: Report) -> "Recovery":
        """With newer statistics of the same pools and disks."""
        new = copy.copy(self)
        new._study, new._rooms = self._study.as_of(report), {}
        return new

    def of_disks(self, disks: DiskRoom, mix: Amounts) -> Headroom:
        """For data that goes to the pools as `mix` does."""
        step = self._step(disks.osds)
        more = disks.as_written(mix, step)
        found = self._room(disks.largest, more, step, self._today(disks.largest), False)
        if disks.size_of(disks.stored_bytes) < found.size_bytes < math.inf:
            losses = self._with_later(disks.largest, more, found.size_bytes / step)
            return self._room(disks.largest, more, step, losses, False)
        return found

    def of_pool(self, pool: Pool, wanted_bytes: float) -> Headroom:
        """For about that much more in one pool. An estimate is taken at its worst."""
        step = self._step(self._study.disks.reaches[pool.id])
        more = {pool.id: step}
        if (found := self._rooms.get((pool.id, False))) is None:
            found = self._room(pool, more, step, self._today(pool), True)
            self._rooms[pool.id, False] = found
        if not 0 < found.size_bytes * _FAR_FROM_THE_LIMIT < wanted_bytes:
            return found
        if (pool.id, True) not in self._rooms:
            losses = self._with_later(pool, more, found.size_bytes / step)
            self._rooms[pool.id, True] = self._room(pool, more, step, losses, True)
        return self._rooms[pool.id, True]

    def _step(self, osds: Iterable[int]) -> float:
        return sum(self._study.topology.osds[osd].size_bytes for osd in osds) / 100

    def _today(self, pool: Pool) -> list[Loss]:
        """The worst for the pool, and for each other on its disks."""
        sharing = [pool, *self._study.report.layout.neighbours(pool)]
        if keeps_one_copy(sharing):
            return []
        worst = self._worst().backfilled
        return [worst[each.id] for each in sharing if each.id in worst]

    def _with_later(self, pool: Pool, more: Amounts, times: float) -> list[Loss]:
        if (key := frozenset({pool.id, *more})) not in self._later:
            data = self._study.data_with({id_: size * times for id_, size in more.items()})
            worst = worst_losses(
                self._study, data=data, only_backfilled=True, work=WORK // 8, only_pools=[pool.id]
            )
            self._later[key] = list(worst.backfilled.values())
        return self._today(pool) + self._later[key]

    def _room(
        self, pool: Pool, more: Amounts, step: float, losses: Iterable[Loss], is_wary: bool
    ) -> Headroom:
        study, found = self._study, Headroom()
        osds, limit = study.disks.reaches[pool.id], study.topology.backfillfull_ratio
        grown = study.data_with(more)
        for domain, after in dict(losses).items():
            uses = study.data.use(after), grown.use(after)
            first, second = (use.at_most if is_wary else use.by_osd for use in uses)
            if (size := step * steps_until(first, second, osds, limit)) < found.size_bytes:
                found = Headroom(size, (domain, after))
        return found


def keeps_one_copy(pools: Iterable[Pool]) -> bool:
    """Whether Ceph would have nothing to backfill from, whatever is lost."""
    return all(pool.overhead == 1 for pool in pools)
