"""Written bytes, snapshots and parents, with `rbd` itself as the judge."""

import json
import random
import time

import pytest
import rbd

from capacity_reporter.settings import Login, Settings
from capacity_reporter.watch.details import read_descriptions
from capacity_reporter.watch.watcher import Watcher
from tests.support.commands import cli
from tools.sandbox import images
from tools.sandbox.ceph import GIB, TIB
from tools.sandbox.processes import run

MIB = 2**20


def counted(ceph, *users):
    watcher = Watcher(Settings(), logins=[Login(str(ceph.conf), u) for u in users or ["admin"]])
    watcher.walk_once()
    return watcher.sessions, watcher.census(with_images=True).images


def written_bytes(sessions, found):
    described = read_descriptions(sessions, found).items()
    return {image: each and each.written_bytes for image, each in described}


def by_name(read, ceph, *users):
    return {image.name: found for image, found in read(*counted(ceph, *users)).items()}


def du(ceph, *where):
    rows = json.loads(ceph.rbd("du", "--format", "json", *where))["images"]
    return {row["name"]: row["used_size"] for row in rows}


def scribble(ceph, pool, name, offsets):
    with ceph.client.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name) as image:
        for offset in offsets:
            image.write(b"x", offset)


def test_written_bytes_equal_rbd_du(ceph):
    pool, chance = ceph.add_pool("p"), random.Random(1)
    for number in range(70):
        size = chance.choice([1, 5 * MIB + 7, 13 * MIB, 64 * MIB, GIB + 1])
        images.create(ceph, pool, f"i{number}", size, order=chance.choice([16, 20, 22, 23]))
        offsets = [0, size - 1, *(chance.randrange(size) for _ in range(2))]
        scribble(ceph, pool, f"i{number}", chance.sample(offsets, chance.randrange(4)))
    images.create(ceph, pool, "huge", 4 * TIB, order=22, data_pool=ceph.add_pool("data"))
    scribble(ceph, pool, "huge", [TIB, 4 * TIB - 1])
    images.create(ceph, pool, "shrunk", 64 * MIB)
    scribble(ceph, pool, "shrunk", [0, 8 * MIB, 60 * MIB])
    ceph.rbd("resize", "p/shrunk", "--size", "10M", "--allow-shrink")
    ceph.rbd("namespace", "create", "p/inner")
    ceph.rbd("bench", "--io-type=write", "--io-total=5M", create(ceph, "p/inner/deep"))

    expected = du(ceph, "--pool", pool) | du(ceph, "p/inner/deep")
    # `rbd du` crashes on this one.
    images.create(ceph, pool, "nothing", 0)
    expected["nothing"] = 0
    assert len(set(expected.values())) > 15
    assert by_name(written_bytes, ceph) == expected


def listed(ceph):
    done = cli("scan", "--ceph-conf", ceph.conf, "--images", "--written", "-f", "json")
    return {row["name"]: row for row in json.loads(done.stdout)["images"]}


def live_a_little(image, chance):
    """Write, discard, resize, and take and remove snapshots."""
    for number in range(24):
        offset, step = chance.randrange(image.size() // MIB) * MIB, chance.random()
        if step < 0.5:
            image.write(b"x", offset)
        elif step < 0.6:
            image.discard(offset, MIB)
        elif step < 0.67:
            image.resize(chance.randint(3, 9) * MIB)
        elif step < 0.93:
            image.create_snap(f"s{number}")
        elif snapshots := [s["name"] for s in image.list_snaps() if s["name"].startswith("s")]:
            image.remove_snap(chance.choice(snapshots))


def test_each_snapshot_equals_rbd_du_and_the_image_with_its_snapshots_equals_the_total(ceph):
    pool, chance = ceph.add_pool("p"), random.Random(1)
    ceph.rbd("group", "create", "p/g")
    for name in "abcd":
        images.create(ceph, pool, name, 6 * MIB, order=20)
        if name == "d":
            scribble(ceph, pool, name, [0, MIB])
            ceph.rbd("group", "image", "add", "p/g", "p/d")
            ceph.rbd("group", "snap", "create", "p/g@s")
        with ceph.client.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name) as image:
            live_a_little(image, chance)
    ceph.rbd("snap", "create", create(ceph, "p/plain", "--image-feature=layering") + "@s")
    ours = listed(ceph)
    plain = ours.pop("plain")
    assert (plain["snapshot_bytes"], plain["snapshots"][0]["written_bytes"]) == (None, None)
    rows = json.loads(ceph.rbd("du", "--format=json", "--pool=p"))["images"]
    theirs = {(r["name"], r.get("snapshot")): r["used_size"] for r in rows if r["name"] in ours}
    assert len(theirs) > 15
    assert {
        (name, snapshot["name"]): snapshot["written_bytes"]
        for name, image in ours.items()
        for snapshot in image["snapshots"]
        if not snapshot["name"].startswith(".group")
    } == {key: size for key, size in theirs.items() if key[1]}
    for name in "abc":
        total = sum(size for key, size in theirs.items() if key[0] == name)
        assert ours[name]["written_bytes"] + ours[name]["snapshot_bytes"] == total
    assert any(ours[name]["written_bytes"] > theirs[name, None] for name in "abc")


def create(ceph, spec, *options):
    ceph.rbd("create", spec, "--size", "20M", *options)
    return spec


def test_a_striped_image_counts_the_bytes_that_its_objects_cover(ceph):
    pool = ceph.add_pool("p")
    for name in ("whole", "tail"):
        create(ceph, f"p/{name}", "--stripe-unit=1M", "--stripe-count=3")
    images.write(ceph, pool, "whole", 20 * MIB)
    # The last 8 MiB lie in three objects, as 3, 3 and 2 MiB.
    scribble(ceph, pool, "tail", [14 * MIB])
    assert by_name(written_bytes, ceph) == {"whole": 20 * MIB, "tail": 2 * MIB}


def test_without_a_valid_object_map_written_bytes_are_unknown(ceph):
    pool = ceph.add_pool("p")
    create(ceph, "p/plain", "--image-feature=layering")
    create(ceph, "p/old", "--image-format=1")
    # A map that is turned on later is marked invalid until it is rebuilt.
    ceph.rbd(
        "feature", "enable", create(ceph, "p/late", "--image-feature=exclusive-lock"), "object-map"
    )
    for name in ("lost", "cut", "empty", "deleted"):
        create(ceph, f"p/{name}")
    with ceph.client.open_ioctx(pool) as ioctx:
        lost, cut, empty = (
            images.header_object(ioctx, name).replace("header", "object_map")
            for name in ("lost", "cut", "empty")
        )
        ioctx.remove_object(lost)
        ioctx.trunc(cut, 19)
        ioctx.trunc(empty, 0)
    sessions, found = counted(ceph)
    ceph.rbd("rm", "p/deleted")
    assert list(written_bytes(sessions, found).values()) == [None] * 7


@pytest.mark.parametrize("clone_format", [1, 2])
def test_a_clone_shows_its_overlap_and_its_parent_a_snapshot(ceph, clone_format):
    ceph.add_pool("p")
    ceph.rbd("snap", "create", create(ceph, "p/parent") + "@base")
    ceph.rbd("snap", "protect", "p/parent@base")
    ceph.rbd("clone", "p/parent@base", "p/child", f"--rbd-default-clone-format={clone_format}")
    ceph.rbd("resize", "p/child", "--size", "1G")
    scribble(ceph, "p", "child", [100 * MIB])
    assert {
        name: (
            d.size_bytes,
            d.written_bytes,
            d.parent_overlap_bytes,
            tuple(s.name for s in d.snapshots),
        )
        for name, d in by_name(read_descriptions, ceph).items()
    } == {
        "parent": (20 * MIB, 0, 0, ("base",)),
        "child": (GIB, 4 * MIB, 20 * MIB, ()),
    }
    if clone_format == 2:
        # The snapshot is hidden now, and still holds the image in place.
        ceph.rbd("snap", "unprotect", "p/parent@base")
        ceph.rbd("snap", "rm", "p/parent@base")
        assert by_name(read_descriptions, ceph)["parent"].snapshots
        assert counted(ceph)[0](ceph.fsid)[0].open_image("p", "parent").snapshots


def test_each_pool_is_read_with_the_key_that_may_read_it(ceph):
    users = []
    for pool in ("a", "b"):
        images.create(ceph, ceph.add_pool(pool), f"in-{pool}", GIB)
        images.write(ceph, pool, f"in-{pool}", 8 * MIB)
        users.append(ceph.add_user(f"reads-{pool}", f"profile rbd-read-only pool={pool}"))
    assert by_name(written_bytes, ceph, *users) == {"in-a": 8 * MIB, "in-b": 8 * MIB}


def test_a_read_only_key_sees_that_a_client_has_an_image_open(ceph):
    images.create(ceph, ceph.add_pool("p"), "disk", GIB)
    sessions, _ = counted(ceph, ceph.add_user("only-reads", "profile rbd-read-only"))
    [session] = sessions(ceph.fsid)
    assert session.open_image("p", "absent") is None
    assert session.open_image("p", "disk") == (GIB, (), False)
    with ceph.client.open_ioctx("p") as ioctx, rbd.Image(ioctx, "disk"):
        assert session.open_image("p", "disk").is_watched


def test_a_description_is_what_rbd_says_of_the_image(ceph):
    ceph.add_pool("p")
    ceph.rbd("mirror", "pool", "enable", "p", "image")
    create(ceph, "p/bare", "--image-feature=layering", "--object-size=1M")
    ceph.rbd("mirror", "image", "enable", create(ceph, "p/mirrored"), "snapshot")
    ceph.rbd("feature", "enable", create(ceph, "p/journaled"), "journaling")
    ceph.rbd("group", "create", "p/g")
    ceph.rbd("group", "image", "add", "p/g", create(ceph, "p/grouped"))
    ceph.rbd("group", "snap", "create", "p/g@s")
    ceph.rbd("config", "image", "set", create(ceph, "p/slow"), "rbd_qos_bps_limit", "10M")
    create(ceph, "p/parent")
    with ceph.client.open_ioctx("p") as ioctx, rbd.Image(ioctx, "parent") as parent:
        # More keys than the first read of a header takes.
        for number in range(110):
            parent.metadata_set(f"key{number}", "value")
        for name in ("kept", "removed"):
            parent.create_snap(name)
        parent.protect_snap("kept")
    ceph.rbd("clone", "p/parent@removed", "p/child", "--rbd-default-clone-format=2")
    ceph.rbd("snap", "rm", "p/parent@removed")

    found = by_name(read_descriptions, ceph)
    for name, ours in found.items():
        info = json.loads(ceph.rbd("info", "--format=json", f"p/{name}"))
        assert ours.features == (*info["features"], *info["op_features"])
        assert ours.object_bytes == info["object_size"]
        assert ours.has_valid_fast_diff == ("fast-diff" in info["features"])
        assert ours.is_mirrored == (info.get("mirroring", {}).get("state") == "enabled")
        assert ours.is_in_group == ("group" in info)
        assert time.ctime(ours.created_at) == info["create_timestamp"]
        snapshots = json.loads(ceph.rbd("snap", "ls", "--all", "--format=json", f"p/{name}"))
        assert [
            (s.id, s.name, s.kind.value, str(s.is_protected).lower(), time.ctime(s.created_at))
            for s in ours.snapshots
        ] == [
            (s["id"], s["name"], s["namespace"]["type"], s["protected"], s["timestamp"])
            for s in snapshots
        ]
    limit = "rbd_qos_bps_limit"
    own = {
        limit: int(
            run("ceph-conf", "-c", ceph.conf, f"--{limit}=10M", "--show-config-value", limit)
        )
    }
    assert {name: ours.qos for name, ours in found.items() if ours.qos} == {"slow": own}
    kept, removed = found["parent"].snapshots
    assert (kept.child_count, removed.child_count) == (0, 1)
    assert found["child"].parent.snapshot_id == removed.id
