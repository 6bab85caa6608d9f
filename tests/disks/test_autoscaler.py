"""Which placement is used, judged by Ceph's real autoscaler and by how full the OSDs then get."""

import json
import time

import pytest

from capacity_reporter.settings import Login
from capacity_reporter.usage.autoscaler import pg_num_targets, roots
from capacity_reporter_rbd.session import RbdSession
from tests.support.commands import comes_to, scan
from tools.sandbox import fill, images
from tools.sandbox.ceph import Ceph, Osd
from tools.sandbox.processes import Sandbox, run, wait_until

MIB = 2**20
OSD_BYTES = 256 * MIB
# Objects of 32 KiB.
SMALL_OBJECTS = 15


@pytest.fixture(scope="module")
def running_ceph():
    with Sandbox() as sandbox:
        kinds = ["ssd", *["hdd"] * 5]
        ceph = Ceph(sandbox, [Osd(OSD_BYTES, k, store="memstore") for k in kinds], redundant=True)
        ceph.set_balancer(active=False)
        ceph.command("config set", who="mgr", name="mgr/pg_autoscaler/sleep_interval", value="1")
        # It would first sleep out its usual minute.
        ceph.manager.kill()
        ceph.manager.start()
        yield ceph


@pytest.fixture
def ceph(running_ceph):
    yield running_ceph
    running_ceph.remove_pools()
    # What stays is the OSDs' own copies of the maps.
    wait_until(lambda: max(fill.settled_use(running_ceph).values()) < 16 * MIB, "the space", 120)


def autoscaler(ceph):
    status = run("ceph", "-c", ceph.conf, "osd", "pool", "autoscale-status", "-f", "json")
    return {pool["pool_name"]: pool for pool in json.loads(status)}


def pool_map(ceph, name):
    return next(pool for pool in ceph.command("osd dump")["pools"] if pool["pool_name"] == name)


def wait_for_splits(ceph, name):
    def have_ended():
        pool = pool_map(ceph, name)
        is_done = pool["pg_num_target"] == pool["pg_num"] == pool["pg_placement_num"]
        return is_done and not autoscaler(ceph)[name]["would_adjust"]

    time.sleep(3)
    wait_until(have_ended, "the splits", 300)
    ceph.wait_until_clean()


def test_our_targets_are_the_autoscaler_s_own(ceph):
    options = {
        "plain": {},
        "small": {"pg_num_min": 1},
        "ratio": {"target_size_ratio": 3},
        "capped": {"target_size_ratio": 2, "pg_num_max": 64},
        "sized": {"target_size_bytes": 300 * MIB, "pg_num_min": 1},
        "biased": {"target_size_bytes": 100 * MIB, "pg_autoscale_bias": 8, "pg_num_min": 1},
        "bulk": {"bulk": "true", "pg_num_min": 1},
        "large bulk": {"bulk": "true", "target_size_ratio": 40, "pg_num_min": 1},
    }
    for name in options:
        ceph.add_pool(name)
    images.create(ceph, "plain", "image", 200 * MIB)
    images.write(ceph, "plain", "image", 200 * MIB)
    ceph.wait_for_stored("plain", 200 * MIB)
    session, seen = RbdSession(Login(str(ceph.conf)), 10), set()

    def ours():
        layout = session.read_layout()
        stored = {pool.id: pool.stored_bytes for pool in layout.pools}
        return {
            layout.pools_by_id[id_].name: target
            for root in roots(layout, session.topology)
            for id_, target in pg_num_targets(root, session.topology, stored).items()
        }

    def assert_agreed():
        comes_to(ours(), lambda: {n: pool["pg_num_final"] for n, pool in autoscaler(ceph).items()})
        seen.update(ours().values())

    for name, own in options.items():
        for option, value in own.items():
            ceph.command("osd pool set", pool=name, var=option, val=str(value))
        assert_agreed()
    assert len(seen) > 5
    ceph.add_pool("overlapping", rule=ceph.add_rule("ssd", device_class="ssd"))
    assert_agreed()
    assert ours() == {}


def test_four_equal_pools_that_no_split_awaits_fill_as_they_are_mapped(ceph):
    names, size = ["a", "b", "c", "d"], 100 * MIB
    for name in names:
        ceph.add_pool(name, copies=3, pg_num=32, autoscale=True)
        images.create(ceph, name, "image", size, order=SMALL_OBJECTS)
    ceph.wait_until_clean()
    said = scan(ceph)
    assert {pool["placement"] for pool in said.values()} == {"measured"}
    for name in names:
        images.write(ceph, name, "image", size)
        wait_for_splits(ceph, name)
    assert {pool_map(ceph, name)["pg_num"] for name in names} == {32}
    real = max(fill.settled_use(ceph).values()) / (0.95 * OSD_BYTES)
    print(f"no split: said {said['a']['storage_ratio']:.3f}, and it is {real:.3f}")
    assert said["a"]["storage_ratio"] == pytest.approx(real, rel=0.05)


def test_a_pool_that_is_split_on_the_way_fills_as_was_expected(ceph):
    ceph.add_pool("p", copies=2, pg_num=32, autoscale=True)
    for number in range(7):
        images.create(ceph, "p", f"image{number}", 80 * MIB, order=SMALL_OBJECTS)
    ceph.wait_until_clean()
    said = scan(ceph)["p"]
    assert said["placement"] == "expected"
    ceph.set_balancer(active=True)
    for number in range(7):
        images.write(ceph, "p", f"image{number}", 80 * MIB)
        wait_for_splits(ceph, "p")
    fill.balance(ceph)
    assert pool_map(ceph, "p")["pg_num"] > 32
    real = max(fill.settled_use(ceph).values()) / (0.95 * OSD_BYTES)
    print(f"a split: said {said['storage_ratio']:.3f}, and it is {real:.3f}")
    assert said["storage_ratio"] == pytest.approx(real, rel=0.15)
    assert scan(ceph)["p"]["placement"] == "measured"


def test_the_mapping_is_used_while_pg_num_is_being_lowered(ceph, request):
    images.create(ceph, ceph.add_pool("p", copies=2, pg_num=8), "i", 64 * MIB, order=SMALL_OBJECTS)
    images.write(ceph, "p", "i", 64 * MIB)
    ceph.wait_until_clean()
    # Groups merge only once their data has moved, so this holds the change half way.
    for flag in ("nobackfill", "norecover"):
        ceph.command("osd set", key=flag)
        request.addfinalizer(lambda flag=flag: ceph.command("osd unset", key=flag))
    ceph.command("osd pool set", pool="p", var="pg_num", val="2")
    time.sleep(8)
    said, real = scan(ceph)["p"], fill.fullest_by_groups(ceph)
    assert pool_map(ceph, "p")["pg_num"] > 2
    print(f"merging: said {said['storage_ratio']:.3f}, and it is {real:.3f}")
    assert (said["placement"], said["storage_ratio"]) == ("measured", pytest.approx(real, rel=0.07))
