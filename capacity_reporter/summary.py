"""Each pool's numbers under their public names: the rows of `scan`, and the metrics."""

from collections.abc import Iterator
from typing import Any

from capacity_reporter.report import Report
from capacity_reporter.usage import ClusterUsage, committed_by_pool, gaps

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
)


def pool_summaries(report: Report) -> Iterator[dict[str, Any]]:
    layout = report.layout
    cluster = ClusterUsage(layout, committed_by_pool(report.counts.values()))
    for pool in layout.pools:
        if not pool.may_hold_images:
            continue
        count, usage = report.counts.get(pool.id), cluster.of(pool)
        problems = gaps(layout, report.counts, pool)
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
            "osd_count": sum(layout.groups[i].osd_count for i in layout.groups_of[pool.id]),
            **usage.ratios(),
            "limiting_osd": cluster.limiting_osd(usage),
            "limited_by": "quota" if usage.limited_by_quota else "osd",
            "shares_disks_with": [p.name for p in layout.neighbours(pool) if p.may_hold_images],
            "full": pool.full,
            "complete": not problems,
            "problems": problems,
        }
        yield summary if count else summary | dict.fromkeys(_NEEDS_COUNT)
