"""The calls that we make to Cinder. Only `migrate` and `retype` change anything."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any
from urllib.parse import quote

from keystoneauth1.exceptions import BadRequest, HttpError, InternalServerError, NotFound

from capacity_reporter.cloud import errors
from capacity_reporter.cloud.api import Api, time_of
from capacity_reporter.cloud.login import connect
from capacity_reporter.exception import CloudError, Refused, VolumeChanged
from capacity_reporter.model.cinder import (
    Catalog,
    ProjectQuota,
    Service,
    TypeRules,
    Volume,
    VolumeSnapshot,
    VolumeType,
)
from capacity_reporter.model.holdings import Backup
from capacity_reporter.model.nova import boots_uefi
from capacity_reporter.text import GIB

# The first that shows a volume's cluster.
_MICROVERSION = "3.61"
# From 3.49, listing the services waits for the scheduler.
_SERVICES_MICROVERSION = "3.7"
# Cinder's report_interval. With a longer one, recent changes only look more recent.
_HEARTBEAT = timedelta(seconds=10)
_MIGRATING = ["starting", "migrating", "completing"]
_NOT_REPLICATED = (None, "disabled", "not-capable")
# A cinder-volume that has died counts as up for a minute. Cinder waits as long again for its
# answer, and then gives a 502, so another try would only repeat the wait.
_FOR_A_BACKEND = {"timeout": 15, "connect_retries": 0, "retriable_status_codes": [429, 503]}


def log_in(cloud: str | None = None) -> "Cinder":
    """As `openstack` does: by a name in clouds.yaml, or else by OS_CLOUD or the other OS_*."""
    connection = connect(cloud)
    with errors.translated():
        cinder = Cinder(connection.block_storage)
    # Asked for all projects' volumes, Cinder gives anyone but an admin their own, with no error.
    # This call does refuse them.
    cinder.services()
    return cinder


class Cinder(Api):
    """Every method raises `CloudError` when it fails."""

    _service, _microversion = errors.CINDER, _MICROVERSION
    _clock_offset = timedelta()

    @property
    def now(self) -> datetime:
        """By Cinder's clock, to within a heartbeat. Under uWSGI its answers have no `Date`."""
        return datetime.now(timezone.utc) + self._clock_offset

    def volumes(self) -> list[Volume]:
        """Those of all projects. Only one that comes or goes meanwhile may be missed."""
        return self._volumes()

    def volumes_with_status(self, statuses: Sequence[str]) -> list[Volume]:
        # Cinder reads an admin's filter as a Python literal, and a list matches any of its items.
        return self._volumes(status=repr(list(statuses)))

    def migrating_volumes(self, with_targets: bool = True) -> list[Volume]:
        """A copy through Nova or a host has a temporary volume as its target."""
        sources = self._volumes(migration_status=repr(_MIGRATING))
        if not with_targets:
            return sources
        # In batches, to keep the URL short.
        marks = [f"target:{volume.id}" for volume in sources]
        batches = (marks[start : start + 50] for start in range(0, len(marks), 50))
        return sources + [
            v for batch in batches for v in self._volumes(migration_status=repr(batch))
        ]

    def target_of(self, volume_id: str) -> Volume | None:
        """The temporary volume that Nova or a host is copying this one into."""
        return next(iter(self._volumes(migration_status=repr(f"target:{volume_id}"))), None)

    def is_removing_source(self, before: Volume) -> bool:
        """After such a copy, the temporary volume takes over the old image, and is deleted."""
        leaving = self._volumes(migration_status=repr("deleting"))
        return any(
            (volume.name_id, volume.status) == (before.name_id, "deleting") for volume in leaving
        )

    def volumes_changed_since(self, moment: datetime) -> list[Volume]:
        return self._volumes(updated_at=f"gte:{moment:%Y-%m-%dT%H:%M:%SZ}")

    def clones_of(self, volume_id: str) -> list[Volume]:
        return self._volumes(source_volid=repr(volume_id))

    def volume(self, volume_id: str) -> Volume | None:
        with self._asking(), contextlib.suppress(NotFound):
            return _volume(self._get(f"/volumes/{quote(volume_id, safe='')}")["volume"])
        return None

    def snapshots(self, volume_id: str | None = None) -> list[VolumeSnapshot]:
        """Those of all projects, or of one volume."""
        with self._asking():
            found = self._list("/snapshots", "snapshots", all_tenants=True, volume_id=volume_id)
            return [
                VolumeSnapshot(
                    each["id"],
                    each["volume_id"],
                    each["name"] or "",
                    each["status"],
                    time_of(each["created_at"]),
                    time_of(each["updated_at"] or each["created_at"]),
                )
                for each in found
            ]

    def backups(self) -> list[Backup]:
        """Those of all projects, whichever driver made them."""
        with self._asking():
            return [
                Backup(
                    each["id"],
                    each["name"] or "",
                    each["os-backup-project-attr:project_id"] or "",
                    each["volume_id"],
                    each["status"],
                    time_of(each["created_at"]),
                )
                for each in self._list("/backups/detail", "backups", all_tenants=True)
            ]

    def services(self) -> tuple[Service, ...]:
        with self._asking():
            found = self._get("/os-services", _SERVICES_MICROVERSION, binary="cinder-volume")
            beats = (time_of(s["updated_at"]) for s in found["services"] if s["state"] == "up")
            if beat := max(filter(None, beats), default=None):
                ours = datetime.now(timezone.utc)
                self._clock_offset = min(max(ours, beat), beat + _HEARTBEAT) - ours
            return tuple(map(_service, found["services"]))

    def catalog(self) -> Catalog:
        """This needs a running cinder-scheduler."""
        with self._asking():
            pools = self._get("/scheduler-stats/get_pools", detail=True)["pools"]
            types = self._list("/types", "volume_types", is_public="None")
            return Catalog(
                self.services(),
                {pool["name"]: pool["capabilities"] for pool in pools},
                {each["name"]: each["extra_specs"] for each in types},
            )

    def type_rules(self, quotas: Mapping[str, ProjectQuota]) -> TypeRules:
        with self._asking():
            listed = self._list("/types", "volume_types", is_public="None")
            kinds: dict[object, int] = {}
            types = {found["name"]: self._volume_type(found, kinds) for found in listed}
        return TypeRules(types, {id_: quota.left for id_, quota in quotas.items()})

    def quotas(self, project_ids: Iterable[str]) -> dict[str, ProjectQuota]:
        """Those of these projects, except for those that Cinder fails on."""
        quotas = {}
        with self._asking():
            for id_ in filter(None, project_ids):
                with contextlib.suppress(BadRequest, InternalServerError, NotFound):
                    quotas[id_] = self._quota(id_)
        return quotas

    def _volume_type(self, found: Any, qos_kinds: dict[object, int]) -> VolumeType:
        """It adds to `qos_kinds`, which numbers the contents of QoS specs."""
        path, projects = f"/types/{found['id']}", None
        if not found["is_public"]:
            allowed = self._get(f"{path}/os-volume-type-access")["volume_type_access"]
            projects = frozenset(each["project_id"] for each in allowed)
        is_encrypted = bool(self._get(f"{path}/encryption"))
        kind = None
        if qos_id := found["qos_specs_id"]:
            qos = self._get(f"/qos-specs/{qos_id}")["qos_specs"]
            contents = qos["consumer"], frozenset(qos["specs"].items())
            kind = qos_kinds.setdefault(contents, len(qos_kinds))
        return VolumeType(found["id"], is_encrypted, qos_id, projects, kind)

    def _quota(self, project_id: str) -> ProjectQuota:
        found = self._get(f"/os-quota-sets/{quote(project_id, safe='')}", usage=True)["quota_set"]
        limited = {
            name: quota
            for name, quota in found.items()
            if name.startswith(("volumes", "gigabytes")) and quota["limit"] >= 0
        }
        return ProjectQuota(
            {name: quota["limit"] for name, quota in limited.items()},
            {name: q["limit"] - q["in_use"] - q["reserved"] for name, q in limited.items()},
        )

    def storage_protocol(self, host: str) -> str | None:
        """As the backend's own cinder-volume tells it. None if that does not answer."""
        with contextlib.suppress(CloudError), self._asking():
            path = f"/capabilities/{quote(host, safe='@')}"
            return str(self._get(path, patience=_FOR_A_BACKEND)["storage_protocol"])
        return None

    def migrate(self, volume_id: str, host: str) -> None:
        """Start a move, with the volume locked. After any error but `Refused`, it may have."""
        self._act(volume_id, {"os-migrate_volume": {"host": host, "lock_volume": True}})

    def retype(self, volume_id: str, type_name: str) -> None:
        """Start a move to wherever the scheduler puts that type. It fails as `migrate` does."""
        self._act(
            volume_id, {"os-retype": {"new_type": type_name, "migration_policy": "on-demand"}}
        )

    def _act(self, volume_id: str, request: object) -> None:
        """The request is sent once, whatever the login's settings say."""
        with self._asking():
            try:
                self._proxy.post(
                    f"/volumes/{quote(volume_id, safe='')}/action",
                    json=request,
                    microversion=_MICROVERSION,
                    raise_exc=True,
                    connect_retries=0,
                    status_code_retries=0,
                )
            except HttpError as error:
                if not 400 <= error.http_status < 500 or error.http_status == 408:
                    raise
                reason = errors.reason_of(error)
                is_volume = error.http_status == 404 or reason.startswith("Invalid volume:")
                raise (VolumeChanged if is_volume else Refused)(reason) from None

    def _volumes(self, **filters: str) -> list[Volume]:
        with self._asking():
            found = self._list("/volumes/detail", "volumes", all_tenants=True, **filters)
            return list(map(_volume, found))


def _volume(found: Any) -> Volume:
    if "migration_status" not in found:
        raise CloudError(errors.NOT_ADMIN)
    return Volume(
        id=found["id"],
        name_id=found["os-vol-mig-status-attr:name_id"] or found["id"],
        project_id=found["os-vol-tenant-attr:tenant_id"] or "",
        size_bytes=found["size"] * GIB,
        status=found["status"],
        backend=found["cluster_name"] or found["os-vol-host-attr:host"],
        name=found["name"] or "",
        migration_status=found["migration_status"],
        volume_type=found["volume_type"],
        availability_zone=found["availability_zone"],
        is_attached=bool(found["attachments"]) or found["status"] == "in-use",
        is_in_group=bool(found["group_id"] or found["consistencygroup_id"]),
        is_replicated=found["replication_status"] not in _NOT_REPLICATED,
        is_encrypted=found["encrypted"],
        created_at=time_of(found["created_at"]),
        updated_at=time_of(found["updated_at"]),
        source_volume_id=found["source_volid"],
        source_snapshot_id=found["snapshot_id"],
        server_ids=tuple(attachment["server_id"] for attachment in found["attachments"]),
        is_multiattach=bool(found["multiattach"]),
        boots_uefi=boots_uefi(found.get("volume_image_metadata") or {}),
    )


def _service(found: Any) -> Service:
    active = found.get("active_backend_id")
    return Service(
        name=found["cluster"] or found["host"],
        host=found["host"],
        availability_zone=found["zone"],
        is_up=found["state"] == "up",
        is_disabled=found["status"] == "disabled",
        is_frozen=bool(found.get("frozen")),
        active_backend_id=active if active and active != "default" else None,
    )
