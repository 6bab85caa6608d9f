"""RBD's object maps, and what a series of them says about an image's snapshots.

An object has a new version after each snapshot that it was written after. A version lives from
one snapshot to a later one, or on into the image, and Ceph frees it when the last of those goes.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from capacity_reporter.model.description import RbdSnapshot, SnapshotKind
from capacity_reporter.model.fields import Natural

# A map starts with the length of its header, six bytes of versions, and its number of objects.
_START = struct.Struct("<I6xQ")
_MAX_HEADER_BYTES = 1024
# librbd keeps no map for an image with more.
_MAX_OBJECTS = 256_000_000
_WRITTEN, _BEING_REMOVED, _UNCHANGED = 1, 2, 3


def _table(*states: int) -> bytes:
    """Turns a byte of a map, which has two bits an object and the first highest, into a set."""
    return bytes(
        sum(1 << 2 * n for n in range(4) if byte >> 6 - 2 * n & 3 in states) for byte in range(256)
    )


_EXISTS, _CHANGED = _table(_WRITTEN, _BEING_REMOVED, _UNCHANGED), _table(_WRITTEN, _BEING_REMOVED)


class Objects(NamedTuple):
    """The objects of an image of one size. A set of them is a number, with bit 2n for object n."""

    object_bytes: int
    # How many the image can fill, and the bytes that it can put in each later one.
    whole: int
    last: tuple[int, ...]

    @classmethod
    def of(cls, size_bytes: int, object_bytes: int, unit: int = 0, count: int = 0) -> "Objects":
        """`unit` and `count` are those of the image's stripes, if it has any."""
        unit, count = unit or object_bytes, count or 1
        whole_sets, rest = divmod(size_bytes, object_bytes * count)
        stripes, rest = divmod(rest, unit * count)
        last = (stripes * unit + min(unit, max(0, rest - n * unit)) for n in range(count))
        return cls(object_bytes, whole_sets * count, tuple(filter(None, last)))

    @property
    def total(self) -> int:
        return self.whole + len(self.last)

    @property
    def map_length(self) -> int:
        """How much of the map to read. 0 if there can be none."""
        return _MAX_HEADER_BYTES + self.total // 4 if self.total <= _MAX_OBJECTS else 0

    def bytes_in(self, objects: int) -> int:
        last = objects >> 2 * self.whole
        whole_bytes = (objects.bit_count() - last.bit_count()) * self.object_bytes
        return whole_bytes + sum(size for n, size in enumerate(self.last) if last >> 2 * n & 1)


class ObjectMap(NamedTuple):
    objects: Objects
    states: bytes

    @classmethod
    def decode(cls, data: bytes | None, objects: Objects) -> "ObjectMap | None":
        """None if it is missing or cut short."""
        if not data or len(data) < _START.size:
            return None
        header_length, mapped = _START.unpack_from(data)
        length = -(-objects.total // 4)
        states = data[4 + header_length :][:length]
        return None if mapped < objects.total or len(states) < length else cls(objects, states)

    @property
    def existing(self) -> int:
        return self._select(_EXISTS)

    @property
    def changed(self) -> int:
        """Since the snapshot before. Only a valid fast-diff keeps track of that."""
        return self._select(_CHANGED)

    def _select(self, table: bytes) -> int:
        chosen = int.from_bytes(self.states.translate(table), "little")
        return chosen & (1 << 2 * self.objects.total) - 1


class Span(NamedTuple):
    """The data that is in each snapshot from one id to another, and nowhere else."""

    first_id: Natural
    last_id: Natural
    size_bytes: Natural


@dataclass(frozen=True, slots=True)
class SnapshotUse:
    """What the snapshots of one image hold, in whole objects."""

    # By id, what was written between the snapshot before and this one, as `rbd du` has it.
    written_bytes: Mapping[Natural, Natural]
    spans: tuple[Span, ...]

    @property
    def held_bytes(self) -> int:
        """What they hold that the image itself no longer has."""
        return sum(span.size_bytes for span in self.spans)

    @property
    def own_bytes(self) -> dict[int, int]:
        """By id, what each holds that neither the image nor another snapshot has."""
        alone = {first_id: size for first_id, last_id, size in self.spans if first_id == last_id}
        return dict.fromkeys(self.written_bytes, 0) | alone

    def freed_by(self, removed: Collection[int], first: Collection[int]) -> dict[int, int]:
        """By id, what each of these frees. What several share is freed by the last of them to go.

        Those that are also in `first` go before the others. Apart from that, the oldest go first.
        """
        freed, ids = dict.fromkeys(removed, 0), sorted(self.written_bytes)
        for first_id, last_id, size_bytes in self.spans:
            if first_id in freed and last_id in freed:
                holders = ids[bisect_left(ids, first_id) : bisect_right(ids, last_id)]
                if holders and all(id_ in freed for id_ in holders):
                    freed[max(holders, key=lambda id_: (id_ not in first, id_))] += size_bytes
        return freed


def snapshot_use(maps: Iterable[tuple[RbdSnapshot | None, ObjectMap]]) -> SnapshotUse:
    """From the map of each snapshot, oldest first, and then the image's own, which has None."""
    written, spans = {}, []
    # By the id of the snapshot in which they began, the versions that the last map had.
    living: dict[int, int] = {}
    last_id, last_objects, existed, unreported = 0, Objects(0, 0, ()), 0, 0
    for snapshot, found in maps:
        existing = found.existing
        kept = existing & existed & ~found.changed
        for first_id, versions in living.items():
            if ended := versions & ~kept:
                spans.append(Span(first_id, last_id, last_objects.bytes_in(ended)))
        if snapshot is None:
            break
        living = {id_: left for id_, versions in living.items() if (left := versions & kept)}
        living[snapshot.id] = existing & ~kept
        unreported = existing & (unreported | ~kept)
        written[snapshot.id] = found.objects.bytes_in(unreported)
        # `rbd du` passes over Ceph's own snapshots, and charges their data to the next.
        if snapshot.kind is SnapshotKind.USER:
            unreported = 0
        last_id, last_objects, existed = snapshot.id, found.objects, existing
    return SnapshotUse(written, tuple(spans))
