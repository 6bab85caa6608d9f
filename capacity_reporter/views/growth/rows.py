"""The answer of `top`. The fields are the keys of its JSON."""

from dataclasses import dataclass
from datetime import datetime

from capacity_reporter.views.holdings.images import ImageRow


@dataclass(frozen=True, slots=True, kw_only=True)
class GrowingImage(ImageRow):
    # With its snapshots, before replication. Both are negative for one that has shrunk.
    grown_bytes: int
    growth_bytes_per_second: float
    # What its object maps have gained, which is the most that it can have grown by.
    mapped_bytes: int
    project_name: str | None
    server_name: str | None
    # The name of the set of disks that has its data.
    disks: str | None
    # The one that slows its writes, and the one that undoes that. Quoted for a POSIX shell.
    commands: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class GrowingProject:
    # Both None in the one row for the images that have no project.
    name: str | None
    project_id: str | None
    # Less what it has deleted.
    grown_bytes: int
    growth_bytes_per_second: float


@dataclass(frozen=True, kw_only=True)
class GrowingDisks:
    name: str
    fsid: str
    title: str
    fullest_osd_use: float | None
    # What Ceph has allocated to their pools, before replication.
    grown_bytes: int
    growth_bytes_per_second: float
    # What the images do not account for. It is negative if they show more.
    unexplained_bytes: int
    # At that pace. Both None if no OSD is filling.
    seconds_until_nearfull: int | None
    seconds_until_full: int | None


@dataclass(frozen=True, kw_only=True)
class Top:
    # Both have the fastest first, and leave out what has not changed.
    images: tuple[GrowingImage, ...]
    groups: tuple[GrowingProject, ...]
    disks: tuple[GrowingDisks, ...]
    since: datetime
    counted_at: datetime
    notes: tuple[str, ...]
    complete: bool
    problems: tuple[str, ...]
