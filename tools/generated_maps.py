"""Ceph's maps for a cluster that is only described, such as one too large to start."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.osd_use import OsdUse, pack_use
from capacity_reporter.model.report import Report, Route
from capacity_reporter_rbd import maps
from capacity_reporter_rbd.pg_mapping import PgMapping

FSID = "00000000-0000-0000-0000-00000000f51d"
FULL_RATIO = 0.95


@dataclass(frozen=True)
class Disk:
    size_bytes: int
    # Its CRUSH weight under each root that holds it.
    weights: Mapping[str, float]
    reweight: float = 1.0


@dataclass(frozen=True)
class PoolPlan:
    name: str
    # How many copies, or chunks, go under each root.
    copies: Mapping[str, int]
    data_chunks: int = 1
    quota_bytes: int = 0
    raw_used_bytes: int = 0
    # With none, the pool has the expected placement.
    up_sets: Sequence[Sequence[int]] = ()


def layout_of(disks: Sequence[Disk], pools: Sequence[PoolPlan]) -> Layout:
    """Disks and pools take their ids from their positions."""
    sizes = {number: disk.size_bytes for number, disk in enumerate(disks)}
    groups = [
        {"pgid": f"{id_}.{number:x}", "up": up}
        for id_, pool in enumerate(pools)
        for number, up in enumerate(pool.up_sets)
    ]
    osd_map = _osd_map(disks, pools)
    mapping = PgMapping(json.dumps({"pg_stats": groups}).encode(), osd_map)
    layout, _ = maps.layout_and_topology(osd_map, _crush_map(disks, pools), sizes, {}, mapping)
    statistics = [
        {"id": id_, "stats": {"stored": 0, "bytes_used": pool.raw_used_bytes, "max_avail": 2**50}}
        for id_, pool in enumerate(pools)
    ]
    totals = {"total_bytes": sum(sizes.values())}
    layout = maps.with_statistics(layout, {"stats": totals, "pools": statistics})
    # As if Ceph had told no OSD's use, which then follows from the pools' raw bytes.
    return replace(layout, osd_use=pack_use({}))


def large_report(read_at: float, pools: int = 200, osds: int = 2000, pgs: int = 100_000) -> Report:
    """Ten racks of mixed, reweighted disks; pools on a rack, a device class or the whole root.

    Each pool is `p0`, `p1`, ..., with a backend `host@p0`, ..., and every other has a quota.
    """
    draw, disks, tib = random.Random(1), [], 2**40
    for number in range(osds):
        size = draw.choice((4, 8, 16))
        roots = ("default", draw.choice(("ssd", "hdd")), f"rack{number % 10}")
        disks.append(Disk(size * tib, dict.fromkeys(roots, size), draw.uniform(0.8, 1)))

    def plan(number: int) -> PoolPlan:
        root = draw.choice(("default", "ssd", "hdd", f"rack{number % 10}"))
        # An OSD is drawn as often as its weight says.
        lots = [
            n for n, disk in enumerate(disks) for _ in range(int(disk.weights.get(root, 0)) // 4)
        ]
        up_sets = [draw.sample(lots, 3) for _ in range(pgs // pools)]
        return PoolPlan(f"p{number}", {root: 3}, quota_bytes=number % 2 * 50 * tib, up_sets=up_sets)

    plans = [plan(number) for number in range(pools)]
    sizes = [draw.randrange(20 * tib) for _ in plans]
    counts = {
        id_: PoolCount(1, size, 0, {id_: size}, (), {}, read_at, read_at, read_at)
        for id_, size in enumerate(sizes)
    }
    routes = tuple(Route(f"host@{each.name}", each.name, each.name) for each in plans)
    # In whole KiB, as Ceph gives it.
    used = (1024 * round(draw.uniform(0.5, 0.8) * disk.size_bytes / 1024) for disk in disks)
    use = pack_use({n: OsdUse(disks[n].size_bytes, raw) for n, raw in enumerate(used)})
    return Report(replace(layout_of(disks, plans), read_at=read_at, osd_use=use), counts, routes)


def _osd_map(disks: Sequence[Disk], pools: Sequence[PoolPlan]) -> dict[str, Any]:
    return {
        "fsid": FSID,
        "epoch": 1,
        "full_ratio": FULL_RATIO,
        "osds": [{"osd": n, "up": 1, "weight": disk.reweight} for n, disk in enumerate(disks)],
        "erasure_code_profiles": {pool.name: {"k": pool.data_chunks} for pool in pools},
        "pools": [
            {
                "pool": id_,
                "pool_name": pool.name,
                "type": 3 if pool.data_chunks > 1 else 1,
                "size": sum(pool.copies.values()),
                "crush_rule": id_,
                "pg_num": len(pool.up_sets),
                "erasure_code_profile": pool.name,
                "quota_max_bytes": pool.quota_bytes,
                "flags_names": "hashpspool",
                "tier_of": -1,
                "application_metadata": {"rbd": {}},
            }
            for id_, pool in enumerate(pools)
        ],
    }


def _crush_map(disks: Sequence[Disk], pools: Sequence[PoolPlan]) -> dict[str, Any]:
    roots = sorted({root for pool in pools for root in pool.copies})
    ids = {root: -1 - position for position, root in enumerate(roots)}

    def items(root: str) -> list[dict[str, float]]:
        return [
            {"id": n, "weight": d.weights[root]} for n, d in enumerate(disks) if root in d.weights
        ]

    def steps(root: str, copies: int) -> list[dict[str, Any]]:
        return [
            {"op": "take", "item": ids[root]},
            {"op": "choose_firstn", "num": copies},
            {"op": "emit"},
        ]

    return {
        "buckets": [{"id": ids[root], "name": root, "items": items(root)} for root in roots],
        "rules": [
            {"rule_id": id_, "steps": [s for take in pool.copies.items() for s in steps(*take)]}
            for id_, pool in enumerate(pools)
        ],
    }
