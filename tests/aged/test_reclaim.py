"""`reclaim` on a whole OpenStack. These tests share a cloud, and leave in it what they make."""

import contextlib
import json
import random
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import rbd

from tests.support.commands import cli
from tests.support.operator import Operator, paste, path_of
from tools.sandbox import images
from tools.sandbox.aged.dates import set_header_back
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.openstack.content import MIB, Write, checksum, expected_checksum, render
from tools.sandbox.openstack.stack import OpenStack

SYSTEM = [Write(0, 8 * MIB, 1)]


def start(sandbox):
    ceph = Ceph(sandbox, [Osd(64 * GIB)])
    ceph.add_pool("elsewhere")
    return OpenStack(sandbox, ceph, {"a": {"rbd_pool": ceph.add_pool("a")}})


@pytest.fixture(scope="module")
def cloud(clouds):
    with clouds.use(start) as cloud:
        yield cloud


@pytest.fixture(scope="module")
def operator(cloud):
    return Operator(cloud)


@pytest.fixture(scope="module")
def system(cloud):
    return cloud.admin.upload_image("system", SYSTEM, visibility="public")


class Disk:
    """A volume, and all that was written to it."""

    def __init__(self, cloud, user, mib=0, source=None):
        self._cloud, self._user = cloud, user
        self.id = user.clone(source.id, "clone") if source else user.create_volume("data")
        self.name, self.writes = f"volume-{self.id}", list(source.writes) if source else []
        if mib:
            self.write(mib)

    def write(self, mib):
        self.writes.append(write := Write(0, mib * MIB, len(self.writes) + 2))
        with self._cloud.ceph.client.open_ioctx("a") as ioctx, rbd.Image(ioctx, self.name) as image:
            image.write(render([write], 0, write.length), 0)

    def clone(self):
        return Disk(self._cloud, self._user, source=self)

    def delete(self):
        self._user.delete_volume(self.id)

    def snapshot_for(self, id_):
        rows = json.loads(self._cloud.ceph.rbd("snap", "ls", "--format=json", f"a/{self.name}"))
        [name] = (row["name"] for row in rows if id_ in row["name"])
        return "a", self.name, name

    @property
    def as_deleted(self):
        return "a", f"{self.name}.deleted", None


def settled_use(ceph):
    """Of pool `a`, which has one copy, once snapshots are trimmed and statistics have caught up."""
    readings = []
    while len(readings) < 8 or len(set(readings[-8:])) > 1:
        time.sleep(1)
        [stats] = (pool["stats"] for pool in ceph.command("df")["pools"] if pool["name"] == "a")
        readings.append(stats["bytes_used"])
    return readings[-1]


def trash(ceph, *where):
    return {
        row["name"]: row["id"]
        for row in json.loads(ceph.rbd("trash", "ls", "--format=json", *where))
    }


def test_each_leak_is_found_and_its_commands_free_what_was_said_and_harm_nothing(
    cloud, operator, system
):
    ceph, user = cloud.ceph, cloud.add_project("leaky")
    leaks, kept, backups = {}, {}, {}

    # Clone a volume and delete both. The second time, the clone has been cloned too.
    parent, elder = Disk(cloud, user, 64), Disk(cloud, user, 24)
    child, middle = parent.clone(), elder.clone()
    middle.write(16)
    for disk in (parent, child, elder, youngest := middle.clone(), middle):
        disk.delete()
    assert youngest.name not in images.listed_sizes(ceph, "a")
    leaks |= dict.fromkeys((parent.as_deleted, middle.as_deleted), "deleted_parent")

    # Delete two clones, whose snapshots share their data with each other and with Cinder's own.
    source = Disk(cloud, user, 48)
    snapshot = user.snapshot(source.id, "kept")
    kept[source.snapshot_for(snapshot)] = list(source.writes)
    source.write(32)
    for clone in (source.clone(), source.clone()):
        leaks[source.snapshot_for(clone.id)] = "clone_snapshot"
        clone.delete()
    source.write(40)

    # Delete a backup, and keep a later one with its increment.
    saved = Disk(cloud, user, 40)
    expired = user.back_up(saved.id, "expired")
    leaks[saved.snapshot_for(expired)] = "backup_snapshot"
    for mib, incremental in ((28, False), (8, True)):
        saved.write(mib)
        backups[user.back_up(saved.id, "kept", incremental)] = list(saved.writes)
    user.delete_backup(expired)

    # A deleted volume that one of its two clones still needs.
    seed = Disk(cloud, user, 20)
    trial = seed.clone()
    seed.write(12)
    heir, spare = seed.clone(), seed.snapshot_for(trial.id)[2]
    for disk in (seed, trial):
        disk.delete()
    leaks["a", f"{seed.name}.deleted", spare] = "clone_snapshot"

    # The same leak on a volume that a guest has open.
    attached = Disk(cloud, user, 8)
    (clone := attached.clone()).delete()
    server = user.boot("server", system, [attached.id])
    attached.writes.append(Write(0, 8 * MIB, 9))
    cloud.guest(server).write(attached.id, attached.writes[-1])

    before, document = settled_use(ceph), operator.json("reclaim")
    print(operator.run("reclaim").stdout)
    unused = [f for f in document["findings"] if f["confidence"] == "unused"]
    asked = {path_of(f): f for f in document["findings"] if f["confidence"] == "ask"}
    assert {path_of(finding): finding["kind"] for finding in unused} == leaks
    in_use = attached.snapshot_for(clone.id)
    assert asked.keys() == {elder.as_deleted, in_use}
    assert {f["project_id"] for f in unused if f["snapshot"]} == {user.project_id}

    def free(findings):
        paste(command for finding in findings for command in finding["commands"])
        for id_ in trash(ceph, "a").values():
            ceph.rbd("trash", "rm", "--force", f"a/{id_}")
        return settled_use(ceph)

    said, after = document["unused_bytes"], free(unused)
    print(f"Said {said:,} bytes, and {before - after:,} were freed.")
    assert 0.9 * said <= before - after <= said
    # With its clone gone, the elder is unused too.
    [now_unused] = (f for f in operator.findings() if f["confidence"] == "unused")
    assert path_of(now_unused) == elder.as_deleted
    freed = after - free([now_unused, asked[in_use]])
    print(f"Then said {document['ask_bytes']:,} bytes, and {freed:,} were freed.")
    assert 0.9 * document["ask_bytes"] <= freed <= document["ask_bytes"]
    assert operator.findings() == []

    living = (source, saved, heir, attached)
    assert {volume["id"] for volume in user.cinder.volumes()} == {disk.id for disk in living}
    saved.write(4)
    backups[user.back_up(saved.id, "afterwards", incremental=True)] = saved.writes
    kept |= {("a", disk.name): disk.writes for disk in living}
    kept |= {cloud.image_of(user.restore(id_)): writes for id_, writes in backups.items()}
    kept["vms", f"{server}_disk"] = SYSTEM
    assert {path: checksum(ceph, *path) for path in kept} == {
        path: expected_checksum(writes) for path, writes in kept.items()
    }
    assert cloud.guest(server).holds(attached.id, attached.writes[-1])


def test_a_name_stays_one_argument_and_a_command_touches_one_thing(cloud, operator):
    ceph = cloud.ceph
    names = ["two words", 'it\'s "quoted"', "--force", "-p", "new\nline", "$(true) `true`;é", "x"]
    ceph.rbd("namespace", "create", "a/inner")
    with ceph.client.open_ioctx("a") as ioctx:
        for namespace, name in [*(("", name) for name in [*names, "x@y", "a/x"]), ("inner", "x")]:
            ioctx.set_namespace(namespace)
            rbd.RBD().create(ioctx, name, MIB, old_format=False)
            with rbd.Image(ioctx, name) as image:
                image.create_snap(name)
                image.protect_snap(name)

    def found(kind):
        return {(f["namespace"], f["name"]): f for f in operator.findings() if f["kind"] == kind}

    others = found("other_image")
    assert [others.pop(("", name))["commands"] for name in ("x@y", "a/x")] == [[], []]
    for count, name in enumerate(names, 1):
        paste(others["", name]["commands"])
        assert trash(ceph, "a").keys() == set(names[:count])
    assert trash(ceph, "a/inner") == {}
    paste(others["inner", "x"]["commands"])
    # They are deferred, and can be brought back whole.
    assert found("expired_trash") == {}
    with ceph.client.open_ioctx("a") as ioctx:
        for namespace in ("", "inner"):
            ioctx.set_namespace(namespace)
            for entry in list(rbd.RBD().trash_list(ioctx)):
                rbd.RBD().trash_restore(ioctx, entry["id"], entry["name"])
                rbd.RBD().trash_move(ioctx, entry["name"], 0)
    assert found("expired_trash").keys() == others.keys()
    table = operator.run("reclaim").stdout
    paste([line for line in table.splitlines() if line.startswith("     rbd ")], "bash")
    assert trash(ceph, "a") == trash(ceph, "a/inner") == {}
    assert {"x@y", "a/x"} <= images.listed_sizes(ceph, "a").keys()


def test_what_only_a_person_can_judge_is_asked_about_and_a_capture_has_no_commands(
    cloud, operator, tmp_path
):
    user = cloud.add_project("forgetful")
    before = set(map(path_of, operator.findings()))
    idle, broken, recent = (Disk(cloud, user, 4) for _ in range(3))
    snapshot, image = user.snapshot(idle.id, "old"), user.upload_image("spare", SYSTEM)
    reset = {"os-reset_status": {"status": "error"}}
    cloud.admin.cinder.call("POST", f"/volumes/{broken.id}/action", reset)
    long_ago, both = "NOW() - INTERVAL 91 DAY", (idle.id, recent.id)
    cloud.database.execute(f"UPDATE cinder.volumes SET updated_at = {long_ago} WHERE id IN {both}")
    with cloud.ceph.client.open_ioctx("a") as ioctx:
        set_header_back(ioctx, idle.name, lambda _name: (200, 200))
    live = operator.findings()
    openstack = "openstack --os-cloud=admin"
    assert {
        f["kind"]: (f["project_name"], f["commands"]) for f in live if path_of(f) not in before
    } == {
        "idle_volume": (
            "forgetful",
            [
                f"{openstack} volume snapshot delete {snapshot}",
                f"{openstack} volume delete {idle.id}",
            ],
        ),
        "error_volume": ("forgetful", [f"{openstack} volume delete {broken.id}"]),
        "uncloned_image": ("forgetful", [f"{openstack} image delete {image}"]),
    }
    assert operator.run("capture", "--output", tmp_path / "cloud").returncode == 0
    captured = json.loads(cli("reclaim", "--from", tmp_path / "cloud", "-f", "json").stdout)
    ageless = {"age_seconds": None}
    assert [f | ageless for f in captured["findings"]] == [
        f | ageless | {"commands": []} for f in live
    ]
    assert (
        "idle_volume" not in cli("reclaim", "--from", tmp_path / "cloud", "--idle-days=92").stdout
    )


def test_what_is_stuck_or_outlived_is_asked_about_and_the_trash_can_be_emptied_now(
    cloud, operator, system
):
    ceph, user = cloud.ceph, cloud.add_project("stuck")
    before = set(map(path_of, operator.findings()))
    stuck, kept = Disk(cloud, user, 4), Disk(cloud, user, 4)
    snapshot = user.snapshot(kept.id, "stuck")
    for table, id_ in (("volumes", stuck.id), ("snapshots", snapshot)):
        change = "status = 'deleting', updated_at = NOW() - INTERVAL 8 DAY"
        cloud.database.execute(f"UPDATE cinder.{table} SET {change} WHERE id = '{id_}'")
    user.create_volume(f"image-{system}")
    cache = user.create_volume(f"image-{uuid.uuid4()}")
    server = user.boot("resized", system)
    ceph.rbd("snap", "create", f"vms/{server}_disk@nova-resize")
    new = {f["kind"]: f for f in operator.findings() if path_of(f) not in before}
    paste(new.pop("resize_snapshot")["commands"])
    openstack = "openstack --os-cloud=admin volume"
    assert {kind: (f["confidence"], *f["commands"]) for kind, f in new.items()} == {
        "stuck_volume": ("ask", f"{openstack} delete --force {stuck.id}"),
        "stuck_snapshot": ("ask", f"{openstack} snapshot delete --force {snapshot}"),
        "cache_volume": ("ask", f"{openstack} delete {cache}"),
    }
    # The requests that those commands send.
    for kind, id_ in (("volume", stuck.id), ("snapshot", snapshot)):
        cloud.admin.cinder.call("POST", f"/{kind}s/{id_}/action", {"os-force_delete": None})
        cloud.admin.wait_for(kind, id_, "gone")
    user.delete_volume(cache)
    assert set(map(path_of, operator.findings())) == before

    images.create(ceph, "a", "stray", 32 * MIB)
    images.write(ceph, "a", "stray", 32 * MIB)
    ceph.rbd("snap", "create", "a/stray@kept")
    [stray] = (f for f in operator.findings() if f["name"] == "stray")
    full = settled_use(ceph)
    paste(stray["commands"])
    [waiting] = operator.json("reclaim")["waiting"]
    assert waiting["commands_to_free_now"] == stray["commands_to_free_now"]
    assert settled_use(ceph) > full - MIB
    paste(waiting["commands_to_free_now"])
    assert (
        0.9 * stray["frees_later_bytes"] <= full - settled_use(ceph) <= stray["frees_later_bytes"]
    )


class Decoys:
    """Things that look left over. `asked` has those that may be asked about; no other is listed."""

    def __init__(self, cloud, system, stack):
        self.cloud, self.ceph, self.user = cloud, cloud.ceph, cloud.add_project("decoys")
        self.asked = {}
        with ThreadPoolExecutor() as threads:
            servers = threads.submit(self.servers_and_images, system)
            self.volumes_and_backups()
            self.clones()
            self.mirrors_groups_and_watchers(stack)
            self.second_cloud()
            servers.result()
        # So that a run which finds nothing fails.
        self.control = "a", self.deleted_parent()[0], None

    def deleted_parent(self):
        name, snapshot = f"volume-{uuid.uuid4()}.deleted", f"volume-{uuid.uuid4()}.clone_snap"
        self.image("a", name, snapshot)
        self.ceph.rbd("snap", "protect", f"a/{name}@{snapshot}")
        return name, f"a/{name}@{snapshot}"

    def image(self, pool, name, *snapshots):
        images.create(self.ceph, pool, name, 8 * MIB)
        with self.ceph.client.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name) as image:
            for snapshot in snapshots:
                image.create_snap(snapshot)

    def update(self, table, id_, change):
        self.cloud.database.execute(f"UPDATE cinder.{table} SET {change} WHERE id = '{id_}'")

    def servers_and_images(self, system):
        user = self.user
        for step in (user.shelve, user.stop, user.soft_delete):
            step(user.boot(step.__name__, system))
        # As in a resize between cells, or a cell that is down: the listing omits it, with no error.
        user.stop(unlisted := user.boot("unlisted", system))
        self.cloud.database.execute(
            f"UPDATE nova.instances SET hidden = 1 WHERE uuid = '{unlisted}'"
        )
        assert unlisted not in str(user.nova.call("GET", "/servers"))
        for step in (user.hide_image, user.deactivate_image):
            step(image := user.upload_image(step.__name__, SYSTEM))
            self.asked["images", image, None] = "uncloned_image"

    def volumes_and_backups(self):
        """The API cannot stop halfway, so the database holds these still."""
        ceph, user = self.ceph, self.user
        source, clone, moved, moving, target, saved = (Disk(self.cloud, user) for _ in range(6))
        ceph.rbd("snap", "create", f"a/{source.name}@{clone.name}.clone_snap")
        self.update("volumes", clone.id, "status = 'creating'")
        ceph.rbd("rename", f"a/{moved.name}", f"a/volume-{(name_id := uuid.uuid4())}")
        self.update("volumes", moved.id, f"_name_id = '{name_id}'")
        self.update("volumes", moving.id, "migration_status = 'migrating'")
        self.update("volumes", target.id, f"migration_status = 'target:{moving.id}'")

        snapshot = user.snapshot(source.id, "unmanaged")
        self.cloud.admin.cinder.call("POST", f"/snapshots/{snapshot}/action", {"os-unmanage": {}})
        user.wait_for("snapshot", snapshot, "gone")
        self.asked[source.snapshot_for(snapshot)] = "unlisted_snapshot"

        first = user.back_up(saved.id, "first")
        second = user.back_up(saved.id, "second", incremental=True)
        name = saved.snapshot_for(first)[2]
        for image in (f"a/{saved.name}", f"backups/{saved.name}.backup.{first}"):
            ceph.rbd("snap", "rm", f"{image}@{name}")
        self.update("backups", second, "parent_id = NULL")
        self.update("backups", first, "deleted = 1, status = 'deleted'")
        self.update("backups", user.back_up(source.id, "under way"), "status = 'creating'")

    def clones(self):
        for version in (1, 2):
            for fate in ("stays", "trashed", "migrating"):
                parent, snapshot = self.deleted_parent()
                clone = f"elsewhere/{fate}-{version}"
                self.ceph.rbd("clone", snapshot, clone, f"--rbd-default-clone-format={version}")
                if fate == "trashed":
                    self.ceph.rbd("trash", "mv", clone, "--expires-at=1 day")
                elif fate == "migrating":
                    self.ceph.rbd("migration", "prepare", "--flatten", clone, f"{clone}-new")
        parent, _ = self.deleted_parent()
        self.ceph.rbd("migration", "prepare", f"a/{parent}", f"elsewhere/{parent}")

    def mirrors_groups_and_watchers(self, stack):
        ceph, mirrored, grouped = (
            self.ceph,
            Disk(self.cloud, self.user),
            Disk(self.cloud, self.user),
        )
        parents = [
            self.deleted_parent()[0],
            f"volume-{uuid.uuid4()}.deleted",
            self.deleted_parent()[0],
        ]
        self.image("a", parents[1])
        self.asked |= {("a", name, None): "deleted_parent" for name in parents}
        ceph.rbd("snap", "create", f"a/{mirrored.name}@backup.{(gone := uuid.uuid4())}.snap.1.5")
        self.asked[mirrored.snapshot_for(str(gone))] = "backup_snapshot"
        ceph.rbd("mirror", "pool", "enable", "a", "image")
        ceph.rbd("group", "create", "a/g")
        for name in (mirrored.name, parents[0]):
            ceph.rbd("mirror", "image", "enable", f"a/{name}", "snapshot")
        for name in (grouped.name, parents[1]):
            ceph.rbd("group", "image", "add", "a/g", f"a/{name}")
        ceph.rbd("group", "snap", "create", "a/g@s")
        ioctx = stack.enter_context(ceph.client.open_ioctx("a"))
        stack.enter_context(rbd.Image(ioctx, parents[2]))

    def second_cloud(self):
        volume, clone, backup, server, image = (uuid.uuid4() for _ in range(5))
        of_backup = f"backup.{backup}.snap.1.5"
        for kind, pool, name, *snapshots in (
            ("volume", "a", f"volume-{volume}", f"volume-{clone}.clone_snap", of_backup),
            ("backup", "backups", f"volume-{volume}.backup.{backup}", of_backup),
            ("server", "vms", f"{server}_disk"),
            ("image", "images", str(image), "snap"),
        ):
            self.image(pool, name, *snapshots)
            self.asked[pool, name, None] = f"unknown_{kind}"


@pytest.fixture(scope="module")
def decoys(cloud, operator, system):
    earlier = {path_of(f): f["kind"] for f in operator.findings() if f["name"] != system}
    with contextlib.ExitStack() as stack:
        decoys = Decoys(cloud, system, stack)
        decoys.asked |= earlier
        yield decoys


def by_confidence(findings):
    return [
        {path_of(f): f["kind"] for f in findings if f["confidence"] == confidence}
        for confidence in ("unused", "ask")
    ]


def test_no_decoy_is_unused(operator, decoys):
    assert by_confidence(operator.findings()) == [{decoys.control: "deleted_parent"}, decoys.asked]


def test_a_clone_in_a_pool_that_the_key_cannot_read_keeps_its_parent(
    cloud, operator, decoys, tmp_path
):
    narrow = cloud.ceph.add_user("only-a", "profile rbd-read-only pool=a")
    text = cloud.conf.read_text().replace("rbd_user = cinder", f"rbd_user = {narrow}")
    (tmp_path / "narrow.conf").write_text(text.replace("= capacity-reporter", f"= {narrow}"))
    # Cinder's own key may look for clones in every pool, though it cannot read the images there.
    for conf, expected in (
        (cloud.cinder.conf, {decoys.control}),
        (tmp_path / "narrow.conf", set()),
    ):
        done = operator.run("reclaim", "-f", "json", conf=conf)
        print(done.stderr)
        unused, asked = by_confidence(json.loads(done.stdout)["findings"])
        assert (done.returncode, unused.keys()) == (1, expected)
        assert asked.items() <= decoys.asked.items()
        assert "since Ceph did not list their clones" in done.stderr


def test_nothing_is_falsely_unused_while_things_come_and_go(cloud, operator, system, decoys):
    user, stop, lives = cloud.add_project("busy"), threading.Event(), Counter()
    # Each is noted just before the delete that leaks it.
    leaked, uploaded = {decoys.control}, set()

    def volumes(chance):
        source = Disk(cloud, user, 4)
        user.snapshot(source.id, "snapshot")
        clone = source.clone()
        snapshot = source.snapshot_for(clone.id)
        if chance.random() < 0.5:
            source.delete()
            time.sleep(chance.uniform(0, 4))
            leaked.add(source.as_deleted)
            clone.delete()
        else:
            leaked.add(snapshot)
            clone.delete()
            time.sleep(chance.uniform(0, 4))
            leaked.add(source.as_deleted)
            source.delete()

    def backups(chance):
        disk = Disk(cloud, user, 16)
        made = [user.back_up(disk.id, "backup", n > 0) for n in range(chance.randint(1, 2))]
        for backup in reversed(made):
            leaked.add(disk.snapshot_for(backup))
            user.delete_backup(backup)
        disk.delete()

    def servers(chance):
        uploaded.add(image := str(uuid.UUID(int=chance.getrandbits(128))))
        user.upload_image("image", SYSTEM, id=image)
        server = user.boot("server", image)
        if chance.random() < 0.5:
            user.stop(server)
        cloud.admin.delete_server(server)
        user.delete_image(image)

    def repeat(life):
        chance = random.Random(life.__name__)
        while not stop.is_set():
            life(chance)
            lives[life.__name__] += 1

    runs, kinds = 0, (volumes, backups, servers)
    with ThreadPoolExecutor() as threads:
        churners = [threads.submit(repeat, life) for life in kinds]
        try:
            while runs < 12 or min(lives[life.__name__] for life in kinds) < 3:
                unused, asked = by_confidence(operator.findings())
                assert decoys.control in unused
                assert unused.keys() <= leaked
                new = asked.keys() - decoys.asked.keys() - leaked
                assert {(p[1], asked[p]) for p in new} <= {(i, "uncloned_image") for i in uploaded}
                runs += 1
                if any(churner.done() for churner in churners):
                    break
        finally:
            stop.set()
        for churner in churners:
            churner.result()
    print(f"{runs} runs during {dict(lives)}")


@pytest.mark.parametrize(
    ("table", "named", "depending"),
    [
        ("cinder.backups", "backup", {"backup_snapshot", "unknown_backup"}),
        ("glance.images", "image", {"unknown_image", "uncloned_image"}),
        ("nova.instances", "compute", {"unknown_server", "uncloned_image"}),
    ],
)
def test_nothing_that_depends_on_a_failed_listing_is_a_finding(
    cloud, operator, decoys, table, named, depending
):
    before = {path_of(finding): finding["kind"] for finding in operator.findings()}
    assert depending <= set(before.values())
    cloud.database.execute(f"RENAME TABLE {table} TO {table}_away")
    try:
        done = operator.run("reclaim", "-f", "json")
    finally:
        cloud.database.execute(f"RENAME TABLE {table}_away TO {table}")
    print(done.stderr)
    assert (done.returncode, named in done.stderr) == (0, True)
    found = {path_of(finding): finding["kind"] for finding in json.loads(done.stdout)["findings"]}
    assert found.items() <= before.items()
    assert (decoys.control in found, depending.isdisjoint(found.values())) == (True, True)
    whole = (each for each in json.loads(done.stdout)["findings"] if not each["snapshot"])
    with_commands = {each["kind"] for each in whole if each["commands"]}
    assert named == "backup" or with_commands <= {"deleted_parent"}
