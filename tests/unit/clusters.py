"""Reports on clusters that are only described, for the tables and the page."""

from dataclasses import replace

from capacity_reporter.count import PoolCount
from capacity_reporter.report import Report, Route
from tools.generated_maps import Disk, PoolPlan, layout_of

GIB, TIB = 2**30, 2**40


def report_on(disks, pools, provisioned, written=None, allowed=None):
    """The last three are by pool name. A pool that `provisioned` lacks could not be counted."""
    layout = layout_of(disks, pools)
    stored = [(pool, int((written or {}).get(pool.name, 0))) for pool in layout.pools]
    pools = (replace(p, stored_bytes=n, raw_used_bytes=int(n * p.overhead)) for p, n in stored)
    counts = {
        pool.id: PoolCount(12_345, int(size), 0, {pool.id: int(size)})
        for pool in layout.pools
        if (size := provisioned.get(pool.name)) is not None
    }
    routes = (Route(f"h@{n}", n, n, allowed_ratio=ratio) for n, ratio in (allowed or {}).items())
    return Report(replace(layout, pools=tuple(pools)), counts, tuple(routes))


def with_ratios(ratios, allowed=None):
    """Pools with a quota of 1,000 GiB on one large disk. A ratio of None is not counted."""
    pools = [PoolPlan(name, {"all": 1}, quota_bytes=1000 * GIB) for name in ratios]
    provisioned = {name: ratio * 1000 * GIB for name, ratio in ratios.items() if ratio is not None}
    written = {name: min(size / 3, 700 * GIB) for name, size in provisioned.items()}
    return report_on([Disk(1000 * TIB, {"all": 1})], pools, provisioned, written, allowed)
