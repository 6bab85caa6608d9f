"""Which pools would be split before they fill. `tests/disks` holds the rule against Ceph's own."""

from dataclasses import replace

import pytest

from capacity_reporter.disks.measured import measured_shares
from capacity_reporter.disks.placing import placed
from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.model.topology import (
    AutoscalerHints,
    Bucket,
    Osd,
    PoolRule,
    Step,
    Take,
    Topology,
)
from capacity_reporter.settings import Login, Settings
from capacity_reporter.usage.autoscaler import with_splits
from capacity_reporter.watch.watcher import Watcher
from tests.support.memory_driver import MemoryCluster

TIB = 2**40
OSDS = 12


def cluster(pg_nums, hints=None, overlapping=False, **first_pool):
    """Pools with three copies and the autoscaler on. `hints` and the fields are the first one's."""

    def rule(pg_num):
        up_sets = {n: [(3 * n + copy) % OSDS for copy in range(3)] for n in range(pg_num)}
        takes = (Take(-1, 3, (Step(3, "osd"),)),)
        return PoolRule(3, takes, measured_shares(up_sets, pg_num, 3), pg_num)

    rules = dict(enumerate(map(rule, pg_nums)))
    rules[0] = replace(rules[0], hints=AutoscalerHints(**hints or {}))
    if overlapping:
        rules[len(rules)] = PoolRule(1, (Take(0, 1, ()),))
    osds = dict.fromkeys(range(OSDS), Osd(TIB))
    topology = Topology(osds, {-1: Bucket("default", "root", dict.fromkeys(osds, 1))}, rules, 0.95)
    first, *others = (Pool(id_, f"p{id_}", rule.size, {}) for id_, rule in rules.items())
    layout = Layout("f", 1, 0, (replace(first, **first_pool), *others), ())
    return placed(layout, topology), topology


@pytest.mark.parametrize(
    ("described", "tib", "placements"),
    [
        (cluster([64] * 4), [9] * 4, "mmmm"),
        (cluster([64] * 4), [0.01] * 4, "mmmm"),
        (cluster([64] * 4), [0] * 4, "mmmm"),
        (cluster([64] * 4), [30, 1, 1, 1], "emmm"),
        (cluster([64]), [0], "e"),
        (cluster([128]), [9], "m"),
        (cluster([64], quota_bytes=TIB), [9], "m"),
        (cluster([64], {"pg_num_max": 128}), [9], "m"),
        (cluster([64], overlapping=True), [9], "me"),
        (cluster([8, 128]), [0, 9], "em"),
        (cluster([8, 128], {"pg_num_min": 8}), [0, 9], "mm"),
        (cluster([32, 128], {"is_bulk": True}), [0, 9], "em"),
        (cluster([32, 128], {"target_ratio": 0.2}), [0, 9], "em"),
    ],
    ids=[
        "four equal pools",
        "barely provisioned",
        "not provisioned",
        "one large pool",
        "an empty pool alone",
        "enough groups",
        "its quota fills first",
        "pg_num_max",
        "overlapping roots",
        "under the default minimum",
        "pg_num_min",
        "bulk",
        "a target ratio",
    ],
)
def test_only_a_pool_that_would_be_split_has_the_expected_placement(described, tib, placements):
    layout, topology = with_splits(*described, {id_: n * TIB for id_, n in enumerate(tib)})
    assert "".join(pool.placement[0] for pool in layout.pools) == placements
    assert placed(layout, topology) == layout


def test_a_report_s_placement_follows_from_its_own_counts():
    layout, topology = cluster([64] * 4)
    session = MemoryCluster(layout)
    session.topology = topology
    session.pools[0].put("image", 30 * TIB)
    watcher = Watcher(Settings(), logins=[Login()], connect=session.connect)
    watcher.walk_once()
    census = watcher.census()
    placements = [pool.placement for pool in census.reports["f"].layout.pools]
    assert placements == ["expected", *["measured"] * 3]
    assert census.topologies["f"].splitting == {0}
