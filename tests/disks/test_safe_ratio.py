"""The safe ratio, judged by real OSDs: provision to it, write the fill, and lose the disks."""

import json

import pytest
import rbd

from tests.support.commands import cli, scan
from tests.support.recovery import at_rest, protect_the_manager_s_pool
from tools.sandbox import images
from tools.sandbox.ceph import Ceph, Osd
from tools.sandbox.fill import SMALL_OBJECTS, settled_use
from tools.sandbox.processes import Sandbox

MIB = 2**20
OSD_BYTES = 64 * MIB
FILL = 0.4
# How many OSDs each host has.
HOSTS = {
    "three copies": {"a": 2, "b": 2, "c": 2, "d": 1},
    "erasure coding": {"a": 2, "b": 2, "c": 2},
}


@pytest.mark.parametrize("kind", HOSTS)
def test_after_the_loss_the_fullest_osd_is_at_the_nearfull_ratio(kind):
    hosts = HOSTS[kind]
    with Sandbox() as sandbox:
        osds = [Osd(OSD_BYTES, store="memstore", host=h) for h in hosts for _ in range(hosts[h])]
        ceph = Ceph(sandbox, osds, redundant=True)
        ceph.set_balancer(active=False)
        for number in range(len(osds)):
            ceph.command("osd crush reweight", name=f"osd.{number}", weight=1.0)
        ceph.add_rule("hosts", domain="host")
        protect_the_manager_s_pool(ceph)
        data_pool = ceph.add_pool("p", copies=3, rule="hosts", pg_num=32)
        if kind == "erasure coding":
            profile = ["k=2", "m=1", "crush-failure-domain=host"]
            ceph.command("osd erasure-code-profile set", name="chunks", profile=profile)
            data_pool = ceph.add_pool("chunks", erasure_profile="chunks", pg_num=32)
        options = {"order": SMALL_OBJECTS + 1, "data_pool": data_pool}
        images.create(ceph, "p", "first", 20 * MIB, **options)
        images.write(ceph, "p", "first", round(20 * FILL) * MIB)
        ceph.wait_until_clean()
        ceph.wait_for_stored(data_pool, 8 * MIB)
        settled_use(ceph)

        done = cli("forecast", "--ceph-conf", ceph.conf, "--fill", f"{FILL:.0%}", "-f", "json")
        assert done.returncode == 0, done.stderr
        [told] = json.loads(done.stdout)["disks"]
        ratio, loss = told["safe_ratio"], told["safe_ratio_working"]["loss"]
        more = round(20 * MIB * (ratio / scan(ceph)[data_pool]["storage_ratio"] - 1))
        images.create(ceph, "p", "second", more, **options)
        assert scan(ceph)[data_pool]["virtual_usage_ratio"] == pytest.approx(ratio, rel=0.01)
        write_exactly(ceph, "second", round(more * FILL))
        before = max(settled_use(ceph).values()) / OSD_BYTES

        tree = {node["name"]: node for node in ceph.command("osd tree")["nodes"]}
        node = tree[loss.removeprefix("host ")]
        lost = node.get("children", [node["id"]])
        for osd in lost:
            ceph.osds[osd].kill()
        for action in ("down", "out"):
            ceph.command(f"osd {action}", ids=list(map(str, lost)))
        at_rest(ceph, set(lost))
        after = max(used for osd, used in settled_use(ceph).items() if osd not in lost) / OSD_BYTES
    print(f"\n{kind}: safe ratio {ratio:.2f}; {before:.1%} full, and {after:.1%} without {loss}")
    assert after == pytest.approx(0.85, abs=0.05)


def write_exactly(ceph, name, length):
    with ceph.client.open_ioctx("p") as ioctx, rbd.Image(ioctx, name) as image:
        for offset in range(0, length, MIB):
            image.write(b"\xa5" * min(MIB, length - offset), offset)
