"""Reports on clusters that are only described, for the tables and the page."""

from dataclasses import replace
from datetime import datetime, timezone

from capacity_reporter.disks.placing import placed
from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.osd_use import OsdUse, pack_use
from capacity_reporter.model.report import Report, Route
from capacity_reporter.model.topology import Bucket, Osd, PoolRule, Step, Take, Topology
from capacity_reporter.survey.value import Configuration, Survey
from capacity_reporter.views.forecast.cluster import Options
from capacity_reporter.views.forecast.history import readings_of
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.overview import overview_of
from capacity_reporter.views.verdict.judge import Assessment
from tools.generated_maps import Disk, PoolPlan, layout_of

GIB, TIB = 2**30, 2**40


def report_on(disks, pools, provisioned, written=None, allowed=None):
    """The last three are by pool name. A pool that `provisioned` lacks could not be counted."""
    layout = layout_of(disks, pools)
    stored = [(pool, int((written or {}).get(pool.name, 0))) for pool in layout.pools]
    pools = (
        replace(p, stored_bytes=n, quota_used_bytes=n, raw_used_bytes=int(n * p.overhead))
        for p, n in stored
    )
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


def on_hosts(report, sizes, copies=1):
    """A survey with the report's pools on other disks: one for each host, by its name."""
    osds = {number: Osd(size) for number, size in enumerate(sizes.values())}
    hosts = {-2 - n: Bucket(name, "host", {n: sizes[name]}) for n, name in enumerate(sizes)}
    root = Bucket("all", "root", {id_: sizes[host.name] for id_, host in hosts.items()})
    rule = PoolRule(copies, (Take(-1, copies, (Step(copies, "host"), Step(1, "osd"))),))
    rules = dict.fromkeys(report.layout.pools_by_id, rule)
    topology = Topology(osds, {-1: root, **hosts}, rules, 0.95, 0.9)
    layout = placed(report.layout, topology)
    reports = {layout.fsid: replace(report, layout=layout)}
    now = datetime.now(timezone.utc)
    return Survey(now, Configuration(), reports, {layout.fsid: topology}, {}, ())


def overview_on(*history, fill=None):
    readings = [reading for survey in history for reading in readings_of(survey)]
    studies, now = Studies(history[-1], None), history[-1].taken_at
    return overview_of(studies, Assessment(studies, readings, Options(fill=fill), now))


def with_use(layout, *percent):
    """The layout with each OSD, in order, that full."""
    sizes = (round(capacity / layout.full_ratio) for capacity in layout.table.capacity_bytes)
    use = (OsdUse(size, round(size * n / 100)) for size, n in zip(sizes, percent, strict=True))
    return replace(layout, osd_use=pack_use(dict(zip(layout.table.osds, use, strict=True))))


def with_pool(layout, name, **fields):
    pools = (replace(pool, **fields) if pool.name == name else pool for pool in layout.pools)
    return replace(layout, pools=tuple(pools))
