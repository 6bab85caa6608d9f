"""Described clouds with volumes to move, and their plans."""

import functools
import random
from dataclasses import replace
from datetime import datetime, timezone

from capacity_reporter import api
from capacity_reporter.model.cinder import TypeRules, VolumeType
from capacity_reporter.model.nova import Compute, ComputeHost, Server
from capacity_reporter.usage.fill import Fill
from capacity_reporter.views.rebalance.facts import Limits
from tools.generated_clouds import Described
from tools.generated_crush import PoolOn, survey_on
from tools.generated_maps import FSID, Disk, PoolPlan, layout_of

GIB, TIB = 2**30, 2**40

OTHER_FSID = FSID.replace("f51d", "0002")

HOST = ComputeHost("host-0", hypervisor_version=7_002_000, architecture="x86_64")

DRAIN_A = {"drained": frozenset({"host@a"})}


def with_quotas(names="ab", **changes):
    """Pools of 1,000 GiB on one large disk, with other values for some fields of `b`."""
    pools = [PoolPlan(name, {"all": 1}, quota_bytes=1000 * GIB) for name in names]
    layout = layout_of([Disk(100 * TIB, {"all": 1})], pools)
    changed = (replace(pool, **changes) if pool.name == "b" else pool for pool in layout.pools)
    return replace(layout, pools=tuple(changed))


def pile(layout=None, count=10, written_gb=10, **fields):
    cloud = Described([layout or with_quotas()])
    for _ in range(count):
        cloud.add("a", 100, written_gb, **fields)
    return cloud


def described(cloud, **fields):
    """Give every image these values."""
    for id_, found in cloud.details.items():
        cloud.details[id_] = replace(found, **fields)
    return cloud


def attach(cloud, ids=None, server=(), host=(), keeps_nvram=False, hosts=1, **image):
    """Give each of these volumes a running server of its own."""
    servers = []
    for number, id_ in enumerate(cloud.volumes if ids is None else ids):
        own = {"status": "in-use", "is_attached": True, "server_ids": (f"server-{number}",)}
        cloud.volumes[id_] = replace(cloud.volumes[id_], **own)
        where = {"host": f"host-{number % hosts}", "volume_ids": (id_,), "uses_uefi": False}
        usual = Server(f"server-{number}", "web", "project", "ACTIVE", **where)
        servers.append(replace(usual, **dict(server)))
    machines = tuple(replace(HOST, name=f"host-{n}", **dict(host)) for n in range(hosts))
    cloud.parts["compute"] = Compute(tuple(servers), machines, keeps_nvram)
    return described(cloud, **{"has_valid_fast_diff": True} | image)


def planned(cloud, **limits):
    return api.plan(cloud.survey(), Limits(**limits))


def ratios(plan, when="after"):
    return {pool.name: getattr(pool, when).virtual_usage_ratio for pool in plan.pools}


def reasons(plan):
    return {skipped.reason for skipped in plan.skipped}


def destinations(plan):
    return {move.destination for move in plan.moves}


def tangled(seed):
    """A few coarse volumes on pools that share some disks, with any quotas and overheads."""
    chance = random.Random(seed)
    disks = [Disk(chance.choice((1, 2)) * TIB, {root: 1, "xy": 1}) for root in "xxxyyy"]
    disks += [Disk(TIB, {"z": 1})] * 3
    pools = [
        PoolPlan(
            name,
            {chance.choice(["x", "y", "z", "xy"]): chance.choice((2, 3, 3))},
            quota_bytes=chance.choice((0, 0, 500, 1000)) * GIB,
        )
        for name in "abcde"
    ]
    cloud = Described([layout_of(disks, pools)])
    cloud.extra_specs["few"] = {"volume_backend_name": "<or> a <or> b <or> c"}
    for _ in range(chance.randrange(5, 60)):
        size, kind = chance.choice((1, 10, 30, 100, 300)), chance.choice(["default", "few"])
        cloud.add(chance.choice("aaaabbc"), size, size * chance.random(), volume_type=kind)
    return cloud


NOW = datetime(2026, 1, 10, tzinfo=timezone.utc)


def drained(cloud, **limits):
    return planned(cloud, **DRAIN_A, **limits)


def typed(specs=(), new_type=(), quotas=(), layout=None, cloud=None, old_type=(), **fields):
    """Type `old` is for backend a alone, and `new` for the others."""
    cloud = cloud or pile(layout or with_quotas("abc"), count=3, volume_type="old", **fields)
    cloud.extra_specs["old"] = {"volume_backend_name": "a"}
    cloud.extra_specs["new"] = {"volume_backend_name": "s!= a"} | dict(specs)
    types = {"old": VolumeType("1", **dict(old_type)), "new": VolumeType("2", **dict(new_type))}
    cloud.parts["type_rules"] = TypeRules(types, {"project": dict(quotas)})
    return cloud


def retyped(cloud, **limits):
    return planned(cloud, retypes={"old": "new"}, **DRAIN_A, **limits)


@functools.cache
def _on_racks(seed):
    chance = random.Random(seed)
    racks = [
        [[chance.choice((1, 2))] * chance.choice((1, 2, 3))] * chance.choice((3, 4, 5))
        for _ in range(3)
    ]
    pools = (
        PoolOn(name, root=f"rack{rack}", fill=0, pg_num=chance.choice((32, 128)))
        for name, rack in zip("abcd", (0, 1, 2, 2), strict=True)
    )
    return survey_on(racks, *pools)


def on_racks(seed):
    """Pools of three copies on three sets of hosts, as CRUSH places them. `c` and `d` share one."""
    survey = _on_racks(seed)
    layout = replace(survey.reports[FSID].layout, osd_use=b"")
    parts = {"topologies": survey.topologies, "mappings": survey.mappings}
    return Described([layout], parts=parts)


def fill_to(cloud, pool, use, size_gb=50, part=0.5, **fields):
    """Add volumes until the pool's fullest OSD is about that full."""
    [layout] = cloud.layouts
    room = Fill(layout).bytes_until(layout.pools_by_name[pool], use)
    count = max(0, int(room / (size_gb * part * GIB)))
    ids = [cloud.add(pool, size_gb, size_gb * part, **fields) for _ in range(count)]
    cloud.write(pool, round(count * size_gb * part * GIB))
    return ids
