"""How full each OSD is, in the form that reports carry.

It changes every minute, so it is kept apart from `osd_table`, which a scheduler unpacks only when
data moves.
"""

import functools
import zlib
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec

from capacity_reporter.model.fields import Natural
from capacity_reporter.model.osd_table import MAX_UNPACKED_BYTES

_Size = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
# Ids, sizes and use, each in a list of its own, which compresses best.
_Packed = tuple[list[Natural], list[_Size], list[Natural]]


class OsdUse(NamedTuple):
    """SIZE and RAW USE of `ceph osd df`."""

    size_bytes: int
    used_bytes: int

    @property
    def ratio(self) -> float:
        return self.used_bytes / self.size_bytes


def pack_use(by_osd: Mapping[int, OsdUse]) -> bytes:
    sizes = [use.size_bytes for use in by_osd.values()]
    used = [use.used_bytes for use in by_osd.values()]
    return zlib.compress(msgspec.msgpack.encode((list(by_osd), sizes, used)))


@functools.lru_cache(maxsize=4)
def unpack_use(data: bytes) -> Mapping[int, OsdUse]:
    """By OSD id. Raises `ValueError` for damaged data. Cached, as reports repeat it."""
    if not data:
        return {}
    try:
        text = zlib.decompressobj().decompress(data, MAX_UNPACKED_BYTES)
        rows = zip(*msgspec.msgpack.decode(text, type=_Packed), strict=True)
        return {osd: OsdUse(size, used) for osd, size, used in rows}
    except (zlib.error, msgspec.MsgspecError, ValueError) as error:
        raise ValueError(f"its OSDs' use cannot be read: {error}") from None


@functools.lru_cache(maxsize=4)
def osds_at(data: bytes, ratio: float) -> frozenset[int]:
    """The ids of the OSDs that are at least that full."""
    return frozenset(osd for osd, use in unpack_use(data).items() if use.ratio >= ratio)
