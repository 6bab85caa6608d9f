"""A survey of a cluster that is only described. Ceph's `crushtool` places its placement groups."""

import itertools
import json
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.osd_use import OsdUse, pack_use
from capacity_reporter.model.report import Report
from capacity_reporter.survey.value import Configuration, Survey
from capacity_reporter_rbd import maps
from capacity_reporter_rbd.cluster_mapping import cluster_mapping
from capacity_reporter_rbd.pg_mapping import PgMapping
from tools.generated_maps import FSID

Json = Mapping[str, Any]
# For each rack, for each of its hosts, the size of each OSD in TiB.
Racks = Sequence[Sequence[Sequence[float]]]

TIB = 2**40
TAKEN_AT = datetime(2026, 1, 1, tzinfo=timezone.utc)
BY_HOST = "chooseleaf firstn 0 type host"
# As Ceph writes it for an erasure-coded pool.
CHUNKS_BY_HOST = "set_chooseleaf_tries 5; set_choose_tries 100; chooseleaf indep 0 type host"
_TUNABLES = {
    "choose_local_tries": 0,
    "choose_local_fallback_tries": 0,
    "choose_total_tries": 50,
    "chooseleaf_descend_once": 1,
    "chooseleaf_vary_r": 1,
    "chooseleaf_stable": 1,
}


@dataclass(frozen=True)
class PoolOn:
    name: str = "p"
    # Its rule between `take ROOT` and `emit`, with `;` between steps.
    steps: str = BY_HOST
    size: int = 3
    min_size: int = 2
    data_chunks: int = 1
    pg_num: int = 256
    # Its raw bytes, as a part of all of the disks.
    fill: float = 0.6
    # As a multiple of what is written.
    provisioned: float = 1.0
    # Keys of its entry in `osd dump`.
    more: Json = field(default_factory=dict)
    root: str = "default"


def survey_on(racks: Racks, *pools: PoolOn, out: Collection[int] = ()) -> Survey:
    """The buckets are `rack0`, `host0`, ..., over the whole cluster. Pool ids start at 1."""
    sizes = [round(size * TIB) for hosts in racks for osds in hosts for size in osds]
    with tempfile.TemporaryDirectory() as directory:
        text, compiled = Path(directory, "text"), Path(directory, "map")
        text.write_text("\n".join(_crush_lines(racks, pools)) + "\n")
        _crushtool("-c", text, "-o", compiled)
        crush_map = json.loads(_crushtool("-i", compiled, "--dump"))
        groups = [
            group
            for id_, pool in enumerate(pools, 1)
            for group in _groups(compiled, id_, pool, out)
        ]
    stored = {
        id_: round(pool.fill * sum(sizes) * pool.data_chunks / pool.size)
        for id_, pool in enumerate(pools, 1)
    }
    provisioned = {id_: round(stored[id_] * p.provisioned) for id_, p in enumerate(pools, 1)}
    osd_map = _osd_map(len(sizes), pools, out)
    return survey_of_dumps(osd_map, crush_map, groups, dict(enumerate(sizes)), stored, provisioned)


def survey_of_dumps(
    osd_map: Json,
    crush_map: Json,
    groups: Sequence[Json],
    sizes: Mapping[int, int],
    stored: Mapping[int, int],
    provisioned: Mapping[int, int],
) -> Survey:
    """Each pool's bytes, which are by its id, are spread evenly over its groups."""
    dump = json.dumps({"pg_stats": groups}).encode()
    shares = PgMapping(dump, osd_map)
    layout, topology = maps.layout_and_topology(osd_map, crush_map, sizes, {}, shares)
    pools, used = [], defaultdict[int, float](float)
    for pool in layout.pools:
        size, raw = stored.get(pool.id, 0), 0.0
        if measured := topology.rules[pool.id].measured:
            for osd, parts in measured.parts.items():
                used[osd] += (on_osd := size * pool.overhead * parts / measured.whole)
                raw += on_osd
        pools.append(
            replace(pool, stored_bytes=size, quota_used_bytes=size, raw_used_bytes=round(raw))
        )
    use = pack_use({osd: OsdUse(size, round(used[osd])) for osd, size in sizes.items() if size})
    layout = replace(layout, pools=tuple(pools), osd_use=use, total_bytes=sum(sizes.values()))
    totals = {p.id: provisioned.get(p.id, 0) for p in layout.pools if p.may_hold_images}
    counts = {id_: PoolCount(1, size, 0, {id_: size}) for id_, size in totals.items()}
    return Survey(
        TAKEN_AT,
        Configuration(),
        {layout.fsid: Report(layout, counts, ())},
        {layout.fsid: topology},
        {},
        (),
        mappings={layout.fsid: cluster_mapping(osd_map, crush_map, dump)},
    )


def _crushtool(*words: object) -> str:
    return subprocess.check_output(
        ["crushtool", *map(str, words)], text=True, stderr=subprocess.PIPE
    )


def _crush_lines(racks: Racks, pools: Sequence[PoolOn]) -> Iterator[str]:
    osds, hosts, ids = itertools.count(), itertools.count(), itertools.count(-1, -1)
    buckets: list[str] = []

    def bucket(kind: str, name: str, items: Sequence[str]) -> str:
        lines = "\n".join(f"item {item}" for item in items)
        buckets.append(f"{kind} {name} {{\nid {next(ids)}\nalg straw2\nhash 0\n{lines}\n}}")
        return name

    def host(sizes: Sequence[float]) -> str:
        return bucket("host", f"host{next(hosts)}", [f"osd.{next(osds)} weight {s}" for s in sizes])

    in_root = [bucket("rack", f"rack{n}", [*map(host, rack)]) for n, rack in enumerate(racks)]
    bucket("root", "default", in_root)
    yield from (f"tunable {name} {value}" for name, value in _TUNABLES.items())
    yield from (f"device {number} osd.{number}" for number in range(next(osds)))
    yield from (f"type {n} {name}" for n, name in enumerate(("osd", "host", "rack", "root")))
    yield from buckets
    for id_, pool in enumerate(pools, 1):
        steps = [step.strip() for step in pool.steps.split(";")]
        first = sum(step.startswith("set_") for step in steps)
        steps = [*steps[:first], f"take {pool.root}", *steps[first:], "emit"]
        yield f"rule r{id_} {{\nid {id_}\ntype replicated\nmin_size 1\nmax_size 20"
        yield from (*(f"step {step}" for step in steps), "}")


def _groups(compiled: Path, id_: int, pool: PoolOn, out: Collection[int]) -> Iterator[Json]:
    words = ["-i", compiled, "--test", "--show-mappings", "--rule", id_, "--pool-id", id_]
    words += ["--num-rep", pool.size, "--min-x", 0, "--max-x", pool.pg_num - 1]
    words += [word for osd in out for word in ("--weight", osd, 0)]
    for number, line in enumerate(_crushtool(*words).splitlines()):
        yield {"pgid": f"{id_}.{number:x}", "up": json.loads(line.rpartition(" ")[2])}


def _osd_map(osd_count: int, pools: Sequence[PoolOn], out: Collection[int]) -> Json:
    return {
        "fsid": FSID,
        "epoch": 1,
        "full_ratio": 0.95,
        "backfillfull_ratio": 0.9,
        "nearfull_ratio": 0.85,
        "osds": [
            {"osd": n, "up": n not in out, "weight": int(n not in out)} for n in range(osd_count)
        ],
        "erasure_code_profiles": {pool.name: {"k": pool.data_chunks} for pool in pools},
        "pools": [
            {
                "pool": id_,
                "pool_name": pool.name,
                "type": 3 if pool.data_chunks > 1 else 1,
                "size": pool.size,
                "min_size": pool.min_size,
                "crush_rule": id_,
                "pg_num": pool.pg_num,
                "pg_placement_num": pool.pg_num,
                "erasure_code_profile": pool.name,
                "quota_max_bytes": 0,
                "flags_names": "hashpspool",
                "application_metadata": {"rbd": {}},
                **pool.more,
            }
            for id_, pool in enumerate(pools, 1)
        ],
    }
