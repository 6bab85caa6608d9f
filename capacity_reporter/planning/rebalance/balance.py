"""Every pool's numbers, after some moves."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from capacity_reporter.layout import Pool
from capacity_reporter.placement import ranking
from capacity_reporter.placement.capabilities import headroom_gb, whole_gib
from capacity_reporter.placement.standing import Standing
from capacity_reporter.planning.rebalance.backends import Destination
from capacity_reporter.report import Report
from capacity_reporter.usage import ClusterUsage, PoolUsage, committed_by_pool
from capacity_reporter.watch.snapshot import PoolKey


class Shift(NamedTuple):
    """What one pool gains, or loses if it is negative."""

    key: PoolKey
    size_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class Balance:
    # By fsid.
    clusters: Mapping[str, ClusterUsage]
    # Each pool, and the others that use any of its disks.
    on_same_disks: Mapping[PoolKey, frozenset[PoolKey]]
    # What the moves have added to each pool.
    added_bytes: Counter[PoolKey] = field(default_factory=Counter)
    added_written_bytes: Counter[PoolKey] = field(default_factory=Counter)
    _usages: dict[PoolKey, PoolUsage] = field(default_factory=dict)

    @classmethod
    def of(cls, reports: Mapping[str, Report]) -> "Balance":
        clusters, on_same_disks = {}, {}
        for fsid, report in reports.items():
            layout = report.layout
            clusters[fsid] = ClusterUsage(layout, committed_by_pool(report.counts.values()))
            for pool in layout.pools:
                sharing = (pool, *layout.neighbours(pool))
                on_same_disks[fsid, pool.id] = frozenset((fsid, each.id) for each in sharing)
        return cls(clusters, on_same_disks)

    def after(self, shifts: Iterable[Shift]) -> "Balance":
        sizes: Counter[PoolKey] = Counter()
        added, written = self.added_bytes.copy(), self.added_written_bytes.copy()
        for shift in shifts:
            sizes[shift.key] += shift.size_bytes
            written[shift.key] += shift.written_bytes
        added.update(sizes)
        changed: dict[str, dict[int, int]] = {}
        for key, size_bytes in sizes.items():
            committed = max(0, self.usage(key).committed_bytes + size_bytes)
            changed.setdefault(key[0], {})[key[1]] = committed
        clusters = {fsid: self.clusters[fsid].with_committed(new) for fsid, new in changed.items()}
        return Balance({**self.clusters, **clusters}, self.on_same_disks, added, written)

    def settled(self) -> "Balance":
        """As a count will find it, once Ceph's statistics show that the data has moved too.

        Until then, the data that has left a pool looks like data that no image's size covers.
        """
        clusters = {}
        for fsid, cluster in self.clusters.items():
            pools = tuple(self._with_written((fsid, pool.id)) for pool in cluster.layout.pools)
            committed = {pool.id: self.usage((fsid, pool.id)).committed_bytes for pool in pools}
            clusters[fsid] = ClusterUsage(replace(cluster.layout, pools=pools), committed)
        return Balance(clusters, self.on_same_disks)

    def pool(self, key: PoolKey) -> Pool:
        return self.clusters[key[0]].layout.pools_by_id[key[1]]

    def usage(self, key: PoolKey) -> PoolUsage:
        if key not in self._usages:
            self._usages[key] = self.clusters[key[0]].of(self.pool(key))
        return self._usages[key]

    def ratio(self, key: PoolKey) -> float:
        return self.usage(key).virtual_usage_ratio

    def ranked(self, destinations: Iterable[Destination], size_bytes: int) -> list[Destination]:
        """In the order that the scheduler would give them for a new volume of that size."""
        by_name = {each.name: each for each in destinations}
        candidates = [
            ranking.Candidate(name, self._standing(each), size_bytes, each.preference)
            for name, each in by_name.items()
        ]
        return [by_name[ranked.candidate.name] for ranked in ranking.rank(candidates)]

    def refusal(
        self, destination: Destination, size_bytes: int, copy_bytes: int, is_thick: bool
    ) -> str | None:
        """Why the backend must not take that much. `copy_bytes` is 0 if its pool has the image."""
        if not self._passes_capacity_filter(destination, size_bytes, is_thick):
            return "Cinder's CapacityFilter would refuse it."
        if copy_bytes and copy_bytes > self._writable_bytes(destination.key):
            return "It would leave the disks or the quota nearly full of written data."
        setting = destination.capabilities["max_over_subscription_ratio"]
        # Nothing shows whether VirtualUsageFilter is on, so its limit is kept in any case.
        limit = None if setting == "auto" else float(setting)
        if self._standing(destination).refusal(size_bytes, limit):
            return "Its ratio would pass its max_over_subscription_ratio."
        return None

    def _standing(self, to: Destination) -> Standing:
        return Standing(to.route, to.image_pool, self.usage(to.key), self.clusters[to.key[0]], 0, 0)

    def _passes_capacity_filter(self, to: Destination, size_bytes: int, is_thick: bool) -> bool:
        reported = to.capabilities
        added_gb = whole_gib(max(0, self.added_bytes[to.key]))
        if is_thick:
            reserved_gb = reported["total_capacity_gb"] * reported["reserved_percentage"] / 100
            free_gb: float = reported["free_capacity_gb"] - math.floor(reserved_gb) - added_gb
            return whole_gib(size_bytes) <= free_gb
        provisioned_gb = added_gb + (
            reported.get("provisioned_capacity_gb") or reported.get("allocated_capacity_gb", 0)
        )
        if to.pool is to.image_pool:
            # Without the plugin, Cinder's own total misses what was migrated, until a restart.
            provisioned_gb = max(provisioned_gb, whole_gib(self.usage(to.key).committed_bytes))
        headroom = headroom_gb({**reported, "provisioned_capacity_gb": provisioned_gb})
        return whole_gib(size_bytes) <= headroom

    def _writable_bytes(self, key: PoolKey) -> float:
        """How much can be copied to the pool before it is nearly full."""
        pool, nearfull = self.pool(key), self.clusters[key[0]].layout.nearfull_ratio
        raw_used = raw_added = 0.0
        for other in self.on_same_disks[key]:
            raw_used += self.pool(other).raw_used_bytes
            raw_added += self.added_written_bytes[other] * self.pool(other).overhead
        # MAX AVAIL ends at the full ratio, so this stops a little short of the nearfull ratio.
        capacity = pool.max_avail_bytes + raw_used / pool.overhead
        on_disks = capacity * nearfull - (raw_used + raw_added) / pool.overhead
        in_quota = pool.quota_bytes * nearfull - pool.stored_bytes - self.added_written_bytes[key]
        return min(on_disks, in_quota) if pool.quota_bytes else on_disks

    def _with_written(self, key: PoolKey) -> Pool:
        pool, added = self.pool(key), self.added_written_bytes[key]
        return replace(
            pool,
            stored_bytes=max(0, pool.stored_bytes + added),
            raw_used_bytes=max(0, pool.raw_used_bytes + round(added * pool.overhead)),
        )
