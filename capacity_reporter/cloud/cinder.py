"""The calls that we make to Cinder. `migrate` is the only one that changes anything.

openstacksdk logs in and finds the endpoint. Its resource classes are not used: the older ones lack
fields that we need, and their listings end in an error when a volume is deleted between two pages.
"""

import contextlib
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any, cast
from urllib.parse import quote

import openstack
from keystoneauth1.exceptions import BadRequest, InternalServerError, NotFound

from capacity_reporter.cloud import errors
from capacity_reporter.cloud.records import Catalog, CloudError, Refused, Service, Volume
from capacity_reporter.text import GIB

# The first that shows a volume's cluster.
_MICROVERSION = "3.61"
# From 3.49, listing the services waits for the scheduler.
_SERVICES_MICROVERSION = "3.7"
# Above Cinder's own rpc_response_timeout, so that its error is the one that is shown.
_DEFAULT_TIMEOUT_SECONDS = 120
_TRIES_FOR_A_PAGE = 5
_NOT_REPLICATED = (None, "disabled", "not-capable")


def log_in(cloud: str | None = None) -> "Cinder":
    """As `openstack` does: by a name in clouds.yaml, or else by OS_CLOUD or the other OS_*."""
    with errors.reading_settings():
        connection: Any = openstack.connect(cloud=cloud, app_name="capacity-reporter")
        session = connection.session
    session.timeout = session.timeout or _DEFAULT_TIMEOUT_SECONDS
    with errors.translated():
        cinder = Cinder(connection.block_storage)
    # Asked for all projects' volumes, Cinder gives anyone but an admin their own, with no error.
    # This call does refuse them.
    cinder.services()
    return cinder


class Cinder:
    """Every method raises `CloudError` when it fails."""

    def __init__(self, proxy: Any) -> None:
        self._proxy = proxy

    def volumes(self) -> list[Volume]:
        """Those of all projects. Only one that comes or goes meanwhile may be missed."""
        with _asking():
            return list(map(_volume, self._list("/volumes/detail", "volumes", all_tenants=True)))

    def volume(self, volume_id: str) -> Volume | None:
        with _asking(), contextlib.suppress(NotFound):
            return _volume(self._get(f"/volumes/{quote(volume_id, safe='')}")["volume"])
        return None

    def snapshotted_volumes(self, only: str | None = None) -> frozenset[str]:
        """The ids of the volumes that have a snapshot, or `only` if it has one."""
        with _asking():
            snapshots = self._list("/snapshots", "snapshots", all_tenants=True, volume_id=only)
            return frozenset(snapshot["volume_id"] for snapshot in snapshots)

    def services(self) -> tuple[Service, ...]:
        with _asking():
            found = self._get("/os-services", _SERVICES_MICROVERSION, binary="cinder-volume")
            return tuple(map(_service, found["services"]))

    def catalog(self) -> Catalog:
        """This needs a running cinder-scheduler."""
        with _asking():
            pools = self._get("/scheduler-stats/get_pools", detail=True)["pools"]
            types = self._list("/types", "volume_types", is_public="None")
            return Catalog(
                self.services(),
                {pool["name"]: pool["capabilities"] for pool in pools},
                {each["name"]: each["extra_specs"] for each in types},
            )

    def migrate(self, volume_id: str, host: str) -> None:
        """Start a move, with the volume locked. After any error but `Refused`, it may have."""
        request = {"host": host, "lock_volume": True}
        with _asking():
            try:
                self._proxy.post(
                    f"/volumes/{quote(volume_id, safe='')}/action",
                    json={"os-migrate_volume": request},
                    microversion=_MICROVERSION,
                    raise_exc=True,
                    connect_retries=0,
                )
            except (BadRequest, NotFound) as error:
                # Cinder wraps its reason in a key that keystoneauth does not know.
                [fault] = cast(Any, error.response).json().values()
                raise Refused(fault["message"]) from None

    def _get(self, path: str, microversion: str = _MICROVERSION, **query: object) -> Any:
        # clouds.yaml can turn on a cache, which would hide a change.
        return self._proxy.get(
            path, params=query, microversion=microversion, raise_exc=True, skip_cache=True
        ).json()

    def _list(self, path: str, key: str, **query: Any) -> Iterator[Any]:
        """Pages follow a marker, since Cinder's own links are often wrong behind a proxy."""
        seen: set[str] = set()
        markers: list[str | None] = [None]
        failures = 0
        while True:
            try:
                page = self._get(path, marker=markers[-1], **query)[key]
            except (BadRequest, NotFound, InternalServerError):
                # The marker, or an item of this page, may have been deleted just now. Each try
                # goes further back for a marker, as volumes are often deleted many at a time.
                failures += 1
                if failures == _TRIES_FOR_A_PAGE:
                    raise
                del markers[max(1, len(markers) - 10**failures) :]
                time.sleep(0.2)
                continue
            if not page:
                return
            for item in page:
                markers.append(item["id"])
                if item["id"] not in seen:
                    seen.add(item["id"])
                    failures = 0
                    yield item


@contextlib.contextmanager
def _asking() -> Iterator[None]:
    try:
        with errors.translated():
            yield
    except (LookupError, TypeError, ValueError) as error:
        raise CloudError(
            f"Cinder's answer lacks what we need ({type(error).__name__}: {error}); check the "
            "block-storage endpoint, and that the login has the admin role"
        ) from None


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
        created_at=_time(found["created_at"]),
        updated_at=_time(found["updated_at"]),
    )


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).replace(tzinfo=timezone.utc) if text else None


def _service(found: Any) -> Service:
    return Service(
        name=found["cluster"] or found["host"],
        host=found["host"],
        availability_zone=found["zone"],
        is_up=found["state"] == "up",
        is_disabled=found["status"] == "disabled",
        is_frozen=bool(found.get("frozen")),
    )
