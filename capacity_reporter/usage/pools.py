"""Each pool's numbers under their public names: the rows of `scan`, and the metrics."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from capacity_reporter.model.census import PoolKey, Walk
from capacity_reporter.model.report import Report
from capacity_reporter.settings import Settings
from capacity_reporter.text import some_of
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.problems import Problems
from capacity_reporter.usage.ratios import ClusterUsage, committed_by_pool

# Each of these is null for a pool that could not be read: a failed read is never a zero.
_UNCOUNTED: dict[str, Any] = dict.fromkeys(
    (
        *("committed_bytes", "own_ratio", "storage_ratio", "virtual_usage_ratio"),
        *("limiting_osd", "limited_by", "over_allowed_ratio", "available_bytes"),
    )
)


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolRow:
    """The counts and ratios are None for a pool that could not be read.

    `docs/numbers.md` defines the fields. Their order is that of the CSV, so new ones go last.
    """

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


def _allowed_ratios(report: Report) -> dict[str, float]:
    """By pool: the lowest numeric max_over_subscription_ratio of the backends that fill it."""
    allowed: dict[str, float] = {}
    for route in report.routes:
        if (ratio := route.allowed_ratio) is not None:
            allowed[route.data_pool] = min(ratio, allowed.get(route.data_pool, ratio))
    return allowed


def pool_rows_of(
    report: Report,
    *,
    target_ratio: float = 1.0,
    walks: Mapping[PoolKey, Walk] | None = None,
    now: float | None = None,
    max_age: float = Settings.max_report_age,
) -> Iterator[PoolRow]:
    """Yield the numbers of each pool that may hold images, for the commands and the metrics.

    With `now`, on the clock of the report's own times, a count older than `max_age` seconds leaves
    every pool incomplete, as it does in the scheduler.
    """
    layout, allowed_ratios = report.layout, _allowed_ratios(report)
    cluster = ClusterUsage(layout, committed_by_pool(report.counts.values()))
    fill, all_problems = Fill(layout), Problems(layout, report.counts)
    if now is not None:
        counts = ((id_, count, now - count.checked_at) for id_, count in report.counts.items())
        all_problems = Problems.at_age(layout, now - layout.read_at, counts, max_age)
    # Pools on the same OSDs have the same neighbours, so hundreds of them need one search.
    sharing: dict[frozenset[int], list[str]] = {}
    for pool in layout.pools:
        if not pool.may_hold_images:
            continue
        count, usage = report.counts.get(pool.id), cluster.of(pool)
        problems, disks = all_problems.of(pool), layout.groups_of[pool.id]
        if disks not in sharing:
            on_them = (p for p in layout.pools if not disks.isdisjoint(layout.groups_of[p.id]))
            sharing[disks] = [p.name for p in on_them if p.may_hold_images]
        walk = walks and walks.get((layout.fsid, pool.id))
        allowed = allowed_ratios.get(pool.name)
        row = PoolRow(
            name=pool.name,
            id=pool.id,
            fsid=layout.fsid,
            image_count=count.image_count if count else None,
            provisioned_bytes=count.provisioned_bytes if count else None,
            trash_bytes=count.trash_bytes if count else None,
            committed_bytes=usage.committed_bytes,
            stored_bytes=pool.stored_bytes,
            raw_used_bytes=pool.raw_used_bytes,
            quota_bytes=pool.quota_bytes or None,
            room_bytes=round(usage.room_bytes),
            overhead=pool.overhead,
            osd_count=sum(layout.groups[i].osd_count for i in disks),
            **usage.ratios(),
            limiting_osd=cluster.limiting_osd(usage),
            limited_by="quota" if usage.limited_by_quota else "osd",
            shares_disks_with=tuple(name for name in sharing[disks] if name != pool.name),
            full=pool.full,
            complete=not problems,
            problems=tuple(problems),
            scan_seconds=walk.first_seconds if walk else None,
            max_avail_bytes=pool.max_avail_bytes,
            allowed_ratio=allowed,
            over_allowed_ratio=allowed is not None and usage.virtual_usage_ratio > allowed,
            placement=pool.placement,
            snapshot_bytes=pool.snapshot_bytes,
            available_bytes=cluster.available_bytes(pool, target_ratio),
            fullest_osd_use=fill.fullest_osd_use(pool),
            quota_used_bytes=pool.quota_used_bytes,
            writable_bytes=fill.writable_bytes(pool),
            nearly_full=layout.is_nearly_full(pool),
        )
        yield row if count else replace(row, **_UNCOUNTED)


def placement_line(pools: Sequence[PoolRow]) -> str:
    """Which of the two placements these summaries use."""
    measured, expected = (
        [pool.name for pool in pools if pool.placement == placement]
        for placement in ("measured", "expected")
    )
    if not expected:
        return "Placement is measured from the placement groups." if measured else ""
    if not measured:
        return "Placement is expected from the CRUSH rules, not measured."
    return f"Placement is measured, except for {some_of(expected)}: there it is expected."
