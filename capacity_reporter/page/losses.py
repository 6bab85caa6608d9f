"""The worst failure domain to lose, said once for all pools that fare alike.

It is kept for older callers. It knows only the rules, and the page no longer uses it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from capacity_reporter.disks.topology import Topology
from capacity_reporter.planning.what_if import worst_losses
from capacity_reporter.report import Report
from capacity_reporter.usage import ClusterUsage, committed_by_pool, finite


@dataclass(frozen=True)
class SharedLoss:
    domain: str
    type: str
    pools: tuple[str, ...]
    # The `storage_ratio`. None with no usable capacity, or if none of the pools was counted.
    ratio_now: float | None
    ratio_after: float | None
    fullest_osd_use: float | None
    recoverable: bool


def shared_losses(report: Report, topology: Topology) -> Iterator[SharedLoss]:
    layout, losses = report.layout, worst_losses(report, topology)
    cluster = ClusterUsage(layout, committed_by_pool(report.counts.values()))
    alike = defaultdict(list)
    for pool_id, loss in losses.items():
        alike[layout.groups_of[pool_id], loss.domain, loss.after.recoverable].append(pool_id)
    for ids in alike.values():
        pools, loss = [layout.pools_by_id[id_] for id_ in ids], losses[ids[0]]
        is_counted = not report.counts.keys().isdisjoint(ids)
        yield SharedLoss(
            domain=loss.domain,
            type=loss.type,
            pools=tuple(pool.name for pool in pools),
            ratio_now=finite(cluster.of(pools[0]).storage_ratio) if is_counted else None,
            ratio_after=loss.after.storage_ratio if is_counted else None,
            fullest_osd_use=loss.after.fullest_osd_use,
            recoverable=loss.after.recoverable,
        )
