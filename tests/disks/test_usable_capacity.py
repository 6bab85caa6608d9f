"""What takes usable capacity away, on BlueStore, which accounts for space as production does."""

import pytest

from tests.support.commands import by_name, cli, comes_to, only_line, scan
from tools.sandbox import images
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.processes import Sandbox

MIB = 2**20


@pytest.fixture(scope="module")
def running_ceph():
    hosts = [Osd(10 * GIB, store="memstore", host=host) for host in "abcccc"]
    with Sandbox() as sandbox:
        apart = [
            Osd(10 * GIB, root="db", db_bytes=5 * GIB),
            Osd(GIB, root="small", store="memstore"),
        ]
        ceph = Ceph(sandbox, [*hosts, *apart], redundant=True)
        ceph.add_rule("hosts", domain="host")
        for root in ("db", "small"):
            ceph.add_rule(root, root=root)
        yield ceph


@pytest.fixture
def ceph(running_ceph):
    yield running_ceph
    running_ceph.remove_pools()


def what_if(ceph, *flags, status=0):
    return by_name(cli("what-if", "--ceph-conf", ceph.conf, "-f", "json", *flags), "pools", status)


def test_three_copies_on_hosts_of_1_1_and_4_osds_are_full_at_one_osd(ceph):
    ceph.add_pool("p", copies=3, rule="hosts", pg_num=32)
    ceph.wait_until_clean()
    pool = scan(ceph)["p"]
    assert (pool["placement"], pool["room_bytes"]) == ("measured", pytest.approx(9.5 * GIB, 1e-3))


def test_a_snapshot_takes_capacity_though_the_image_is_mostly_unwritten(ceph):
    images.create(ceph, ceph.add_pool("p", rule="small"), "image", 800 * MIB)
    images.write(ceph, "p", "image", 300 * MIB)
    ceph.rbd("snap", "create", "p/image@before")
    images.write(ceph, "p", "image", 300 * MIB)
    ceph.wait_for_stored("p", 600 * MIB)
    comes_to(True, lambda: scan(ceph)["p"]["storage_ratio"] > 1.1)
    assert scan(ceph)["p"]["snapshot_bytes"] == pytest.approx(300 * MIB, rel=0.06)


def test_more_copies_than_hosts_is_a_named_problem(ceph):
    ceph.add_pool("p", copies=4, rule="hosts")
    assert "can place only 3 of its 4 copies" in scan(ceph, status=1)["p"]["problems"][0]


def test_a_pool_that_the_autoscaler_will_split_does_not_jump(ceph):
    images.create(ceph, ceph.add_pool("p", pg_num=1, autoscale=True), "thin", 28 * GIB)
    for pg_num in (1, 8, 32):
        ceph.command("osd pool set", pool="p", var="pg_num", val=str(pg_num))
        for _ in range(3):
            pool = scan(ceph)["p"]
            assert pool["placement"] == "expected"
            assert pool["storage_ratio"] == pytest.approx(28 / 57, rel=1e-3)


def test_a_db_device_is_no_usable_capacity(ceph):
    ceph.add_pool("p", rule="db")
    # Ceph calls the OSD full at 0.95 of both devices, and counts all of the DB device as used.
    assert scan(ceph)["p"]["room_bytes"] == pytest.approx((15 * 0.95 - 5) * GIB, rel=0.01)


def test_a_quota_of_objects_counts_where_it_is_the_tighter(ceph):
    for name, quota_bytes in (("p", 0), ("q", GIB // 2)):
        ceph.add_pool(name, quota_bytes=quota_bytes)
        ceph.command("osd pool set-quota", pool=name, field="max_objects", val="256")
    assert [pool["quota_bytes"] for pool in scan(ceph).values()] == [GIB, GIB // 2]


def test_an_lrc_profile_made_with_a_mapping_has_its_overhead(ceph):
    profile = ["plugin=lrc", "mapping=DD_", 'layers=[["DDc",""]]', "crush-failure-domain=osd"]
    ceph.command("osd erasure-code-profile set", name="lrc", profile=profile)
    ceph.add_pool("chunks", erasure_profile="lrc")
    assert scan(ceph)["chunks"]["overhead"] == 1.5


def test_what_if_gives_the_worst_loss_and_any_mix_of_changes(ceph):
    pool = ceph.add_pool("p", copies=3, rule="hosts", pg_num=32, autoscale=True)
    images.create(ceph, pool, "thin", 5 * GIB)
    # While groups are still peering or splitting, what a loss would do to them is unknown.
    ceph.wait_until_clean()
    worst = what_if(ceph)["p"]
    assert (worst["worst_loss_type"], worst["after"]["recoverable"]) == ("host", False)
    mixed = what_if(ceph, "--without=a", "--add-host=c", "--grow=p=1G", "--quota=p=3G")["p"][
        "after"
    ]
    assert (mixed["own_ratio"], mixed["recoverable"]) == (2, True), mixed
    assert mixed["storage_ratio"] == pytest.approx(6 / 9.5, rel=1e-3)
    done = cli("what-if", "--ceph-conf", ceph.conf, "--without", "osd7")
    assert "no OSD, host or rack is named osd7" in only_line(done, 2)
    table = cli("what-if", "--ceph-conf", ceph.conf).stdout
    print(table)
    assert "can place only 2 of its 3 copies" in " ".join(table.split())


def test_an_osd_that_is_down_but_in_is_counted_or_named(ceph):
    ceph.add_pool("p", copies=3, rule="hosts", autoscale=True)
    ceph.osds[5].kill()
    ceph.command("osd down", ids=["5"])
    # A manager that starts now never hears the size of that OSD.
    ceph.manager.kill()
    ceph.manager.start()

    def problems():
        done = cli("scan", "--ceph-conf", ceph.conf, "-f", "json", "--timeout", 3)
        return by_name(done, "pools", done.returncode)["p"]["problems"] if done.stdout else None

    comes_to(["Ceph knows no size yet for osd.5"], problems, 60)
