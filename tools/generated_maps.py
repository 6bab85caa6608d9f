"""Ceph's maps for a cluster that is only described, such as one too large to start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from capacity_reporter.layout import Layout
from capacity_reporter_rbd import maps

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


def layout_of(disks: Sequence[Disk], pools: Sequence[PoolPlan]) -> Layout:
    """Disks and pools take their ids from their positions."""
    sizes = {number: disk.size_bytes for number, disk in enumerate(disks)}
    layout = maps.layout_from_maps(_osd_map(disks, pools), _crush_map(disks, pools), sizes)
    statistics = [
        {"id": id_, "stats": {"stored": 0, "bytes_used": pool.raw_used_bytes, "max_avail": 2**50}}
        for id_, pool in enumerate(pools)
    ]
    totals = {"total_bytes": sum(sizes.values())}
    return maps.with_statistics(layout, {"stats": totals, "pools": statistics})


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
