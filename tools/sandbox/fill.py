"""The disks as judge: layouts on six small OSDs, and how full an image really makes them."""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from capacity_reporter.settings import Login, Settings
from capacity_reporter.usage.ratios import ClusterUsage, committed_by_pool
from capacity_reporter.watch.watcher import Watcher
from tools.sandbox import images
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.processes import Sandbox, run, wait_until

IMAGE_BYTES = 128 * 2**20
# Objects of 16 KiB: so many that chance moves an OSD's share by only about 2%.
SMALL_OBJECTS = 14
_USABLE_BYTES = 0.95 * GIB
_TWO_SITES_RULE = """
rule two_sites {
    id 60
    type replicated
    min_size 1
    max_size 10
    step set_chooseleaf_vary_r 1
    step take default
    step choose firstn 2 type datacenter
    step choose firstn 2 type osd
    step emit
}
"""
HYBRID_RULE = """
rule hybrid {
    id 61
    type replicated
    min_size 1
    max_size 10
    step take default class ssd
    step choose firstn 1 type osd
    step emit
    step take default class hdd
    step choose firstn -1 type osd
    step emit
}
"""


class Fill(NamedTuple):
    """The fullest OSD after the image was written, as a part of its usable capacity."""

    real: float
    ours: float
    by_max_avail: float


def start(sandbox: Sandbox) -> Ceph:
    """Hosts of 1, 1 and 4 OSDs. The two small hosts are one site, and the first has the SSD."""
    places = [("ssd", "one", "west"), ("hdd", "two", "west"), *[("hdd", "four", "east")] * 4]
    ceph = Ceph(
        sandbox,
        [
            Osd(GIB, kind, store="memstore", host=host, datacenter=site)
            for kind, host, site in places
        ],
        redundant=True,
    )
    ceph.set_balancer(active=False)
    ceph.add_rule("hosts", domain="host")
    ceph.add_rule_text(_TWO_SITES_RULE + HYBRID_RULE)
    return ceph


def _unequal_hosts(ceph: Ceph) -> str:
    return ceph.add_pool("p", copies=3, rule="hosts", pg_num=32)


def _two_sites(ceph: Ceph) -> str:
    return ceph.add_pool("p", copies=4, rule="two_sites", pg_num=32)


def _two_placement_groups(ceph: Ceph) -> str:
    return ceph.add_pool("p", copies=2, pg_num=2)


def _upmaps(ceph: Ceph) -> str:
    # Not a power of two, so some groups hold twice as much as the others.
    ceph.add_pool("p", copies=2, pg_num=24)
    [pool_id] = (p["pool"] for p in ceph.command("osd dump")["pools"] if p["pool_name"] == "p")
    for number in range(12):
        ceph.command("osd pg-upmap", pgid=f"{pool_id}.{number:x}", id=[0, 1 + number % 5])
    return "p"


def _weight_set(ceph: Ceph) -> str:
    ceph.add_pool("p", copies=2, pg_num=32)
    for words in ("create p flat", "reweight p osd.0 0.01"):
        run("ceph", "-c", ceph.conf, "osd", "crush", "weight-set", *words.split())
    return "p"


def _erasure_coded(ceph: Ceph) -> str:
    profile = ["k=2", "m=1", "crush-failure-domain=host"]
    ceph.command("osd erasure-code-profile set", name="hosts-2-1", profile=profile)
    ceph.add_pool("p")
    return ceph.add_pool("chunks", erasure_profile="hosts-2-1", pg_num=32)


def _hybrid(ceph: Ceph) -> str:
    return ceph.add_pool("p", copies=3, rule="hybrid", pg_num=32)


# Each makes the pool `p`, and returns the pool that gets the data.
LAYOUTS: dict[str, Callable[[Ceph], str]] = {
    "hosts of 1, 1 and 4 OSDs": _unequal_hosts,
    "two sites of 2 and 4 OSDs": _two_sites,
    "2 placement groups": _two_placement_groups,
    "upmaps": _upmaps,
    "a weight set": _weight_set,
    "erasure coding over unequal hosts": _erasure_coded,
    "one SSD copy and two on HDD": _hybrid,
}


def _used_bytes(ceph: Ceph) -> dict[int, int]:
    return {node["id"]: node["kb_used"] * 1024 for node in ceph.command("osd df")["nodes"]}


def settled_use(ceph: Ceph) -> dict[int, int]:
    """The bytes in use on each OSD. Its statistics lag by a few seconds."""
    last = _used_bytes(ceph)
    while True:
        time.sleep(3)
        used = _used_bytes(ceph)
        if all(abs(used[osd] - last[osd]) < 2**16 for osd in used):
            return used
        last = used


def balance(ceph: Ceph) -> None:
    """Run the upmap balancer until it has nothing left to do."""
    ceph.set_balancer(active=True)
    last = None
    while (upmaps := ceph.command("osd dump")["pg_upmap_items"]) != last:
        last = upmaps
        ceph.wait_until_clean()
        time.sleep(4)
    assert upmaps
    ceph.set_balancer(active=False)


def fullest(ceph: Ceph) -> float:
    """The fullest OSD's part of its usable capacity, once recovery has ended."""
    ceph.wait_until_clean()
    return fullest_by_groups(ceph)


def fullest_by_groups(ceph: Ceph) -> float:
    """From the bytes that each placement group really holds, on the OSDs that it belongs on."""
    held: Counter[int] = Counter()
    for group in ceph.command("pg dump", dumpcontents=["pgs"])["pg_stats"]:
        held.update(dict.fromkeys(group["up"], group["stat_sum"]["num_bytes"]))
    sizes = {node["id"]: node["kb"] * 1024 for node in ceph.command("osd df")["nodes"]}
    return float(max(size / (0.95 * sizes[osd]) for osd, size in held.items()))


def measure(ceph: Ceph, layout: str) -> Fill:
    ceph.remove_pools()
    data_pool = LAYOUTS[layout](ceph)
    images.create(ceph, "p", "image", IMAGE_BYTES, order=SMALL_OBJECTS, data_pool=data_pool)
    ceph.wait_until_clean()
    # An OSD without data is not empty: what it keeps for itself grows with every pool.
    wait_until(lambda: max(_used_bytes(ceph).values()) < 2**23, "the last pool's space", 120)
    before = settled_use(ceph)
    watcher = Watcher(Settings(), logins=[Login(str(ceph.conf))])
    watcher.walk_once()
    [report] = watcher.reports().values()
    pool = report.layout.pools_by_name[data_pool]
    ours = ClusterUsage(report.layout, committed_by_pool(report.counts.values())).of(pool)
    images.write(ceph, "p", "image", IMAGE_BYTES)
    ceph.wait_for_stored(data_pool, IMAGE_BYTES)
    real = max(used - before[osd] for osd, used in settled_use(ceph).items()) / _USABLE_BYTES
    return Fill(real, ours.storage_ratio, IMAGE_BYTES / pool.max_avail_bytes)
