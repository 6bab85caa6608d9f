"""What an image has written, and what it is tied to, from its header and its object map.

As in `pool_reader`, no image is locked or watched.
"""

import contextlib
import errno
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import rbd

from capacity_reporter.model.description import Description
from capacity_reporter.watch.driver import OpenedImage
from capacity_reporter_rbd import omap
from capacity_reporter_rbd.header import description, object_map_length

# Headers, and as many maps.
_IN_FLIGHT = 64
# These concern the pool or the session. Any other error is the fault of one image.
_POOL_ERRORS = (errno.ETIMEDOUT, errno.EPERM, errno.EACCES, errno.ESHUTDOWN, errno.EBADF)


def describe(ioctx: Any, image_ids: Sequence[str]) -> Iterator[Description | None]:
    """Yield each image's description, or None if it is gone, damaged or of format 1.

    The maps of earlier images are read while the headers of later ones are on their way.
    """
    mirrored = omap.look_up(ioctx, "rbd_mirroring", "image_", image_ids)
    trashed = omap.look_up(ioctx, "rbd_trash", "id_", image_ids)
    names = (f"rbd_header.{image_id}" for image_id in image_ids)
    in_flight: deque[_Image] = deque()
    try:
        with contextlib.closing(omap.read_whole(ioctx, names, _IN_FLIGHT)) as headers:
            for image_id, header in zip(image_ids, headers, strict=True):
                if len(in_flight) >= _IN_FLIGHT:
                    yield in_flight.popleft().description()
                if isinstance(header, int):
                    raise_for_the_pool(header)
                # An image that is gone, damaged or of format 1 gives no values.
                values = {} if isinstance(header, int) else header
                in_flight.append(
                    _Image(ioctx, image_id, values, image_id in mirrored, trashed.get(image_id))
                )
        while in_flight:
            yield in_flight.popleft().description()
    finally:
        for image in in_flight:
            image.wait()


def open_image(ioctx: Any, name: str) -> OpenedImage | None:
    """Look at an image through librbd, or return None if there is none of that name.

    Opened read-only, an image is not watched, so this cannot hinder its removal.
    """
    try:
        with rbd.Image(ioctx, name, read_only=True) as image:
            snapshots = tuple(snapshot["name"] for snapshot in image.list_snaps())
            return OpenedImage(image.size(), snapshots, any(image.watchers_list()))
    except rbd.ImageNotFound:
        return None


def count_watchers(ioctx: Any, name: str) -> int | None:
    try:
        with rbd.Image(ioctx, name, read_only=True) as image:
            return len(list(image.watchers_list()))
    except rbd.ImageNotFound:
        return None


class _Image:
    """A header that has been read, and the read of its object map."""

    def __init__(
        self,
        ioctx: Any,
        image_id: str,
        header: omap.Values,
        is_mirrored: bool,
        trashed: bytes | None,
    ) -> None:
        self._header, self._is_mirrored, self._trashed = header, is_mirrored, trashed
        maps: list[bytes] = []
        self._maps, self._map_read = maps, None
        if length := object_map_length(header):
            name = f"rbd_object_map.{image_id}"
            self._map_read = ioctx.aio_read(name, length, 0, lambda _, data: maps.append(data))

    def wait(self) -> int:
        """The map's length, or a negative errno. No read may be dropped before it has ended."""
        if not self._map_read:
            return 0
        self._map_read.wait_for_complete_and_cb()
        return int(self._map_read.get_return_value())

    def description(self) -> Description | None:
        length = self.wait()
        raise_for_the_pool(-length)
        # For an empty object, the bindings hand over a whole buffer that nothing was read into.
        object_map = self._maps[0] if length > 0 else None
        try:
            return description(self._header, object_map, self._is_mirrored, self._trashed)
        except (LookupError, struct.error):
            return None


def raise_for_the_pool(number: int) -> None:
    if number in _POOL_ERRORS:
        raise omap.error_for(number)
