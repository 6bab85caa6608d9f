"""How many hosts to add, by asking what `what-if --add-host` would say."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from capacity_reporter.disks.edits import plain_name
from capacity_reporter.views.losses.aftermath import Aftermath, Amounts, Use
from capacity_reporter.views.losses.room import DiskRoom
from capacity_reporter.views.losses.study import Study

# The most that is tried is this many times today's hosts.
_MOST_TIMES = 10
# The number may be too high by one in so many.
_PRECISION = 20


class Purchase(NamedTuple):
    # One for each host to add. None if no number of them is known to do.
    hosts_like: tuple[str, ...] | None = None
    count_if_balanced: int | None = None
    why_none: str | None = None


def hosts_to_add(study: Study, disks: DiskRoom, written: Amounts, loss: str | None) -> Purchase:
    """Enough to take what is `written`, stay under nearfull, and still recover from a loss."""
    data, hosts = study.data_with(written), _hosts(study, disks)
    limits = study.report.layout.nearfull_ratio, study.topology.backfillfull_ratio
    most = _MOST_TIMES * len(hosts)
    additions = tuple(itertools.islice(_in_turn(study, hosts), most))
    # One more host may give the copies of a lost one a place to go, which they lack today.
    largest = [plain_name(study.topology, host) for host in hosts[-1:]]

    def fits(
        count: int,
        work_out: Callable[[Sequence[str], Sequence[str]], Aftermath],
        use_of: Callable[[Aftermath], Use],
    ) -> bool:
        losses = dict.fromkeys(filter(None, [loss, *(largest if count else ())]))
        for without, limit in (((), limits[0]), *(((name,), limits[1]) for name in losses)):
            after = work_out(without, additions[:count])
            if after.damage[disks.largest.id].lost.at_least and without:
                continue
            if (use_of(after).fullest(after.disks.reaches[disks.largest.id]).use or 0) >= limit:
                return False
        return True

    if_balanced = functools.partial(fits, work_out=study.estimate, use_of=data.use_if_balanced)
    as_placed = functools.partial(fits, work_out=study.after, use_of=data.use)
    if as_placed(0):
        return Purchase((), 0)
    if not hosts:
        return Purchase(why_none="more disks are needed, but CRUSH has these in no host to copy")
    if (least := _first(if_balanced, 0, most)) is None:
        return Purchase(why_none=f"{most:,} more hosts like today's would not be enough")
    if (count := _first(as_placed, max(1, least), min(most, 2 * least + len(hosts)))) is None:
        why = "the placement groups are too few or too uneven for new hosts to help; raise pg_num"
        return Purchase(None, least, why)
    return Purchase(additions[:count], least)


def _first(is_enough: Callable[[int], bool], least: int, most: int) -> int | None:
    """The answer is likely to be near `least`. Each try is slow, so a large one is not exact."""
    low, high, stride = least, least, max(1, least // 4)
    while not is_enough(high):
        if high >= most:
            return None
        low, high, stride = high + 1, min(most, high + stride), 2 * stride
    while high - low > high // _PRECISION:
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle + 1, high)
    return high


def _hosts(study: Study, disks: DiskRoom) -> list[int]:
    """Those that have some of these disks, the smallest first."""
    topology, weights = study.topology, study.disks.weights
    takes = topology.rules[disks.largest.id].takes
    found = {h: None for t in takes for h, _ in topology.below(t.item, "host") if h != t.item}
    return sorted(filter(weights, found), key=lambda host: sum(weights(host).values()))


def _in_turn(study: Study, hosts: Sequence[int]) -> Iterator[str]:
    """Each time the middle-sized host of the rack, or other parent, that has the least weight."""
    topology, by_parent = study.topology, defaultdict(list)
    parents = {item: id_ for id_, bucket in topology.buckets.items() for item in bucket.items}
    for host in hosts:
        by_parent[parents[host]].append(host)
    weights = {parent: sum(study.disks.weights(parent).values()) for parent in by_parent}
    while weights:
        parent = min(weights, key=weights.__getitem__)
        host = by_parent[parent][len(by_parent[parent]) // 2]
        weights[parent] += sum(study.disks.weights(host).values())
        yield plain_name(topology, host)
