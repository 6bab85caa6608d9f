"""What an image's header and object map say, and the settings of librbd that bear on a move."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from capacity_reporter.model.fields import Natural
from capacity_reporter.model.layout import OBJECT_BYTES


class SnapshotKind(enum.Enum):
    """The namespaces of `rbd snap ls --all`."""

    USER = "user"
    GROUP = "group"
    # Removed, but kept for a clone.
    TRASH = "trash"
    MIRROR = "mirror"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class RbdSnapshot:
    id: Natural
    name: str
    size_bytes: Natural
    kind: SnapshotKind = SnapshotKind.USER
    # Seconds since 1970.
    created_at: Natural | None = None
    is_protected: bool = False
    # Clones of format 2 only. Those of format 1 need the snapshot to be protected instead.
    child_count: Natural = 0
    # False if Ceph has marked its object map or its fast-diff as invalid.
    has_valid_map: bool = True


@dataclass(frozen=True, slots=True)
class Parent:
    """The snapshot that an image was cloned from."""

    pool_id: Natural
    namespace: str
    image_id: str
    snapshot_id: Natural
    # How far into the image the parent's data can show through. It is 0 once the image is
    # flattened, if its snapshots still need the parent.
    overlap_bytes: Natural


@dataclass(frozen=True, slots=True)
class Trashed:
    # Both in seconds since 1970.
    moved_at: Natural
    deferred_until: Natural
    # False for what Ceph put there and will take out itself, as rbd-mirror does.
    is_by_user: bool = True


@dataclass(frozen=True, slots=True)
class Description:
    size_bytes: Natural
    # Whole objects, without its snapshots and its parent. None without a valid object map.
    written_bytes: Natural | None
    # As `rbd info` names them, with its `op_features`.
    features: tuple[str, ...] = ()
    has_valid_fast_diff: bool = False
    object_bytes: Natural = OBJECT_BYTES
    parent: Parent | None = None
    # The oldest first.
    snapshots: tuple[RbdSnapshot, ...] = ()
    is_mirrored: bool = False
    is_in_group: bool = False
    # Its own `rbd_qos_*_limit` settings, which override its pool's. 0 is no limit.
    qos: Mapping[str, Natural] = field(default_factory=dict)
    # Seconds since 1970. librbd moves `modified_at` at most once a minute, and krbd never does.
    created_at: Natural | None = None
    modified_at: Natural | None = None
    trashed: Trashed | None = None

    @property
    def parent_overlap_bytes(self) -> int:
        return self.parent.overlap_bytes if self.parent else 0

    @property
    def most_written_bytes(self) -> int:
        return self.size_bytes if self.written_bytes is None else self.written_bytes

    @property
    def flat_bytes(self) -> int:
        """The most that a sparse copy writes. A clone becomes a full copy of its parent's data."""
        return min(self.size_bytes, self.most_written_bytes + self.parent_overlap_bytes)


@dataclass(frozen=True, slots=True)
class Clone:
    pool: str
    namespace: str
    name: str
    id: str


@dataclass(frozen=True, slots=True)
class Ties:
    """What uses an image, as librbd tells it."""

    name: str
    is_in_trash: bool = False
    # Whether a client has it open.
    is_watched: bool = False
    # By the id of each snapshot that was asked about. None if Ceph did not tell.
    clones: Mapping[Natural, tuple[Clone, ...] | None] = field(default_factory=dict)


class LibrbdReading(NamedTuple):
    """What the self-test compares of an image. None for what was not, or could not be, read."""

    size_bytes: int | None
    # The parent's id and the overlap, or nothing.
    parent: tuple[object, ...] | None = None
    # The id, name and size of each.
    snapshots: tuple[tuple[int, str, int], ...] | None = None
    written_bytes: int | None = None


@dataclass(frozen=True)
class PoolOptions:
    """librbd's settings for a pool, as our own client has them. Cinder's client may differ."""

    # `rbd_move_to_trash_on_remove`.
    removes_to_trash: bool = False
    qos: Mapping[str, Natural] = field(default_factory=dict)
