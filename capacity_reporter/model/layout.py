"""A cluster's pools and disks, reduced to what the arithmetic needs.

`osd_table` has each pool's share of each OSD. `groups` says the same more coarsely, by CRUSH weight
alone. A *take* is the set of OSDs under one `take` step of a CRUSH rule, such as `default~ssd`.
Pools divide their raw bytes among takes, and takes among groups of OSDs.
"""

from dataclasses import dataclass, field
from functools import cached_property

from capacity_reporter.model.fields import Amount, Instant, Natural, Overhead, Share
from capacity_reporter.model.osd_table import Table, unpack
from capacity_reporter.model.osd_use import osds_at

# RBD's default, which turns a quota of objects into one of bytes.
OBJECT_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Pool:
    id: Natural
    name: str
    overhead: Overhead
    takes: dict[str, Share]
    quota_bytes: Natural = 0
    stored_bytes: Natural = 0
    raw_used_bytes: Natural = 0
    max_avail_bytes: Natural = 0
    full: bool = False
    erasure_coded: bool = False
    may_hold_images: bool = True
    # One of its OSDs, or its quota of objects, is past the nearfull ratio.
    nearfull: bool = False
    # `measured` or `expected`. None for a pool that was not understood.
    placement: str | None = "expected"
    snapshot_bytes: Natural = 0
    # `quota_bytes` is the tighter of the two quotas.
    quota_objects: Natural = 0
    problems: tuple[str, ...] = ()
    # What Ceph counts against `quota_bytes`, or would if there were one: each object up to its last
    # byte, and its snapshots. None while Ceph does not tell.
    quota_used_bytes: Natural | None = None
    objects: Natural = 0
    # Those of its objects that only snapshots hold.
    clone_objects: Natural = 0
    # The ids of its cache tiers. While one is nearly full, the pool has `nearfull` set.
    cache_tiers: tuple[Natural, ...] = ()
    # Those of the OSDs that its rule can choose. A capture of 0.3.0 has them only in `takes`.
    device_classes: tuple[str, ...] = ()

    @property
    def has_quota_of_objects(self) -> bool:
        """Whether that is the tighter quota, so that each object counts as `OBJECT_BYTES`."""
        return 0 < self.quota_objects * OBJECT_BYTES == self.quota_bytes

    @property
    def counted_bytes(self) -> int:
        """`quota_used_bytes` or, where that is unknown, the nearest figure that there is."""
        return self.stored_bytes if self.quota_used_bytes is None else self.quota_used_bytes


@dataclass(frozen=True)
class DiskGroup:
    """OSDs that are in the same takes, with weights in the same proportion.

    By weight, these OSDs get fixed fractions of one sum whatever the pools hold, so the same one of
    them is always the fullest. Thousands of OSDs therefore come down to a few groups.
    """

    shares: dict[str, Share]
    osd_count: Natural
    capacity_bytes: Amount
    # A plugin of 0.3.0 drops a report that lacks these two.
    weakest_osd: Natural
    # The raw bytes that the whole group holds when its weakest OSD reaches the full ratio.
    limit_bytes: Amount


@dataclass(frozen=True)
class Layout:
    fsid: str
    epoch: Natural
    total_bytes: Natural
    pools: tuple[Pool, ...]
    groups: tuple[DiskGroup, ...]
    problems: tuple[str, ...] = ()
    read_at: Instant = field(default=0.0, compare=False)
    nearfull_ratio: Amount = 0.85
    # Both are packed by the modules of the same names.
    osd_table: bytes = field(default=b"", repr=False)
    osd_use: bytes = field(default=b"", repr=False)
    full_ratio: Share = 0.95

    @cached_property
    def table(self) -> Table:
        return unpack(self.osd_table)

    @cached_property
    def pools_by_name(self) -> dict[str, Pool]:
        return {pool.name: pool for pool in self.pools}

    @cached_property
    def pools_by_id(self) -> dict[int, Pool]:
        return {pool.id: pool for pool in self.pools}

    @cached_property
    def groups_of(self) -> dict[int, frozenset[int]]:
        """For each pool id, the positions in `groups` of the OSDs that it uses."""
        by_takes = {
            takes: frozenset(i for i, g in enumerate(self.groups) if not takes.isdisjoint(g.shares))
            for takes in {frozenset(pool.takes) for pool in self.pools}
        }
        return {pool.id: by_takes[frozenset(pool.takes)] for pool in self.pools}

    @cached_property
    def nearly_full_pools(self) -> frozenset[int]:
        """The ids of those that are nearly full of written data, whatever they have provisioned.

        Ceph flags such a pool full or nearfull, or an OSD or quota of it is at the nearfull ratio.
        """
        osds = osds_at(self.osd_use, self.nearfull_ratio)
        rows = {row for row, osd in enumerate(self.table.osds) if osd in osds} if osds else None
        return frozenset(
            p.id
            for p in self.pools
            if p.full
            or p.nearfull
            or 0 < p.quota_bytes * self.nearfull_ratio <= p.counted_bytes
            or (rows and not rows.isdisjoint(self.table.column(p.id).reach))
        )

    def is_nearly_full(self, pool: Pool) -> bool:
        return pool.id in self.nearly_full_pools

    def neighbours(self, pool: Pool) -> list[Pool]:
        """The other pools that use any of this pool's OSDs."""
        own = self.groups_of[pool.id]
        return [
            p for p in self.pools if p.id != pool.id and not own.isdisjoint(self.groups_of[p.id])
        ]
