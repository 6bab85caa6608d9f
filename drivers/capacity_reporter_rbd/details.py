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

from capacity_reporter.driver import Details, OpenedImage
from capacity_reporter_rbd import omap

_KEYS = ("size", "order", "features", "flags", "parent", "snap_seq", "stripe_unit", "stripe_count")
_SNAPSHOT_PREFIX = "snapshot_"
_MAX_SNAPSHOTS = 64
# Headers, and as many maps.
_IN_FLIGHT = 64
# These concern the pool or the session. Any other error is the fault of one image.
_POOL_ERRORS = (errno.ETIMEDOUT, errno.EPERM, errno.EACCES, errno.ESHUTDOWN, errno.EBADF)
# Ceph starts each structure with two bytes of version and four of length.
_PREAMBLE = 6
# An object map starts with the length of its header, then a preamble and its number of objects.
_MAP_START = struct.Struct(f"<I{_PREAMBLE}xQ")
_MAX_MAP_HEADER = 1024
# librbd keeps no map for an image with more.
_MAX_OBJECTS = 256_000_000


def read_details(ioctx: Any, image_ids: Sequence[str]) -> Iterator[Details | None]:
    """The maps of earlier images are read while the headers of later ones are on their way."""
    names = (f"rbd_header.{image_id}" for image_id in image_ids)
    in_flight: deque[_FurtherReads] = deque()
    try:
        with contextlib.closing(omap.read_keys(ioctx, names, _KEYS, _IN_FLIGHT)) as headers:
            for image_id, header in zip(image_ids, headers, strict=True):
                if len(in_flight) >= _IN_FLIGHT:
                    yield in_flight.popleft().details()
                if isinstance(header, int):
                    _raise_for_the_pool(header)
                # An image that is gone, damaged or of format 1 gives no values.
                values = {} if isinstance(header, int) else header
                in_flight.append(_FurtherReads(ioctx, image_id, values))
        while in_flight:
            yield in_flight.popleft().details()
    finally:
        for reads in in_flight:
            reads.wait()


def open_image(ioctx: Any, name: str) -> OpenedImage | None:
    """Opened read-only, an image is not watched, so this cannot hinder its removal."""
    try:
        with rbd.Image(ioctx, name, read_only=True) as image:
            snapshots = tuple(snapshot["name"] for snapshot in image.list_snaps())
            return OpenedImage(image.size(), snapshots, any(image.watchers_list()))
    except rbd.ImageNotFound:
        return None


class _FurtherReads:
    """An image's object map and its snapshots, if its header says that it may have them."""

    def __init__(self, ioctx: Any, image_id: str, header: omap.Values) -> None:
        self._header = header
        maps: list[bytes] = []
        self._maps = maps
        self._map_read = self._listing = None
        if _has_valid_map(header):
            name, length = (
                f"rbd_object_map.{image_id}",
                _MAX_MAP_HEADER + _object_count(header) // 4,
            )
            self._map_read = ioctx.aio_read(name, length, 0, lambda _, data: maps.append(data))
        # It stays 0 until the image's first snapshot.
        if _number(header, "snap_seq"):
            self._operation = operation = ioctx.create_read_op()
            self._snapshots, _ = ioctx.get_omap_vals(
                operation, "", _SNAPSHOT_PREFIX, _MAX_SNAPSHOTS
            )
            self._listing = ioctx.operate_aio_read_op(operation, f"rbd_header.{image_id}")

    def wait(self) -> list[int]:
        """Each read's errno, if positive. No read may be dropped before it has ended."""
        statuses = []
        for completion in filter(None, (self._map_read, self._listing)):
            completion.wait_for_complete_and_cb()
            statuses.append(-completion.get_return_value())
        if self._listing:
            # Iterating over the result of a read that timed out crashes the interpreter.
            self._header = {} if statuses[-1] > 0 else self._header | dict(self._snapshots)
            self._operation.release()
        return statuses

    def details(self) -> Details | None:
        for number in self.wait():
            _raise_for_the_pool(number)
        # For an empty object, the bindings hand over a whole buffer that nothing was read into.
        has_map = self._map_read and self._map_read.get_return_value() > 0
        try:
            return _details(self._header, self._maps[0] if has_map else None)
        except (LookupError, struct.error):
            return None


def _raise_for_the_pool(number: int) -> None:
    if number in _POOL_ERRORS:
        raise omap.error_for(number)


def _number(header: omap.Values, key: str) -> int:
    return int.from_bytes(header.get(key) or b"", "little")


def _has_valid_map(header: omap.Values) -> bool:
    return bool(
        _number(header, "features") & rbd.RBD_FEATURE_OBJECT_MAP
        and not _number(header, "flags") & rbd.RBD_FLAG_OBJECT_MAP_INVALID
        and _object_count(header) <= _MAX_OBJECTS
    )


def _object_count(header: omap.Values) -> int:
    whole_objects, last_objects = _objects(header)
    return whole_objects + len(last_objects)


def _objects(header: omap.Values) -> tuple[int, list[int]]:
    """How many objects the image can fill, and the bytes that it can put in each later one."""
    object_bytes = 1 << _number(header, "order")
    unit, count = _number(header, "stripe_unit") or object_bytes, _number(header, "stripe_count")
    count = count or 1
    whole_sets, rest = divmod(_number(header, "size"), object_bytes * count)
    stripes, rest = divmod(rest, unit * count)
    last = (stripes * unit + min(unit, max(0, rest - n * unit)) for n in range(count))
    return whole_sets * count, list(filter(None, last))


def _details(header: omap.Values, object_map: bytes | None) -> Details:
    return Details(
        size_bytes=struct.unpack("<Q", header["size"])[0],
        written_bytes=_written_bytes(header, object_map) if object_map else None,
        parent_overlap_bytes=_parent_overlap(header["parent"]) if "parent" in header else 0,
        # A snapshot's record holds its id, and then its name.
        snapshots=tuple(
            _string(value, _PREAMBLE + 8)[0].decode(errors="backslashreplace")
            for key, value in header.items()
            if key.startswith(_SNAPSHOT_PREFIX)
        ),
    )


def _written_bytes(header: omap.Values, object_map: bytes) -> int | None:
    """The map has two bits for each object, the highest first. Any value but 0 means it exists."""
    if len(object_map) < _MAP_START.size:
        return None
    header_length, mapped = _MAP_START.unpack_from(object_map)
    whole_objects, last_objects = _objects(header)
    count = whole_objects + len(last_objects)
    length = -(-count // 4)
    data = object_map[4 + header_length :][:length]
    if mapped < count or len(data) < length:
        return None
    pairs = int.from_bytes(data, "big") >> 2 * (4 * length - count)
    exists = (pairs | pairs >> 1) & int.from_bytes(b"\x55" * length, "big")
    whole = (exists >> 2 * len(last_objects)).bit_count() << _number(header, "order")
    return whole + sum(size for n, size in enumerate(reversed(last_objects)) if exists >> 2 * n & 1)


def _parent_overlap(parent: bytes) -> int:
    """The record holds a pool id, a namespace from version 2, an image id and a snapshot id."""
    has_namespace = parent[0] >= 2
    offset = _string(parent, _PREAMBLE + 8)[1]
    if has_namespace:
        offset = _string(parent, offset)[1]
    # From version 2 a flag comes first. It is 0 once the image is flattened.
    return int.from_bytes(parent[offset + 8 + has_namespace :][:8], "little")


def _string(data: bytes, offset: int) -> tuple[bytes, int]:
    """A 32-bit length and then the bytes; and where they end."""
    end = offset + 4 + struct.unpack_from("<I", data, offset)[0]
    return data[offset + 4 : end], end
