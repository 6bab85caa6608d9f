"""Every pool's share of every OSD, in the form that reports carry and the arithmetic reads.

Shares are small whole numbers, mostly 0, 1 or 2. Compressed, those of 200 pools on 2,000 OSDs
take about 100 kB, and as one string they cost Cinder's serializer nothing.
"""

import bisect
import functools
import itertools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec

from capacity_reporter.model.fields import Amount, Natural

# About 20 times what 200 pools on 2,000 OSDs need.
MAX_UNPACKED_BYTES = 16 * 2**20


@dataclass(frozen=True, eq=False)
class Column:
    """How the pools that have this column spread over the rows."""

    # Every row that their rule can choose. Pools on the same OSDs hold the very same object.
    reach: tuple[int, ...]
    # The rows that get a share, in order, and each one's parts of the whole.
    rows: Sequence[int]
    parts: Sequence[float]
    whole: float

    def share_of(self, row: int) -> float:
        at = bisect.bisect_left(self.rows, row)
        return self.parts[at] / self.whole if self.rows[at : at + 1] == [row] else 0.0

    def add_to(self, loads: list[float], raw_bytes: float) -> None:
        each = raw_bytes / self.whole
        for row, parts in zip(self.rows, self.parts, strict=True):
            loads[row] += each * parts


NOWHERE = Column((), [], [], 1)


@dataclass(frozen=True, eq=False)
class Table:
    """A row is one OSD."""

    osds: Sequence[int]
    # The size x the full ratio, less the DB device and metadata.
    capacity_bytes: Sequence[float]
    # Each row's position in `Layout.groups`.
    groups: Sequence[int | None]
    # By pool id.
    columns: Mapping[int, Column]

    def column(self, pool_id: int) -> Column:
        return self.columns.get(pool_id, NOWHERE)


class PackedColumn(msgspec.Struct):
    pool_ids: list[Natural]
    # A position in `Packed.reaches`. There is one of `parts` for each row of that reach.
    reach: Natural
    parts: list[Natural]
    whole: Annotated[float, msgspec.Meta(ge=1, le=1e30)]


class Packed(msgspec.Struct):
    osds: list[Natural]
    capacity_bytes: list[Amount]
    groups: list[Natural | None]
    reaches: list[list[Natural]]
    columns: list[PackedColumn]


def pack(packed: Packed) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(packed))


@functools.lru_cache(maxsize=16)
def unpack(data: bytes) -> Table:
    """Raises `ValueError` for a damaged table. Cached, as reports repeat theirs for minutes."""
    try:
        text = zlib.decompressobj().decompress(data, MAX_UNPACKED_BYTES)
        packed = msgspec.msgpack.decode(text, type=Packed)
        reaches = [tuple(reach) for reach in packed.reaches]
        columns: dict[int, Column] = {}
        for each in packed.columns:
            reach = reaches[each.reach]
            if len(each.parts) != len(reach) or not any(each.parts):
                raise IndexError("a column does not fit its rows")
            rows, parts = itertools.compress(reach, each.parts), filter(None, each.parts)
            columns |= dict.fromkeys(each.pool_ids, Column(reach, [*rows], [*parts], each.whole))
    except (zlib.error, msgspec.MsgspecError, IndexError) as error:
        raise ValueError(f"its table of OSDs cannot be read: {error}") from None
    count = len(packed.osds)
    if not count == len(packed.capacity_bytes) == len(packed.groups) or any(
        reach and max(reach) >= count for reach in reaches
    ):
        raise ValueError("its table of OSDs names a row that it does not have")
    return Table(packed.osds, packed.capacity_bytes, packed.groups, columns)
