"""From the JSON of Ceph's `osd dump`, `osd crush dump`, `osd df` and `df` to a `Layout`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from capacity_reporter.layout import DiskGroup, Layout, Pool

Json = Mapping[str, Any]

_ERASURE_CODED = 3
_OTHER_APPLICATIONS = {"cephfs", "mgr", "mgr_devicehealth", "nfs", "nvmeof-meta", "rgw", "smb"}
_STRING_OR_NON_NUMBER = re.compile(rb'("(?:[^"\\]|\\.)*")|-?(?:inf|nan)')


def parse(output: bytes) -> Any:
    """Some releases of Ceph 18 and 19 print a score as a bare `inf` or `nan`, which is not JSON."""
    try:
        return json.loads(output)
    except json.JSONDecodeError:
        return json.loads(_STRING_OR_NON_NUMBER.sub(lambda found: found[1] or b"null", output))


def osd_sizes(osd_df: Json, known: Mapping[int, int]) -> dict[int, int]:
    """A manager that has just started, or an OSD that is down, shows 0: keep what was known."""
    return {node["id"]: node["kb"] * 1024 or known.get(node["id"], 0) for node in osd_df["nodes"]}


def layout_from_maps(osd_map: Json, crush_map: Json, sizes: Mapping[int, int]) -> Layout:
    """The pools and disks, as yet without the space in use."""
    reweights = {osd["osd"]: osd["weight"] for osd in osd_map["osds"] if sizes.get(osd["osd"])}
    buckets = {bucket["id"]: bucket for bucket in crush_map["buckets"]}
    rules = {rule["rule_id"]: rule["steps"] for rule in crush_map["rules"]}
    weights_by_take: dict[str, dict[int, float]] = {}
    pools = []
    for pool in osd_map["pools"]:
        copies = {}
        for item, count in _copies_by_item(rules[pool["crush_rule"]], pool["size"]).items():
            take = buckets[item]["name"] if item < 0 else f"osd.{item}"
            if take not in weights_by_take:
                weights_by_take[take] = _usable_weights(item, buckets, reweights)
            if weights_by_take[take]:
                copies[take] = count
        pools.append(_pool(pool, osd_map, copies))
    # Ceph keeps the ratio as a 32-bit float, and prints 0.95 as 0.949999988.
    full_ratio = round(osd_map["full_ratio"], 6)
    unsized = [
        f"osd.{osd['osd']}"
        for osd in osd_map["osds"]
        if osd["up"] and osd["weight"] and not sizes.get(osd["osd"])
    ]
    return Layout(
        fsid=osd_map["fsid"],
        epoch=osd_map["epoch"],
        total_bytes=0,
        pools=tuple(pools),
        groups=_groups(weights_by_take, {osd: size * full_ratio for osd, size in sizes.items()}),
        problems=(f"Ceph knows no size yet for {', '.join(unsized[:10])}",) if unsized else (),
        nearfull_ratio=round(osd_map.get("nearfull_ratio", Layout.nearfull_ratio), 6),
    )


def with_statistics(layout: Layout, df: Json) -> Layout:
    # Unless every OSD accounts by pool, `bytes_used` is not raw: it repeats `stored`.
    used_is_raw = df["stats"].get("num_per_pool_osds") == df["stats"].get("num_osds")
    statistics = {pool["id"]: pool["stats"] for pool in df["pools"]}

    def measured(pool: Pool) -> Pool:
        # `df` leaves out a pool that is too new to have statistics.
        if (stats := statistics.get(pool.id)) is None:
            return pool
        raw_used = stats["bytes_used"] if used_is_raw else round(stats["stored"] * pool.overhead)
        return replace(
            pool,
            stored_bytes=stats["stored"],
            raw_used_bytes=raw_used,
            max_avail_bytes=stats["max_avail"],
        )

    pools = tuple(map(measured, layout.pools))
    return replace(layout, total_bytes=df["stats"]["total_bytes"], pools=pools)


def _pool(pool: Json, osd_map: Json, copies: Mapping[str, int]) -> Pool:
    erasure_coded = pool["type"] == _ERASURE_CODED
    data_chunks = 1
    if erasure_coded:
        profile = osd_map["erasure_code_profiles"][pool["erasure_code_profile"]]
        data_chunks = int(profile.get("k") or profile["mapping"].count("D"))
    applications = set(pool["application_metadata"])
    # Deployment tools also tag RBD pools `cinder` or `glance`, or not at all.
    has_other_use = bool(applications) and applications <= _OTHER_APPLICATIONS
    return Pool(
        id=pool["pool"],
        name=pool["pool_name"],
        overhead=pool["size"] / data_chunks,
        takes={take: count / sum(copies.values()) for take, count in copies.items()},
        quota_bytes=pool["quota_max_bytes"],
        # Ceph sets this flag both for a used-up quota and for a full OSD.
        full="full" in pool["flags_names"].split(","),
        erasure_coded=erasure_coded,
        # A cache tier shows its base pool's images a second time.
        may_hold_images=not has_other_use and pool["tier_of"] < 0,
        nearfull=not {"nearfull", "backfillfull"}.isdisjoint(pool["flags_names"].split(",")),
    )


def _copies_by_item(steps: list[Json], pool_size: int) -> Counter[int]:
    """How many of a pool's copies, or chunks, each `take` step of its rule places."""
    copies: Counter[int] = Counter()
    item = chosen = 0
    for step in steps:
        if step["op"] == "take":
            item, chosen = step["item"], 1
        elif step["op"].startswith("choose"):
            chosen *= step["num"] if step["num"] > 0 else max(0, pool_size + step["num"])
        elif step["op"] == "emit":
            # CRUSH drops whatever a rule emits beyond the pool's size.
            copies[item] += min(chosen, pool_size - copies.total())
            chosen = 0
    return +copies


def _usable_weights(
    item: int, buckets: Mapping[int, Json], reweights: Mapping[int, float]
) -> dict[int, float]:
    weights: dict[int, float] = defaultdict(float)
    unvisited = [(item, 1.0)]
    while unvisited:
        item, weight = unvisited.pop()
        if item < 0 and weight:
            unvisited += ((child["id"], child["weight"]) for child in buckets[item]["items"])
        elif weight and reweights.get(item):
            weights[item] += weight * reweights[item]
    return weights


def _groups(
    weights_by_take: Mapping[str, Mapping[int, float]], capacities: Mapping[int, float]
) -> tuple[DiskGroup, ...]:
    shares: dict[int, dict[str, float]] = defaultdict(dict)
    for take, weights in weights_by_take.items():
        total = sum(weights.values())
        for osd, weight in weights.items():
            shares[osd][take] = weight / total
    alike = defaultdict(list)
    for osd, own in sorted(shares.items()):
        total = sum(own.values())
        alike[tuple((take, f"{share / total:.9e}") for take, share in own.items())].append(osd)
    return tuple(_group(osds, shares, capacities) for osds in alike.values())


def _group(
    osds: list[int], shares: Mapping[int, Mapping[str, float]], capacities: Mapping[int, float]
) -> DiskGroup:
    combined = {take: sum(shares[osd][take] for osd in osds) for take in shares[osds[0]]}
    any_take = next(iter(combined))
    limits = {osd: capacities[osd] * combined[any_take] / shares[osd][any_take] for osd in osds}
    weakest = min(osds, key=limits.__getitem__)
    capacity = sum(capacities[osd] for osd in osds)
    return DiskGroup(combined, len(osds), capacity, weakest, limits[weakest])
