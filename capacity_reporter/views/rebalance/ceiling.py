"""How full a move may make its destination's disks, short of the nearfull ratio."""

import math
from collections.abc import Mapping, Sequence

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.model.census import PoolKey
from capacity_reporter.text import human_bytes
from capacity_reporter.views.losses.recovery import Headroom, keeps_one_copy
from capacity_reporter.views.losses.words import loss_name
from capacity_reporter.views.rebalance.balance import Balance, Shift
from capacity_reporter.views.rebalance.facts import Facts

UNKNOWN = (
    "it is unknown how much more data Ceph could recover after a loss, as the placement groups "
    "were not read; read them, or give --target-use with how full an OSD may get"
)


def gained_bytes(balance: Balance, leaving: Shift, arriving: Shift) -> int:
    """What a move adds to its destination's disks for good.

    Within one set of disks that is nothing, unless the source stays in the trash, or the copy
    takes more room, as a clone's does, or one with more replicas.
    """
    if (
        not balance.are_on_one_set(leaving.key, arriving.key)
        or leaving.key in balance.keeping_trash
    ):
        return arriving.written_bytes
    times = balance.pool(leaving.key).overhead / balance.pool(arriving.key).overhead
    return max(0, arriving.written_bytes + round(leaving.written_bytes * times))


class Ceiling:
    """It is `target_use` or, without one, as much as Ceph could recover from after a loss."""

    def __init__(self, facts: Facts, target_use: float | None) -> None:
        self._facts, self._target_use = facts, target_use

    def refusal(
        self,
        balance: Balance,
        key: PoolKey,
        gains: Sequence[int],
        spare_bytes: int,
        earlier: Mapping[PoolKey, int],
        is_printed: bool = False,
    ) -> str | None:
        """Why the pool must not gain that much from these moves, after the `earlier` gains.

        One copy at a time takes `spare_bytes` more. Where the limit is unknown, a plan is still
        shown, but nothing may act on it.
        """
        if not any(gains):
            return None
        if self.is_unknown(balance, key):
            if self._facts.is_applied:
                raise CapacityReporterError(UNKNOWN)
            return f"No command is printed, since {UNKNOWN}." if is_printed else None
        size_bytes = sum(gains) + spare_bytes
        # Two runs that cannot see each other add no more than twice the larger move.
        second = max(gains) + spare_bytes if self._target_use is None else 0
        room, loss = self.room(balance, key, size_bytes + second, earlier)
        if size_bytes + second <= room:
            return None
        name, adds = balance.pool(key).name, f"this move adds up to {human_bytes(size_bytes)}"
        figures = f"it can take {human_bytes(max(0, room))} more, and {adds}"
        if not loss:
            return f"An OSD of pool {name} would pass {self._target_use:.0%}: {figures}."
        if room < 0:
            figures = f"it holds {human_bytes(-room)} too much already, and {adds}"
        elif size_bytes <= room:
            figures += ", which must fit twice, in case a run on another host begins one too"
        return (
            f"Ceph could not recover pool {name} from the loss of {loss_name(*loss[0])}: "
            f"{figures}. --target-use sets another ceiling."
        )

    def is_unknown(self, balance: Balance, key: PoolKey) -> bool:
        if self._target_use is not None or self._facts.recovery(key[0]):
            return False
        return not keeps_one_copy(map(balance.pool, balance.on_same_disks[key]))

    def room(
        self, balance: Balance, key: PoolKey, size_bytes: int, earlier: Mapping[PoolKey, int]
    ) -> Headroom:
        """What the pool can still gain, if it is about to gain `size_bytes`."""
        if self._target_use is not None:
            return Headroom(balance.fill(key).bytes_until(balance.pool(key), self._target_use))
        if not (recovery := self._facts.recovery(key[0])):
            return Headroom()
        near = {k: size for k, size in earlier.items() if size and k in balance.on_same_disks[key]}
        wanted = size_bytes + sum(near.values())
        room, loss = recovery.of_pool(balance.pool(key), wanted)
        if not 0 < room < math.inf:
            return Headroom(room, loss)
        # Each pool spreads in its own way, so what it has gained is a part of its own room.
        rooms = (recovery.of_pool(balance.pool(each), wanted).size_bytes for each in near)
        spent = sum(size / max(1, own) for size, own in zip(near.values(), rooms, strict=True))
        return Headroom(room * max(0, 1 - spent), loss)
