"""A backend's numbers, as the ledger would give them."""

from dataclasses import replace

from capacity_reporter.model.report import Route
from capacity_reporter.placement.standing import Standing
from capacity_reporter.usage.ratios import ClusterUsage
from tests.support.scheduling import LAYOUT, TIB


def standing(name, committed=(0, 0, 0), data_pool=None, **changes):
    """`a` and `b` have quotas of 1 and 2 TiB on one disk, and `alone` has a disk of its own."""
    pools = tuple(replace(p, **changes) if p.name == name else p for p in LAYOUT.pools)
    layout = replace(LAYOUT, pools=pools)
    cluster = ClusterUsage(layout, {id_: round(tib * TIB) for id_, tib in enumerate(committed)})
    listed, data = (layout.pools_by_name[pool] for pool in (name, data_pool or name))
    return Standing(Route(name, name, data.name), listed, cluster.of(data), cluster, 0, 0)
