import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capacity_reporter.model.count import PoolCount
from capacity_reporter.usage.problems import Problems
from capacity_reporter.usage.ratios import ClusterUsage, committed_by_pool
from tests.support.scheduling import GIB, LAYOUT, TIB
from tools.generated_maps import FULL_RATIO, Disk, PoolPlan, layout_of

ROOTS = ("default", "ssd", "hdd")


def usages(disks, pools, committed):
    layout = layout_of(disks, pools)
    cluster = ClusterUsage(layout, dict(enumerate(committed)))
    return cluster, [cluster.of(pool) for pool in layout.pools]


def test_the_manual_s_example():
    disks = [Disk(10 * TIB, {"default": 10})] * 3
    pools = [
        PoolPlan("volumes", {"default": 3}, quota_bytes=4 * TIB),
        PoolPlan("vms", {"default": 3}),
    ]
    _, (volumes, vms) = usages(disks, pools, [6 * TIB, 3.5 * TIB])
    assert volumes.ratios() == pytest.approx(
        {"own_ratio": 1.5, "storage_ratio": 1, "virtual_usage_ratio": 1.5}
    )
    assert vms.ratios() == pytest.approx(
        {"own_ratio": 3.5 / 9.5, "storage_ratio": 1, "virtual_usage_ratio": 1}
    )
    assert volumes.limited_by_quota
    assert not vms.limited_by_quota


@pytest.mark.parametrize(
    ("disk", "raw_used_bytes"),
    [(Disk(TIB, {"default": 1}, reweight=0), 0), (Disk(TIB, {"default": 1}), TIB)],
    ids=["every OSD out", "filled by data that no image's size covers"],
)
def test_a_pool_with_no_room_has_null_ratios(disk, raw_used_bytes):
    cluster, [usage] = usages(
        [disk], [PoolPlan("p", {"default": 1}, raw_used_bytes=raw_used_bytes)], [0]
    )
    assert set(usage.ratios().values()) == {None}
    assert (cluster.available_bytes(usage.pool), cluster.contributions(usage)) == (0, {})
    assert cluster.limiting_osd(usage) == (0 if disk.reweight else None)
    assert (usage.room_bytes, cluster.ratio_after(usage.pool, 1)) == (0, math.inf)


def test_like_disks_make_one_group_however_many_there_are():
    disks = [Disk((n % 3 + 1) * TIB, {"default": n % 3 + 1}, 1 - n / 9000) for n in range(2000)]
    assert len(layout_of(disks, [PoolPlan("p", {"default": 3})]).groups) == 1


def copies_by_osd(weights, copies):
    """By weight, and then any excess over one copy handed to the others, until none is left."""
    given, full = [0] * len(weights), set()
    while open_ := [n for n, weight in enumerate(weights) if weight and n not in full]:
        for n in open_:
            given[n] = (copies - len(full)) * weights[n] / sum(weights[m] for m in open_)
        if max(given) <= 1:
            break
        full |= {n for n in open_ if given[n] > 1}
        given = [min(1, each) for each in given]
    return given


def osd_by_osd(disks, pools, committed):
    """The definitions, taken literally. Gives each pool's own ratio, and its OSDs' ratios."""

    def shares(pool):
        by_root = [
            copies_by_osd(
                [d.weights.get(root, 0) * d.reweight * bool(d.size_bytes) for d in disks], c
            )
            for root, c in pool.copies.items()
        ]
        return [sum(copies) / sum(pool.copies.values()) for copies in zip(*by_root, strict=True)]

    overheads = [sum(pool.copies.values()) / pool.data_chunks for pool in pools]
    provisioned, usable = [0] * len(disks), [disk.size_bytes * FULL_RATIO for disk in disks]
    for pool, size, overhead in zip(pools, committed, overheads, strict=True):
        for n, share in enumerate(shares(pool)):
            provisioned[n] += share * size * overhead
            usable[n] -= share * max(0, pool.raw_used_bytes - size * overhead)
    for pool, size, overhead in zip(pools, committed, overheads, strict=True):
        own = {n: share for n, share in enumerate(shares(pool)) if share}
        room = min((usable[n] / share / overhead for n, share in own.items()), default=0)
        limit = pool.quota_bytes or room
        yield size / limit if limit else math.inf, {n: provisioned[n] / usable[n] for n in own}


@st.composite
def clusters(draw):
    weights = st.dictionaries(st.sampled_from(ROOTS), st.sampled_from([0, 1, 2, 3.5]), min_size=1)
    disk = st.builds(
        Disk, st.sampled_from([0, 4 * TIB, 10 * TIB]), weights, st.sampled_from([0, 0.5, 0.9, 1])
    )
    pools = []
    for number in range(draw(st.integers(1, 5))):
        copies = draw(st.dictionaries(st.sampled_from(ROOTS), st.integers(1, 3), min_size=1))
        chunks = draw(st.integers(1, sum(copies.values())))
        quota, used = draw(st.sampled_from([0, TIB])), draw(st.integers(0, 700)) * GIB
        pools.append(PoolPlan(f"p{number}", copies, chunks, quota, used))
    committed = [draw(st.sampled_from([0, GIB, 100 * GIB, 7 * TIB])) for _ in pools]
    return draw(st.lists(disk, min_size=1, max_size=10)), pools, committed


@pytest.mark.slow
@given(clusters())
@settings(max_examples=400)
def test_every_ratio_is_what_the_definitions_give_osd_by_osd(described):
    cluster, found = usages(*described)
    for usage, (own_ratio, by_osd) in zip(found, osd_by_osd(*described), strict=True):
        assert usage.own_ratio() == pytest.approx(own_ratio, rel=1e-5)
        assert usage.storage_ratio == pytest.approx(
            max(by_osd.values(), default=math.inf), rel=1e-5
        )
        if by_osd:
            assert by_osd[cluster.limiting_osd(usage)] == pytest.approx(
                usage.storage_ratio, rel=1e-5
            )
            assert sum(cluster.contributions(usage).values()) == pytest.approx(usage.storage_ratio)


@pytest.mark.slow
@given(clusters())
def test_the_ratio_after_a_request_is_the_ratio_once_it_is_placed(described):
    disks, pools, committed = described
    pools = [PoolPlan(p.name, p.copies, p.data_chunks, p.quota_bytes) for p in pools]
    cluster, before = usages(disks, pools, committed)
    _, after = usages(disks, pools, [committed[0] + TIB, *committed[1:]])
    assert cluster.ratio_after(before[0].pool, TIB) == pytest.approx(after[0].virtual_usage_ratio)


def test_an_uncounted_pool_may_keep_its_data_in_any_other():
    counts = dict.fromkeys((0, 2), PoolCount(0, 0, 0, {}))
    for name in ("a", "alone"):
        assert Problems(LAYOUT, counts).of(LAYOUT.pools_by_name[name]) == ["pool b is not counted"]


def test_so_may_an_unread_namespace_but_not_an_image_with_no_header():
    problems = ("namespace x may not be read", "image y has no header")
    counts = dict.fromkeys((0, 2), PoolCount(0, 0, 0, {})) | {1: PoolCount(0, 0, 0, {}, problems)}
    assert len(Problems(LAYOUT, counts).of(LAYOUT.pools_by_name["a"])) == 2
    assert Problems(LAYOUT, counts).of(LAYOUT.pools_by_name["alone"]) == [f"pool b: {problems[0]}"]


def test_other_totals_give_what_a_new_calculation_gives():
    disks = [Disk((n + 1) * TIB, {"default": n + 1, ROOTS[n % 3]: n + 1}) for n in range(9)]
    pools = [
        PoolPlan(f"p{n}", {ROOTS[n % 3]: 1 + n // 3}, raw_used_bytes=n * GIB) for n in range(9)
    ]
    cluster, _ = usages(disks, pools, committed := [TIB] * 9)
    for pool_id, size in ((4, 3 * TIB), (4, 0), (7, GIB), (4, TIB), (0, TIB)):
        committed[pool_id], cluster = size, cluster.with_committed({pool_id: size})
        for anew in usages(disks, pools, committed)[1]:
            assert cluster.of(anew.pool).ratios() == pytest.approx(anew.ratios(), rel=1e-12)


def test_the_largest_contributions_come_first():
    disks, pools = [Disk(10 * TIB, {"r": 1})], [PoolPlan(name, {"r": 1}) for name in "abcd"]
    cluster, found = usages(disks, pools, [0.95 * TIB, 3.8 * TIB, 0, 1.9 * TIB])
    assert list(cluster.contributions(found[0])) == ["b", "d", "a"]
    assert cluster.contributions(found[0], 2) == pytest.approx({"b": 0.4, "d": 0.2})


def test_pools_that_send_data_to_one_pool_add_up():
    counts = [PoolCount(1, 0, 0, {7: 1}), PoolCount(1, 0, 0, {7: 2, 8: 4})]
    assert committed_by_pool(counts) == {7: 3, 8: 4}


def test_overheads_and_uncovered_data_of_pools_with_one_rule_add_up():
    disks = [Disk(10 * TIB, {"r": 1})] * 2
    pools = [PoolPlan(name, {"r": 2}, raw_used_bytes=TIB // 2) for name in ("rgw", "cephfs")]
    layout = layout_of(disks, [*pools, PoolPlan("p", {"r": 2}), PoolPlan("single", {"r": 1})])
    cluster, pool = ClusterUsage(layout, {2: TIB, 3: 4 * TIB}), layout.pools[2]
    assert cluster.contributions(cluster.of(pool)) == pytest.approx({"single": 2 / 9, "p": 1 / 9})
    assert cluster.ratio_after(pool, 3 * TIB) == pytest.approx(6 / 9)
    assert cluster.available_bytes(pool) == pytest.approx(6 * TIB)


def test_a_previous_usage_of_other_disks_is_not_built_on():
    pools = [PoolPlan(name, {"r": 1}) for name in "abc"]
    small, large = (layout_of([Disk(size * TIB, {"r": 1})], pools) for size in (1, 10))
    before = ClusterUsage(small, {0: TIB})
    assert ClusterUsage(large, {0: TIB}, before).of(large.pools[0]).storage_ratio == pytest.approx(
        1 / 9.5
    )
