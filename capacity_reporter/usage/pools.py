"""Each pool's numbers under their public names: the rows of `scan`, and the metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from capacity_reporter.model.census import PoolKey, Snapshot, Walk
from capacity_reporter.model.report import Report
from capacity_reporter.settings import Settings
from capacity_reporter.text import some_of
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.problems import Problems
from capacity_reporter.usage.ratios import ClusterUsage, committed_by_pool

# Each of these is null for a pool that could not be read: a failed read is never a zero.
_NEEDS_COUNT = (
    "image_count",
    "provisioned_bytes",
    "trash_bytes",
    "committed_bytes",
    "own_ratio",
    "storage_ratio",
    "virtual_usage_ratio",
    "limiting_osd",
    "limited_by",
    "over_allowed_ratio",
    "available_bytes",
)


def _allowed_ratios(report: Report) -> dict[str, float]:
    """By pool: the lowest numeric max_over_subscription_ratio of the backends that fill it."""
    allowed: dict[str, float] = {}
    for route in report.routes:
        if (ratio := route.allowed_ratio) is not None:
            allowed[route.data_pool] = min(ratio, allowed.get(route.data_pool, ratio))
    return allowed


def pool_summaries(
    report: Report,
    *,
    target_ratio: float = 1.0,
    walks: Mapping[PoolKey, Walk] | None = None,
    now: float | None = None,
    max_age: float = Settings.max_report_age,
) -> Iterator[dict[str, Any]]:
    """Yield the numbers of each pool that may hold images, for the commands and the metrics.

    `docs/numbers.md` defines the keys, and `api.pools` gives the same rows with types. The order of
    the keys is that of the CSV columns, so new ones go last.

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
        summary = {
            "name": pool.name,
            "id": pool.id,
            "fsid": layout.fsid,
            "image_count": count and count.image_count,
            "provisioned_bytes": count and count.provisioned_bytes,
            "trash_bytes": count and count.trash_bytes,
            "committed_bytes": usage.committed_bytes,
            "stored_bytes": pool.stored_bytes,
            "raw_used_bytes": pool.raw_used_bytes,
            "quota_bytes": pool.quota_bytes or None,
            "room_bytes": round(usage.room_bytes),
            "overhead": pool.overhead,
            "osd_count": sum(layout.groups[i].osd_count for i in disks),
            **usage.ratios(),
            "limiting_osd": cluster.limiting_osd(usage),
            "limited_by": "quota" if usage.limited_by_quota else "osd",
            "shares_disks_with": [name for name in sharing[disks] if name != pool.name],
            "full": pool.full,
            "complete": not problems,
            "problems": problems,
            "scan_seconds": walk.first_seconds if walk else None,
            "max_avail_bytes": pool.max_avail_bytes,
            "allowed_ratio": allowed,
            "over_allowed_ratio": allowed is not None and usage.virtual_usage_ratio > allowed,
            "placement": pool.placement,
            "snapshot_bytes": pool.snapshot_bytes,
            "available_bytes": cluster.available_bytes(pool, target_ratio),
            "fullest_osd_use": fill.fullest_osd_use(pool),
            "quota_used_bytes": pool.quota_used_bytes,
            "writable_bytes": fill.writable_bytes(pool),
            "nearly_full": layout.is_nearly_full(pool),
        }
        yield summary if count else summary | dict.fromkeys(_NEEDS_COUNT)


def pool_names(snapshot: Snapshot) -> dict[PoolKey, str]:
    return {
        (fsid, pool.id): pool.name
        for fsid, report in snapshot.reports.items()
        for pool in report.layout.pools
    }


def placement_line(pools: Sequence[Mapping[str, Any]]) -> str:
    """Which of the two placements these summaries use."""
    measured, expected = (
        [pool["name"] for pool in pools if pool["placement"] == placement]
        for placement in ("measured", "expected")
    )
    if not expected:
        return "Placement is measured from the placement groups." if measured else ""
    if not measured:
        return "Placement is expected from the CRUSH rules, not measured."
    return f"Placement is measured, except for {some_of(expected)}: there it is expected."
