"""The views' rows as typed values, for `api`. A test holds each against the command's JSON."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolRow:
    """The counts and ratios are None for a pool that could not be read."""

    name: str
    id: int
    fsid: str
    image_count: int | None
    provisioned_bytes: int | None
    trash_bytes: int | None
    committed_bytes: int | None
    stored_bytes: int
    raw_used_bytes: int
    quota_bytes: int | None
    room_bytes: int
    overhead: float
    osd_count: int
    own_ratio: float | None
    storage_ratio: float | None
    virtual_usage_ratio: float | None
    limiting_osd: int | None
    limited_by: str | None
    shares_disks_with: tuple[str, ...]
    full: bool
    complete: bool
    problems: tuple[str, ...]
    scan_seconds: float | None
    max_avail_bytes: int
    allowed_ratio: float | None
    over_allowed_ratio: bool | None
    placement: str | None
    snapshot_bytes: int
    available_bytes: int | None
    fullest_osd_use: float | None
    quota_used_bytes: int | None
    writable_bytes: int
    nearly_full: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotRow:
    name: str
    # As `rbd du` has it, and what no other snapshot has, nor the image. None without fast-diff.
    written_bytes: int | None
    own_bytes: int | None
    owner_id: str | None
    owner_name: str | None
    status: str | None
    created_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageRow:
    pool: str
    namespace: str
    name: str
    size_bytes: int
    data_pool: str | None
    in_trash: bool
    fsid: str
    # None without a valid object map.
    written_bytes: int | None
    kind: str
    owner_id: str | None
    project_id: str | None
    created_at: datetime | None
    owner_name: str | None
    status: str | None
    counted_at: datetime
    snapshot_bytes: int | None
    snapshots: tuple[SnapshotRow, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupRow:
    # None in the one row for the images that are in no group.
    name: str | None
    image_count: int
    provisioned_bytes: int
    trash_bytes: int
    # None if an image has no valid object map.
    written_bytes: int | None
    written_at_least_bytes: int
    unmeasured_image_count: int
    snapshot_bytes: int | None
    snapshot_at_least_bytes: int
    trash_written_at_least_bytes: int
    counted_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class ProjectRow(GroupRow):
    project_id: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditRow:
    pool: str
    name: str
    size_bytes: int
    age_seconds: int | None
    volume_id: str | None
    volume_size_bytes: int | None
    project_id: str | None
    detail: str | None
    fsid: str
    # With its snapshots. None if it is missing, or has no valid object map.
    written_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Audit:
    orphans: tuple[AuditRow, ...]
    missing: tuple[AuditRow, ...]
    mismatched: tuple[AuditRow, ...]
    checked_volume_count: int
    busy_volume_count: int
    other_volume_count: int
    problems: tuple[str, ...]
    complete: bool
