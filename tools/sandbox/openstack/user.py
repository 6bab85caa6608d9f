"""What a project's user, or the admin, does through the APIs.

Each step waits until it is done, and raises `SandboxError` if it fails. Things are named by their
ids. For any other call, or one that must not wait, use `cinder`, `nova` and `glance`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from tools.sandbox.api import Api, CinderApi
from tools.sandbox.openstack.content import Write, render
from tools.sandbox.processes import SandboxError, wait_until

FLAVOR = "small"
# As Ceph's guide advises. A SCSI disk can also be unplugged with no guest system to agree to it.
_HARDWARE = {"hw_disk_bus": "scsi", "hw_scsi_model": "virtio-scsi"}
_GONE = "gone"
_TIMEOUT = 180


class User:
    def __init__(self, token: str, project_id: str, urls: Mapping[str, str]) -> None:
        self.project_id = project_id
        auth = {"X-Auth-Token": token}
        self.cinder = CinderApi(urls["cinder"], auth | {"OpenStack-API-Version": "volume 3.70"})
        self.nova = Api(urls["nova"], auth | {"OpenStack-API-Version": "compute 2.95"})
        self.glance = Api(f"{urls['glance']}/v2", auth)

    def show(self, kind: str, id_: str) -> Any:
        """A `volume`, `snapshot`, `backup`, `server` or `image`, or None if it is gone."""
        reply = self._api(kind).request("GET", f"/{kind}s/{id_}")
        if reply.status_code == 404:
            return None
        reply.raise_for_status()
        return reply.json().get(kind, reply.json())

    def wait_for(self, kind: str, id_: str, status: str) -> None:
        def is_there() -> bool:
            shown = self.show(kind, id_) or {"status": _GONE}
            found = shown["status"].lower()
            if found not in (status, _GONE) and found.startswith("error"):
                why = shown.get("fault") or shown.get("fail_reason") or "see the logs"
                raise SandboxError(f"{kind} {id_} is in {found}, not {status}: {why}")
            return found == status and not shown.get("OS-EXT-STS:task_state")

        wait_until(is_there, f"{kind} {id_} to be {status}", _TIMEOUT)

    def _api(self, kind: str) -> Api:
        return {"server": self.nova, "image": self.glance}.get(kind, self.cinder)

    def _create(self, kind: str, status: str = "available", /, **fields: object) -> str:
        id_: str = self._api(kind).call("POST", f"/{kind}s", {kind: fields})[kind]["id"]
        self.wait_for(kind, id_, status)
        return id_

    def _delete(self, kind: str, id_: str, query: str = "") -> None:
        self._api(kind).call("DELETE", f"/{kind}s/{id_}{query}")
        self.wait_for(kind, id_, _GONE)

    def _act(self, kind: str, id_: str, action: str, status: str, body: object = None) -> None:
        self._api(kind).call("POST", f"/{kind}s/{id_}/action", {action: body})
        self.wait_for(kind, id_, status)

    def _status(self, kind: str, id_: str) -> str:
        return str(self.show(kind, id_)["status"].lower())

    # Volumes

    def create_volume(self, name: str, size_gb: int = 1, **fields: object) -> str:
        """The fields are Cinder's, such as `volume_type`, `imageRef` and `snapshot_id`."""
        return self._create("volume", name=name, size=size_gb, **fields)

    def clone(self, volume_id: str, name: str) -> str:
        size_gb = self.show("volume", volume_id)["size"]
        return self.create_volume(name, size_gb, source_volid=volume_id)

    def extend(self, volume_id: str, size_gb: int) -> None:
        status = self._status("volume", volume_id)
        self._act("volume", volume_id, "os-extend", status, {"new_size": size_gb})

    def snapshot(self, volume_id: str, name: str) -> str:
        return self._create("snapshot", volume_id=volume_id, name=name)

    def back_up(self, volume_id: str, name: str, incremental: bool = False) -> str:
        fields = {"volume_id": volume_id, "name": name, "incremental": incremental, "force": True}
        return self._create("backup", **fields)

    def restore(self, backup_id: str, volume_id: str | None = None) -> str:
        """Onto that volume, or a new one. Return the volume."""
        body = {"restore": {"volume_id": volume_id}}
        started = self.cinder.call("POST", f"/backups/{backup_id}/restore", body)["restore"]
        self.wait_for("backup", backup_id, "available")
        self.wait_for("volume", started["volume_id"], "available")
        return str(started["volume_id"])

    def delete_volume(self, volume_id: str) -> None:
        """With its snapshots."""
        self._delete("volume", volume_id, "?cascade=true")

    def delete_snapshot(self, snapshot_id: str) -> None:
        self._delete("snapshot", snapshot_id)

    def delete_backup(self, backup_id: str) -> None:
        self._delete("backup", backup_id)

    # Images

    def upload_image(self, name: str, writes: Sequence[Write], **fields: object) -> str:
        """A raw image that ends with the last byte written. The fields are Glance's."""
        raw = {"name": name, "disk_format": "raw", "container_format": "bare", **_HARDWARE}
        id_: str = self.glance.call("POST", "/images", raw | fields)["id"]
        data = render(writes, 0, max(write.end for write in writes))
        binary = {"Content-Type": "application/octet-stream"}
        self.glance.call("PUT", f"/images/{id_}/file", data=data, headers=binary)
        self.wait_for("image", id_, "active")
        return id_

    def hide_image(self, image_id: str) -> None:
        patch = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
        change = [{"op": "replace", "path": "/os_hidden", "value": True}]
        self.glance.call("PATCH", f"/images/{image_id}", change, headers=patch)

    def deactivate_image(self, image_id: str) -> None:
        self.glance.call("POST", f"/images/{image_id}/actions/deactivate")

    def delete_image(self, image_id: str) -> None:
        self._delete("image", image_id)

    # Servers

    def boot(self, name: str, image_id: str, volumes: Sequence[str] = (), **fields: object) -> str:
        """With a root disk of Nova's, and those volumes attached. The fields are Nova's."""
        root = {"uuid": image_id, "source_type": "image", "destination_type": "local"}
        return self._boot(name, root, volumes, imageRef=image_id, **fields)

    def boot_from_volume(
        self, name: str, volume_id: str, volumes: Sequence[str] = (), **fields: object
    ) -> str:
        """Any volume will do, also an empty one."""
        path = f"/volumes/{volume_id}/action"
        self.cinder.call("POST", path, {"os-set_bootable": {"bootable": True}})
        self.cinder.call("POST", path, {"os-set_image_metadata": {"metadata": _HARDWARE}})
        return self._boot(name, _mapping(volume_id), volumes, **fields)

    def _boot(
        self, name: str, root: Mapping[str, str], volumes: Sequence[str], **fields: object
    ) -> str:
        disks = [{**root, "boot_index": 0}, *map(_mapping, volumes)]
        usual = {"flavorRef": FLAVOR, "networks": "none", "block_device_mapping_v2": disks}
        return self._create("server", "active", name=name, **usual | fields)

    def attach(self, server_id: str, volume_id: str) -> None:
        body = {"volumeAttachment": {"volumeId": volume_id}}
        self.nova.call("POST", f"/servers/{server_id}/os-volume_attachments", body)
        self.wait_for("volume", volume_id, "in-use")

    def detach(self, server_id: str, volume_id: str) -> None:
        self.nova.call("DELETE", f"/servers/{server_id}/os-volume_attachments/{volume_id}")
        self.wait_for("volume", volume_id, "available")

    def stop(self, server_id: str) -> None:
        self._act("server", server_id, "os-stop", "shutoff")

    def start(self, server_id: str) -> None:
        self._act("server", server_id, "os-start", "active")

    def hard_reboot(self, server_id: str) -> None:
        self._act("server", server_id, "reboot", "active", {"type": "HARD"})

    def shelve(self, server_id: str) -> None:
        self._act("server", server_id, "shelve", "shelved_offloaded")

    def unshelve(self, server_id: str) -> None:
        self._act("server", server_id, "unshelve", "active")

    def lock(self, server_id: str, locked: bool = True) -> None:
        status = self._status("server", server_id)
        self._act("server", server_id, "lock" if locked else "unlock", status)

    def soft_delete(self, server_id: str) -> None:
        """A plain delete, after which this Nova keeps the server and its disks for a week."""
        self.nova.call("DELETE", f"/servers/{server_id}")
        self.wait_for("server", server_id, "soft_deleted")

    def delete_server(self, server_id: str) -> None:
        """For good. Its volumes stay."""
        attached = self.show("server", server_id)["os-extended-volumes:volumes_attached"]
        self._act("server", server_id, "forceDelete", _GONE)
        for volume in attached:
            self.wait_for("volume", volume["id"], "available")

    # The admin's

    def force_delete_volume(self, volume_id: str) -> None:
        """Also the target of a migration, which Cinder keeps while it is marked as one."""
        unmark = {"os-reset_status": {"migration_status": "none"}}
        self.cinder.call("POST", f"/volumes/{volume_id}/action", unmark)
        self._act("volume", volume_id, "os-force_delete", _GONE)

    def start_migration(self, volume_id: str, host: str) -> None:
        """To `host@backend#pool`. `cinder.settled` waits for its end."""
        self.cinder.call(
            "POST", f"/volumes/{volume_id}/action", {"os-migrate_volume": {"host": host}}
        )


def _mapping(volume_id: str) -> dict[str, str]:
    return {"uuid": volume_id, "source_type": "volume", "destination_type": "volume"}
