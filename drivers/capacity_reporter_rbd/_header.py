"""Decoding the keys of `rbd_header.<id>`, and an object map, as Ceph's cls_rbd writes them."""

import functools
import re
import struct
from collections.abc import Iterable, Iterator

from capacity_reporter.watch._description import Description, Parent, RbdSnapshot, SnapshotKind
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
# An object map starts with the length of its header, then a preamble and its number of objects.
_MAP_START = struct.Struct(f"<I{_PREAMBLE}xQ")
_MAX_MAP_HEADER = 1024
# librbd keeps no map for an image with more.
_MAX_OBJECTS = 256_000_000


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


def description(header: Values, object_map: bytes | None, is_mirrored: bool) -> Description:
    """Raises `LookupError` or `struct.error` for a damaged header."""
    features, flags = _number(header, "features"), _number(header, "flags")
    written = _written_bytes(header, object_map) if object_map else None
    has_fast_diff = bool(features & _FAST_DIFF) and not flags & _FAST_DIFF_INVALID
    settings = (
        (key.removeprefix(_CONF_PREFIX), value.decode(errors="replace"))
        for key, value in header.items()
        if key.startswith(_CONF_PREFIX) and value
    )
    return Description(
        size_bytes=struct.unpack("<Q", header["size"])[0],
        written_bytes=written,
        features=_feature_names(features, _number(header, "op_features")),
        has_valid_fast_diff=has_fast_diff and written is not None,
        object_bytes=1 << _number(header, "order"),
        parent=_parent(_Fields(header["parent"])) if "parent" in header else None,
        snapshots=tuple(
            _snapshot(_Fields(value))
            for key, value in header.items()
            if key.startswith(_SNAPSHOT_PREFIX)
        ),
        is_mirrored=is_mirrored,
        is_in_group="rbd_group_ref" in header,
        qos=qos_limits(settings),
        created_at=seconds(header.get("create_timestamp")),
        modified_at=seconds(header.get("modify_timestamp")),
    )


def qos_limits(settings: Iterable[tuple[str, str]]) -> dict[str, int]:
    """An image keeps a setting as it was typed, such as `10M`. Ceph reads that as ten million."""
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
    whole_objects, last_objects = _objects(header)
    count = whole_objects + len(last_objects)
    return _MAX_MAP_HEADER + count // 4 if count <= _MAX_OBJECTS else 0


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
    """An old cloud keeps the records that older releases of Ceph wrote."""
    id_, name, size = fields.number("Q"), fields.text(), fields.number("Q")
    if fields.oldest_version < 8:
        fields.number("Q")  # The image's features.
        if fields.version >= 2:
            fields.inner()  # Its parent.
    is_protected = fields.version >= 3 and fields.number("B") != 0
    if fields.version >= 4:
        fields.number("Q")  # Its flags.
    kind = fields.inner().number("I") if fields.version >= 5 else 0
    created_at = fields.number("I4x") if fields.version >= 6 else 0
    children = fields.number("I") if fields.version >= 7 else 0
    known = _SNAPSHOT_KINDS.get(kind, SnapshotKind.UNKNOWN)
    return RbdSnapshot(id_, name, size, known, created_at or None, is_protected, children)


def _objects(header: Values) -> tuple[int, list[int]]:
    """How many objects the image can fill, and the bytes that it can put in each later one."""
    object_bytes = 1 << _number(header, "order")
    unit, count = _number(header, "stripe_unit") or object_bytes, _number(header, "stripe_count")
    count = count or 1
    whole_sets, rest = divmod(_number(header, "size"), object_bytes * count)
    stripes, rest = divmod(rest, unit * count)
    last = (stripes * unit + min(unit, max(0, rest - n * unit)) for n in range(count))
    return whole_sets * count, list(filter(None, last))


def _written_bytes(header: Values, object_map: bytes) -> int | None:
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
