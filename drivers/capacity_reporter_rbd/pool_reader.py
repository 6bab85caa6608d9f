"""RBD's own objects, read directly: no image is opened, locked or watched.

librbd's calls would not do. `trash_list` raises on the source of a live migration,
`pool_stats_get` skips namespaces and format 1, and a watcher makes `rbd rm` fail.
"""

import contextlib
import errno
import os
import struct
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import Any

import rados

from capacity_reporter.model.census import Place
from capacity_reporter.watch.driver import Entry, Header, Unreadable
from capacity_reporter_rbd import omap
from capacity_reporter_rbd.errors import translated

_DIRECTORY = "rbd_directory"
_TRASH = "rbd_trash"
_ID_PREFIX = "id_"
_NAMESPACE_PREFIX = "name_"
_TRASH_SOURCES = {2: Place.MIGRATION_SOURCE, 3: Place.REMOVING}
# A trash entry starts with a six-byte encoding header, then its source, then its name.
_TRASH_SOURCE_OFFSET = 6
# A format 1 image has no id. Its header object, whose name ends like this, stands for one.
_FORMAT_1_SUFFIX = ".rbd"
_FORMAT_1_SIZE_OFFSET = 80
# These concern the pool or the session. Any other error is the fault of one image.
_POOL_ERRORS = (errno.ETIMEDOUT, errno.EPERM, errno.EACCES, errno.ESHUTDOWN, errno.EBADF)
# The length and the version of an object that does not exist.
_ABSENT = (0, 0)
_NO_HEADER = Unreadable("has no header", is_gone=True)
_NO_SIZE = Unreadable("has no readable size", is_gone=False)


class RbdPoolReader:
    """Lists one pool's images and reads their sizes. `driver.PoolReader` describes each method."""

    def __init__(
        self,
        ioctx: Any,
        client_name: str,
        timeout: float,
        new_id_hints: Callable[[], list[str]] = list,
    ) -> None:
        self._ioctx = ioctx
        self.new_id_hints = new_id_hints
        # The namespace that `version` has just looked at, with the lengths and versions it found.
        self._stats: tuple[str, tuple[int, int], tuple[int, int]] | None = None
        self._client_name, self._timeout = client_name, timeout

    @contextlib.contextmanager
    def _within(self, namespace: str) -> Iterator[None]:
        with translated(self._client_name, "an OSD", self._timeout):
            self._ioctx.set_namespace(namespace)
            yield

    def namespaces(self) -> list[str]:
        with self._within(""):
            pages = omap.pages(self._ioctx, "rbd_namespace", _NAMESPACE_PREFIX)
            keys = dict.fromkeys(key for page in pages for key in page)
            return ["", *(key.removeprefix(_NAMESPACE_PREFIX) for key in keys)]

    def version(self, namespace: str) -> Hashable:
        with self._within(namespace):
            self._stats = namespace, self._stat(_DIRECTORY), self._stat(_TRASH)
        return self._stats[1:]

    def has_same_directory(self, namespace: str, version: Hashable) -> bool:
        with self._within(namespace):
            return isinstance(version, tuple) and self._stat(_DIRECTORY) == version[0]

    def _stat(self, name: str) -> tuple[int, int]:
        """An object's length and version."""
        try:
            return self._ioctx.stat(name)[0], self._ioctx.get_last_version()
        except rados.ObjectNotFound:
            return _ABSENT

    def entries(self, namespace: str) -> Generator[list[Entry], None, None]:
        return self.entries_between(namespace, "", None, omap.PAGE_SIZE)

    def entries_between(
        self, namespace: str, after: str, until: str | None, expected: int
    ) -> Generator[list[Entry], None, None]:
        keys = omap.Keys(_ID_PREFIX + after, until and _ID_PREFIX + until, expected)
        stats, self._stats = (
            self._stats if self._stats and self._stats[0] == namespace else None,
            None,
        )
        # librbd adds an image to its new place before it takes it from the old one. With the trash
        # read on both sides of the directory, no image is missed, whichever way it moves.
        with self._within(namespace):
            if not stats or stats[2] != _ABSENT:
                yield from self._trash(keys)
            # By id, not by name: a rename cannot carry an image across the page being read.
            for page in omap.pages(self._ioctx, _DIRECTORY, _ID_PREFIX, keys):
                yield [(key[3:], _text(name[4:]), Place.LISTED) for key, name in page.items()]
            length, _ = stats[1] if stats else self._stat(_DIRECTORY)
            yield [e for e in self._format_1_entries(length) if keys.holds(_ID_PREFIX + e[0])]
            yield from self._trash(keys)

    def _trash(self, keys: omap.Keys) -> Iterator[list[Entry]]:
        for page in omap.pages(self._ioctx, _TRASH, _ID_PREFIX, keys):
            yield [
                (
                    key.removeprefix(_ID_PREFIX),
                    _text(_sized_bytes(value, _TRASH_SOURCE_OFFSET + 1)[0]),
                    _TRASH_SOURCES.get(value[_TRASH_SOURCE_OFFSET], Place.TRASH),
                )
                for key, value in page.items()
            ]

    def _format_1_entries(self, length: int) -> list[Entry]:
        """These are in the directory's data: a header, a count, then names with empty values."""
        # The margin is for names that were added since the length was read.
        data = self._ioctx.read(_DIRECTORY, length + 2**16) if length else b""
        entries = []
        offset = _sized_bytes(data, 0)[1] + 4 if data else 0
        while offset < len(data):
            name, offset = _sized_bytes(data, offset)
            _, offset = _sized_bytes(data, offset)
            entries.append((_text(name) + _FORMAT_1_SUFFIX, _text(name), Place.LISTED))
        return entries

    def headers(
        self, namespace: str, image_ids: Sequence[str], reads_in_flight: int
    ) -> Iterator[Header | Unreadable]:
        objects = (f"rbd_header.{id_}" for id_ in image_ids if not id_.endswith(_FORMAT_1_SUFFIX))
        results = omap.read_keys(self._ioctx, objects, ("size", "data_pool_id"), reads_in_flight)
        with self._within(namespace), contextlib.closing(results):
            for image_id in image_ids:
                is_old = image_id.endswith(_FORMAT_1_SUFFIX)
                yield _header(self._format_1_values(image_id) if is_old else next(results))

    def _format_1_values(self, header_object: str) -> omap.Values | int:
        try:
            return {"size": self._ioctx.read(header_object, 8, _FORMAT_1_SIZE_OFFSET)}
        except rados.Error as error:
            return int(error.errno or errno.EIO)


def _header(values: omap.Values | int) -> Header | Unreadable:
    if isinstance(values, int):
        if values in _POOL_ERRORS:
            raise omap.error_for(values)
        if values == errno.ENOENT:
            return _NO_HEADER
        return Unreadable(f"cannot be read ({os.strerror(values)})", is_gone=False)
    try:
        size: int = struct.unpack("<q", values.get("size") or b"")[0]
        pool_id = struct.unpack("<q", values["data_pool_id"])[0] if len(values) > 1 else -1
    except (struct.error, TypeError):
        return _NO_SIZE
    return (size, None if pool_id < 0 else pool_id) if size >= 0 else _NO_SIZE


def _sized_bytes(data: bytes, offset: int) -> tuple[bytes, int]:
    """Ceph's encoding of a string, a 32-bit length and then the bytes; and where it ends."""
    start = offset + 4
    end = start + int.from_bytes(data[offset:start], "little")
    return data[start:end], end


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
