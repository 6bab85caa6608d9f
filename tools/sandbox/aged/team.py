"""A project's user who keeps a record of each step."""

import json
import random

from tools.sandbox.aged.record import Kind, Leak, LeakKind, Rbd, Record, Thing
from tools.sandbox.ceph import GIB
from tools.sandbox.openstack.content import MIB, OBJECT_BYTES, Write
from tools.sandbox.openstack.shared import BACKUPS_POOL, IMAGES_POOL, SERVERS_POOL
from tools.sandbox.openstack.stack import OpenStack
from tools.sandbox.openstack.user import User

_RUN_OBJECTS = 8


class Team:
    """Its steps are dated `days_ago`, which the history counts down."""

    def __init__(
        self, openstack: OpenStack, name: str, user: User, record: Record, seed: int
    ) -> None:
        self._openstack, self._record = openstack, record
        self.name, self.user = name, user
        self._chance = random.Random(f"{seed} {name}")
        self._clone_snapshots: dict[Thing, tuple[Thing, str]] = {}
        self._backed_up: dict[Thing, Thing] = {}
        self.days_ago = 0

    def _note(self, kind: Kind, id_: str, name: str, rbd: Rbd | None, writes: list[Write]) -> Thing:
        owner, days = (self.name, self.user.project_id), self.days_ago
        thing = Thing(kind, id_, name, *owner, days, rbd, list(writes), idle_days=days)
        self._record.made.append(thing)
        return thing

    def _note_volume(self, id_: str, name: str, source: Thing | None) -> Thing:
        rbd = Rbd(*self._openstack.image_of(id_))
        return self._note("volume", id_, name, rbd, source.writes if source else [])

    def _byte(self) -> int:
        return self._chance.randrange(1, 256)

    def image(self, name: str, size_mib: int, **fields: object) -> Thing:
        offsets = range(0, size_mib * MIB, OBJECT_BYTES)
        writes = [Write(offset, OBJECT_BYTES, self._byte()) for offset in offsets]
        id_ = self.user.upload_image(name, writes, **fields)
        return self._note("image", id_, name, Rbd(IMAGES_POOL, id_, "snap"), writes)

    def volume(
        self, name: str, size_gb: int, volume_type: str | None, source: Thing | None = None
    ) -> Thing:
        """Empty, or from an image or a snapshot."""
        field = {"image": "imageRef", "snapshot": "snapshot_id"}
        origin = {field[source.kind]: source.id} if source else {}
        id_ = self.user.create_volume(name, size_gb, volume_type=volume_type, **origin)
        return self._note_volume(id_, name, source)

    def clone(self, volume: Thing, name: str) -> Thing:
        clone = self._note_volume(self.user.clone(volume.id, name), name, volume)
        self._clone_snapshots[clone] = volume, f"volume-{clone.id}.clone_snap"
        return clone

    def snapshot(self, volume: Thing, name: str) -> Thing:
        id_ = self.user.snapshot(volume.id, name)
        return self._note("snapshot", id_, name, _at(volume, f"snapshot-{id_}"), volume.writes)

    def back_up(self, volume: Thing, name: str, after: Thing | None = None) -> Thing:
        """In full, or as an increment after that backup."""
        id_ = self.user.back_up(volume.id, name, incremental=bool(after))
        base = _at(after).name if after else f"volume-{volume.id}.backup.{id_}"
        listing = self._openstack.ceph.rbd("snap", "ls", "--format=json", f"{BACKUPS_POOL}/{base}")
        [snapshot] = (row["name"] for row in json.loads(listing) if id_ in row["name"])
        backup = self._note("backup", id_, name, Rbd(BACKUPS_POOL, base, snapshot), volume.writes)
        self._backed_up[backup] = volume
        return backup

    def boot(self, name: str, root: Thing, *volumes: Thing) -> Thing:
        """From an image or a volume."""
        ids = [volume.id for volume in volumes]
        if root.kind == "image":
            id_ = self.user.boot(name, root.id, ids)
            server = self._note("server", id_, name, Rbd(SERVERS_POOL, f"{id_}_disk"), root.writes)
        else:
            id_ = self.user.boot_from_volume(name, root.id, ids)
            server = self._note("server", id_, name, None, [])
            root.server_id = id_
        for volume in volumes:
            volume.server_id = id_
        return server

    def attach(self, server: Thing, volume: Thing) -> Thing:
        self.user.attach(server.id, volume.id)
        volume.server_id = server.id
        return volume

    def detach(self, volume: Thing) -> None:
        self.user.detach(str(volume.server_id), volume.id)
        volume.server_id, volume.idle_days = None, self.days_ago

    def shelve(self, server: Thing) -> None:
        """Nova makes an image of the server's disk, and then removes the disk."""
        self.user.shelve(server.id)
        name = f"{server.name}-shelved"
        [image] = self.user.glance.call("GET", f"/images?name={name}")["images"]
        self._note("image", image["id"], name, Rbd(IMAGES_POOL, image["id"], "snap"), server.writes)
        server.rbd = None

    def write(self, disk: Thing, mib: int) -> None:
        """Have the guest fill that much of a disk that was never written, in scattered runs."""
        size_gb = self.user.show("volume", disk.id)["size"] if disk.kind == "volume" else 1
        run_bytes = _RUN_OBJECTS * OBJECT_BYTES
        free = sorted(set(range(0, size_gb * GIB, OBJECT_BYTES)) - set(_objects(disk)))
        order = self._chance.sample(range(size_gb * GIB // run_bytes), size_gb * GIB // run_bytes)
        free.sort(key=lambda offset: order[offset // run_bytes])
        self._write(disk, free[: mib * MIB // OBJECT_BYTES], OBJECT_BYTES)

    def rewrite(self, disk: Thing, mib: int) -> None:
        """Write over that much of its data, so that its snapshots come to hold some."""
        chosen = self._chance.sample(_objects(disk), mib * MIB // OBJECT_BYTES)
        self._write(disk, chosen, OBJECT_BYTES)

    def format(self, volume: Thing) -> None:
        """Like a file system's superblocks, which touch many objects and fill none."""
        size_bytes = self.user.show("volume", volume.id)["size"] * GIB
        self._write(volume, list(range(0, size_bytes, 256 * MIB)), 2**16)

    def _write(self, disk: Thing, offsets: list[int], length: int) -> None:
        guest = self._openstack.guest(disk.server_id or disk.id)
        for offset in offsets:
            write = Write(offset, length, self._byte())
            guest.write(disk.id if disk.kind == "volume" else None, write)
            disk.writes.append(write)
        disk.idle_days = self.days_ago

    def delete(self, thing: Thing) -> None:
        """And note what Cinder's RBD and backup drivers are known to leave behind."""
        getattr(self.user, f"delete_{thing.kind}")(thing.id)
        thing.deleted = True
        for volume in self._record.things("volume"):
            if volume.server_id == thing.id:
                volume.server_id, volume.idle_days = None, self.days_ago
        if thing.kind == "backup":
            self._leak("backup_snapshot", _at(self._backed_up[thing], _at(thing).snapshot))
        elif thing in self._clone_snapshots:
            source, snapshot = self._clone_snapshots[thing]
            if source.deleted:
                self._leak("deleted_parent", Rbd(_at(source).pool, f"{_at(source).name}.deleted"))
            else:
                self._leak("clone_snapshot", _at(source, snapshot))

    def _leak(self, kind: LeakKind, rbd: Rbd) -> None:
        self._record.leaks.append(Leak(kind, rbd, self.user.project_id))


def _at(thing: Thing, snapshot: str | None = None) -> Rbd:
    assert thing.rbd, f"{thing.name} has no RBD image"
    return thing.rbd._replace(snapshot=snapshot or thing.rbd.snapshot)


def _objects(disk: Thing) -> list[int]:
    return sorted({write.offset for write in disk.writes})
