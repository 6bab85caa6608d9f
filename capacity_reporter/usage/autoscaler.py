"""Which pools Ceph's autoscaler would split before they fill, so that their mapping won't last.

It shares a budget of placement groups among the pools of one CRUSH root, by what each holds, and
acts when a pool is off by a factor of three. `pg_num_targets` is that rule, as Ceph 16 has it.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from capacity_reporter.disks.placing import placed
from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.model.topology import OSD_TYPE, Topology
from capacity_reporter.usage.ratios import ClusterUsage

_THRESHOLD = 3
# Where nothing is provisioned yet, the pools are taken to fill alike. Any size would do.
_NOMINAL_BYTES = 2**40


@dataclass(frozen=True)
class Root:
    """The pools whose rules start at one CRUSH bucket."""

    pools: Sequence[Pool]
    osd_count: int
    capacity_bytes: int


def with_splits(
    layout: Layout, topology: Topology, committed_bytes: Mapping[int, int]
) -> tuple[Layout, Topology]:
    """The cluster with the expected placement for each pool that would be split before it fills.

    The pools are taken to fill in proportion to `committed_bytes`, which is by pool id.
    """
    scaled = [
        root
        for root in roots(layout, topology)
        if any(topology.rules[pool.id].autoscaled_pg_num for pool in root.pools)
    ]
    if not scaled:
        return layout, topology
    sizes = dict(committed_bytes)
    for root in scaled:
        if not any(sizes.get(pool.id) for pool in root.pools):
            sizes |= {pool.id: _NOMINAL_BYTES for pool in root.pools if pool.may_hold_images}
    # A split evens a pool out, so that its neighbours fill further, and may be split in turn.
    while True:
        usage = ClusterUsage(layout, sizes)
        due = {id_ for root in scaled for id_ in _due(root, topology, usage, sizes)}
        if due <= topology.splitting:
            return layout, topology
        topology = replace(topology, splitting=topology.splitting | due)
        layout = placed(layout, topology)


def roots(layout: Layout, topology: Topology) -> list[Root]:
    """Those that the autoscaler looks after. It skips a root that shares an OSD with another."""
    pools = defaultdict(list)
    for pool in layout.pools:
        if (rule := topology.rules.get(pool.id)) and rule.takes:
            pools[rule.takes[0].item].append(pool)
    osds = {item: {osd for osd, _ in topology.below(item, OSD_TYPE)} for item in pools}
    pairs = itertools.combinations(pools, 2)
    skipped = {item for a, b in pairs if not osds[a].isdisjoint(osds[b]) for item in (a, b)}
    sizes = {id_: osd.size_bytes for id_, osd in topology.osds.items() if osd.reweight}
    return [
        Root(pools[item], len(osds[item]), capacity)
        for item in pools
        if item not in skipped and (capacity := sum(sizes.get(osd, 0) for osd in osds[item]))
    ]


def _due(
    root: Root, topology: Topology, usage: ClusterUsage, sizes: Mapping[int, int]
) -> Iterator[int]:
    @functools.cache
    def targets(part_written: float) -> dict[int, int]:
        stored = {p.id: max(p.stored_bytes, part_written * sizes.get(p.id, 0)) for p in root.pools}
        return pg_num_targets(root, topology, stored)

    for pool in root.pools:
        pg_num = topology.rules[pool.id].autoscaled_pg_num
        if pg_num and pool.placement == "measured":
            ratio = usage.of(pool).virtual_usage_ratio
            # Today too, since a bulk pool's share only falls as the others fill.
            moments = (0, 1 / ratio if ratio else 0)
            if any(targets(part)[pool.id] > _THRESHOLD * pg_num for part in moments):
                yield pool.id


def pg_num_targets(
    root: Root, topology: Topology, stored_bytes: Mapping[int, float]
) -> dict[int, int]:
    """By pool id, the `pg_num` that the autoscaler would want if the pools held that much."""
    rules, shares = topology.rules, _shares(root, topology, stored_bytes)
    left, targets = root.osd_count * topology.target_pgs_per_osd, {}

    def give(pool: Pool, share: float) -> int:
        rule = rules[pool.id]
        wanted = _nearest_power_of_two(share * left / rule.size * rule.hints.bias)
        targets[pool.id] = min(max(wanted, rule.hints.pg_num_min), rule.hints.pg_num_max or 2**31)
        return int(share * left)

    # Each pool takes its share of what those before it have left. Bulk pools come last, and divide
    # the rest evenly, unless one holds more than that.
    bulk = [pool for pool in root.pools if rules[pool.id].hints.is_bulk]
    for pool in root.pools:
        if not rules[pool.id].hints.is_bulk:
            left -= give(pool, shares[pool.id])
    waiting = len(bulk)
    for pool in bulk:
        if shares[pool.id] > 1 / waiting:
            left -= give(pool, shares[pool.id])
            waiting -= 1
    for pool in bulk:
        if pool.id not in targets:
            give(pool, 1 / waiting)
    return targets


def _shares(root: Root, topology: Topology, stored_bytes: Mapping[int, float]) -> dict[int, float]:
    """Each pool's part of the root's capacity: what it holds, or its target if that is more."""
    hints = {pool.id: topology.rules[pool.id].hints for pool in root.pools}
    total_ratio = sum(each.target_ratio for each in hints.values())
    # A target ratio takes the place of a target size, and divides what the target sizes leave.
    target_bytes = {id_: 0 if h.target_ratio else h.target_bytes for id_, h in hints.items()}
    reserved = sum(target_bytes[pool.id] * pool.overhead for pool in root.pools)
    for_ratios = max(0, 1 - reserved / root.capacity_bytes) / (total_ratio or 1)
    return {
        p.id: max(
            max(stored_bytes[p.id], target_bytes[p.id]) * p.overhead / root.capacity_bytes,
            hints[p.id].target_ratio * for_ratios,
        )
        for p in root.pools
    }


def _nearest_power_of_two(number: float) -> int:
    lower = 1 << math.floor(math.log2(max(1, number)))
    return lower if number < 1.5 * lower else 2 * lower
