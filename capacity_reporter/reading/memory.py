"""Reading a cloud again and again, at about one request for each image instead of three.

A write to a new object, a resize and a first snapshot all change an image's object map. So each
walk reads the maps, and a header only if its map has changed, it has no map, or its turn has come.
"""

import contextlib
import functools
import itertools
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.closeup import Closeup
from capacity_reporter.model.description import Description
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.object_map import ObjectMap, Objects, SnapshotUse
from capacity_reporter.reading.new_objects import NewObjects, full_parts
from capacity_reporter.settings import Login
from capacity_reporter.watch import driver
from capacity_reporter.watch.details import Sessions, read_descriptions, read_snapshot_use
from capacity_reporter.watch.driver import Header, PoolReader, Session, Unreadable

# Each header is read again after so many walks at most, for what no map shows.
_WALKS_FOR_ALL = 12
_IMAGES_AT_ONCE = 1024
# For an image that is not known yet. That is the map of 1 TiB, with the usual objects.
_FIRST_MAP_BYTES = 2**16 + 1024


@dataclass(slots=True)
class _Known:
    header: Header | None = None
    # Compressed, as the last walk read it.
    object_map: bytes | None = None
    place: Place | None = None
    # Whether the rest may be out of date.
    is_stale: bool = True
    description: Description | None = None
    use: SnapshotUse | None = None
    # The map that goes with the description, and when the two were last known to hold.
    described_map: bytes | None = None
    held_at: float | None = None

    @property
    def objects(self) -> Objects | None:
        found = self.description
        return Objects.of(found.size_bytes, found.object_bytes) if found else None

    def existing(self) -> int | None:
        data, objects = self.described_map and zlib.decompress(self.described_map), self.objects
        found = ObjectMap.decode(data, objects) if objects else None
        return found.existing if found else None


class Memory:
    def __init__(self) -> None:
        # By fsid, pool id and namespace, and then by image id.
        self._known: dict[tuple[str, int, str], dict[str, _Known]] = {}
        self._sessions: dict[Login, Session] = {}
        self._walk_count, self._is_walking, self._has_described = 0, False, False
        # For the images that the last `descriptions` found changed.
        self.closeups: dict[ImageRecord, Closeup] = {}

    def connect(self, login: Login, timeout: float) -> Session:
        """Each login is kept from one reading to the next."""
        if login not in self._sessions:
            self._sessions[login] = cast(Session, _Session(driver.load()(login, timeout), self))
        return self._sessions[login]

    @contextlib.contextmanager
    def walking(self) -> Iterator[None]:
        """Only a walk is answered from memory. A self-test or a recheck asks Ceph."""
        self._is_walking = True
        try:
            yield
        finally:
            self._walk_count, self._is_walking = self._walk_count + 1, False

    def doubt_all(self) -> None:
        """Make the next reading as exact as a first one."""
        for known in self._known.values():
            for each in known.values():
                each.header, each.is_stale = None, True

    def descriptions(
        self, sessions: Sessions, images: Sequence[ImageRecord]
    ) -> dict[ImageRecord, Description | None]:
        """As `read_descriptions`, for all the images of the last walk."""
        own = self._keep_only(images)
        stale = iter(
            [i for i, known in own.items() if known.is_stale or known.place is not i.place]
        )
        seconds, new = dict[ImageRecord, float](), dict[ImageRecord, NewObjects]()
        while batch := list(itertools.islice(stale, _IMAGES_AT_ONCE)):
            found, now = read_descriptions(sessions, batch), time.monotonic()
            with_snapshots = (image for image, each in found.items() if each and each.snapshots)
            uses = read_snapshot_use(sessions, with_snapshots)
            for image, description in found.items():
                known = own[image]
                has_changed = self._has_described and known.object_map != known.described_map
                before = (known.existing() if known.held_at else 0) if has_changed else None
                if has_changed and known.held_at:
                    seconds[image] = now - known.held_at
                known.description, known.use = description, uses.get(image)
                known.described_map, known.held_at = known.object_map, now
                known.place, known.is_stale = image.place, description is None
                if before is not None and (after := known.existing()) and known.objects:
                    new[image] = NewObjects(known.objects, after & ~before)
        parts, self._has_described = full_parts(sessions, new), True
        self.closeups = {i: Closeup(seconds.get(i), parts.get(i)) for i in {*seconds, *parts}}
        return {image: known.description for image, known in own.items()}

    def snapshot_use(self, images: Iterable[ImageRecord]) -> dict[ImageRecord, SnapshotUse | None]:
        return {i: self._known[i.fsid, i.pool_id, i.namespace][i.id].use for i in images}

    def _keep_only(self, images: Sequence[ImageRecord]) -> dict[ImageRecord, _Known]:
        """A pool that could not be walked keeps what is known of it."""
        own, kept = {}, dict[tuple[str, int, str], dict[str, _Known]]()
        for image in images:
            where = image.fsid, image.pool_id, image.namespace
            own[image] = self._known.get(where, {}).get(image.id) or _Known()
            kept.setdefault(where, {})[image.id] = own[image]
        self._known |= kept
        return own

    def headers(
        self,
        session: Session,
        reader: PoolReader,
        pool_id: int,
        namespace: str,
        ids: Sequence[str],
        in_flight: int,
    ) -> Iterator[Header | Unreadable]:
        if not self._is_walking:
            yield from reader.headers(namespace, ids, in_flight)
            return
        by_id = self._known.setdefault((session.fsid, pool_id, namespace), {})
        for start in range(0, len(ids), _IMAGES_AT_ONCE):
            own = {i: by_id.setdefault(i, _Known()) for i in ids[start : start + _IMAGES_AT_ONCE]}
            lengths = {
                i: o.map_length if (o := k.objects) else _FIRST_MAP_BYTES for i, k in own.items()
            }
            maps, now = session.object_maps(pool_id, namespace, lengths), time.monotonic()
            for (id_, known), data in zip(own.items(), maps, strict=True):
                self._note(id_, known, data, now)
            due = [id_ for id_, known in own.items() if known.is_stale]
            read = dict(zip(due, reader.headers(namespace, due, in_flight), strict=True))
            for id_, known in own.items():
                header = read.get(id_) or known.header
                known.header = None if isinstance(header, Unreadable) else header
                yield cast(Header | Unreadable, header)

    def _note(self, id_: str, known: _Known, data: bytes | None, now: float) -> None:
        known.object_map = data and zlib.compress(data, 1)
        is_same = data is not None and known.object_map == known.described_map
        if is_same and not known.is_stale:
            known.held_at = now
        is_due = (zlib.crc32(id_.encode()) + self._walk_count) % _WALKS_FOR_ALL == 0
        known.is_stale |= not is_same or is_due or not known.header


class _Session:
    def __init__(self, session: Session, memory: Memory) -> None:
        self._session, self._memory = session, memory

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def read_layout(self, fresh: bool = False) -> Layout:
        """What a session keeps between two reads is meant for reads a few seconds apart."""
        return self._session.read_layout(fresh=True)

    @contextlib.contextmanager
    def open_pool(self, pool_id: int) -> Iterator["_Reader"]:
        with self._session.open_pool(pool_id) as reader:
            yield _Reader(
                reader, functools.partial(self._memory.headers, self._session, reader, pool_id)
            )


class _Reader:
    def __init__(
        self, reader: PoolReader, headers: Callable[..., Iterator[Header | Unreadable]]
    ) -> None:
        self._reader, self.headers = reader, headers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)
