"""How full each set of shared disks is, and the warnings that `scan`, `check` and the page give."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.model.osd_use import osds_at, unpack_use
from capacity_reporter.model.report import Report
from capacity_reporter.text import disks_of_class, human_bytes, pools_named, sentence, some_of
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.ratios import ClusterUsage, committed_by_pool, finite

WHAT_TO_DO = "`capacity-reporter report` gives the steps, and docs/filling-up.md explains them."


@dataclass(frozen=True)
class SharedDisks:
    """The OSDs that some pools' rules choose, and the figures that those pools have in common."""

    fsid: str
    # Where the rules start in CRUSH, such as `default~ssd`.
    name: str
    osd_count: int
    pools: tuple[str, ...]
    # Other pools that use any of these OSDs, the largest first.
    others: tuple[str, ...]
    # Both None if there is no OSD.
    fullest_osd: int | None
    fullest_osd_use: float | None
    # That of the pool that has provisioned the most, if it had no quota.
    writable_bytes: int
    # None with no usable capacity, or if none of the pools was counted.
    storage_ratio: float | None
    limiting_osd: int | None


def shared_disks(report: Report) -> Iterator[SharedDisks]:
    """Every pool that may hold images is in exactly one."""
    layout = report.layout
    cluster, fill = ClusterUsage(layout, committed_by_pool(report.counts.values())), Fill(layout)
    by_disks = defaultdict(list)
    for pool in layout.pools:
        if pool.may_hold_images:
            by_disks[layout.groups_of[pool.id]].append(pool)
    for groups, pools in by_disks.items():
        usage = max(map(cluster.of, pools), key=lambda u: (u.committed_bytes, u.pool.stored_bytes))
        names = dict.fromkeys(pool.name for pool in pools)
        others = (
            pool
            for pool in layout.neighbours(usage.pool)
            if pool.name not in names and (pool.may_hold_images or pool.raw_used_bytes)
        )
        is_counted = any(pool.id in report.counts for pool in pools)
        yield SharedDisks(
            fsid=layout.fsid,
            name=" + ".join(usage.pool.takes),
            osd_count=sum(layout.groups[position].osd_count for position in groups),
            pools=tuple(names),
            others=tuple(p.name for p in sorted(others, key=lambda p: -p.raw_used_bytes)),
            fullest_osd=fill.fullest_osd(usage.pool),
            fullest_osd_use=fill.fullest_osd_use(usage.pool),
            writable_bytes=fill.writable_on_disks_bytes(usage.pool),
            storage_ratio=finite(usage.storage_ratio) if is_counted else None,
            limiting_osd=cluster.limiting_osd(usage),
        )


def device_classes_of(pools: Sequence[Pool]) -> tuple[str, ...]:
    in_takes = (take.partition("~")[2] for pool in pools for take in pool.takes)
    return tuple(sorted({*in_takes, *(c for pool in pools for c in pool.device_classes)} - {""}))


def disks_named(pools: Sequence[Pool]) -> str:
    """Such as `the SSDs (pools volumes, images, vms)`."""
    kinds = " and ".join(map(disks_of_class, device_classes_of(pools) or [None]))
    return f"the {kinds} ({_named(pools)})"


def warnings(layout: Layout, names: Collection[str] = ()) -> list[str]:
    """Why pools are nearly full, and what to do about it. Every such pool is in one at least.

    They cover the pools with these `names` or, with none, all that may hold images.
    """
    pools = [p for p in layout.pools if p.may_hold_images and (not names or p.name in names)]
    by_osds, by_quota, by_flag, by_tier = defaultdict(list), [], [], []
    nearly_full_osds = osds_at(layout.osd_use, layout.nearfull_ratio)
    for pool in filter(layout.is_nearly_full, pools):
        own_osds = (layout.table.osds[row] for row in layout.table.column(pool.id).reach)
        if osds := nearly_full_osds.intersection(own_osds):
            by_osds[osds].append(pool)
        if _quota_use(pool) >= layout.nearfull_ratio:
            by_quota.append(pool)
        elif tiers := [i for i in pool.cache_tiers if i in layout.nearly_full_pools]:
            by_tier.append(
                f"The cache tier {layout.pools_by_id[tiers[0]].name} of pool {pool.name} is full "
                "or nearly so, and a full tier stops all writes. Flush it, or give it more room."
            )
        elif not osds:
            by_flag.append(pool)
    found = [_of_disks(layout, osds, alike) for osds, alike in by_osds.items()]
    found += _full_first(by_quota, lambda pool: pool.full and _quota_use(pool) >= 1, _of_quotas)
    found += _full_first(by_flag, lambda pool: pool.full, _of_flags)
    found += by_tier
    if unknown := list(filter(_has_unknown_use, pools)):
        found.append(
            f"Ceph did not say how much of the quota of {_named(unknown)} is used. Check that "
            "`ceph pg dump pools` works with this key."
        )
    return found


def all_clears(report: Report) -> Iterator[str]:
    """The figures of each set of disks on which no pool is, or may be, nearly full."""
    layout = report.layout
    for disks in shared_disks(report):
        pools = [layout.pools_by_name[name] for name in disks.pools]
        in_doubt = any(layout.is_nearly_full(p) or _has_unknown_use(p) for p in pools)
        if in_doubt or disks.fullest_osd is None:
            continue
        line = (
            f"The fullest of {disks_named(pools)} is osd.{disks.fullest_osd}, at "
            f"{disks.fullest_osd_use:.0%}. {human_bytes(disks.writable_bytes)} can be written "
            "before a disk is nearly full."
        )
        if with_quota := [pool for pool in pools if pool.quota_bytes]:
            fullest = max(with_quota, key=_quota_use)
            line += f" The fullest quota is that of {fullest.name}, at {_quota_use(fullest):.0%}."
        yield line


def _has_unknown_use(pool: Pool) -> bool:
    return bool(pool.quota_bytes) and pool.quota_used_bytes is None


def _quota_use(pool: Pool) -> float:
    """That of the fuller of its two quotas."""
    of_bytes = pool.counted_bytes / pool.quota_bytes if pool.quota_bytes else 0
    return max(of_bytes, pool.objects / pool.quota_objects if pool.quota_objects else 0)


def _named(pools: Sequence[Pool]) -> str:
    return pools_named([pool.name for pool in pools])


def _full_first(
    pools: Sequence[Pool],
    is_full: Callable[[Pool], bool],
    describe: Callable[[Sequence[Pool], bool], str],
) -> Iterator[str]:
    for full in (True, False):
        if alike := [pool for pool in pools if is_full(pool) == full]:
            yield describe(alike, full)


def _of_disks(layout: Layout, osds: Collection[int], pools: Sequence[Pool]) -> str:
    use = unpack_use(layout.osd_use)
    fullest_first = sorted(osds, key=lambda osd: (-use[osd].ratio, osd))
    figures = some_of([f"osd.{osd} at {use[osd].ratio:.0%}" for osd in fullest_first])
    if all(pool.full for pool in pools) and use[fullest_first[0]].ratio >= layout.full_ratio:
        state, result = "full", "Ceph has stopped writes to them"
    else:
        state, result = "nearly full", f"Ceph stops writes at {layout.full_ratio:.0%}"
    return f"{sentence(disks_named(pools))} are {state}: {figures}. {result}. {WHAT_TO_DO}"


def _of_quotas(pools: Sequence[Pool], are_full: bool) -> str:
    result = "Ceph has stopped writes" if are_full else "Ceph stops writes at 100%"
    remedy = "Delete data, or raise the quota if the disks have room."
    if len(pools) > 1:
        fullest_first = sorted(pools, key=_quota_use, reverse=True)
        figures = some_of([f"{pool.name} at {_quota_use(pool):.0%}" for pool in fullest_first])
        state = "full" if are_full else "nearly full"
        return f"The quotas of {len(pools):,} pools are {state}: {figures}. {result}. {remedy}"
    [pool] = pools
    is_of_objects = pool.quota_objects and _quota_use(pool) == pool.objects / pool.quota_objects
    quota = f"{pool.quota_objects:,} objects" if is_of_objects else human_bytes(pool.quota_bytes)
    return (
        f"Pool {pool.name} {'is full: it ' * are_full}has used {_quota_use(pool):.0%} of its quota "
        f"of {quota}. {result}. {remedy}"
    )


def _of_flags(pools: Sequence[Pool], are_full: bool) -> str:
    state = "full, and has stopped writes" if are_full else "nearly full"
    return f"Ceph has marked {_named(pools)} {state}. See `ceph health detail` for the cause."
