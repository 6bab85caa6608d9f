"""`tests/support/layouts.py` describes the cluster, and holds the right values."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from capacity_reporter.disks.placing import placed
from capacity_reporter.settings import Login, Settings
from capacity_reporter.usage.pools import pool_rows_of
from capacity_reporter.watch.watcher import Watcher
from tests.support.commands import cli, comes_to, scan
from tests.support.layouts import EXPECTED, GIB, MIB, TIB, as_json, assert_as_expected
from tools.sandbox import images
from tools.sandbox.ceph import Ceph, Osd
from tools.sandbox.fill import HYBRID_RULE
from tools.sandbox.processes import Sandbox

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running_ceph():
    with Sandbox() as sandbox:
        osds = [*[Osd(10 * TIB)] * 3, Osd(TIB, "ssd"), Osd(8 * GIB, root="archive")]
        ceph = Ceph(sandbox, osds, redundant=True)
        for device_class in ("hdd", "ssd"):
            ceph.add_rule(device_class, device_class=device_class)
        ceph.add_rule("archive", root="archive")
        yield ceph


def provision(ceph, pool, size_gib, **options):
    images.create(ceph, ceph.add_pool(pool, **options), "image", size_gib * GIB)


def worked_example(ceph):
    provision(ceph, "volumes", 6144, rule="hdd", copies=3, quota_bytes=4 * TIB)
    provision(ceph, "vms", 3584, rule="hdd", copies=3)


def device_classes(ceph):
    provision(ceph, "fast", 400, rule="ssd")
    provision(ceph, "bulk", 600, rule="hdd")


def overlapping_roots(ceph):
    provision(ceph, "anywhere", 3100)
    device_classes(ceph)


def several_takes(ceph):
    ceph.add_rule_text(HYBRID_RULE)
    provision(ceph, "hybrid", 300, rule="hybrid", copies=3)
    provision(ceph, "bulk", 600, rule="hdd")


def erasure_coded(ceph):
    profile = ["k=2", "m=1", "crush-failure-domain=osd", "crush-device-class=hdd"]
    ceph.command("osd erasure-code-profile set", name="two-one", profile=profile)
    ceph.add_pool("chunks", erasure_profile="two-one")
    images.create(ceph, ceph.add_pool("headers", rule="ssd"), "i", 1000 * GIB, data_pool="chunks")


def out_and_reweighted(ceph):
    ceph.command("osd out", ids=["0"])
    ceph.command("osd reweight", id=1, weight=0.5)
    # Made last, since a pool with one copy answers nothing while that copy moves.
    provision(ceph, "bulk", 600, rule="hdd")


def uncovered_space(ceph):
    for application, size_mib in (("rgw", 256), ("cephfs", 128)):
        pool = ceph.add_pool(application, rule="archive", application=application)
        with ceph.client.open_ioctx(pool) as ioctx:
            for number in range(size_mib // 4):
                ioctx.write_full(f"object-{number}", b"x" * 4 * MIB)
        ceph.wait_for_stored(pool, size_mib * MIB)
    images.create(ceph, ceph.add_pool("archived", rule="archive"), "image", 64 * MIB)
    images.write(ceph, "archived", "image", 64 * MIB)
    ceph.rbd("snap", "create", "archived/image@before")
    images.write(ceph, "archived", "image", 64 * MIB)
    ceph.wait_for_stored("archived", 128 * MIB)


def thin_with_three_copies(ceph):
    provision(ceph, "thin", 100, rule="hdd", copies=3)
    images.write(ceph, "thin", "image", GIB)
    ceph.wait_for_stored("thin", GIB)
    comes_to(True, lambda: scan(ceph)["thin"]["raw_used_bytes"] >= 3 * GIB)


def quotas(ceph):
    provision(ceph, "capped", 150, rule="ssd", quota_bytes=100 * GIB)
    provision(ceph, "lifted", 50, rule="ssd", quota_bytes=GIB)
    ceph.set_quota("lifted", 0)


def with_expected_placement(ceph):
    watcher = Watcher(Settings(), logins=[Login(str(ceph.conf))])
    watcher.walk_once()
    census = watcher.census()
    report, topology = census.reports[ceph.fsid], census.topologies[ceph.fsid]
    layout = placed(report.layout, replace(topology, splitting=frozenset(topology.rules)))
    return {pool.name: as_json(pool) for pool in pool_rows_of(replace(report, layout=layout))}


def capture(ceph, pools, path):
    maps = {name: ceph.command(name) for name in ("osd dump", "osd crush dump", "osd df", "df")}
    keys = ("id", "image_count", "provisioned_bytes", "committed_bytes")
    counts = [[pool[key] for key in keys] for pool in pools.values()]
    path.write_text(json.dumps({**maps, "counts": counts}, separators=",:") + "\n")


@pytest.mark.parametrize("layout", EXPECTED)
def test_a_real_layout(ceph, layout, request):
    for osd in (0, 1):
        request.addfinalizer(lambda osd=osd: ceph.command("osd reweight", id=osd, weight=1.0))
    globals()[layout](ceph)
    pools = with_expected_placement(ceph)
    [small] = (node for node in ceph.command("osd df")["nodes"] if node["id"] == 4)
    assert_as_expected(layout, pools, small["kb_used_meta"] / 1024)
    if request.config.getoption("--capture-maps"):
        capture(ceph, pools, Path(f"tests/data/maps/{layout}.json"))


def test_the_table_says_who_shares_disks_and_what_limits_each(ceph):
    overlapping_roots(ceph)
    ceph.set_quota("bulk", 100 * GIB)
    table = cli("scan", "--ceph-conf", ceph.conf).stdout
    assert re.search(r"default~ssd: 1 OSD, also used by anywhere\n.*\(osd.3\)\n.*\nfast ", table)
    assert re.search(r"\nbulk .* 0% +85.0 GiB +6.00x", table)
