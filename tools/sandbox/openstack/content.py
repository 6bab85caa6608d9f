"""What a disk should hold, as the writes that made it, and checksums to compare it with Ceph's."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import rbd

from tools.sandbox.ceph import Ceph

MIB = 2**20
OBJECT_BYTES = 4 * MIB


@dataclass(frozen=True)
class Write:
    """A run of one byte, which is all that QEMU's monitor can write."""

    offset: int
    length: int
    byte: int

    @property
    def end(self) -> int:
        return self.offset + self.length


def render(writes: Sequence[Write], offset: int, length: int) -> bytes:
    """That part of an empty disk, after those writes."""
    data = bytearray(length)
    for write in writes:
        start, end = max(write.offset - offset, 0), min(write.end - offset, length)
        if start < end:
            data[start:end] = bytes([write.byte]) * (end - start)
    return bytes(data)


def expected_checksum(writes: Sequence[Write]) -> str:
    extents = [(write.offset, write.length) for write in writes]
    return _checksum(extents, lambda offset: render(writes, offset, OBJECT_BYTES))


def checksum(ceph: Ceph, pool: str, name: str, snapshot: str | None = None) -> str:
    """Of an RBD image, with what it inherits. It takes no lock, so a guest may have it open."""
    extents: list[tuple[int, int]] = []
    with (
        ceph.client.open_ioctx(pool) as ioctx,
        rbd.Image(ioctx, name, snapshot, read_only=True) as image,
    ):
        image.diff_iterate(0, image.size(), None, lambda *extent: extents.append(extent[:2]))
        return _checksum(extents, lambda offset: image.read(offset, OBJECT_BYTES))


def _checksum(extents: Iterable[tuple[int, int]], read: Callable[[int], bytes]) -> str:
    """Of the data and where it lies. Zeros do not count, since a copy may add or drop them."""
    starts = {
        start
        for offset, length in extents
        for start in range(offset - offset % OBJECT_BYTES, offset + length, OBJECT_BYTES)
    }
    digest = hashlib.sha256()
    for start in sorted(starts):
        if data := read(start).rstrip(b"\0"):
            digest.update(b"%d %d " % (start, len(data)))
            digest.update(data)
    return digest.hexdigest()
