"""Every pool's numbers, after some moves."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from capacity_reporter.model.census import PoolKey
from capacity_reporter.model.layout import Pool
from capacity_reporter.model.report import Report
from capacity_reporter.placement import ranking
from capacity_reporter.placement.capabilities import (
    headroom_gb,
    over_subscription_ratio,
    total_and_free,
    whole_gib,
)
from capacity_reporter.placement.standing import Standing
from capacity_reporter.settings import service_of
from capacity_reporter.text import GIB, human_bytes
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.ratios import ClusterUsage, PoolUsage, committed_by_pool
from capacity_reporter.views.rebalance.backends import Destination
from capacity_reporter.views.rebalance.facts import Facts

ROUNDING = 1e-9


class Shift(NamedTuple):
    """What one pool gains, or loses if it is negative."""

    key: PoolKey
    size_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class Balance:
    """The ratios and the written data of every pool, as they would be after some moves.

    `after` gives a new balance, so a move can be tried and thrown away.
    """

    # By fsid.
    clusters: Mapping[str, ClusterUsage]
    # Each pool, and the others that use any of its disks.
    on_same_disks: Mapping[PoolKey, frozenset[PoolKey]]
    # What the moves have added to each pool. The second is what the layouts do not show yet.
    added_bytes: Counter[PoolKey] = field(default_factory=Counter)
    added_written_bytes: Counter[PoolKey] = field(default_factory=Counter)
    _usages: dict[PoolKey, PoolUsage] = field(default_factory=dict)
    # By fsid: the written data, with the moves.
    fills: Mapping[str, Fill] = field(default_factory=dict)
    # What each pool has lost of its written data, which makes room on its disks.
    freed_bytes: Counter[PoolKey] = field(default_factory=Counter)
    # The pools whose disks keep a moved volume's data until their trash is purged.
    keeping_trash: frozenset[PoolKey] = frozenset()

    @classmethod
    def of(cls, reports: Mapping[str, Report]) -> "Balance":
        clusters, on_same_disks = {}, {}
        for fsid, report in reports.items():
            layout = report.layout
            clusters[fsid] = ClusterUsage(layout, committed_by_pool(report.counts.values()))
            for pool in layout.pools:
                sharing = (pool, *layout.neighbours(pool))
                on_same_disks[fsid, pool.id] = frozenset((fsid, each.id) for each in sharing)
        fills = {fsid: Fill(report.layout) for fsid, report in reports.items()}
        return cls(clusters, on_same_disks, fills=fills)

    def with_trash_purged(self, facts: Facts) -> "Balance":
        """Leave out the images that earlier moves left in a trash, or each run would move more.

        Only the ratios lose them. Their data is on the disks until someone removes it.
        """
        with_setting = (
            image
            for images in facts.images.values()
            for image in images
            if facts.options_of(image.pool_key).removes_to_trash
        )
        known = self.on_same_disks
        trashed = [i for i in facts.trashed_sources if i.data_pool_key in known]
        keeping = frozenset(i.data_pool_key for i in (*with_setting, *trashed))
        shifts = (
            Shift(
                image.data_pool_key,
                -image.size_bytes if facts.settings.count_trash else 0,
                -found.most_written_bytes if (found := facts.description(image)) else 0,
            )
            for image in trashed
        )
        return replace(self, keeping_trash=keeping).after(shifts).settled()

    def after(self, shifts: Iterable[Shift]) -> "Balance":
        sizes: Counter[PoolKey] = Counter()
        added, written = self.added_bytes.copy(), self.added_written_bytes.copy()
        freed, on_disks = self.freed_bytes.copy(), defaultdict[str, Counter[int]](Counter)
        for key, size_bytes, written_bytes in shifts:
            sizes[key] += size_bytes
            written[key] += written_bytes
            if written_bytes > 0 or (written_bytes and key not in self.keeping_trash):
                on_disks[key[0]][key[1]] += written_bytes
                freed[key] += max(0, -written_bytes)
        added.update(sizes)
        changed: dict[str, dict[int, int]] = {}
        for key, size_bytes in sizes.items():
            committed = max(0, self.usage(key).committed_bytes + size_bytes)
            changed.setdefault(key[0], {})[key[1]] = committed
        clusters = {fsid: self.clusters[fsid].with_committed(new) for fsid, new in changed.items()}
        fills = {fsid: self._fill(fsid).after(new) for fsid, new in on_disks.items()}
        new = Balance(
            {**self.clusters, **clusters},
            self.on_same_disks,
            added,
            written,
            fills={**self.fills, **fills},
            freed_bytes=freed,
            keeping_trash=self.keeping_trash,
        )
        # That takes longer, and changes no ratio while a pool's images cover all of its data.
        return new._with_data_moved() if any(map(new._is_dense, sizes)) else new

    def settled(self) -> "Balance":
        """Return the balance that a count will find once Ceph and Cinder show the moves."""
        return replace(self._with_data_moved(), added_bytes=Counter(), freed_bytes=Counter())

    def pool(self, key: PoolKey) -> Pool:
        return self.clusters[key[0]].layout.pools_by_id[key[1]]

    def fill(self, key: PoolKey) -> Fill:
        return self._fill(key[0])

    def fullest_osd_use(self, key: PoolKey) -> float:
        return self.fill(key).fullest_osd_use(self.pool(key)) or 0

    def is_above(self, key: PoolKey, use: float) -> bool:
        return self.fullest_osd_use(key) > use + 2 * ROUNDING

    def are_on_one_set(self, one: PoolKey, other: PoolKey) -> bool:
        groups = self.clusters[one[0]].layout.groups_of
        return one[0] == other[0] and groups[one[1]] == groups[other[1]]

    def usage(self, key: PoolKey) -> PoolUsage:
        if key not in self._usages:
            self._usages[key] = self.clusters[key[0]].of(self.pool(key))
        return self._usages[key]

    def ratio(self, key: PoolKey) -> float:
        return self.usage(key).virtual_usage_ratio

    def ranked(self, destinations: Iterable[Destination], size_bytes: int) -> list[Destination]:
        """Put the destinations in the scheduler's order for a new volume of that size."""
        by_name = {each.name: each for each in destinations}
        candidates = [
            ranking.Candidate(name, self._standing(each), size_bytes, each.preference)
            for name, each in by_name.items()
        ]
        return [by_name[ranked.candidate.name] for ranked in ranking.rank(candidates)]

    def refusal(
        self,
        destination: Destination,
        size_bytes: int,
        copy_bytes: int,
        is_thick: bool,
        leaving: Sequence[Shift],
    ) -> str | None:
        """Why the backend must not take that much. `copy_bytes` is 0 if its pool has the image.

        `leaving` is what the sources lose, which happens only once the copy is whole.
        """
        return (
            self.filter_refusal(destination, size_bytes, is_thick)
            or self.written_refusal(destination, copy_bytes)
            or self.ratio_refusal(destination, size_bytes, leaving)
        )

    def filter_refusal(self, to: Destination, size_bytes: int, is_thick: bool) -> str | None:
        if whole_gib(size_bytes) <= (room_gb := self._filter_room_gb(to, is_thick)):
            return None
        return (
            f"Cinder's CapacityFilter lets {service_of(to.name)} take {max(0, int(room_gb)):,} GiB "
            f"more{' of thick volumes' * is_thick}, and this volume has {whole_gib(size_bytes):,}."
        )

    def most_copy_bytes(self, to: Destination) -> int:
        """The largest copy that `written_refusal` allows."""
        fill = self.fill(to.key)
        pool = fill.layout.pools_by_id[to.key[1]]
        return min(fill.writable_bytes(pool), fill.bytes_until_full(pool) // 2)

    def written_refusal(self, to: Destination, copy_bytes: int) -> str | None:
        fill = self._fill(to.key[0])
        pool = fill.layout.pools_by_id[to.key[1]]
        if 2 * copy_bytes <= (writable := fill.writable_bytes(pool)):
            return None
        if copy_bytes <= writable:
            # Two runs that cannot see each other copy no more than twice the larger copy.
            if 2 * copy_bytes < (until_full := fill.bytes_until_full(pool)):
                return None
            return (
                f"Pool {pool.name} would be full if a run on another host began a copy as large: "
                f"it is full after {human_bytes(until_full)} more, and this move copies up to "
                f"{human_bytes(copy_bytes)}."
            )
        osd = fill.limiting_osd(pool)
        return (
            f"Pool {pool.name} would pass the nearfull ratio of "
            f"{'its quota' if osd is None else f'osd.{osd}'}: it can take {human_bytes(writable)} "
            f"more, and this move copies up to {human_bytes(copy_bytes)}."
        )

    def ratio_refusal(
        self, to: Destination, size_bytes: int, leaving: Sequence[Shift]
    ) -> str | None:
        """Say why VirtualUsageFilter would refuse that much more, if it would.

        Nothing shows whether the filter is on, so its limit is kept in any case.
        """
        setting = to.capabilities["max_over_subscription_ratio"]
        limit = None if setting == "auto" else float(setting)
        refusal = self._standing(to).refusal(size_bytes, limit)
        # The filter counts the volume in both pools. Without the plugin only the result matters.
        if refusal and limit and leaving and "virtual_usage_ratio" not in to.capabilities:
            limit = max(limit, self.ratio(to.key) + ROUNDING)
            refusal = self.after(leaving)._standing(to).refusal(size_bytes, limit)
        return refusal and f"For {service_of(to.name)}, {refusal}."

    def raised_past(self, after: "Balance", to: Destination, ceiling: float) -> PoolKey | None:
        """A pool on the destination's disks whose ratio rises, and ends above the ceiling."""
        raised = (
            key
            for key in self.on_same_disks[to.key]
            if after.ratio(key) > max(ceiling, self.ratio(key) + ROUNDING)
        )
        return next(raised, None)

    def target_refusal(self, after: "Balance", to: Destination, target: float) -> str | None:
        key = self.raised_past(after, to, target)
        return key and (
            f"Pool {self.pool(key).name} would pass the target ratio of {target:g}: this move "
            f"takes it from {self.ratio(key):.2f} to {after.ratio(key):.2f}."
        )

    def as_next_reported(self, to: Destination) -> Destination:
        """With the sizes that its driver will find when it next asks Ceph."""
        return replace(to, capabilities={**to.capabilities, **total_and_free(self._standing(to))})

    def _fill(self, fsid: str) -> Fill:
        return self.fills.get(fsid) or Fill(self.clusters[fsid].layout)

    def _standing(self, to: Destination) -> Standing:
        return Standing(to.route, to.image_pool, self.usage(to.key), self.clusters[to.key[0]], 0, 0)

    def _filter_room_gb(self, to: Destination, is_thick: bool) -> float:
        """Return the GiB that Cinder's CapacityFilter would still let in after the moves."""
        reported = to.capabilities
        added_gb = whole_gib(max(0, self.added_bytes[to.key]))
        provisioned_gb = added_gb + (
            reported.get("provisioned_capacity_gb") or reported.get("allocated_capacity_gb", 0)
        )
        if to.pool is to.image_pool:
            # Without the plugin, Cinder's own total misses what was migrated, until a restart.
            provisioned_gb = max(provisioned_gb, whole_gib(self.usage(to.key).committed_bytes))
        gained_gb = self._gained_bytes(to) / GIB
        after = {
            **reported,
            "provisioned_capacity_gb": provisioned_gb,
            "total_capacity_gb": reported["total_capacity_gb"] + gained_gb * to.route.dynamic_total,
        }
        if is_thick:
            unprovisioned_gb = headroom_gb({**after, "max_over_subscription_ratio": 1})
            return min(unprovisioned_gb, float(reported["free_capacity_gb"] + gained_gb - added_gb))
        # The filter takes a lower ratio for a mistake.
        is_valid = over_subscription_ratio(after, reported["max_over_subscription_ratio"]) >= 1
        return headroom_gb(after) if is_valid else 0

    def _gained_bytes(self, to: Destination) -> float:
        """What the moves free on the same disks. The driver's free space and total rise by it."""
        if to.pool.quota_bytes:
            return 0
        freed = (
            size_bytes * self.pool(key).overhead
            for key, size_bytes in self.freed_bytes.items()
            if key != to.key and key[0] == to.key[0] and self.pool(key).takes == to.pool.takes
        )
        return sum(freed) / to.pool.overhead

    def _is_dense(self, key: PoolKey) -> bool:
        """Whether the pool seems to hold more data than its images' sizes cover."""
        pool, added = self.pool(key), self.added_written_bytes[key]
        held = max(pool.counted_bytes, pool.raw_used_bytes / pool.overhead) + max(0, added)
        return bool(added) and held > self.usage(key).committed_bytes

    def _with_data_moved(self) -> "Balance":
        """Put the moves' written data into the layouts.

        Until the layouts show it, data that has left a pool looks like data of no image.
        """
        clusters = dict(self.clusters)
        for fsid in {key[0] for key, added in self.added_written_bytes.items() if added}:
            cluster = clusters[fsid]
            pools = tuple(self._with_written((fsid, pool.id)) for pool in cluster.layout.pools)
            committed = {pool.id: self.usage((fsid, pool.id)).committed_bytes for pool in pools}
            clusters[fsid] = ClusterUsage(replace(cluster.layout, pools=pools), committed, cluster)
        return replace(self, clusters=clusters, added_written_bytes=Counter(), _usages={})

    def _with_written(self, key: PoolKey) -> Pool:
        pool, added = self.pool(key), self.added_written_bytes[key]
        if not added:
            return pool
        return replace(
            pool,
            stored_bytes=max(0, pool.stored_bytes + added),
            raw_used_bytes=max(0, pool.raw_used_bytes + round(added * pool.overhead)),
            quota_used_bytes=max(0, pool.counted_bytes + added),
        )
