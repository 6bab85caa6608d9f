"""The `up` sets of `pg dump pgs_brief`: where each placement group is, or is moving to."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from capacity_reporter.disks.measured import measured_shares
from capacity_reporter.disks.topology import Shares

Json = Mapping[str, Any]


class _Group(msgspec.Struct, gc=False):
    pgid: str
    up: tuple[int, ...]


class _Dump(msgspec.Struct):
    pg_stats: list[_Group] = []


class PgMapping:
    """Keeps only the shares, which are far smaller than the dump."""

    def __init__(self, dump: bytes = b"{}", osd_map: Json | None = None) -> None:
        up_sets: dict[int, dict[int, tuple[int, ...]]] = defaultdict(dict)
        for group in msgspec.json.decode(dump, type=_Dump).pg_stats:
            pool_id, number = group.pgid.split(".")
            up_sets[int(pool_id)][int(number, 16)] = group.up
        self._shares = {
            _shape(pool): measured_shares(up_sets[pool["pool"]], pool["pg_num"], pool["size"])
            for pool in (osd_map["pools"] if osd_map else ())
            if pool["pool"] in up_sets
        }

    def keep_whole_pools_of(self, earlier: "PgMapping") -> None:
        """Where copies are missing now, as while an OSD reboots, the earlier shares stay."""
        for shape, old in earlier._shares.items():
            new = self._shares.get(shape)
            is_short = not new or (old and sum(new.parts.values()) < sum(old.parts.values()))
            if old and shape in self._shares and is_short:
                self._shares[shape] = old

    def shares(self, pool: Json) -> Shares | None:
        """None while the pool is splitting or merging, and once it has changed since the dump."""
        counts = ("pg_num", "pg_placement_num")
        is_changing = any(
            pool.get(f"{name}_target", pool.get(name)) != pool.get(name) for name in counts
        )
        return None if is_changing else self._shares.get(_shape(pool))


def _shape(pool: Json) -> tuple[object, ...]:
    keys = ("pool", "size", "crush_rule", "pg_num", "pg_placement_num")
    return tuple(pool.get(key) for key in keys)


def what_moves_data(osd_map: Json) -> object:
    """Differs between two maps if the mapping is likely to. Upmaps, which move little, aside."""
    osds = [(osd["osd"], osd["up"], osd["weight"]) for osd in osd_map["osds"]]
    return osd_map["crush_version"], osds, [_shape(pool) for pool in osd_map["pools"]]
