"""Choosing the moves that bring the disks down to `--target-use`.

Here a volume relieves its disks by what it has written. So those go first that free the most for
what must be copied, and the last few are chosen together, to pass the target by little.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from capacity_reporter.model.census import PoolKey
from capacity_reporter.views.rebalance.backends import Destination
from capacity_reporter.views.rebalance.balance import ROUNDING, Balance
from capacity_reporter.views.rebalance.ceiling import Ceiling
from capacity_reporter.views.rebalance.cover import cheapest_cover
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.search import (
    CHARGE_FOR_A_MOVE,
    LAST_FEW,
    MAX_COMPARED,
    SMALLEST_BATCH,
    Barrier,
    Choices,
    Offer,
    Search,
)

# To save a move is worth no more than this part of what must be freed.
_MOST_FOR_A_MOVE = 0.01


class Relief(Search):
    def __init__(self, balance: Balance, limits: Limits, ceiling: Ceiling) -> None:
        super().__init__(balance, (), limits, ceiling)
        # A destination only ever loses room, so what it has refused once is not offered again:
        # the most that it lets a move copy, and the least size that it has refused.
        self._rooms: dict[tuple[Choices, Destination], tuple[float, float]] = {}
        self._barriers: dict[Choices, Barrier] = {}

    def bring_down(self, offers: Sequence[Offer], target: float) -> None:
        """Move as few of these as it takes, from the fullest disks first."""
        self.add(offers)
        by_pool = defaultdict(list)
        for offer in offers:
            by_pool[offer.source].append(offer)
        for key in sorted(by_pool, key=self.balance.fullest_osd_use, reverse=True):
            left = [o for each in self.balance.on_same_disks[key] for o in by_pool.pop(each, ())]
            left.sort(key=lambda offer: offer.volume_id)
            while chosen := self._next(left, key, target):
                self._take(chosen)
                left = [offer for offer in left if self._is_open(offer)]

    def explain(self, offers: Iterable[Offer], target: float) -> None:
        """Keep an obstacle for each volume that stays on disks above the target, and no other."""
        tried, self.obstacles = self.obstacles, {}
        for offer in offers:
            is_above = self.balance.is_above(offer.source, target)
            barrier = self._barriers.get(offer.choices)
            if is_above and barrier and offer.volume_id not in self.moves:
                self.obstacles[offer.volume_id] = tried.get(offer.volume_id, (offer, barrier))

    def _next(self, offers: Sequence[Offer], key: PoolKey, target: float) -> list[Offer]:
        mix: dict[int, float] = defaultdict(float)
        for offer in offers:
            mix[offer.source[1]] += offer.freed_bytes
        if not (found := self.balance.fill(key).excess(mix, target + ROUNDING)):
            return []
        return _cheapest(offers, *found)

    def _take(self, chosen: Sequence[Offer]) -> None:
        for position, offer in enumerate(chosen):
            if not self._is_open(offer):
                continue
            rest = chosen[position : position + MAX_COMPARED]
            rest = list({o.volume_id: o for o in rest if o.volume_id not in self.moves}.values())
            fitting = [to for to in offer.choices.destinations if self._may_fit(offer, to)]
            for to in self.balance.ranked(fitting, offer.size_bytes):
                self.obstacles.pop(offer.volume_id, None)
                if self._move(self._batch([offer, *rest[1:]], to, SMALLEST_BATCH), to, math.inf):
                    break
                self._learn(offer, to)

    def _is_open(self, offer: Offer) -> bool:
        return offer.volume_id not in self.moves and any(
            self._may_fit(offer, to) for to in offer.choices.destinations
        )

    def _may_fit(self, offer: Offer, to: Destination) -> bool:
        room = self._rooms.get((offer.choices, to))
        return not room or (offer.most_bytes <= room[0] and offer.size_bytes < room[1])

    def _learn(self, offer: Offer, to: Destination) -> None:
        """From a move that was refused."""
        choices, limits = offer.choices, self._limits
        self._barriers[choices] = self.obstacles[offer.volume_id][1]
        rooms = [math.inf if limits.max_bytes is None else limits.max_bytes - self._copy_bytes]
        for each in choices.destinations if choices.new_type else [to]:
            rooms.append(self.balance.most_copy_bytes(each))
            rooms.append(self._ceiling.room(self.balance, each.key, 0, {}).size_bytes)
        if limits.max_moves is not None and len(self.moves) >= limits.max_moves:
            rooms.append(-1)
        too_large = self._rooms.get((choices, to), (0, math.inf))[1]
        if offer.most_bytes <= min(rooms):
            too_large = offer.size_bytes
        self._rooms[choices, to] = min(rooms), too_large


def _cheapest(offers: Sequence[Offer], excess: float, shares: Mapping[int, float]) -> list[Offer]:
    """The next offers to take, for one OSD to lose `excess`. See `Fill.excess`."""
    charge = min(CHARGE_FOR_A_MOVE, _MOST_FOR_A_MOVE * excess / max(shares.values()))
    items = [
        (cost / relief, relief, cost, offer)
        for offer in offers
        if (relief := offer.freed_bytes * shares[offer.source[1]])
        for cost in [offer.copy_bytes + charge]
    ]
    enough = min((i for i in items if i[1] >= excess), key=lambda item: item[2], default=None)
    items = sorted((item for item in items if item[1] < excess), key=lambda item: item[0])
    reliefs = [item[1] for item in items]
    too_few = sum(total < excess for total in itertools.accumulate(reliefs))
    if too_few >= 2 * LAST_FEW:
        chosen = items[: too_few - LAST_FEW]
        least_cost = sum(item[2] for item in chosen) * excess / sum(item[1] for item in chosen)
    else:
        chosen = [items[n] for n in cheapest_cover(reliefs, [item[2] for item in items], excess)]
        least_cost = sum(item[2] for item in chosen)
    if enough and (too_few == len(items) or enough[2] <= least_cost):
        return [enough[3]]
    # The largest are the hardest to place.
    return sorted((item[3] for item in chosen), key=lambda offer: -offer.most_bytes)


def relieve(balance: Balance, offers: Sequence[Offer], limits: Limits, ceiling: Ceiling) -> Relief:
    """Each kind of move that asks more of users goes on only from where the others have got."""
    relief, target = Relief(balance, limits, ceiling), limits.target_use or 0

    def intrusion(offer: Offer) -> tuple[bool, ...]:
        return offer.is_printed, not offer.stays_thin, bool(offer.choices.new_type), offer.is_live

    for _, alike in itertools.groupby(sorted(offers, key=intrusion), intrusion):
        relief.bring_down(list(alike), target)
    relief.explain(offers, target)
    return relief
