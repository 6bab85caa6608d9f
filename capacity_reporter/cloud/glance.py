"""The calls that we make to Glance. They only read."""

import contextlib
from typing import Any
from urllib.parse import quote, unquote

from keystoneauth1.exceptions import NotFound

from capacity_reporter.cloud import errors
from capacity_reporter.cloud.api import Api, time_of
from capacity_reporter.cloud.login import check_catalog
from capacity_reporter.exception import CloudError
from capacity_reporter.model.holdings import GlanceImage
from capacity_reporter.text import UUID

# Glance's own default is 25, and it lowers this to its api_limit_max.
_PAGE = 1000


class Glance(Api):
    _service = errors.ApiService("Glance", "image", "image list", "images")

    def __init__(self, connection: Any) -> None:
        with errors.translated(self._service):
            check_catalog(connection, self._service)
            super().__init__(connection.image)
            session = connection.session
            # To anyone else Glance lists only some images, with no error, and denies the rest.
            if "admin" not in map(str.lower, session.auth.get_access(session).role_names):
                raise CloudError(errors.NOT_ADMIN.replace("volumes", "images"))

    def images(self) -> list[GlanceImage]:
        """Those of all projects. Hidden ones and the community's are listed only on request."""
        with self._asking():
            listed = {
                found["id"]: found
                for hidden in (False, True)
                for found in self._list(
                    "/images", "images", visibility="all", os_hidden=hidden, limit=_PAGE
                )
            }
            return list(map(_image, listed.values()))

    def image(self, image_id: str) -> GlanceImage | None:
        with self._asking(), contextlib.suppress(NotFound):
            return _image(self._get(f"/images/{quote(image_id, safe='')}"))
        return None


def _image(found: Any) -> GlanceImage:
    urls = [found.get("direct_url") or "", *(each["url"] for each in found.get("locations", ()))]
    # As in rbd://FSID/POOL/NAME/SNAPSHOT.
    paths = (url.removeprefix("rbd://").split("/") for url in urls if url.startswith("rbd://"))
    names = {unquote(path[2]) for path in paths if len(path) == 4}
    # An image of a server that boots from a volume has no data, and only names snapshots.
    parts = [found.get(key) or "" for key in ("block_device_mapping", "kernel_id", "ramdisk_id")]
    parts += (url for url in urls if url.startswith("cinder://"))
    return GlanceImage(
        id=found["id"],
        name=found["name"] or "",
        project_id=found["owner"] or "",
        status=found["status"],
        created_at=time_of(found["created_at"]),
        is_protected=bool(found["protected"]),
        server_id=found.get("instance_uuid"),
        other_rbd_names=tuple(sorted(names - {found["id"]})),
        made_of=tuple(sorted(set(UUID.findall(str(parts).lower())))),
        store_count=max(len((found.get("stores") or "").split(",")), len(urls) - 1),
    )
