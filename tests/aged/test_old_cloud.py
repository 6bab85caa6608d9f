"""The old cloud is what it claims to be, as Ceph and the APIs show."""

import datetime
import json
from collections import Counter
from statistics import mean

import pytest
import rados
import rbd

from tools.sandbox.aged import cluster
from tools.sandbox.aged.record import Rbd
from tools.sandbox.api import backend_of
from tools.sandbox.openstack.content import checksum, expected_checksum


@pytest.fixture(scope="module")
def listed(aged):
    """What the APIs list, of every project: the project and the record of each kind and id."""
    admin, everyone = aged.admin, "detail?all_tenants=true"
    servers = f"/servers/{everyone}"
    lists = {
        ("volume", "os-vol-tenant-attr:tenant_id"): [(admin.cinder, f"/volumes/{everyone}")],
        ("snapshot", "os-extended-snapshot-attributes:project_id"): [
            (admin.cinder, f"/snapshots/{everyone}")
        ],
        ("backup", "os-backup-project-attr:project_id"): [(admin.cinder, f"/backups/{everyone}")],
        ("server", "tenant_id"): [
            (admin.nova, servers),
            (admin.nova, f"{servers}&status=SOFT_DELETED&deleted=true"),
        ],
        ("image", "owner"): [
            (admin.glance, f"/images?visibility=all&os_hidden={hidden}") for hidden in (True, False)
        ],
    }
    return {
        (kind, row["id"]): row | {"project": row[owner]}
        for (kind, owner), calls in lists.items()
        for api, path in calls
        for row in api.call("GET", path)[f"{kind}s"]
    }


@pytest.fixture(scope="module")
def in_ceph(aged):
    """Every RBD image and snapshot, with the image or snapshot that it was cloned from."""
    found = {}
    for pool in cluster.POOLS:
        assert aged.ceph.rbd("trash", "ls", pool) == ""
        for row in json.loads(aged.ceph.rbd("ls", "-l", "--format=json", pool)):
            parent = row.get("parent")
            parent = parent and Rbd(parent["pool"], parent["image"], parent["snapshot"])
            found[Rbd(pool, row["image"], row.get("snapshot"))] = parent
    return found


def statuses(listed, kind):
    return Counter(row["status"].lower() for key, row in listed.items() if key[0] == kind)


def test_three_hosts_keep_three_copies_on_two_device_classes_with_no_quota(aged):
    ceph = aged.ceph
    nodes = {node["id"]: node for node in ceph.command("osd tree")["nodes"]}
    hosts = {osd: n["name"] for n in nodes.values() if n["type"] == "host" for osd in n["children"]}
    pools = {pool["pool"]: pool for pool in ceph.command("osd dump")["pools"]}
    classes = {}
    for group in ceph.command("pg dump", dumpcontents=["pgs_brief"])["pg_stats"]:
        assert sorted(hosts[osd] for osd in group["acting"]) == list(cluster.HOSTS)
        name = pools[int(group["pgid"].split(".")[0])]["pool_name"]
        classes.setdefault(name, set()).update(
            nodes[osd]["device_class"] for osd in group["acting"]
        )
    assert {name: classes[name] for name in cluster.POOLS} == {
        name: {kind} for name, (kind, _) in cluster.POOLS.items()
    }
    assert {pool["quota_max_bytes"] for pool in pools.values()} == {0}
    assert {osd["osd_objectstore"] for osd in ceph.command("osd metadata")} == {"bluestore"}


def test_the_ssds_are_about_80_percent_full_and_the_hdds_have_room(aged):
    ssds, hdds = (cluster.settled_use(aged.ceph, kind) for kind in ("ssd", "hdd"))
    assert 0.76 < mean(ssds) < 0.82
    assert max(ssds) < aged.ceph.command("osd dump")["nearfull_ratio"]
    assert 0.1 < mean(hdds) < 0.4
    assert aged.ceph.command("health")["checks"] == {}


def test_each_key_reaches_only_the_pools_of_ceph_s_guide(aged):
    def readable(user):
        with rados.Rados(conffile=str(aged.ceph.conf), rados_id=user) as client:
            return {pool for pool in cluster.POOLS if lists(client, pool)}

    def lists(client, pool):
        with client.open_ioctx(pool) as ioctx:
            try:
                return rbd.RBD().list(ioctx)
            except rbd.PermissionError:
                return False

    assert readable("cinder") == cluster.POOLS.keys() - {"backups"}
    assert (readable("glance"), readable("cinder-backup")) == ({"images"}, {"backups"})


def test_the_record_has_all_that_the_apis_list_with_its_name_and_project(aged, listed):
    projects = {p["id"]: p["name"] for p in aged.identity.api.call("GET", "/projects")["projects"]}
    assert {(t.kind, t.id): (t.name, t.project_id, t.project) for t in aged.record.things()} == {
        key: (row["name"], row["project"], projects[row["project"]]) for key, row in listed.items()
    }
    attached = {
        volume["id"]: id_
        for (_, id_), row in listed.items()
        for volume in row.get("os-extended-volumes:volumes_attached", ())
    }
    assert attached == {t.id: t.server_id for t in aged.record.things() if t.server_id}


def test_most_volumes_are_attached_and_servers_and_images_are_in_many_states(listed):
    volumes = statuses(listed, "volume")
    # A shelved server's volume is reserved.
    assert volumes.keys() == {"in-use", "reserved", "available"}
    assert volumes["in-use"] >= 0.75 * volumes.total()
    states = {"active", "shutoff", "shelved_offloaded", "soft_deleted"}
    assert statuses(listed, "server").keys() == states
    assert statuses(listed, "image").keys() == {"active", "deactivated"}
    for flag in ("locked", "os_hidden", "is_incremental"):
        assert any(row.get(flag) for row in listed.values())


def test_everything_holds_what_the_record_says_was_written(aged):
    things = [thing for thing in aged.record.things() if thing.rbd]
    assert {thing.kind for thing in things} == {"volume", "snapshot", "backup", "server", "image"}
    assert {thing.name: checksum(aged.ceph, *thing.rbd) for thing in things} == {
        thing.name: expected_checksum(thing.writes) for thing in things
    }


def test_all_else_in_ceph_is_needed_by_something_or_is_a_recorded_leak(aged, in_ceph):
    needed = {thing.rbd for thing in aged.record.things() if thing.rbd}
    needed |= {parent for parent in in_ceph.values() if parent}
    # A backup's snapshot on its volume is the base of the next increment.
    backups = {thing.rbd.snapshot for thing in aged.record.things("backup")}
    needed |= {found for found in in_ceph if found.snapshot in backups}
    needed |= {found._replace(snapshot=None) for found in needed}
    leaks = {leak.rbd for leak in aged.record.leaks}
    inside_a_leak = {f for f in in_ceph if f.snapshot and f._replace(snapshot=None) in leaks}
    assert in_ceph.keys() - needed - inside_a_leak == leaks
    kinds = {leak.kind for leak in aged.record.leaks}
    assert kinds == {"deleted_parent", "clone_snapshot", "backup_snapshot"}
    assert any(found.name.endswith(".deleted") for found in needed)
    assert {"vms", "volumes"} <= {f.pool for f, p in in_ceph.items() if p and p.pool == "images"}


def test_ceph_and_the_apis_give_each_thing_the_age_of_its_history(aged, listed):
    def days_since(moment):
        now = datetime.datetime.now(datetime.timezone.utc)
        return (now - moment.replace(tzinfo=datetime.timezone.utc)).days

    for thing in aged.record.things():
        row = listed[thing.kind, thing.id]
        created = row.get("created_at") or row["created"]
        assert days_since(datetime.datetime.fromisoformat(created)) == thing.age_days
        if thing.rbd:
            pool, name, snapshot = thing.rbd
            with (
                aged.ceph.client.open_ioctx(pool) as ioctx,
                rbd.Image(ioctx, name, read_only=True) as image,
            ):
                made = image.create_timestamp()
                if snapshot:
                    made = image.get_snap_timestamp(image.snap_get_id(snapshot))
            assert days_since(made) == thing.age_days
    assert max(thing.age_days for thing in aged.record.things()) > 1000


def test_each_backend_has_a_type_and_the_oldest_volumes_fit_any(aged, listed):
    types = aged.admin.cinder.call("GET", "/types")["volume_types"]
    assert {t["name"]: t["extra_specs"].get("volume_backend_name") for t in types} == {
        "__DEFAULT__": None,
        **{name: pool["volume_backend_name"] for name, pool in aged.cinder.api.pools().items()},
    }
    used = {
        (row["volume_type"], backend_of(row))
        for (kind, _), row in listed.items()
        if kind == "volume"
    }
    assert used == {("__DEFAULT__", "fast"), *((name, name) for name in cluster.BACKENDS)}


def test_it_fits_in_8_gb(clouds, aged):
    assert clouds.sandbox.memory_bytes() < 8e9
