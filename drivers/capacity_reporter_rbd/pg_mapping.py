"""The `up` sets of `pg dump pgs_brief`: where each placement group is, or is moving to."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from capacity_reporter.disks.measured import measured_shares
from capacity_reporter.model.topology import Shares

Json = Mapping[str, Any]


class _Group(msgspec.Struct, gc=False):
    pgid: str
    up: tuple[int, ...]


class _Dump(msgspec.Struct):
    pg_stats: list[_Group] = []


class PgMapping:
    """Each pool's measured share of each OSD, from one dump of the placement groups.

    It keeps only the shares, which are far smaller than the dump.
    """

    def __init__(self, dump: bytes = b"{}", osd_map: Json | None = None) -> None:
        up_sets: dict[int, dict[int, tuple[int, ...]]] = defaultdict(dict)
        for group in msgspec.json.decode(dump, type=_Dump).pg_stats:
            pool_id, number = group.pgid.split(".")
            up_sets[int(pool_id)][int(number, 16)] = group.up
        pools = [pool for pool in osd_map["pools"] if pool["pool"] in up_sets] if osd_map else []
        # By the dump's own number of groups, which lags the map's while a pool splits or merges.
        self._shares = {
            _kind(pool): measured_shares(found := up_sets[pool["pool"]], len(found), pool["size"])
            for pool in pools
        }
        self._changing = {_kind(pool) for pool in pools if _is_changing(pool)}

    def keep_whole_pools_of(self, earlier: "PgMapping") -> None:
        """Where copies are missing now, as while an OSD reboots, the earlier shares stay."""
        for kind, old in earlier._shares.items():
            new = self._shares.get(kind)
            is_short = not new or (old and _placed_part(new) < _placed_part(old))
            if old and kind in self._shares and is_short:
                self._shares[kind] = old

    def keep_splitting_pools_of(self, earlier: "PgMapping") -> None:
        """A group that a split has just made has no `up` set yet. The old shares then stay."""
        for kind in self._changing:
            self._shares[kind] = self._shares[kind] or earlier._shares.get(kind)

    def shares(self, pool: Json) -> Shares | None:
        """None once the pool's rule or its number of copies has changed since the dump."""
        return self._shares.get(_kind(pool))


def _placed_part(shares: Shares) -> float:
    return sum(shares.parts.values()) / shares.whole


def _is_changing(pool: Json) -> bool:
    counts = ("pg_num", "pg_placement_num")
    return any(pool.get(f"{name}_target", pool.get(name)) != pool.get(name) for name in counts)


def _kind(pool: Json) -> tuple[object, ...]:
    return pool["pool"], pool.get("size"), pool.get("crush_rule")


def what_moves_data(osd_map: Json) -> object:
    """Differs between two maps if the mapping is likely to. Upmaps, which move little, aside."""
    osds = [(osd["osd"], osd["up"], osd["weight"]) for osd in osd_map["osds"]]
    pools = [(_kind(p), p.get("pg_num"), p.get("pg_placement_num")) for p in osd_map["pools"]]
    return osd_map["crush_version"], osds, pools
