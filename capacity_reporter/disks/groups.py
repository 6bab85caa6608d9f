"""OSDs folded into groups by CRUSH weight.

The groups say which pools share disks.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from capacity_reporter.model.layout import DiskGroup
from capacity_reporter.model.topology import Topology


class Grouping:
    def __init__(self, topology: Topology, capacities: Mapping[int, float]) -> None:
        self._topology = topology
        items = dict.fromkeys(t.item for rule in topology.rules.values() for t in rule.takes)
        self._weights = {item: topology.osd_weights(item) for item in items}
        shares: dict[int, dict[str, float]] = defaultdict(dict)
        for item, weights in self._weights.items():
            total = sum(weights.values())
            for osd, weight in weights.items():
                shares[osd][topology.name_of(item)] = weight / total
        alike = defaultdict(list)
        for osd, own in sorted(shares.items()):
            total = sum(own.values())
            alike[tuple((take, f"{share / total:.9e}") for take, share in own.items())].append(osd)
        self.groups = tuple(_group(osds, shares, capacities) for osds in alike.values())
        self.position_of = {osd: at for at, osds in enumerate(alike.values()) for osd in osds}

    def takes(self, pool_id: int) -> dict[str, float]:
        """The part of a pool's raw bytes that goes to each take."""
        copies: Counter[str] = Counter()
        for take in self._topology.rules[pool_id].takes:
            if self._weights[take.item]:
                copies[self._topology.name_of(take.item)] += take.copies
        return {name: count / copies.total() for name, count in copies.items()}


def _group(
    osds: list[int], shares: Mapping[int, Mapping[str, float]], capacities: Mapping[int, float]
) -> DiskGroup:
    combined = {take: sum(shares[osd][take] for osd in osds) for take in shares[osds[0]]}
    any_take = next(iter(combined))
    limits = {osd: capacities[osd] * combined[any_take] / shares[osd][any_take] for osd in osds}
    weakest = min(osds, key=limits.__getitem__)
    capacity = sum(capacities[osd] for osd in osds)
    return DiskGroup(combined, len(osds), capacity, weakest, limits[weakest])
