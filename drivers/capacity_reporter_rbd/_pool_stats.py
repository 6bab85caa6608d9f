"""The sums of `pg dump pools`: what Ceph holds against a quota, which `df` does not tell."""

import msgspec

from capacity_reporter.exception import CephError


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
