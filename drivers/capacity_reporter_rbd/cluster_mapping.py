"""From `osd dump`, `osd crush dump` and `pg dump pgs_brief` to a `ClusterMapping`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from capacity_reporter.model.mapping import ClusterMapping, Crush, PoolMapping, RuleStep, WeightSet

Json = Mapping[str, Any]

_ERASURE_CODED = 3
_ONE = 0x10000
# The dump has these among many that only describe them.
_TUNABLES = (
    "choose_local_tries",
    "choose_local_fallback_tries",
    "choose_total_tries",
    "chooseleaf_descend_once",
    "chooseleaf_vary_r",
    "chooseleaf_stable",
    "straw_calc_version",
    "allowed_bucket_algs",
)
# The dump gives only the numbers of these.
_UNNAMED_STEPS = {
    10: "set_choose_local_tries",
    11: "set_choose_local_fallback_tries",
    12: "set_chooseleaf_vary_r",
    13: "set_chooseleaf_stable",
}
_MAY_LACK_OBJECTS = frozenset(
    {"recovering", "recovery_wait", "recovery_toofull", "recovery_unfound", "backfill_unfound"}
    | {"down", "incomplete", "inconsistent", "stale"}
)


class _Group(msgspec.Struct, gc=False):
    pgid: str
    up: tuple[int, ...]
    acting: tuple[int, ...] | None = None
    state: str = ""


class _Dump(msgspec.Struct):
    pg_stats: list[_Group] = []


def cluster_mapping(osd_map: Json, crush_map: Json, pg_dump: bytes) -> ClusterMapping:
    groups = _by_pool((g.pgid, g) for g in msgspec.json.decode(pg_dump, type=_Dump).pg_stats)
    upmaps = _by_pool((each["pgid"], tuple(each["osds"])) for each in osd_map.get("pg_upmap", ()))
    items = _by_pool(
        (each["pgid"], tuple((pair["from"], pair["to"]) for pair in each["mappings"]))
        for each in osd_map.get("pg_upmap_items", ())
    )

    def pool_mapping(pool: Json) -> PoolMapping:
        id_, profile = pool["pool"], {}
        if pool["type"] == _ERASURE_CODED:
            profile = osd_map["erasure_code_profiles"][pool["erasure_code_profile"]]
        own = {number: g for number, g in groups[id_].items() if number < pool["pg_num"]}
        return PoolMapping(
            rule=pool["crush_rule"],
            size=pool["size"],
            min_size=pool["min_size"],
            needed=profile.get("mapping", "").count("D") or int(profile.get("k", 1)),
            pgp_num=pool["pg_placement_num"],
            up=tuple(own[n].up if n in own else () for n in range(pool["pg_num"])),
            acting={n: g.acting for n, g in own.items() if g.acting not in (None, g.up)},
            recovering=frozenset(
                n for n, g in own.items() if not _MAY_LACK_OBJECTS.isdisjoint(g.state.split("+"))
            ),
            upmaps=upmaps[id_],
            upmap_items=items[id_],
            any_chunks_do=profile.get("plugin") not in ("lrc", "shec"),
            is_stretched=bool(sites_needed := pool.get("peering_crush_bucket_count", 0)),
            sites=_sites(crush_map, pool["peering_crush_bucket_barrier"]) if sites_needed else (),
            sites_needed=sites_needed,
            hashes_pool_id="hashpspool" in pool["flags_names"].split(","),
        )

    return ClusterMapping(
        crush=_crush(crush_map),
        reweights={osd["osd"]: float(osd["weight"]) for osd in osd_map["osds"]},
        down=frozenset(osd["osd"] for osd in osd_map["osds"] if not osd["up"]),
        pools={pool["pool"]: pool_mapping(pool) for pool in osd_map["pools"]},
        has_noout="noout" in osd_map.get("flags", "").split(","),
    )


def _sites(crush_map: Json, type_id: int) -> tuple[frozenset[int], ...]:
    """The OSDs under each bucket of that type, without the shadows of device classes."""
    buckets = {each["id"]: each for each in crush_map["buckets"] if "~" not in each["name"]}

    def osds(item: int) -> frozenset[int]:
        if item >= 0:
            return frozenset([item])
        return frozenset().union(*(osds(child["id"]) for child in buckets[item]["items"]))

    return tuple(osds(id_) for id_, bucket in buckets.items() if bucket["type_id"] == type_id)


def _by_pool(by_pgid: Iterable[tuple[str, Any]]) -> dict[int, dict[int, Any]]:
    found: dict[int, dict[int, Any]] = defaultdict(dict)
    for pgid, value in by_pgid:
        pool_id, number = pgid.split(".")
        found[int(pool_id)][int(number, 16)] = value
    return found


def _crush(crush_map: Json) -> Crush:
    buckets = {bucket["id"]: bucket for bucket in crush_map["buckets"]}

    def step(dumped: Json) -> RuleStep:
        number = dumped.get("item", dumped.get("num", dumped.get("arg1", 0)))
        op = dumped.get("op") or _UNNAMED_STEPS.get(dumped["opcode"], "unknown")
        return RuleStep(op, number, dumped.get("type", ""))

    def weight_set(arguments: Iterable[Json]) -> WeightSet:
        return {
            (id_ := each["bucket_id"]): tuple(
                {
                    item["id"]: round(weight * _ONE)
                    for item, weight in zip(buckets[id_]["items"], weights, strict=False)
                }
                for weights in each["weight_set"]
            )
            for each in arguments
            if each.get("weight_set") and each["bucket_id"] in buckets
        }

    tunables = crush_map["tunables"]
    return Crush(
        types=tuple(t["name"] for t in sorted(crush_map["types"], key=lambda t: t["type_id"])),
        tunables={name: tunables[name] for name in _TUNABLES if name in tunables},
        rules={rule["rule_id"]: tuple(map(step, rule["steps"])) for rule in crush_map["rules"]},
        algorithms={id_: b["alg"] for id_, b in buckets.items() if b["alg"] != "straw2"},
        weight_sets={int(k): weight_set(v) for k, v in crush_map.get("choose_args", {}).items()},
    )
