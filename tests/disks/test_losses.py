"""`what-if` against Ceph: the OSDs are stopped and marked out, and `pg dump` is the judge."""

import json
import random

import pytest

from tests.support.commands import by_name, cli
from tests.support.recovery import at_rest, groups, protect_the_manager_s_pool
from tools.sandbox import images
from tools.sandbox.ceph import Ceph, Osd
from tools.sandbox.fill import SMALL_OBJECTS, settled_use
from tools.sandbox.processes import Sandbox, run, wait_until

MIB = 2**20
HOLE = 2**31 - 1
OSD_BYTES = 80 * MIB
HOSTS = {"a": (0, 1, 2), "b": (3, 4, 5), "c": (6, 7), "d": (8, 9)}
TWO_STEPS = """
rule two_steps {
    id 60
    type erasure
    min_size 1
    max_size 10
    step set_chooseleaf_tries 5
    step set_choose_tries 100
    step take default
    step choose indep 3 type host
    step choose indep 2 type osd
    step emit
}
"""
# Each pool's MiB. The OSDs are then 40% full.
WRITTEN = {"upmapped": 24, "weighted": 20, "pairs": 16, "chunks": 32, "wide": 24, "two_steps": 36}


@pytest.fixture(scope="module")
def ceph():
    with Sandbox() as sandbox:
        osds = [Osd(OSD_BYTES, store="memstore", host=h) for h in HOSTS for _ in HOSTS[h]]
        ceph = Ceph(sandbox, [], redundant=True)
        # Only then does memstore keep its data over a stop.
        ceph.command("config set", who="osd", name="osd_fast_shutdown", value="false")
        ceph.add_osds(osds)
        ceph.set_balancer(active=False)
        ceph.add_rule("hosts", device_class="hdd", domain="host")
        # Weights of a few 65,536ths would be too coarse for a weight set.
        for number in range(len(osds)):
            ceph.command("osd crush reweight", name=f"osd.{number}", weight=1.0)
        ceph.add_rule_text(TWO_STEPS)
        add_pools(ceph)
        yield ceph


def add_pools(ceph):
    protect_the_manager_s_pool(ceph)
    ceph.add_pool("upmapped", copies=3, rule="hosts", pg_num=24)
    ceph.add_pool("weighted", copies=3, rule="hosts", pg_num=16)
    # By OSD, so that one host can have both copies.
    ceph.add_pool("pairs", copies=2, pg_num=16)
    for name, k, m, rule in (
        ("chunks", 2, 1, None),
        ("wide", 2, 2, None),
        ("two_steps", 4, 2, "two_steps"),
    ):
        profile = [f"k={k}", f"m={m}", "crush-failure-domain=host"]
        ceph.command("osd erasure-code-profile set", name=name, profile=profile)
        ceph.add_pool(name, erasure_profile=name, rule=rule, pg_num=16)
    ceph.command("osd pool set", pool="two_steps", var="min_size", val="5")
    for words in (
        *("create-compat", "reweight-compat osd.1 0.8", "reweight-compat osd.8 1.1"),
        *("create weighted flat", "reweight weighted osd.3 0.3", "reweight weighted osd.6 1.7"),
    ):
        run("ceph", "-c", ceph.conf, "osd", "crush", "weight-set", *words.split())
    ceph.command("osd reweight", id=4, weight=0.8)
    # CRUSH then finds no OSD for one of the chunks in two steps, which stays where it was.
    ceph.command("osd reweight", id=9, weight=0.9)
    at_rest(ceph)
    add_upmaps(ceph)
    for name, size in WRITTEN.items():
        images.create(ceph, "upmapped", name, size * MIB, order=SMALL_OBJECTS + 1, data_pool=name)
        images.write(ceph, "upmapped", name, size * MIB)


def add_upmaps(ceph):
    """Within a host and to another host, which a loss can make break the rule."""
    draw, ids = random.Random(1), pool_ids(ceph)
    host_of = {osd: host for host in HOSTS for osd in HOSTS[host]}
    for group in sorted(groups(ceph), key=lambda group: group["pgid"]):
        pool_id, number = group["pgid"].split(".")
        if int(pool_id) in (ids["upmapped"], ids["chunks"], ids["wide"]) and int(number, 16) % 2:
            source = draw.choice(group["up"])
            used = {host_of[osd] for osd in group["up"] if osd != source}
            target = draw.choice([o for o in host_of if host_of[o] not in used and o != source])
            ceph.command("osd pg-upmap-items", pgid=group["pgid"], id=[source, target])
    ceph.command("osd pg-upmap", pgid=f"{ids['upmapped']}.0", id=[0, 3, 8])
    at_rest(ceph)
    assert len(ceph.command("osd dump")["pg_upmap_items"]) >= 25


def pool_ids(ceph):
    return {pool["pool_name"]: pool["pool"] for pool in ceph.command("osd dump")["pools"]}


@pytest.fixture(scope="module")
def whole(ceph):
    """Gives a function that undoes the last loss."""
    before = ceph.command("osd dump")

    def restore():
        if not (stopped := [n for n, osd in enumerate(ceph.osds) if not osd.running]):
            return
        for osd in stopped:
            ceph.osds[osd].start()
        wait_until(lambda: ceph.command("osd stat")["num_up_osds"] == len(ceph.osds), "the OSDs")
        ceph.command("osd in", ids=list(map(str, stopped)))
        for osd in stopped:
            ceph.command("osd reweight", id=osd, weight=float(before["osds"][osd]["weight"]))
        for each in before["pg_upmap_items"]:
            pairs = [osd for pair in each["mappings"] for osd in (pair["from"], pair["to"])]
            ceph.command("osd pg-upmap-items", pgid=each["pgid"], id=pairs)
        for each in before["pg_upmap"]:
            ceph.command("osd pg-upmap", pgid=each["pgid"], id=each["osds"])
        at_rest(ceph)

    return restore


def stop(ceph, osds):
    for osd in osds:
        ceph.osds[osd].process.terminate()
    for osd in osds:
        ceph.osds[osd].process.wait(60)
    ceph.command("osd down", ids=list(map(str, osds)))


def count(found, pool_id, is_counted):
    return sum(is_counted(group) for pgid, group in found.items() if pgid.startswith(f"{pool_id}."))


def is_lost(group):
    return not {"down", "incomplete", "stale", "unknown"}.isdisjoint(group["state"].split("+"))


def is_inactive(group):
    return is_lost(group) or "active" not in group["state"].split("+")


@pytest.mark.parametrize("names", [["osd.0", "osd.6"], ["a"], ["c", "d"], ["osd.4"]], ids=" ".join)
def test_a_loss_is_as_foretold(ceph, whole, names, tmp_path):
    whole()
    osds = [osd for name in names for osd in HOSTS.get(name) or [int(name[4:])]]
    settled_use(ceph)
    flags = ["-f", "json", *(f"--without={name}" for name in names)]
    assert cli("capture", "--ceph-conf", ceph.conf, "-o", tmp_path / "capture").returncode == 0
    told = by_name(cli("what-if", "--ceph-conf", ceph.conf, *flags), "pools")
    from_capture = by_name(cli("what-if", "--from", tmp_path / "capture", *flags), "pools")
    pools = {pool["pool_name"]: pool for pool in ceph.command("osd dump")["pools"]}

    stop(ceph, osds)
    at_once = at_rest(ceph, set(osds))
    ceph.command("osd out", ids=list(map(str, osds)))
    in_the_end = at_rest(ceph, set(osds))
    used = {osd: size for osd, size in settled_use(ceph).items() if osd not in osds}
    # Beside the capture, for a look at a failure.
    (tmp_path / "truth.json").write_text(json.dumps([at_once, in_the_end, used]))
    # No OSD reports on a group that is lost, so only the monitor knows where it belongs.
    for pgid, group in in_the_end.items():
        if is_lost(group):
            up = ceph.command("pg map", pgid=pgid)["up"]
            [size] = (p["size"] for p in pools.values() if pgid.startswith(f"{p['pool']}."))
            group["state"] = "down" + "+undersized" * (len(up) < size or HOLE in up)

    keys = ("lost_pgs", "inactive_pgs", "undersized_pgs")
    real = {
        name: (
            count(in_the_end, pools[name]["pool"], is_lost),
            count(at_once, pools[name]["pool"], is_inactive),
            count(in_the_end, pools[name]["pool"], lambda group: "undersized" in group["state"]),
        )
        for name in WRITTEN
    }
    after, fullest = told["upmapped"]["after"], max(used.values()) / OSD_BYTES
    print(f"\n{names}: {real}; fullest {fullest:.1%}, told {after['fullest_osd_use']:.1%}")
    assert {name: tuple(told[name]["after"][key] for key in keys) for name in WRITTEN} == real
    assert after["remapped_by"] == "crushtool"
    assert after["fullest_osd_use"] == pytest.approx(fullest, abs=0.03)
    for name in WRITTEN:
        for key in (*keys, "outcome", "fullest_osd_use"):
            assert from_capture[name]["after"][key] == pytest.approx(
                told[name]["after"][key], abs=1e-3
            )
