"""The images of one pool in the order of their ids, with running totals, in little memory."""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sortedcontainers import SortedList

from capacity_reporter.model.census import Place
from capacity_reporter.model.count import PoolCount

_PLACES = list(Place)
# The size and the data pool, each -1 for none, and the place. The name follows.
_FIELDS = struct.Struct("<qqB")


class Known(NamedTuple):
    name: str
    place: Place
    # None while its header cannot be read.
    size_bytes: int | None
    data_pool_id: int | None

    @property
    def is_counted(self) -> bool:
        return self.size_bytes is not None and self.place is not Place.MIGRATION_SOURCE


def key_of(namespace: str, image_id: str) -> str:
    """Keys sort as Ceph lists the ids, one namespace after another."""
    return f"{namespace}\0{image_id}"


def parts_of(key: str) -> tuple[str, str]:
    namespace, _, image_id = key.partition("\0")
    return namespace, image_id


def end_of(namespace: str) -> str:
    """Sorts after every key of the namespace."""
    return f"{namespace}\1"


class ImageTable:
    """Holds one pool's images in the order of their ids, with running totals.

    An image is one `bytes`: half the memory of an object, and no work for the collector.
    """

    def __init__(self, pool_id: int, count_trash: bool) -> None:
        self._pool_id, self._count_trash = pool_id, count_trash
        self._records: dict[str, bytes] = {}
        self._order = SortedList()
        self._image_count = self._provisioned = self._trash = 0
        self._committed: Counter[int] = Counter()
        self._unlisted: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._records)

    def get(self, key: str) -> Known | None:
        record = self._records.get(key)
        return None if record is None else _unpack(record)

    def is_listed_as(self, key: str, name: str, place: Place) -> bool:
        """Quicker than `get`, for a listing that mostly repeats what is known."""
        record = self._records.get(key, b"")
        return record[_FIELDS.size - 1 :] == _PLACE_BYTES[place] + name.encode()

    def put(self, images: Mapping[str, Known]) -> None:
        new = []
        for key, image in images.items():
            if (old := self._records.get(key)) is None:
                new.append(key)
            else:
                self._tally(key, _unpack(old), -1)
            self._records[key] = _pack(image)
            self._tally(key, image, 1)
        self._order.update(new)

    def pop(self, key: str) -> Known:
        image = _unpack(self._records.pop(key))
        self._order.remove(key)
        self._tally(key, image, -1)
        return image

    def items(self) -> Iterator[tuple[str, Known]]:
        """Of a copy, so another thread may change the table meanwhile."""
        return ((key, _unpack(record)) for key, record in self._records.copy().items())

    def spread(self, count: int) -> list[tuple[str, Known]]:
        """At most that many, evenly apart."""
        keys = self._order[:: -(-len(self) // count) or 1]
        return [(key, _unpack(self._records[key])) for key in keys]

    def keys_after(self, after: str, until: str | None = None) -> Iterator[str]:
        """`until` is included."""
        keys: Iterator[str] = self._order.irange(after, until, inclusive=(False, True))
        return keys

    def count_in(self, namespace: str) -> int:
        start = self._order.bisect_left(key_of(namespace, ""))
        return int(self._order.bisect_left(end_of(namespace)) - start)

    def has_trash_in(self, namespace: str) -> bool:
        """Of any kind, counted or not."""
        return bool(self._unlisted.get(namespace))

    def id_near(self, namespace: str, image_id: str, places: int) -> str | None:
        """The id that many places after one, or before it. None past the namespace's ends."""
        position = self._order.bisect_right(key_of(namespace, image_id)) - 1 + places
        if not 0 <= position < len(self._order):
            return None
        found_namespace, found_id = parts_of(self._order[position])
        return found_id if found_namespace == namespace else None

    def totals(self) -> PoolCount:
        committed = dict(+self._committed)
        return PoolCount(self._image_count, self._provisioned, self._trash, committed)

    def _tally(self, key: str, image: Known, sign: int) -> None:
        _, place, size, data_pool_id = image
        if place is not Place.LISTED:
            self._unlisted[parts_of(key)[0]] += sign
        if size is None or place is Place.MIGRATION_SOURCE:
            return
        if place is Place.LISTED:
            self._image_count += sign
            self._provisioned += sign * size
        else:
            self._trash += sign * size
        if place is Place.LISTED or self._count_trash:
            self._committed[self._pool_id if data_pool_id is None else data_pool_id] += sign * size


_PLACE_BYTES = {place: bytes([number]) for number, place in enumerate(_PLACES)}


def _pack(image: Known) -> bytes:
    name, place, size, pool = image
    fields = (-1 if size is None else size, -1 if pool is None else pool, _PLACES.index(place))
    return _FIELDS.pack(*fields) + name.encode()


def _unpack(record: bytes) -> Known:
    size, pool, place = _FIELDS.unpack_from(record)
    name = record[_FIELDS.size :].decode()
    return Known(name, _PLACES[place], None if size < 0 else size, None if pool < 0 else pool)
