"""Measured and expected placement, usable capacity and what-if, on described clusters."""

import json
import random
import zlib
from dataclasses import replace

import pytest

from capacity_reporter.disks.expected import expected_shares
from capacity_reporter.disks.measured import measured_shares
from capacity_reporter.disks.placing import placed
from capacity_reporter.model import osd_table, report
from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.model.report import Report
from capacity_reporter.model.topology import Bucket, Osd, PoolRule, Shares, Step, Take, Topology
from capacity_reporter.placement.standing import Standing
from capacity_reporter.usage.ratios import ClusterUsage
from capacity_reporter.views.losses import by_rules
from capacity_reporter.views.losses.by_rules import Changes
from tests.support.scheduling import GIB, Reporter, Scheduler, World, location
from tools.generated_maps import large_report

HOLE = 2**31 - 1


def tree(racks, *rules):
    """`racks` is a list of racks, each a list of hosts, each a list of its OSDs' sizes in GiB."""
    osds, buckets = {}, {}

    def bucket(name, kind, children):
        buckets[id_ := -1 - len(buckets)] = Bucket(name, kind, dict(children))
        return id_, sum(weight for _, weight in children)

    def osd(size):
        osds[len(osds)] = Osd(size * GIB)
        return len(osds) - 1, size

    def host(name, sizes):
        return bucket(name, "host", [osd(size) for size in sizes])

    def rack(r, hosts):
        return bucket(f"rack{r}", "rack", [host(f"host{r}{h}", s) for h, s in enumerate(hosts)])

    root, _ = bucket("default", "root", [rack(r, hosts) for r, hosts in enumerate(racks)])
    made = (
        PoolRule(size, (Take(root, size, tuple(Step(*s) for s in steps)),))
        for size, *steps in rules
    )
    return Topology(osds, buckets, dict(enumerate(made)), full_ratio=0.95)


def report_of(topology, committed_gib=0, **fields):
    pools = (Pool(id_, f"p{id_}", rule.size, {}, **fields) for id_, rule in topology.rules.items())
    layout = placed(Layout("f", 1, 0, tuple(pools), ()), topology)
    return Report(layout, {0: PoolCount(1, 0, 0, {0: round(committed_gib * GIB)})}, ())


def usage_of(found):
    cluster = ClusterUsage(found.layout, found.counts[0].committed_bytes)
    return cluster, cluster.of(found.layout.pools[0])


@pytest.mark.parametrize(
    ("racks", "rule", "copies"),
    [
        ([[[1], [1], [1] * 4]], (3, (3, "host")), [1, 1, *[0.25] * 4]),
        ([[[1], [1], [1, 3]]], (2, (2, "host")), [0.5, 0.5, 0.25, 0.75]),
        ([[[1], [2], [5]]], (1, (1, "host")), [0.125, 0.25, 0.625]),
        ([[[1], [1], [4], [9]]], (3, (3, "osd")), [0.5, 0.5, 1, 1]),
        ([[[1], [1]], [[1]] * 4], (4, (2, "rack"), (2, "host")), [1, 1, *[0.5] * 4]),
        ([[[1], [1]]], (3, (3, "host")), [1, 1]),
        ([[[1]], [[1], [1], [1]]], (4, (2, "rack"), (2, "host")), [1, *[2 / 3] * 3]),
        # A rack that is chosen half the time cannot give a host more than half a copy.
        ([[[1], [9]], [[5], [5]]], (2, (1, "rack"), (2, "host")), [0.5] * 4),
        # The rule could choose all six OSDs, but the pool keeps two copies.
        ([[[1, 1], [1, 1], [4, 4]]], (2, (3, "host"), (2, "osd")), [*[1 / 6] * 4, 2 / 3, 2 / 3]),
        ([[[0], [1]]], (1, (1, "host")), [None, 1]),
    ],
)
def test_no_failure_domain_is_expected_to_get_more_copies_than_the_rule_allows(racks, rule, copies):
    topology = tree(racks, rule)
    shares = expected_shares(topology, topology.rules[0])
    assert shares.parts == pytest.approx({osd: n for osd, n in enumerate(copies) if n})
    assert shares.whole == rule[0]


def test_a_rule_may_name_one_osd():
    topology = tree([[[1], [1]]])
    assert expected_shares(topology, PoolRule(1, (Take(1, 1, ()),))) == ({1: 1}, 1)


@pytest.mark.parametrize(
    ("up_sets", "size", "expected"),
    [
        ([[0]], 1, ({0: 1}, 1)),
        ([[0, 1], [0, 2]], 2, ({0: 2, 1: 1, 2: 1}, 4)),
        ([[0], [1], [2]], 1, ({0: 1, 1: 2, 2: 1}, 4)),
        ([[0], [1], [2], [3], [4], [5]], 1, ({0: 1, 1: 1, 2: 2, 3: 2, 4: 1, 5: 1}, 8)),
        ([[0, HOLE, 1]], 3, ({0: 1, 1: 1}, 3)),
        ([[0], []], 1, None),
        ([[0, 1]], 1, None),
        ([], 1, None),
    ],
)
def test_measured_shares(up_sets, size, expected):
    assert measured_shares(dict(enumerate(up_sets)), len(up_sets), size) == expected


def test_a_mapping_of_another_number_of_groups_is_not_used():
    assert (
        measured_shares({0: [0], 1: [1]}, 1, 1) is measured_shares({0: [0], 2: [1]}, 2, 1) is None
    )


def test_hosts_of_1_1_and_4_osds_with_three_copies_are_full_at_one_osd():
    cluster, usage = usage_of(report_of(tree([[[10], [10], [10] * 4]], (3, (3, "host"))), 9.5))
    assert (usage.room_bytes, usage.storage_ratio) == pytest.approx((9.5 * GIB, 1))
    assert (cluster.limiting_osd(usage), usage.limiting_group, usage.pool.problems) == (0, 0, ())


def test_three_copies_over_two_hosts_is_a_named_problem():
    [pool] = report_of(tree([[[10], [10]]], (3, (3, "host")))).layout.pools
    assert pool.problems[0].startswith("its CRUSH rule can place only 2 of its 3 copies")


@pytest.mark.parametrize(
    ("splitting", "on_osd", "placement", "ratio"),
    [
        (set(), 1, "measured", 1),
        ({0}, 1, "expected", 0.5),
        (set(), 2, "expected", 0.5),
        (set(), 9, "expected", 0.5),
    ],
    ids=["settled", "will split", "on an OSD that is out", "on an unknown OSD"],
)
def test_which_placement_is_used(splitting, on_osd, placement, ratio):
    topology = tree([[[10, 10, 10]]], (1, (1, "osd")))
    rule = replace(topology.rules[0], measured=Shares({on_osd: 4}, 4))
    topology = replace(topology, splitting=frozenset(splitting))
    topology = replace(topology, rules={0: rule}, osds={**topology.osds, 2: Osd(GIB, reweight=0)})
    _, usage = usage_of(report_of(topology, 9.5))
    assert (usage.pool.placement, usage.storage_ratio) == (placement, pytest.approx(ratio))


def test_an_osd_with_none_of_a_pool_s_data_still_stops_it():
    topology = tree([[[10, 10]]], (1, (1, "osd")), (1, (1, "osd")))
    rules = {
        id_: replace(rule, measured=Shares({id_: 1}, 1)) for id_, rule in topology.rules.items()
    }
    cluster, _ = usage_of(report_of(replace(topology, rules=rules), 9.5))
    idle = cluster.of(pool := cluster.layout.pools[1])
    assert (idle.own_ratio(), idle.storage_ratio, cluster.limiting_osd(idle)) == (0, 1, 0)
    assert (cluster.available_bytes(pool), cluster.ratio_after(pool, GIB)) == (0, 1)
    assert cluster.available_bytes(pool, 2) == 19 * GIB
    assert cluster.contributions(idle) == {"p0": 1}


@pytest.mark.parametrize(
    ("osd", "fields", "usable_gib"),
    [
        (Osd(15 * GIB, reserved_bytes=5 * GIB), {}, 9.25),
        (Osd(10 * GIB), {"raw_used_bytes": 4 * GIB, "snapshot_bytes": GIB}, 8.5),
        (Osd(10 * GIB), {"raw_used_bytes": 16 * GIB, "snapshot_bytes": GIB}, 6.5),
        (Osd(10 * GIB), {"raw_used_bytes": GIB, "snapshot_bytes": GIB}, 9),
    ],
    ids=["a DB device", "snapshots", "more than the images", "compressed snapshots"],
)
def test_what_no_image_s_size_covers_is_not_usable(osd, fields, usable_gib):
    topology = replace(tree([[[10, 10]]], (2, (2, "osd"))), osds={0: osd, 1: osd})
    _, usage = usage_of(report_of(topology, 5, **fields))
    assert (usage.room_bytes, usage.storage_ratio) == pytest.approx(
        (usable_gib * GIB, 5 / usable_gib)
    )


@pytest.mark.parametrize(
    ("quota_gib", "ratio", "gib"), [(0, 1, 7.5), (0, 2, 17), (3, 1, 1), (3, 2, 4), (2, 1, 0)]
)
def test_available_bytes_bring_the_ratio_to_the_limit(quota_gib, ratio, gib):
    topology = tree([[[10], [10], [10] * 4]], (3, (3, "host")))
    cluster, usage = usage_of(report_of(topology, 2, quota_bytes=quota_gib * GIB))
    assert cluster.available_bytes(usage.pool, ratio) == pytest.approx(gib * GIB, abs=2)
    assert cluster.ratio_after(usage.pool, round(gib * GIB)) == pytest.approx(ratio)


def test_what_if_takes_any_mix_of_changes():
    topology = tree([[[10], [10]], [[10, 10]]], (2, (2, "host")))
    found = report_of(topology, 9.5, raw_used_bytes=4 * GIB)

    def after(**changes):
        return by_rules.states(found, topology, Changes(**changes))[0]

    assert (after().storage_ratio, after().fullest_osd_use) == pytest.approx((0.5, 0.1))
    for name in ("host00", "osd.0"):
        assert after(without=(name,)).storage_ratio == pytest.approx(1)
    assert not after(without=("rack0",)).recoverable
    assert after(add_like=("host10", "host10")).storage_ratio == pytest.approx(0.25)
    mixed = after(
        without=("host10",), add_like=("host00",), grow={"p0": GIB}, quota={"p0": 7 * GIB}
    )
    assert (mixed.own_ratio, mixed.storage_ratio) == pytest.approx((1.5, 10.5 / 14.25))


@pytest.mark.parametrize(("written_gib", "recoverable"), [(35, True), (37, False)])
def test_the_worst_loss_and_whether_today_s_data_would_fit(written_gib, recoverable):
    topology = tree([[[10], [10, 10], [10]]], (2, (2, "host")))
    found = report_of(topology, 19, raw_used_bytes=written_gib * GIB // 2)
    [loss] = by_rules.worst_losses(found, topology).values()
    assert (loss.type, loss.after.recoverable) == ("host", recoverable)
    assert loss.after.storage_ratio == pytest.approx(2)


def test_a_pool_on_other_disks_keeps_its_measured_placement():
    topology = tree([[[10], [10]], [[10]]], (1, (1, "host")))
    apart = PoolRule(1, (Take(2, 1, ()),), measured=Shares({2: 1}, 1))
    topology = replace(
        topology, rules={0: replace(topology.rules[0], measured=Shares({0: 1}, 1)), 1: apart}
    )
    after = by_rules.states(report_of(topology), topology, Changes(without=("osd.1",)))
    assert [state.placement for state in after.values()] == ["expected", "measured"]


@pytest.mark.parametrize(
    "damage",
    [
        {"capacity_bytes": []},
        {"reaches": [[5]]},
        {"reaches": []},
        {"columns": [osd_table.PackedColumn([0], 0, [1, 1], 1)]},
        {"columns": [osd_table.PackedColumn([0], 0, [0], 1)]},
    ],
)
def test_a_damaged_table_is_refused(damage):
    column = osd_table.PackedColumn([0], 0, [1], 1)
    good = {
        "osds": [0],
        "capacity_bytes": [1],
        "groups": [0],
        "reaches": [[0]],
        "columns": [column],
    }
    assert osd_table.unpack(osd_table.pack(osd_table.Packed(**good))).column(0).share_of(0) == 1
    with pytest.raises(ValueError, match="its table of OSDs"):
        osd_table.unpack(osd_table.pack(osd_table.Packed(**good | damage)))


def test_a_table_that_unpacks_to_too_much_is_refused():
    with pytest.raises(ValueError, match="cannot be read"):
        osd_table.unpack(
            zlib.compress(b"\xdd\xff\xff\xff\xff" + bytes(2 * osd_table.MAX_UNPACKED_BYTES))
        )


@pytest.mark.slow
def test_2000_osds_and_100000_groups_make_a_small_report_that_loses_nothing():
    world, draw = World(), random.Random(1)
    found, scheduler = large_report(read_at=world.now), Scheduler(world)
    message = Reporter(world).message(report=found)
    assert len(json.dumps(report.encode(message))) < 350_000
    assert {pool.placement for pool in found.layout.pools} == {"measured"}
    scheduler.receive(message)
    committed = {id_: count.provisioned_bytes for id_, count in found.counts.items()}
    tenth = sum(committed.values()) // 10
    # Half of it on one pool, which moves the fullest OSD to where that pool is thickest.
    for number, size in enumerate([tenth // 2, *[tenth // 100] * 50]):
        pool = draw.choice(found.layout.pools)
        scheduler.place(number, pool.name, size)
        scheduler.standing(pool.name)
        committed[pool.id] += size
    as_scanned = ClusterUsage(found.layout, committed)
    held = scheduler.ledger.standings(location(pool.name) for pool in found.layout.pools)
    for pool, standing in zip(found.layout.pools, held.values(), strict=True):
        assert standing.usage.ratios() == pytest.approx(as_scanned.of(pool).ratios(), rel=1e-9)


@pytest.mark.parametrize(("parts", "placement"), [({1: 4}, "expected"), ({0: 4, 1: 4}, "measured")])
def test_an_osd_that_is_down_but_in_keeps_its_share(parts, placement):
    topology = tree([[[10], [40]]], (2, (2, "host")))
    rules = {0: replace(topology.rules[0], measured=Shares(parts, 8))}
    topology = replace(topology, rules=rules, osds={**topology.osds, 0: Osd(10 * GIB, is_up=False)})
    _, usage = usage_of(report_of(topology, 9.5))
    assert (usage.pool.placement, usage.storage_ratio) == (placement, pytest.approx(1))


def test_a_neighbour_s_load_lowers_what_is_available_and_raises_the_ratio_after():
    topology = tree([[[10], [10], [20]]], (2, (2, "host")), (1, (1, "host")))
    layout = report_of(topology).layout
    # On the large OSD: all 4 GiB of the pool, and half of its neighbour's 10, out of 19.
    cluster, pool = ClusterUsage(layout, {0: 4 * GIB, 1: 10 * GIB}), layout.pools[0]
    assert cluster.available_bytes(pool) == pytest.approx(10 * GIB)
    assert cluster.ratio_after(pool, 5 * GIB) == pytest.approx(14 / 19)
    standing = Standing(None, pool, cluster.of(pool), cluster, 0, 0)
    assert standing.refusal(10 * GIB - 2**20, ratio_limit=1) is None
    assert "would be 1.053, over" in standing.refusal(11 * GIB, ratio_limit=1)


def test_two_takes_of_the_same_osds_add_up():
    topology = tree([[[1], [1]]], (1, (1, "host")))
    assert expected_shares(topology, PoolRule(2, topology.rules[0].takes * 2)).parts == {0: 1, 1: 1}
