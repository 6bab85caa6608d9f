"""The calls that we make to Nova. They only read."""

import contextlib
import functools
from typing import Any
from urllib.parse import quote

from keystoneauth1.exceptions import NotFound

from capacity_reporter.cloud import errors
from capacity_reporter.cloud.api import Api, time_of
from capacity_reporter.cloud.login import check_catalog
from capacity_reporter.exception import CloudError
from capacity_reporter.model.nova import ComputeHost, Server, boots_uefi

# The first that pages hypervisors by a UUID. From 2.88 they lack their architecture.
_OLDEST = (2, 53)
# The first that shows the properties that a server took from its image.
_WITH_IMAGE_PROPERTIES = (2, 98)
# Nova keeps the NVRAM in 31.3.0 and from 32.2.0 on, but its API tells only the controllers'
# release. This is the first, that of 2026.2, whose compute hosts cannot be older than that.
_KEEPS_NVRAM = (2, 104)
_WITH_DOWN_CELLS = "2.69"
_RUNNING = 1


class Nova(Api):
    _service = errors.ApiService("Nova", "compute", "server list --all-projects", "servers")

    def __init__(self, connection: Any) -> None:
        with errors.translated(self._service):
            check_catalog(connection, self._service)
            super().__init__(connection.compute)
            newest = tuple(self._proxy.get_endpoint_data().max_microversion or _OLDEST)
        self._connection, self.keeps_nvram = connection, newest >= _KEEPS_NVRAM
        wanted = _WITH_IMAGE_PROPERTIES if newest >= _WITH_IMAGE_PROPERTIES else _OLDEST
        self._microversion = "{}.{}".format(*wanted)
        self.image_boots_uefi = functools.cache(self._image_boots_uefi)

    def servers(self) -> list[Server]:
        """Those of all projects. A soft-deleted one is listed only on request."""
        with self._asking():
            listed = {
                found["id"]: found
                for only in ({}, {"deleted": True, "status": "SOFT_DELETED"})
                for found in self._list("/servers/detail", "servers", all_tenants=True, **only)
            }
            # A listing leaves out the servers of a cell that is down, with no error.
            services = self._get("/os-services", _WITH_DOWN_CELLS)["services"]
            if silent := [each["host"] for each in services if each["status"] == "UNKNOWN"]:
                raise CloudError(
                    f"Nova cannot reach the cell of {silent[0]}, so it lists only some servers; "
                    "repair that cell's database"
                )
            return list(map(_server, listed.values()))

    def server(self, server_id: str) -> Server | None:
        with self._asking(), contextlib.suppress(NotFound):
            return _server(self._get(f"/servers/{quote(server_id, safe='')}")["server"])
        return None

    def hosts(self) -> list[ComputeHost]:
        with self._asking():
            version = "{}.{}".format(*_OLDEST)
            return [
                ComputeHost(
                    found["service"]["host"],
                    found["state"] == "up",
                    found["hypervisor_type"],
                    found["hypervisor_version"],
                    (found["cpu_info"] or {}).get("arch"),
                )
                for found in self._list(
                    "/os-hypervisors/detail", "hypervisors", microversion=version
                )
            ]

    def swaps(self, server_id: str) -> frozenset[str]:
        """The ids of the recent requests to swap one of the server's volumes."""
        with self._asking(), contextlib.suppress(NotFound):
            path = f"/servers/{quote(server_id, safe='')}/os-instance-actions"
            actions = self._get(path)["instanceActions"]
            return frozenset(
                each["request_id"] for each in actions if each["action"] == "swap_volume"
            )
        return frozenset()

    def _image_boots_uefi(self, image_id: str) -> bool | None:
        """For an older Nova, by Glance. None if the image is gone, or Glance does not tell."""
        with contextlib.suppress(CloudError), self._asking():
            path = f"/images/{quote(image_id, safe='')}"
            return boots_uefi(self._connection.image.get(path, raise_exc=True).json())
        return None


def _server(found: Any) -> Server:
    # Of a server in a cell that is down, Nova gives little but the id, with the status UNKNOWN.
    image = found.get("image") or {}
    volumes = found.get("os-extended-volumes:volumes_attached", ())
    return Server(
        id=found["id"],
        name=found.get("name", ""),
        project_id=found["tenant_id"],
        status=found["status"],
        is_powered_on=found.get("OS-EXT-STS:power_state") == _RUNNING,
        task_state=found.get("OS-EXT-STS:task_state"),
        is_locked=bool(found.get("locked")),
        host=found.get("OS-EXT-SRV-ATTR:host"),
        image_id=image.get("id"),
        volume_ids=tuple(volume["id"] for volume in volumes),
        uses_uefi=boots_uefi(image["properties"]) if "properties" in image else None,
        created_at=time_of(found.get("created")),
    )
