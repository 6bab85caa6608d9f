from dataclasses import replace

import pytest

from capacity_reporter.page.disks import disk_amounts
from capacity_reporter.page.render import render
from tests.support.clusters import TIB, on_hosts, overview_on, report_on, with_ratios
from tools.generated_maps import Disk, PoolPlan

THREE_DISKS = [Disk(10 * TIB, {"all": 1})] * 3


def in_tib(disks):
    sizes = (disks.capacity_bytes, disks.provisioned_bytes, disks.written_bytes)
    return pytest.approx([size / TIB for size in sizes], 0.001)


def test_pools_on_the_same_disks_are_one_picture_in_the_sizes_that_volumes_have():
    pools = [PoolPlan("vms", {"all": 3}), PoolPlan("volumes", {"all": 3})]
    provisioned, written = {"vms": 3.5 * TIB, "volumes": 6 * TIB}, {"vms": TIB, "volumes": TIB}
    [disks] = disk_amounts(report_on(THREE_DISKS, pools, provisioned, written))
    assert (disks.pools, disks.overhead) == (("volumes", "vms"), 3)
    assert in_tib(disks) == [9.5, 9.5, 2]


def test_different_numbers_of_copies_are_added_up_as_raw_bytes():
    pools = [PoolPlan("two", {"all": 2}), PoolPlan("three", {"all": 3})]
    [disks] = disk_amounts(report_on(THREE_DISKS, pools, {"two": TIB, "three": TIB}, {"two": TIB}))
    assert disks.overhead is None
    assert in_tib(disks) == [28.5, 5, 2]


def test_a_pool_that_is_partly_on_these_disks_adds_that_part():
    disks = [Disk(10 * TIB, {"all": 1, "fast": 1}), Disk(10 * TIB, {"all": 1})]
    pools = [PoolPlan("fast", {"fast": 1}), PoolPlan("wide", {"all": 1})]
    report = report_on(disks, pools, {"fast": 2 * TIB, "wide": 8 * TIB}, {"wide": 2 * TIB})
    fast, wide = disk_amounts(report)
    assert (fast.visitors, wide.visitors) == (("wide",), ("fast",))
    assert in_tib(fast) == [9.5, 2 + 4, 1]
    assert in_tib(wide) == [19, 8 + 2, 2]


def test_data_that_no_image_covers_is_taken_off_the_capacity_and_counts_as_written():
    report = report_on(THREE_DISKS, [PoolPlan("p", {"all": 3})], {"p": TIB}, {"p": 3 * TIB})
    [disks] = disk_amounts(report)
    assert in_tib(disks) == [7.5, 1, 3]


def test_snapshots_are_taken_off_the_capacity_and_counts_as_written():
    report = report_on(THREE_DISKS, [PoolPlan("p", {"all": 3})], {"p": 5 * TIB}, {"p": 3 * TIB})
    pools = (replace(report.layout.pools[0], snapshot_bytes=2 * TIB),)
    [disks] = disk_amounts(replace(report, layout=replace(report.layout, pools=pools)))
    assert in_tib(disks) == [7.5, 5, 3]


@pytest.mark.parametrize("ratios", [{}, {"unread": None}], ids=["no pool", "none counted"])
def test_what_was_not_counted_is_not_drawn_as_empty(ratios):
    page = render(overview_on(on_hosts(with_ratios(ratios), {"a": TIB, "b": TIB})))
    assert "No RBD pool was counted." in page
    assert "0.00x" not in page
