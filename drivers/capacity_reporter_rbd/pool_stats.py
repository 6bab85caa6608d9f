"""The sums of `pg dump pools`: what `df` does not tell of quotas and snapshots."""

import msgspec

from capacity_reporter.exception import CephError
from capacity_reporter.model.layout import OBJECT_BYTES

# Its header, its id, and an object map for it and for each of a few snapshots. They hold next to
# nothing, and would lower the average. Only the header has an omap, which is how they are counted.
_SMALL_OBJECTS_OF_AN_IMAGE = 6


class Sums(msgspec.Struct):
    # Each object up to its last byte, holes included, plus what its snapshots do not share with it.
    num_bytes: int = 0
    num_objects: int = 0
    num_object_clones: int = 0
    num_objects_degraded: int = 0
    num_objects_omap: int = 0


class StoreSums(msgspec.Struct):
    """Over every copy."""

    allocated: int = 0
    # An extent counts once for each object or clone that refers to it.
    data_stored: int = 0
    data_compressed_allocated: int = 0
    data_compressed_original: int = 0


class PoolStats(msgspec.Struct):
    poolid: int
    stat_sum: Sums
    store_stats: StoreSums = msgspec.field(default_factory=StoreSums)


class _Dump(msgspec.Struct):
    pg_ready: bool = True
    pool_stats: list[PoolStats] = []


def parse_pool_stats(output: bytes) -> dict[int, PoolStats]:
    """By pool id."""
    dump = msgspec.json.decode(output, type=_Dump)
    if not dump.pg_ready:
        # Its sums would be too low.
        raise CephError("the Ceph manager has not yet heard from every OSD; see `ceph status`")
    return {stats.poolid: stats for stats in dump.pool_stats}


def snapshot_bytes(stats: PoolStats, overhead: float, is_by_pool: bool) -> int:
    """An estimate of what deleting a pool's snapshots would free, before replication.

    Ceph counts the clone objects that snapshots hold, but not their bytes. BlueStore counts each
    clone in full as stored, and allocates only what it does not share with the image. So a clone is
    taken to be of the average size, and all that is stored but not allocated is taken off.
    `is_by_pool` says whether every OSD gives these figures.
    """
    sums, store = stats.stat_sum, stats.store_stats
    if sums.num_object_clones <= 0 or sums.num_objects <= 0:
        return 0
    stored, shared = float(sums.num_bytes), 0.0
    if is_by_pool:
        saved_by_compression = store.data_compressed_original - store.data_compressed_allocated
        stored = store.data_stored / overhead
        shared = max(0, store.data_stored - store.allocated - saved_by_compression) / overhead
    small_objects = _SMALL_OBJECTS_OF_AN_IMAGE * sums.num_objects_omap
    data_objects = max(sums.num_objects - small_objects, sums.num_object_clones)
    average = min(stored / data_objects, max(OBJECT_BYTES, stored / sums.num_objects))
    return max(0, round(sums.num_object_clones * average - shared))


def stored_bytes(reported: int, stats: PoolStats, overhead: float) -> int:
    """`df`'s STORED, which is too high while an OSD is down and not yet out.

    Ceph divides by the copies that are up, while the OSD's last figures are still in the sum.
    """
    if not stats.stat_sum.num_objects_degraded:
        return reported
    in_every_copy = round(stats.store_stats.data_stored / overhead)
    return min(reported, max(0, in_every_copy, stats.stat_sum.num_bytes))
