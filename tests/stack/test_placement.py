"""One running cloud, whose backends each stand for a case."""

import pytest

from tests.support.commands import assert_equal_to_ceph, capability, cli, comes_to, show
from tools.sandbox import images
from tools.sandbox.api import backend_of
from tools.sandbox.ceph import GIB, TIB
from tools.sandbox.cloud import OUR_FILTER, PLUGIN, rbd_backend
from tools.sandbox.processes import SandboxError, wait_until

MIB = 2**20
POOL_OF = {"a": "a", "twin": "a", "b": "b"}


@pytest.fixture(scope="module")
def ceph(running_ceph):
    yield running_ceph
    running_ceph.remove_pools()


@pytest.fixture(scope="module")
def cloud(running_cloud, ceph, other_ceph):
    for pool in ("a", "b", "unwritable", "spare", "filled", "grouped", "headers", "data"):
        ceph.add_pool(pool, quota_bytes=TIB)
    ceph.set_quota("data", 3 * TIB)
    ceph.rbd("config", "pool", "set", "headers", "rbd_default_data_pool", "data")
    images.create(ceph, "spare", "outside", 500 * GIB)
    images.create(other_ceph, "a", "far-away", 77 * GIB)
    read_only = ceph.add_user("read-only", osd="profile rbd-read-only")
    backends = {
        **{name: rbd_backend(ceph, pool) for name, pool in POOL_OF.items()},
        "unwritable": rbd_backend(ceph, "unwritable", read_only, volume_backend_name="retried"),
        "spare": rbd_backend(ceph, "spare", volume_backend_name="retried"),
        "filled": rbd_backend(ceph, "filled", report_dynamic_total_capacity=False),
        "split": rbd_backend(ceph, "headers", max_over_subscription_ratio="auto"),
        "grouped": rbd_backend(ceph, "grouped", max_over_subscription_ratio=2),
        "far": rbd_backend(other_ceph, "a"),
    }
    cloud = running_cloud
    cloud.start_all(
        {name: {"volume_backend_name": name, **backend} for name, backend in backends.items()},
        PLUGIN | OUR_FILTER | {"backend_stats_polling_interval": 3, "periodic_interval": 3},
        sweep_interval=2,
    )
    for name in (*POOL_OF, "retried", "split"):
        cloud.api.add_type(name, name)
    yield cloud
    cloud.reset()


def provisioned(cloud):
    return capability(cloud, "provisioned_capacity_gb")


def test_pools_of_one_name_on_two_clusters_are_kept_apart(cloud):
    assert (provisioned(cloud)["a"], provisioned(cloud)["far"]) == (0, 77)


def test_two_backends_on_one_pool_rise_together_and_the_disks_rise_once(cloud, ceph):
    before = cloud.api.pools()
    with cloud.reporter.frozen():
        cloud.api.create(10, volume_type="a")
        while_pending = cloud.api.pools()
    assert_equal_to_ceph(cloud, ceph, POOL_OF)
    for after in (while_pending, cloud.api.pools()):
        for backend, rise_gib in (("a", 10), ("twin", 10), ("b", 0)):
            keys = ("provisioned_capacity_gb", "storage_ratio")
            rises = [after[backend][key] - before[backend][key] for key in keys]
            assert rises == pytest.approx([rise_gib, 10 / (16 * 1024 * 0.95)], rel=1e-3)


def test_a_create_that_is_retried_elsewhere_no_longer_charges_the_first_backend(cloud):
    with cloud.reporter.frozen():
        volume = cloud.api.create(10, volume_type="retried")
        pending = capability(cloud, "pending_capacity_gb")
    assert "PermissionError" in cloud.volume.output()
    assert (volume["status"], backend_of(volume)) == ("available", "spare")
    assert (pending["unwritable"], pending["spare"]) == (0, 10)


def test_a_volume_stays_charged_through_the_driver_s_own_reports(cloud, ceph):
    before = provisioned(cloud)["b"]
    with ceph.osds_frozen():
        volume_id = cloud.api.start_create(20, volume_type="b")
        comes_to(before + 20, lambda: provisioned(cloud)["b"])
        for _ in range(2):
            stamp = capability(cloud, "timestamp")["b"]
            wait_until(lambda s=stamp: capability(cloud, "timestamp")["b"] != s, "a driver report")
        assert cloud.api.call("GET", f"/volumes/{volume_id}")["volume"]["status"] == "creating"
        assert provisioned(cloud)["b"] == before + 20
    cloud.api.settled(volume_id)
    assert_equal_to_ceph(cloud, ceph, POOL_OF)


def test_an_extend_a_migration_and_a_retype_are_charged_at_once(cloud, ceph):
    extended, migrated, retyped = (cloud.api.create(n, volume_type="a")["id"] for n in (1, 2, 4))
    cloud.api.act(migrated, "os-retype", new_type="__DEFAULT__")
    assert_equal_to_ceph(cloud, ceph, POOL_OF)
    with cloud.reporter.frozen():
        cloud.api.act(extended, "os-extend", new_size=9)
        cloud.api.act(migrated, "os-migrate_volume", host=f"{cloud.host}@b#b")
        cloud.api.act(retyped, "os-retype", new_type="b", migration_policy="on-demand")
        pending = capability(cloud, "pending_capacity_gb")
    assert (pending["a"], pending["b"]) == (8, 2 + 4)
    assert {backend_of(cloud.api.settled(id_)) for id_ in (migrated, retyped)} == {"b"}
    assert_equal_to_ceph(cloud, ceph, POOL_OF)


def test_draining_a_disabled_backend_into_its_twin_adds_nothing(cloud, ceph, request):
    volume = cloud.api.create(6, volume_type="a")["id"]
    cloud.set_disabled("a", True)
    request.addfinalizer(lambda: cloud.set_disabled("a", False))
    # A reporter that never saw the volume appear cannot settle a charge for it.
    cloud.reporter.kill()
    cloud.reporter.start()
    comes_to(2, lambda: cloud.reporter.output().count("Published the first report"))
    images.create(ceph, "a", "seen-by-the-new-reporter", GIB)
    assert_equal_to_ceph(cloud, ceph, {"twin": "a"})
    moved = cloud.api.act(volume, "os-retype", new_type="twin", migration_policy="on-demand")
    assert backend_of(moved) == "twin"
    assert_equal_to_ceph(cloud, ceph, {"twin": "a"}, timeout=0)


def test_a_migration_between_two_backends_on_one_pool_leaves_nothing_pending(cloud, ceph):
    volume = cloud.api.create(6, volume_type="a")["id"]
    cloud.api.act(volume, "os-retype", new_type="__DEFAULT__")
    assert_equal_to_ceph(cloud, ceph, POOL_OF)
    with cloud.reporter.frozen():
        moved = cloud.api.act(volume, "os-migrate_volume", host=f"{cloud.host}@twin#twin")
        assert backend_of(moved) == "twin"
        assert_equal_to_ceph(cloud, ceph, POOL_OF, timeout=0)


def test_ten_snapshots_leave_the_total_unchanged(cloud, ceph):
    volume = cloud.api.create(5, volume_type="b")
    assert_equal_to_ceph(cloud, ceph, POOL_OF)
    before = provisioned(cloud)
    for _ in range(10):
        assert cloud.api.snapshot(volume["id"])["status"] == "available"
        assert provisioned(cloud) == before


def test_a_backend_with_a_data_pool_is_measured_by_that_pool(cloud):
    cloud.api.create(300, volume_type="split")
    comes_to(0, lambda: capability(cloud, "pending_capacity_gb")["split"])
    held = cloud.api.pools()["split"]
    assert (held["provisioned_capacity_gb"], held["total_capacity_gb"]) == (300, 3072)
    assert held["virtual_usage_ratio"] == pytest.approx(300 / 3072)
    assert held["max_over_subscription_ratio"] == pytest.approx(301)


def test_a_pool_with_a_headless_image_is_still_reported(cloud, ceph):
    images.create(ceph, "spare", "headless", GIB)
    before = sum(images.listed_sizes(ceph, "spare").values()) - GIB
    with ceph.client.open_ioctx("spare") as ioctx:
        ioctx.remove_object(images.header_object(ioctx, "headless"))
    comes_to(["pool spare: image headless has no header"], lambda: show(cloud)["spare"]["problems"])
    held = show(cloud)["spare"]
    assert (held["report"], held["committed_bytes"], held["complete"]) == ("fresh", before, False)


def test_a_thin_volume_avoids_a_pool_whose_quota_is_used_up(cloud, ceph):
    images.create(ceph, "filled", "written", 256 * MIB)
    images.write(ceph, "filled", "written", 256 * MIB)
    ceph.set_quota("filled", 256 * MIB)
    explain = ("explain", "--config-file", cloud.conf, "--size", 1)
    comes_to(
        True,
        lambda: "no more writes" in cli(*explain, "-f", "json").stdout,
    )
    cloud.api.add_type("filled or b", "<or> filled <or> b")
    # Enough that the weigher alone would choose the full pool.
    images.create(ceph, "b", "heavy", 8 * TIB)
    assert_equal_to_ceph(cloud, ceph, POOL_OF)
    volume = cloud.api.create(1, volume_type="filled or b")
    assert (volume["status"], backend_of(volume)) == ("available", "b")
    assert "pool filled takes no more writes" in cloud.scheduler.output()


@pytest.mark.slow
def test_a_volume_s_whole_life_with_a_restart_at_each_step_ends_equal_to_ceph(cloud, ceph):
    def restart(daemon):
        daemon.kill()
        daemon.start()

    kept, deleted = (cloud.api.create(3, volume_type="a")["id"] for _ in range(2))
    restart(cloud.reporter)
    cloud.api.act(kept, "os-extend", new_size=7)
    restart(cloud.scheduler)
    cloud.wait_for_reports()
    moved = cloud.api.act(kept, "os-retype", new_type="b", migration_policy="on-demand")
    restart(cloud.reporter)
    cloud.api.delete(deleted)
    assert (moved["size"], backend_of(moved)) == (7, "b")
    assert_equal_to_ceph(cloud, ceph, POOL_OF)


def test_a_group_made_from_a_source_is_charged_or_refused(cloud, ceph):
    def post(path, **body):
        [created] = cloud.api.call("POST", path, body).values()
        return created["id"]

    def group(path, **body):
        status = f"/groups/{(group_id := post(path, **body))}"
        comes_to("available", lambda: cloud.api.call("GET", status)["group"]["status"])
        return group_id

    kind = post("/group_types", group_type={"name": "copied"})
    cloud.api.add_type("grouped", "grouped")
    source = group("/groups", group={"group_type": kind, "volume_types": ["grouped"]})
    for size in (400, 600):
        cloud.api.create(size, volume_type="grouped", group_id=source)
    assert_equal_to_ceph(cloud, ceph, {"grouped": "grouped"})
    copy = {"create-from-src": {"source_group_id": source}}
    with cloud.reporter.frozen():
        group("/groups/action", **copy)
        assert capability(cloud, "pending_capacity_gb")["grouped"] == 1000
        with pytest.raises(SandboxError, match="No valid host"):
            post("/groups/action", **copy)
    assert_equal_to_ceph(cloud, ceph, {"grouped": "grouped"})
