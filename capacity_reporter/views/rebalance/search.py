"""Choosing the moves.

A thin volume relieves its pool by its size, and costs only what must be copied. So the pool with
the highest ratio gives up its emptiest volumes, each to the backend that the scheduler ranks first.
Every step is tried on the scheduler's own arithmetic before it is taken.
"""

import functools
import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from capacity_reporter.model.census import PoolKey
from capacity_reporter.text import GIB, human_bytes
from capacity_reporter.views.rebalance.backends import Destination
from capacity_reporter.views.rebalance.balance import ROUNDING, Balance, Shift
from capacity_reporter.views.rebalance.ceiling import Ceiling, gained_bytes
from capacity_reporter.views.rebalance.cover import cheapest_cover
from capacity_reporter.views.rebalance.facts import Limits

# Every move takes time and locks a volume, however little it copies.
CHARGE_FOR_A_MOVE = GIB
# A move is worth making only if it leaves its destination this far below where its source was.
TOLERANCE = 0.04
# A plan aims closer than that, so that the next run finds nothing to do.
_AIM = 0.02
# Volumes are tried in batches, of at least this part of a pool's capacity.
SMALLEST_BATCH = 0.005
# A pool's last few volumes are chosen together, from this many, to pass the target by little.
LAST_FEW = 12
MAX_COMPARED = 1000
# With more than this from each pool, the choice of the last few saves under 1%.
_MANY_MOVES = 300


@dataclass(frozen=True, eq=False)
class Choices:
    """Where a kind of volume may go."""

    destinations: tuple[Destination, ...]
    is_thick: bool = False
    # In a retype the scheduler picks among the destinations, so all must be able to take it.
    new_type: str | None = None


# Not frozen, which would make a hundred thousand of them take three times as long.
@dataclass(eq=False, slots=True)
class Offer:
    """One way to move a volume. It has another for each kind of move that costs more."""

    volume_id: str
    source: PoolKey
    size_bytes: int
    # What leaves the source's disks, and what reaches the destination's.
    freed_bytes: int
    copy_bytes: int
    choices: Choices
    # The operator's offset for the backend that holds it.
    ratio_offset: float = 0.0
    # What the destination must have room for during the copy, if that is more than `copy_bytes`.
    peak_bytes: int = 0
    # The plan gives a command for it, and `--apply` does not make it.
    is_printed: bool = False
    is_live: bool = False
    stays_thin: bool = True

    @property
    def cost(self) -> int:
        return self.copy_bytes + CHARGE_FOR_A_MOVE

    @property
    def most_bytes(self) -> int:
        return max(self.copy_bytes, self.peak_bytes)

    @property
    def unit_cost(self) -> float:
        return self.cost / self.size_bytes


class Barrier(NamedTuple):
    """The limit that stopped a move, with its figures."""

    text: str
    # It is --max-moves or --max-bytes, which the next run has afresh.
    is_limit_of_run: bool = False


class Search:
    """Builds up a set of moves, and keeps the pools' numbers as they would be after them."""

    def __init__(
        self, balance: Balance, offers: Sequence[Offer], limits: Limits, ceiling: Ceiling
    ) -> None:
        """`offers` must be sorted by rising unit cost."""
        self.balance = balance
        # By volume id, in the order in which to make them.
        self.moves: dict[str, tuple[Offer, Destination]] = {}
        # By volume id, what stops those that the search would still like to move.
        self.obstacles: dict[str, tuple[Offer, Barrier]] = {}
        # What the moves add to each pool's disks for good.
        self.gained_bytes: Counter[PoolKey] = Counter()
        self._limits, self._ceiling = limits, ceiling
        self._copy_bytes = 0
        # The offers of the volumes that each pool holds now, as an ordered set for each kind.
        self._queues: dict[PoolKey, dict[Choices, dict[Offer, None]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        self._ways: dict[str, list[Offer]] = defaultdict(list)
        # The smallest volume of a queue that found no place. Larger, later ones cost more too.
        self._too_large: dict[tuple[PoolKey, Choices], int] = {}
        self.add(offers)

    def add(self, offers: Sequence[Offer]) -> None:
        """Offer more volumes. They must be by rising unit cost, and of kinds that are new here."""
        for offer in offers:
            self._queues[offer.source][offer.choices][offer] = None
            self._ways[offer.volume_id].append(offer)

    @property
    def cost(self) -> int:
        return self._copy_bytes + CHARGE_FOR_A_MOVE * len(self.moves)

    def drain(self, ceiling: float) -> None:
        """Move every volume that fits, by its cheapest offer, and the largest first."""
        for way in range(max(map(len, self._ways.values()), default=0)):
            offers = [ways[way] for ways in self._ways.values() if way < len(ways)]
            offers.sort(key=attrgetter("size_bytes"), reverse=True)
            # A volume that is too large at first may fit once others have freed its disks.
            while (left := self._drain_once(offers, ceiling)) != offers:
                offers = left

    def _drain_once(self, offers: list[Offer], ceiling: float) -> list[Offer]:
        """Try each offer once, and return those that were not taken."""
        for position, offer in enumerate(offers):
            if offer.volume_id in self.moves:
                continue
            self.obstacles.pop(offer.volume_id, None)
            rest = offers[position : position + MAX_COMPARED]
            rest = [each for each in rest if each.volume_id not in self.moves]
            for to in self.balance.ranked(offer.choices.destinations, offer.size_bytes):
                if self._move(self._batch(rest, to, SMALLEST_BATCH), to, ceiling):
                    break
        return [offer for offer in offers if offer.volume_id not in self.moves]

    def relieve(self, target: float, gap: float) -> None:
        """Lower every pool that is above the target, the highest first, for as long as that helps.

        A destination must end at or below the target, or else `gap` below where the source was.
        """
        # A pool that could give nothing up may be able to once another has.
        while sum(self.steps(target, gap)):
            pass

    def steps(self, target: float, gap: float) -> Iterator[bool]:
        """Go over the pools once, moving batches of volumes, and yield True after each batch.

        A move must leave its destination at or below `target`, or else `gap` below the ratio that
        its source had. With a source at 1.5 and a `gap` of 0.04, the destination may reach 1.46. So
        with a `target` of 0, the pools are levelled as far as the `gap` allows. With an infinite
        `gap`, only the target counts.

        A pool with less overhead on the source's own disks needs no gap, as the move frees space.
        """
        self._too_large.clear()
        self.obstacles.clear()
        stuck: set[PoolKey] = set()
        while sources := self._highest(target, stuck):
            while offers := self._next_volumes(sources, target):
                first = offers[0]
                ceilings = self._ceilings(first, target, gap)
                if self._relieve_by(offers, ceilings, target):
                    yield True
                    break
                too_large = first.size_bytes if ceilings else 0
                self._too_large[self._pool_of(first), first.choices] = too_large
            else:
                stuck.update(sources)

    def _highest(self, target: float, stuck: set[PoolKey]) -> list[PoolKey]:
        """The pool with the highest ratio, and any whose volumes would lower it just as well."""
        ratios = {
            key: ratio
            for key in self._queues
            if key not in stuck
            if target + ROUNDING < (ratio := self.balance.ratio(key)) < math.inf
        }
        if not ratios:
            return []
        top = max(ratios, key=ratios.__getitem__)
        if self.balance.usage(top).limited_by_quota:
            return [top]
        return [top] + [
            key
            for key, ratio in ratios.items()
            if key != top and key in self.balance.on_same_disks[top]
            if ratio > ratios[top] - ROUNDING and not self.balance.usage(key).limited_by_quota
        ]

    def _next_volumes(self, sources: Sequence[PoolKey], target: float) -> list[Offer]:
        """The volumes to move next, in order, and no more of them than the target needs."""
        balance = self.balance
        queues = (self._untried(key, kind) for key in sources for kind in self._queues[key])
        merged = heapq.merge(*queues, key=lambda offer: offer.cost / self._raw_bytes(offer))
        offers = list(itertools.islice(merged, MAX_COMPARED))
        if not offers or not target:
            return offers
        top, ratio = sources[0], balance.ratio(sources[0])
        for_one_gib = ratio - balance.after([Shift(top, -GIB, 0)]).ratio(top)
        if for_one_gib <= 0:
            return offers
        excess = (ratio - target - ROUNDING / 2) / for_one_gib * GIB * balance.pool(top).overhead
        sizes = list(map(self._raw_bytes, offers))
        too_few = sum(total < excess for total in itertools.accumulate(sizes))
        if too_few >= 2 * LAST_FEW:
            return offers[: too_few - LAST_FEW]
        chosen = cheapest_cover(sizes, [offer.cost for offer in offers], excess)
        # The largest are the hardest to place.
        return sorted((offers[n] for n in chosen), key=attrgetter("size_bytes"), reverse=True)

    def _untried(self, key: PoolKey, kind: Choices) -> Iterable[Offer]:
        limit = self._too_large.get((key, kind), math.inf)
        return (
            (each for each in self._queues[key][kind] if each.size_bytes < limit) if limit else ()
        )

    def _ceilings(self, offer: Offer, target: float, gap: float) -> dict[Destination, float]:
        """The backends that would gain by taking the volume, each with the ratio it may reach."""
        balance, source = self.balance, self._pool_of(offer)
        before, overhead = balance.ratio(source), balance.pool(source).overhead
        ceilings = {}
        for to in offer.choices.destinations:
            # The scheduler would not fill a backend that the operator ranks down, so nor do we.
            highest = before - max(0, to.preference.ratio_offset - offer.ratio_offset)
            # With less overhead on the same disks the two tie, and yet the move frees the disks.
            saves_space = to.key in balance.on_same_disks[source] and to.pool.overhead < overhead
            ceiling = max(target + ROUNDING, highest if saves_space else highest - gap)
            if balance.ratio(to.key) <= ceiling:
                ceilings[to] = ceiling
        return ceilings

    def _relieve_by(
        self, offers: Sequence[Offer], ceilings: Mapping[Destination, float], target: float
    ) -> bool:
        """Move the first offer, and maybe more with it."""
        balance, size_bytes, source = self.balance, offers[0].size_bytes, self._pool_of(offers[0])
        for to in balance.ranked(ceilings, size_bytes):
            # These two are far quicker than trying the move.
            if to.key in balance.on_same_disks[source]:
                at_least = balance.usage(to.key).own_ratio(size_bytes)
            else:
                at_least = balance.clusters[to.key[0]].ratio_after(to.pool, size_bytes)
            if at_least <= ceilings[to]:
                part = (balance.ratio(source) - max(target, balance.ratio(to.key))) / 4
                if self._move(self._batch(offers, to, part), to, ceilings[to], relieved=source):
                    return True
        return False

    def _batch(self, offers: Sequence[Offer], to: Destination, part: float) -> list[Offer]:
        """The first offer, and those that can go with it within that part of either pool."""
        first, *others = offers
        batch = [first]
        usages = map(self.balance.usage, (self._pool_of(first), to.key))
        capacity = min(min(usage.own_limit_bytes, usage.room_bytes) for usage in usages)
        space = max(part, SMALLEST_BATCH) * capacity - first.size_bytes
        for offer in others:
            if offer.choices is first.choices:
                if (space := space - offer.size_bytes) < 0:
                    break
                batch.append(offer)
        return batch

    def _move(
        self, batch: list[Offer], to: Destination, ceiling: float, relieved: PoolKey | None = None
    ) -> bool:
        """Move the batch, or else its first half, and so on."""
        while batch:
            shifts = [self._shifts(offer, to) for offer in batch]
            if not (obstacle := self._obstacle(to, batch, [leaving for leaving, _ in shifts])):
                after = self.balance.after(itertools.chain.from_iterable(shifts))
                if self._is_better(after, to, ceiling, relieved):
                    for offer in batch:
                        self._record(offer, to, is_draining=relieved is None)
                    self.balance = after
                    return True
                if relieved is None and (text := self.balance.target_refusal(after, to, ceiling)):
                    obstacle = Barrier(text)
            if obstacle and len(batch) == 1:
                # The first is that of the backend that ranks best.
                self.obstacles.setdefault(batch[0].volume_id, (batch[0], obstacle))
            del batch[len(batch) // 2 :]
        return False

    def _obstacle(
        self, to: Destination, batch: Sequence[Offer], leaving: Sequence[Shift]
    ) -> Barrier | None:
        """Return the limit that keeps this batch from the destination, if there is one."""
        size_bytes = sum(offer.size_bytes for offer in batch)
        copy_bytes = sum(offer.copy_bytes for offer in batch)
        choices = batch[0].choices
        # The check before each move sees to it that only one such copy takes the room at a time.
        spare = max(max(0, offer.peak_bytes - offer.copy_bytes) for offer in batch)
        for each in choices.destinations if choices.new_type else [to]:
            refusal = self.balance.refusal(
                each, size_bytes, copy_bytes + spare, choices.is_thick, leaving
            )
            if not refusal:
                gains = [self._gain(offer, each) for offer in batch]
                is_printed = any(offer.is_printed for offer in batch)
                refusal = self._ceiling.refusal(
                    self.balance, each.key, gains, spare, self.gained_bytes, is_printed
                )
            if refusal:
                return Barrier(refusal)
        new = [offer for offer in batch if offer.volume_id not in self.moves]
        most_moves, most_bytes = self._limits.max_moves, self._limits.max_bytes
        if most_moves is not None and len(self.moves) + len(new) > most_moves:
            return Barrier(f"The plan has reached --max-moves {most_moves}.", True)
        new_bytes = sum(offer.copy_bytes for offer in new)
        if most_bytes is not None and self._copy_bytes + new_bytes > most_bytes:
            return Barrier(
                f"--max-bytes allows {human_bytes(most_bytes - self._copy_bytes)} more, and the "
                f"next move copies up to {human_bytes(new_bytes)}.",
                is_limit_of_run=new_bytes <= most_bytes,
            )
        return None

    def _is_better(
        self, after: Balance, to: Destination, ceiling: float, relieved: PoolKey | None
    ) -> bool:
        if relieved and after.ratio(relieved) >= self.balance.ratio(relieved) - ROUNDING:
            return False
        return not self.balance.raised_past(after, to, ceiling)

    def _shifts(self, offer: Offer, to: Destination) -> tuple[Shift, Shift]:
        def written(key: PoolKey) -> int:
            return offer.freed_bytes if key == offer.source else offer.copy_bytes

        at = self._pool_of(offer)
        size = offer.size_bytes
        return Shift(at, -size, -written(at)), Shift(to.key, size, written(to.key))

    def _gain(self, offer: Offer, to: Destination) -> int:
        """From where the volume is today, even if the search has passed it on since."""
        if to.key == offer.source:
            return 0
        leaving = Shift(offer.source, 0, -offer.freed_bytes)
        return gained_bytes(self.balance, leaving, Shift(to.key, 0, offer.copy_bytes))

    def _record(self, offer: Offer, to: Destination, is_draining: bool) -> None:
        """Note a move in the plan, in place of any earlier move of the same volume.

        So a volume that is passed on goes straight to its last place, or stays at its first.
        """
        ways = self._ways[offer.volume_id]
        self.obstacles.pop(offer.volume_id, None)
        for way in ways:
            self._queues[self._pool_of(offer)][way.choices].pop(way, None)
        if earlier := self.moves.pop(offer.volume_id, None):
            self._copy_bytes -= offer.copy_bytes
            self.gained_bytes[earlier[1].key] -= self._gain(*earlier)
        if to.key != offer.source or is_draining:
            self.moves[offer.volume_id] = offer, to
            self._copy_bytes += offer.copy_bytes
            self.gained_bytes[to.key] += self._gain(offer, to)
            ways = [offer]
        for way in ways:
            self._queues[to.key][way.choices][way] = None

    def _pool_of(self, offer: Offer) -> PoolKey:
        move = self.moves.get(offer.volume_id)
        return move[1].key if move else offer.source

    def _raw_bytes(self, offer: Offer) -> float:
        return offer.size_bytes * self.balance.pool(self._pool_of(offer)).overhead


def choose(balance: Balance, offers: Iterable[Offer], limits: Limits, ceiling: Ceiling) -> Search:
    """Choose the moves of a plan from the offers, and return the search that holds them.

    Detached volumes go first. Live moves only go on from where those have got.
    """
    # Two sorts by plain keys take half as long as one by pairs.
    in_order = sorted(sorted(offers, key=attrgetter("volume_id")), key=attrgetter("unit_cost"))
    live_ids = {offer.volume_id for offer in in_order if offer.is_live}
    detached = [offer for offer in in_order if offer.volume_id not in live_ids]
    search = _search(functools.partial(Search, balance, detached, limits, ceiling), limits)
    if live_ids:
        search.add([offer for offer in in_order if offer.volume_id in live_ids])
        target = limits.target_ratio or 0
        if limits.drained:
            search.drain(target or math.inf)
        elif any(search.steps(target, TOLERANCE)):
            search.relieve(target, _AIM)
    return search


def _search(new_search: Callable[[], Search], limits: Limits) -> Search:
    first, target = new_search(), limits.target_ratio or 0
    if limits.drained:
        first.drain(target or math.inf)
        return first
    if not any(first.steps(target, TOLERANCE)):
        return first
    first.relieve(target, _AIM)
    relieved = {offer.source for offer, _ in first.moves.values()}
    if len(first.moves) > _MANY_MOVES * len(relieved):
        return first
    # The first search has shown how low the ratios can go. Knowing that, a second often gets there
    # for less, as it can choose each pool's last volumes together.
    reached = max([target, *map(first.balance.ratio, relieved)])
    second = new_search()
    second.relieve(reached, math.inf)
    second.relieve(target, TOLERANCE)
    gets_there = all(second.balance.ratio(key) <= reached + ROUNDING for key in relieved)
    return second if gets_there and second.cost < first.cost else first
