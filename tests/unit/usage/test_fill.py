"""Written data, OSD by OSD, and the one rule for nearly full."""

import zlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capacity_reporter.model.layout import Layout
from capacity_reporter.model.osd_use import OsdUse, pack_use, unpack_use
from capacity_reporter.usage.fill import Fill
from tests.support.clusters import GIB, with_pool, with_use
from tools.generated_maps import Disk, PoolPlan, layout_of

DISKS = [Disk(100 * GIB, {"r": 1})] * 3 + [Disk(100 * GIB, {"far": 1})]
# Half of `a`'s raw bytes are on osd.0, and a quarter on each of the next two. `b` is all on osd.2.
EMPTY = layout_of(
    DISKS,
    [
        PoolPlan("a", {"r": 2}, up_sets=[[0, 1], [0, 2]]),
        PoolPlan("b", {"r": 1}, up_sets=[[2]]),
        PoolPlan("far", {"far": 1}),
    ],
)
A, B, FAR = EMPTY.pools


def told(fill, name):
    pool = fill.layout.pools_by_name[name]
    return round(fill.writable_bytes(pool) / GIB, 3), fill.limiting_osd(pool)


@pytest.mark.parametrize(
    ("percent", "gib", "osd"), [((0, 0, 0), 85, 0), ((40, 60, 0), 45, 0), ((40, 0, 70), 30, 2)]
)
def test_the_osd_that_reaches_nearfull_first_need_not_be_the_fullest(percent, gib, osd):
    fill = Fill(with_use(EMPTY, *percent, 10))
    assert told(fill, "a") == (gib, osd)
    assert fill.fullest_osd_use(A) == pytest.approx(max(percent) / 100)
    assert fill.fullest_osd(A) == percent.index(max(percent))
    assert told(fill, "far") == (75, 3)


def test_a_nearly_full_osd_stops_a_pool_that_has_no_data_on_it():
    layout = with_use(EMPTY, 85, 0, 0, 84.9)
    assert layout.nearly_full_pools == {A.id, B.id}
    assert told(Fill(layout), "b") == (0, 0)


def test_a_neighbour_s_writes_count_and_the_earlier_value_stays():
    fill = Fill(with_use(EMPTY, 10, 10, 10, 10))
    after = fill.after({B.id: 30 * GIB}).after({B.id: 30 * GIB})
    assert (told(after, "a"), told(after, "far"), told(fill, "a")) == ((30, 2), (75, 3), (75, 0))
    assert after.fullest_osd_use(A) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("fields", "gib"),
    [
        ({"quota_bytes": 20 * GIB, "quota_used_bytes": 10 * GIB, "stored_bytes": 19 * GIB}, 7),
        ({"quota_bytes": 20 * GIB, "quota_used_bytes": 19 * GIB, "stored_bytes": GIB}, -2),
        ({"quota_bytes": 20 * GIB, "stored_bytes": 10 * GIB}, 7),
        ({"quota_bytes": 20 * GIB, "quota_objects": 25_600, "objects": 20_480}, 5),
    ],
    ids=["degraded", "scattered writes", "Ceph does not tell", "a quota of objects too"],
)
def test_a_quota_goes_by_what_ceph_counts_against_it(fields, gib):
    fill = Fill(with_pool(EMPTY, "a", **fields))
    assert told(fill, "a") == (max(0, gib), None)
    assert told(fill.after({A.id: -3 * GIB, B.id: GIB}), "a") == (gib + 3, None)
    assert fill.layout.is_nearly_full(A) == (gib < 0)


@pytest.mark.parametrize("flag", ["full", "nearfull"])
def test_freeing_clears_ceph_s_flag_only_where_the_figures_explain_it(flag):
    flagged = with_pool(EMPTY, "a", **{flag: True})
    for percent, gib in ((90, 15), (50, 0)):
        fill = Fill(with_use(flagged, percent, 20, 20, 0))
        assert (told(fill, "a")[0], told(fill.after({A.id: -20 * GIB}), "a")[0]) == (0, gib)


def test_without_the_osds_use_the_pools_raw_bytes_are_spread_over_them():
    pools = [PoolPlan("a", {"r": 3}), PoolPlan("rgw", {"r": 3}, raw_used_bytes=120 * GIB)]
    fill = Fill(layout_of(DISKS, pools))
    assert told(fill, "a")[0] == 45
    assert fill.fullest_osd_use(fill.layout.pools[0]) == pytest.approx(0.4)


def test_a_pool_with_no_osd_takes_nothing():
    fill = Fill(layout_of([Disk(GIB, {"r": 1}, reweight=0)], [PoolPlan("a", {"r": 1})]))
    assert (told(fill, "a"), fill.fullest_osd_use(fill.layout.pools[0])) == ((0, None), None)


@given(st.lists(st.integers(0, 84), min_size=4, max_size=4), st.sampled_from(EMPTY.pools))
def test_writing_what_is_writable_brings_the_fullest_osd_to_the_nearfull_ratio(percent, pool):
    fill = Fill(with_use(EMPTY, *percent))
    after = fill.after({pool.id: fill.writable_bytes(pool)})
    assert after.fullest_osd_use(pool) == pytest.approx(0.85)
    assert after.writable_bytes(pool) <= 1


def test_a_stored_layout_gives_the_same_answers():
    layout = with_pool(with_use(EMPTY, 1, 2, 3, 4), "a", quota_used_bytes=5)
    assert msgspec.json.decode(msgspec.json.encode(layout), type=Layout) == layout


@pytest.mark.parametrize(
    "data",
    [b"junk", pack_use({0: OsdUse(0, 0)}), zlib.compress(msgspec.msgpack.encode(([0], [1], [])))],
)
def test_damaged_use_is_refused(data):
    with pytest.raises(ValueError, match="use cannot be read"):
        unpack_use(data)
