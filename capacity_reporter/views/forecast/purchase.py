"""What to buy, by asking what `what-if --add-osd` and `--add-host` would say."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from capacity_reporter.disks.edits import device_classes, plain_name
from capacity_reporter.views.forecast.rows import DiskOrder, Purchase
from capacity_reporter.views.losses.aftermath import Aftermath, Amounts, Use
from capacity_reporter.views.losses.room import DiskRoom
from capacity_reporter.views.losses.study import Study
from capacity_reporter.views.losses.words import loss_name
from capacity_reporter.views.losses.worst import Domain

# The most that is tried is this many times today's hosts.
_MOST_TIMES = 10
# The number may be too high by one in so many.
_PRECISION = 20
# In a small cluster, chance decides which host's loss is the worst once there are new disks.
_MOST_HOSTS_ALL_TRIED = 8


class Additions(NamedTuple):
    # The hosts or the OSDs to copy. None if no number of them is known to do.
    like: tuple[str, ...] | None = None
    count_if_balanced: int | None = None
    why_none: str | None = None


class Buyer:
    """Finds enough disks to take what is `written`, stay under nearfull, and survive a loss."""

    def __init__(
        self, study: Study, disks: DiskRoom, written: Amounts, loss: Domain | None
    ) -> None:
        self._study, self._disks, self._data = study, disks, study.data_with(written)
        self._hosts, self._loss = _hosts(study, disks), loss
        # One more host may give the copies of a lost one a place to go, which they lack today.
        tried = self._hosts if len(self._hosts) <= _MOST_HOSTS_ALL_TRIED else self._hosts[-1:]
        self._host_losses = [Domain(plain_name(study.topology, h), "host") for h in tried[::-1]]
        self.hosts = self._new_hosts()

    def purchase(self) -> Purchase | None:
        """In today's hosts if that works. None if nothing is needed, or nothing is known to do."""
        if self.hosts.like == ():
            return None
        osds = None if self._lacks_a_host() else self._new_osds().like
        if not (like := osds or self.hosts.like):
            return None
        topology = self._study.topology
        copied = [o for name in like for o in self._study.osds_of([name]) & self._disks.osds]
        host_of = {osd: host for host in self._hosts for osd in self._study.disks.weights(host)}
        bays = Counter(plain_name(topology, host_of[osd]) for osd in copied) if osds else {}
        uses = {loss: self._fullest(like, loss) for loss in self._losses(like)}
        worst = max((loss for loss in uses if uses[loss]), key=uses.__getitem__, default=None)
        return Purchase(
            disks=tuple(_orders(self._study, copied)),
            new_host_count=0 if osds else len(like),
            by_host=dict(sorted(bays.items())),
            add_like=like,
            fullest_osd_use=self._settled_use(like),
            worst_loss=worst and loss_name(*worst),
            fullest_osd_use_after_loss=worst and uses[worst],
        )

    def _new_hosts(self) -> Additions:
        if self._is_enough(()):
            return Additions((), 0)
        if not self._hosts:
            return Additions(
                why_none="more disks are needed, but CRUSH has these in no host to copy"
            )
        most = _MOST_TIMES * len(self._hosts)
        return self._fewest(tuple(itertools.islice(_hosts_in_turn(self._study, self._hosts), most)))

    def _new_osds(self) -> Additions:
        """No host is taken to have room for more than as many again as it has."""
        return self._fewest(tuple(_osds_in_turn(self._study, self._hosts)))

    def _fewest(self, names: tuple[str, ...]) -> Additions:
        if (least := _first(lambda n: self._is_enough(names[:n], True), 0, len(names))) is None:
            return Additions(why_none=f"{len(names):,} more hosts like today's would not be enough")
        most = min(len(names), 2 * least + len(self._hosts))
        if (count := _first(lambda n: self._is_enough(names[:n]), max(1, least), most)) is None:
            why = (
                "the placement groups are too few or too uneven for new hosts to help; raise pg_num"
            )
            return Additions(None, least, why)
        return Additions(names[:count], least)

    def _is_enough(self, added: Sequence[str], if_balanced: bool = False) -> bool:
        study = self._study
        if self._fullest(added, None, if_balanced) >= study.report.layout.nearfull_ratio:
            return False
        uses = (self._fullest(added, loss, if_balanced) for loss in self._losses(added))
        return all(use < study.topology.backfillfull_ratio for use in uses)

    def _losses(self, added: Sequence[str]) -> list[Domain]:
        return list(
            dict.fromkeys(filter(None, [self._loss, *(self._host_losses if added else ())]))
        )

    def _fullest(
        self, added: Sequence[str], loss: Domain | None, if_balanced: bool = False
    ) -> float:
        """It is 0 after a loss that destroys data, which no number of disks would prevent."""
        study, data, pool_id = self._study, self._data, self._disks.largest.id
        without = [loss.name] if loss else []
        after: Aftermath = (study.estimate if if_balanced else study.after)(without, added)
        if loss and after.damage[pool_id].lost.at_least:
            return 0
        use: Use = (data.use_if_balanced if if_balanced else data.use)(after)
        return use.fullest(after.disks.reaches[pool_id]).use or 0

    def _lacks_a_host(self) -> bool:
        """Whether the copies of a lost host have nowhere to go, which only a new host mends."""
        losses, pool_id = self._host_losses[:1], self._disks.largest.id
        afters = (self._study.estimate([loss.name]) for loss in losses)
        return any(
            a.undersized[pool_id].at_least and not a.damage[pool_id].lost.at_least for a in afters
        )

    def _settled_use(self, added: Sequence[str]) -> float:
        """As CRUSH places it or, where a balancer is at work, as evenly as that does today."""
        if not self._study.groups.pools[self._disks.largest.id].mapping.upmap_items:
            return self._fullest(added, None)
        unevenness = self._fullest((), None) / (self._fullest((), None, True) or 1)
        return self._fullest(added, None, True) * unevenness


def _orders(study: Study, osds: Sequence[int]) -> Iterator[DiskOrder]:
    classes, sizes = device_classes(study.topology), defaultdict(list)
    for id_ in osds:
        osd = study.topology.osds[id_]
        size = osd.size_bytes - osd.reserved_bytes
        # Disks of one model differ a little in what their metadata takes.
        sizes[classes.get(id_), f"{osd.size_bytes:.2g}"].append(size)
    for (device_class, _), own in sizes.items():
        yield DiskOrder(count=len(own), device_class=device_class, size_bytes=max(own))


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


def _hosts_in_turn(study: Study, hosts: Sequence[int]) -> Iterator[str]:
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


def _osds_in_turn(study: Study, hosts: Sequence[int]) -> Iterator[str]:
    """Each time the largest OSD of the host that has the least weight."""
    own = {host: study.disks.weights(host) for host in hosts}
    weights = {host: sum(osds.values()) for host, osds in own.items()}
    free_bays = {host: len(osds) for host, osds in own.items()}
    while open_ := [host for host in hosts if free_bays[host]]:
        host = min(open_, key=weights.__getitem__)
        osd = max(own[host], key=own[host].__getitem__)
        weights[host] += own[host][osd]
        free_bays[host] -= 1
        yield study.topology.name_of(osd)
