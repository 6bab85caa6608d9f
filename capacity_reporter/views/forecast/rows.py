"""The answer of `forecast`. The fields are the keys of its JSON."""

from dataclasses import dataclass
from datetime import date, datetime


@dataclass(frozen=True, kw_only=True)
class ProjectGrowth:
    name: str
    project_id: str
    provisioned_bytes: int
    # Of the images that have a valid object map.
    written_bytes: int


@dataclass(frozen=True, kw_only=True)
class LargestProject:
    """What happens if it writes all that it has provisioned, and nothing else changes."""

    name: str
    project_id: str
    provisioned_bytes: int
    unwritten_bytes: int
    fullest_osd_use: float | None
    fullest_osd_use_after_loss: float | None


@dataclass(frozen=True, kw_only=True)
class RatioWorking:
    """`safe_ratio` is `data_bytes` / `fill` / `capacity_bytes`."""

    # The worst loss that Ceph would backfill with the disks that full. None if there is none.
    loss: str | None
    # What the images may hold, so that no OSD is nearly full after that loss.
    data_bytes: int
    fill: float
    # How many old images gave the fill. None if it was given.
    old_image_count: int | None
    # What today's ratio divides by.
    capacity_bytes: int
    ratio_now: float


@dataclass(frozen=True, kw_only=True)
class DiskOrder:
    count: int
    device_class: str | None
    size_bytes: int


@dataclass(frozen=True, kw_only=True)
class Purchase:
    """The disks to buy. All are like some that these pools have now."""

    disks: tuple[DiskOrder, ...]
    # 0 if they go into today's hosts. `by_host` then says how many each gets.
    new_host_count: int
    by_host: dict[str, int]
    # For `what-if`: the hosts for `--add-host`, or else the OSDs for `--add-osd`.
    add_like: tuple[str, ...]
    # Both with the new disks, and with the growth.
    fullest_osd_use: float
    worst_loss: str | None
    fullest_osd_use_after_loss: float | None


@dataclass(frozen=True, kw_only=True)
class TrackRecord:
    """What the captures up to `said_on` would have foretold of today's `used_bytes`."""

    said_on: date
    likely_bytes: int
    at_most_bytes: int


@dataclass(frozen=True, kw_only=True)
class PromisedByQuotas:
    # What the projects that have a limit may still provision in the types that can come here.
    unspent_bytes: int
    # What can still be provisioned at the low end of the safe ratio. It is below 0 past that.
    room_bytes: int | None
    unlimited_projects: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    """A capture that the trend does without."""

    fsid: str
    taken_at: datetime
    why: str


@dataclass(frozen=True, kw_only=True)
class GrowthRow:
    """A date is that of the last capture for what has already happened.

    It is None if it is unknown, or more than ten years away.
    """

    name: str
    fsid: str
    # What Ceph counts against a quota. For disks, all pools' data as if it were the largest one's.
    used_bytes: int
    nearfull_bytes: int
    growth_bytes_a_month: int | None
    # `given`, `rough`, `steady`, `uneven` or `speeding_up`.
    pace: str | None
    # The one large delete that the trend leaves out.
    deleted_bytes: int | None
    nearfull_date: date | None
    nearfull_earliest: date | None
    nearfull_latest: date | None
    why_no_date: str | None
    counted_at: datetime
    # Those that the trend rests on: one a day at most.
    capture_count: int


@dataclass(frozen=True, kw_only=True)
class QuotaRow(GrowthRow):
    quota_bytes: int


@dataclass(frozen=True, kw_only=True)
class DisksRow(GrowthRow):
    pools: tuple[str, ...]
    fullest_osd_use: float | None
    # The worst that Ceph would backfill, as `what-if` names it.
    worst_loss: str | None
    remapped_by: str | None
    # From that much data on, recovery from that loss would not end.
    unrecoverable_bytes: int | None
    unrecoverable_date: date | None
    unrecoverable_earliest: date | None
    unrecoverable_latest: date | None
    months: int
    hosts_to_add: int | None
    hosts_to_add_if_balanced: int | None
    # One for each of `hosts_to_add`, and what is written by pool, for `what-if`.
    hosts_like: tuple[str, ...]
    written_by_then_bytes: dict[str, int]
    # Those that it would take even with no growth.
    hosts_needed_today: int | None
    why_no_hosts: str | None
    safe_ratio: float | None
    safe_ratio_working: RatioWorking | None
    why_no_safe_ratio: str | None
    largest_project: LargestProject | None
    # The most first, since `projects_since`. Empty without a login.
    projects: tuple[ProjectGrowth, ...]
    projects_since: date | None
    # False if that is only what they have created since then, for want of an earlier capture.
    projects_are_compared: bool
    # To last `months` or, with no trend, for today's data. None if none is needed or known.
    purchase: Purchase | None
    # The range of `safe_ratio`. Both are the same as it with a fill that was given.
    safe_ratio_low: float | None
    safe_ratio_high: float | None
    # None with under three months of history.
    track_record: TrackRecord | None
    # None unless Cinder's quotas were read.
    promised_by_quotas: PromisedByQuotas | None


@dataclass(frozen=True, kw_only=True)
class Forecast:
    disks: tuple[DisksRow, ...]
    quotas: tuple[QuotaRow, ...]
    # What limits the answer.
    notes: tuple[str, ...]
    complete: bool
    problems: tuple[str, ...]
    left_out: tuple[LeftOut, ...]
