"""Decoding the keys of `rbd_header.<id>`, and an entry of the trash, as cls_rbd writes them."""

import functools
import re
import struct
from collections.abc import Iterable, Iterator

from capacity_reporter.model.description import (
    Description,
    Parent,
    RbdSnapshot,
    SnapshotKind,
    Trashed,
)
from capacity_reporter.model.object_map import ObjectMap, Objects
from capacity_reporter_rbd.omap import Values

# By bit, from the lowest. Older bindings lack the constants for the later ones.
_FEATURES = (
    "layering",
    "striping",
    "exclusive-lock",
    "object-map",
    "fast-diff",
    "deep-flatten",
    "journaling",
    "data-pool",
    "operations",
    "migrating",
    "non-primary",
    "dirty-cache",
)
_OP_FEATURES = ("clone-parent", "clone-child", "group", "snap-trash")
_OBJECT_MAP, _FAST_DIFF = (1 << _FEATURES.index(name) for name in ("object-map", "fast-diff"))
_OBJECT_MAP_INVALID, _FAST_DIFF_INVALID = 1, 2
_SNAPSHOT_KINDS = dict(enumerate(SnapshotKind))
_SNAPSHOT_PREFIX = "snapshot_"
_CONF_PREFIX = "metadata_conf_"
_QOS_LIMIT = re.compile(r"rbd_qos_(read_|write_)?(iops|bps)_limit")
_SI_NUMBER = re.compile(r"([0-9]{1,20})([KMGT]?)")
# Ceph starts each structure with its version, the oldest version that can read it, and its length.
_PREAMBLE = 6
_TRASHED_BY_A_USER = 0


class _Fields:
    """One encoded structure, read field by field. Raises `struct.error` past its end."""

    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, _PREAMBLE
        self.version, self.oldest_version = struct.unpack_from("BB", data)

    def number(self, form: str) -> int:
        value: int = struct.unpack_from(f"<{form}", self._data, self._offset)[0]
        self._offset += struct.calcsize(f"<{form}")
        return value

    def text(self) -> str:
        return self._take(self.number("I")).decode(errors="backslashreplace")

    def inner(self) -> "_Fields":
        length = struct.unpack_from("<2xI", self._data, self._offset)[0]
        return _Fields(self._take(_PREAMBLE + length))

    def _take(self, length: int) -> bytes:
        self._offset += length
        return self._data[self._offset - length : self._offset]


def description(
    header: Values, object_map: bytes | None, is_mirrored: bool, trash_entry: bytes | None
) -> Description:
    """Decode an image's header and object map.

    Raises `LookupError` or `struct.error` for a damaged header.
    """
    found = ObjectMap.decode(object_map, objects(header))
    written = found.objects.bytes_in(found.existing) if found else None
    settings = (
        (key.removeprefix(_CONF_PREFIX), value.decode(errors="replace"))
        for key, value in header.items()
        if key.startswith(_CONF_PREFIX) and value
    )
    return Description(
        size_bytes=struct.unpack("<Q", header["size"])[0],
        written_bytes=written,
        features=_feature_names(_number(header, "features"), _number(header, "op_features")),
        has_valid_fast_diff=has_fast_diff(header) and written is not None,
        object_bytes=1 << _number(header, "order"),
        parent=_parent(_Fields(header["parent"])) if "parent" in header else None,
        snapshots=snapshots(header),
        is_mirrored=is_mirrored,
        is_in_group="rbd_group_ref" in header,
        qos=qos_limits(settings),
        created_at=seconds(header.get("create_timestamp")),
        modified_at=seconds(header.get("modify_timestamp")),
        trashed=_trashed(_Fields(trash_entry)) if trash_entry else None,
    )


def snapshots(header: Values) -> tuple[RbdSnapshot, ...]:
    found = (value for key, value in header.items() if key.startswith(_SNAPSHOT_PREFIX))
    return tuple(_snapshot(_Fields(value)) for value in found)


def has_fast_diff(header: Values) -> bool:
    is_invalid = _number(header, "flags") & (_OBJECT_MAP_INVALID | _FAST_DIFF_INVALID)
    return bool(_number(header, "features") & _FAST_DIFF) and not is_invalid


def objects(header: Values, size_bytes: int | None = None) -> Objects:
    """Those of the image, or of a snapshot of that size."""
    return Objects.of(
        _number(header, "size") if size_bytes is None else size_bytes,
        1 << _number(header, "order"),
        _number(header, "stripe_unit"),
        _number(header, "stripe_count"),
    )


def qos_limits(settings: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Pick the QoS limits out of some settings, as numbers.

    An image keeps a setting as it was typed, such as `10M`. Ceph reads that as ten million.
    """
    return {
        name: min(int(found[1]) * 1000 ** " KMGT".index(found[2] or " "), 2**63 - 1)
        for name, value in settings
        if _QOS_LIMIT.fullmatch(name) and (found := _SI_NUMBER.fullmatch(value))
    }


def seconds(timestamp: bytes | None) -> int | None:
    """Ceph's times have 32 bits of seconds since 1970, and then the nanoseconds."""
    return int.from_bytes((timestamp or b"")[:4], "little") or None


def object_map_length(header: Values) -> int:
    """How much of the image's object map to read: 0 if it has no valid one."""
    has_map = _number(header, "features") & _OBJECT_MAP
    if not has_map or _number(header, "flags") & _OBJECT_MAP_INVALID:
        return 0
    return objects(header).map_length


def _number(header: Values, key: str) -> int:
    return int.from_bytes(header.get(key) or b"", "little")


@functools.lru_cache(maxsize=256)
def _feature_names(features: int, op_features: int) -> tuple[str, ...]:
    def names(bits: int, known: tuple[str, ...]) -> Iterator[str]:
        for bit in range(bits.bit_length()):
            if bits >> bit & 1:
                yield known[bit] if bit < len(known) else f"bit-{bit}"

    return (*names(features, _FEATURES), *names(op_features, _OP_FEATURES))


def _parent(fields: _Fields) -> Parent | None:
    pool_id = fields.number("q")
    namespace = fields.text() if fields.version >= 2 else ""
    image_id, snapshot_id = fields.text(), fields.number("Q")
    # From version 2 a flag comes first. It is 0 once the image is flattened.
    overlap = fields.number("Q") if fields.version < 2 or fields.number("B") else 0
    return Parent(pool_id, namespace, image_id, snapshot_id, overlap) if pool_id >= 0 else None


def _snapshot(fields: _Fields) -> RbdSnapshot:
    """Decode a snapshot's record, in any of its versions.

    An old cloud keeps the records that older releases of Ceph wrote.
    """
    id_, name, size = fields.number("Q"), fields.text(), fields.number("Q")
    if fields.oldest_version < 8:
        fields.number("Q")  # The image's features.
        if fields.version >= 2:
            fields.inner()  # Its parent.
    is_protected = fields.version >= 3 and fields.number("B") != 0
    flags = fields.number("Q") if fields.version >= 4 else 0
    kind = fields.inner().number("I") if fields.version >= 5 else 0
    created_at = fields.number("I4x") if fields.version >= 6 else 0
    children = fields.number("I") if fields.version >= 7 else 0
    known = _SNAPSHOT_KINDS.get(kind, SnapshotKind.UNKNOWN)
    is_valid = not flags & (_OBJECT_MAP_INVALID | _FAST_DIFF_INVALID)
    return RbdSnapshot(id_, name, size, known, created_at or None, is_protected, children, is_valid)


def _trashed(fields: _Fields) -> Trashed:
    source = fields.number("B")
    fields.text()  # Its name.
    return Trashed(fields.number("I4x"), fields.number("I4x"), source == _TRASHED_BY_A_USER)
