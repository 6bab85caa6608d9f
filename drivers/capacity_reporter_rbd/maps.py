"""From the JSON of Ceph's `osd dump`, `osd crush dump`, `osd df` and `df` to a `Layout`."""

import json
import logging
import re
import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from capacity_reporter.disks.placing import placed
from capacity_reporter.model.layout import OBJECT_BYTES, Layout, Pool
from capacity_reporter.model.osd_use import OsdUse
from capacity_reporter.model.topology import AutoscalerHints, Osd, PoolRule, Topology
from capacity_reporter.text import some_of
from capacity_reporter_rbd import crush
from capacity_reporter_rbd.pg_mapping import PgMapping
from capacity_reporter_rbd.pool_stats import PoolStats, snapshot_bytes, stored_bytes

Json = Mapping[str, Any]

_ERASURE_CODED = 3
_OTHER_APPLICATIONS = {"cephfs", "mgr", "mgr_devicehealth", "nfs", "nvmeof-meta", "rgw", "smb"}
_STRING_OR_NON_NUMBER = re.compile(rb'("(?:[^"\\]|\\.)*")|-?(?:inf|nan)')
_MAX_QUOTA_BYTES = 2**63 - 1
_NOT_UNDERSTOOD = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    msgspec.ValidationError,
)


def parse(output: bytes) -> Any:
    """Decode the JSON of a command, with None for a number that is not finite.

    Some releases of Ceph 18 and 19 print a score as a bare `inf` or `nan`, which is not JSON.
    """
    try:
        return json.loads(output)
    except json.JSONDecodeError:
        return json.loads(_STRING_OR_NON_NUMBER.sub(lambda found: found[1] or b"null", output))


def osd_sizes(osd_df: Json, known: Mapping[int, int]) -> dict[int, int]:
    """Return each OSD's size in bytes, by id.

    A manager that has just started, or an OSD that is down, shows 0: keep what was known.
    """
    return {node["id"]: node["kb"] * 1024 or known.get(node["id"], 0) for node in osd_df["nodes"]}


def osd_use(osd_df: Json, known: Mapping[int, OsdUse]) -> dict[int, OsdUse]:
    """An OSD that shows no size keeps the use that it last had, and is left out if it had none."""
    return {
        id_: OsdUse(node["kb"] * 1024, node["kb_used"] * 1024) if node["kb"] else known[id_]
        for node in osd_df["nodes"]
        if (id_ := node["id"]) in known or node["kb"]
    }


def reserved_bytes(osd_df: Json, known: Mapping[int, int]) -> dict[int, int]:
    """What each OSD uses that is no pool's data: its DB device and its metadata."""

    def of(node: Json) -> int:
        if not node["kb"]:
            return known.get(node["id"], 0)
        # A store that tells no metadata does not tell its data apart either.
        if not node["kb_used_meta"]:
            return 0
        return int(max(0, node["kb_used"] - node["kb_used_data"] - node["kb_used_omap"]) * 1024)

    return {node["id"]: of(node) for node in osd_df["nodes"]}


def layout_and_topology(
    osd_map: Json,
    crush_map: Json,
    sizes: Mapping[int, int],
    reserved: Mapping[int, int],
    mapping: PgMapping,
) -> tuple[Layout, Topology]:
    """Build the pools and disks from Ceph's maps, as yet without the space in use.

    A pool that is not understood is named in the layout's `problems`, and the others still count.
    """
    buckets = crush.buckets(crush_map)
    steps = {rule["rule_id"]: rule["steps"] for rule in crush_map["rules"]}
    pools, rules, problems = [], {}, []
    for dumped in osd_map["pools"]:
        try:
            # A value past the bounds of a message would have the whole report dropped.
            pool = msgspec.convert(msgspec.to_builtins(_pool(dumped, osd_map)), Pool)
            takes = crush.takes(steps[dumped["crush_rule"]], dumped["size"], buckets)
            rules[pool.id] = PoolRule(
                dumped["size"],
                takes,
                mapping.shares(dumped),
                _autoscaled_pg_num(dumped, osd_map),
                _autoscaler_hints(dumped),
            )
        except _NOT_UNDERSTOOD as error:
            # Only `--debug` sets this. Inside cinder-volume, this thread must not log.
            if logging.getLogger("capacity_reporter").level == logging.DEBUG:
                traceback.print_exc()
            pool = Pool(dumped["pool"], dumped["pool_name"], 1, {}, placement=None)
            problems.append(
                f"pool {pool.name} or its CRUSH rule is not understood ({error!r:.100}), so its "
                "data is left out; please report this as a bug"
            )
        pools.append(replace(pool, may_hold_images=_may_hold_images(dumped)))
    osds = {
        id_: Osd(sizes[id_], osd["weight"], reserved.get(id_, 0), bool(osd["up"]))
        for osd in osd_map["osds"]
        if sizes.get(id_ := osd["osd"])
    }
    in_crush = {item for bucket in buckets.values() for item, w in bucket.items.items() if w}
    if unsized := [
        f"osd.{osd['osd']}"
        for osd in osd_map["osds"]
        if osd["weight"] and osd["osd"] not in osds and (osd["up"] or osd["osd"] in in_crush)
    ]:
        problems.append(f"Ceph knows no size yet for {some_of(unsized, most=10)}")

    def ratio(name: str, default: float) -> float:
        # Ceph keeps these as 32-bit floats, and prints 0.95 as 0.949999988.
        return float(round(osd_map.get(name) or default, 6))

    topology = Topology(
        osds, buckets, rules, ratio("full_ratio", 1), ratio("backfillfull_ratio", 1)
    )
    layout = Layout(
        fsid=osd_map["fsid"],
        epoch=osd_map["epoch"],
        total_bytes=0,
        pools=tuple(pools),
        groups=(),
        problems=tuple(problems),
        nearfull_ratio=ratio("nearfull_ratio", Layout.nearfull_ratio),
        full_ratio=min(1, topology.full_ratio),
    )
    return placed(layout, topology), topology


def with_statistics(
    layout: Layout,
    df: Json,
    clones: Mapping[int, int] | None = None,
    pool_stats: Mapping[int, PoolStats] | None = None,
) -> Layout:
    """The layout with what each pool holds.

    Without `pool_stats`, what counts against a quota is unknown, and snapshots are judged roughly
    from `clones`, which counts the objects that only they hold, by pool id.
    """
    # Unless every OSD accounts by pool, `bytes_used` is not raw: it repeats `stored`.
    used_is_raw = df["stats"].get("num_per_pool_osds") == df["stats"].get("num_osds")
    statistics = {pool["id"]: pool["stats"] for pool in df["pools"]}

    def from_df(pool: Pool) -> Pool:
        # `df` leaves out a pool that is too new to have statistics.
        if (stats := statistics.get(pool.id)) is None:
            return pool
        stored, objects = max(0, stats["stored"]), stats.get("objects", 0)
        raw_used = stats["bytes_used"] if used_is_raw else round(stored * pool.overhead)
        in_snapshots = min(1, (clones or {}).get(pool.id, 0) / objects) if objects > 0 else 0
        return replace(
            pool,
            stored_bytes=stored,
            raw_used_bytes=max(0, raw_used),
            max_avail_bytes=max(0, stats["max_avail"]),
            snapshot_bytes=round(stored * in_snapshots),
            nearfull=pool.nearfull or 0 < pool.quota_objects * layout.nearfull_ratio <= objects,
            objects=max(0, objects),
        )

    pools = [from_df(pool) for pool in layout.pools]
    if pool_stats is not None:
        pools = [_with_sums(pool, pool_stats.get(pool.id), used_is_raw) for pool in pools]
    return replace(layout, total_bytes=df["stats"]["total_bytes"], pools=tuple(pools))


def with_cache_tiers(layout: Layout) -> Layout:
    """A full tier stops the writes to its base pool, whose own figures stay near zero."""
    nearly_full = layout.nearly_full_pools
    pools = (
        pool if nearly_full.isdisjoint(pool.cache_tiers) else replace(pool, nearfull=True)
        for pool in layout.pools
    )
    return replace(layout, pools=tuple(pools))


def _with_sums(pool: Pool, stats: PoolStats | None, is_by_pool: bool) -> Pool:
    if stats is None:
        return replace(pool, quota_used_bytes=0)
    sums = stats.stat_sum
    counted = sums.num_objects * OBJECT_BYTES if pool.has_quota_of_objects else sums.num_bytes
    return replace(
        pool,
        stored_bytes=stored_bytes(pool.stored_bytes, stats, pool.overhead),
        snapshot_bytes=snapshot_bytes(stats, pool.overhead, is_by_pool),
        quota_used_bytes=max(0, counted),
        clone_objects=max(0, sums.num_object_clones),
    )


def _pool(pool: Json, osd_map: Json) -> Pool:
    erasure_coded = pool["type"] == _ERASURE_CODED
    data_chunks = 1
    if erasure_coded:
        profile = osd_map["erasure_code_profiles"][pool["erasure_code_profile"]]
        # An LRC profile that was made with `mapping` has a `k` of -1.
        data_chunks = profile.get("mapping", "").count("D") or int(profile["k"])
    quota_objects = pool.get("quota_max_objects", 0)
    quotas = filter(None, (pool["quota_max_bytes"], quota_objects * OBJECT_BYTES))
    flags = pool["flags_names"].split(",")
    return Pool(
        id=pool["pool"],
        name=pool["pool_name"],
        overhead=pool["size"] / data_chunks,
        takes={},
        quota_bytes=min(min(quotas, default=0), _MAX_QUOTA_BYTES),
        quota_objects=quota_objects,
        # Ceph sets this flag both for a used-up quota and for a full OSD.
        full="full" in flags,
        nearfull="nearfull" in flags or "backfillfull" in flags,
        erasure_coded=erasure_coded,
        cache_tiers=tuple(pool.get("tiers", ())),
    )


def _may_hold_images(pool: Json) -> bool:
    applications = set(pool.get("application_metadata", ()))
    # Deployment tools also tag RBD pools `cinder` or `glance`, or not at all.
    has_other_use = bool(applications) and applications <= _OTHER_APPLICATIONS
    # A cache tier shows its base pool's images a second time.
    return not has_other_use and pool.get("tier_of", -1) < 0


def _autoscaled_pg_num(pool: Json, osd_map: Json) -> int | None:
    is_on = pool.get("pg_autoscale_mode") == "on" and "noautoscale" not in osd_map.get("flags", "")
    # Until a split has ended, the mapping is still that of fewer groups.
    counts = (pool.get(key, pool["pg_num"]) for key in ("pg_num_target", "pg_placement_num"))
    return min(counts) if is_on else None


def _autoscaler_hints(pool: Json) -> AutoscalerHints:
    options = pool.get("options", {})
    return AutoscalerHints(
        pg_num_min=options.get("pg_num_min", AutoscalerHints.pg_num_min),
        pg_num_max=options.get("pg_num_max", 0),
        bias=options.get("pg_autoscale_bias", 1.0),
        target_ratio=options.get("target_size_ratio", 0.0),
        target_bytes=options.get("target_size_bytes", 0),
        is_bulk="bulk" in pool["flags_names"].split(","),
    )
