"""The warnings, the two accounts of max_over_subscription_ratio, and what a quota loses."""

from dataclasses import replace

import pytest

from capacity_reporter.model.answer import Answer, BackendAnswer
from capacity_reporter.page.render import render
from capacity_reporter.placement.standing import Standing
from capacity_reporter.settings import Settings
from capacity_reporter.survey.value import Configuration, Survey
from capacity_reporter.usage.pools import pool_rows_of
from capacity_reporter.usage.ratios import ClusterUsage
from capacity_reporter.usage.shared_disks import all_clears, warnings
from capacity_reporter.views.over_subscription import by_all_pools, by_own_total
from tests.support.clusters import GIB, on_hosts, overview_on, report_on, with_pool, with_use
from tests.support.scheduling import Reporter, Scheduler, World
from tests.support.surveys import NOW
from tools.generated_maps import FSID, Disk, PoolPlan

MIB = 2**20


def cluster(*percent, allowed=None):
    """`a` and `b` share osd.0 and osd.1, on which they have provisioned 6 times the capacity."""
    disks = [*[Disk(100 * GIB, {"r": 1})] * 2, Disk(100 * GIB, {"far": 1})]
    pools = [PoolPlan("a", {"r": 2}), PoolPlan("b", {"r": 2}), PoolPlan("far", {"far": 1})]
    report = report_on(disks, pools, {"a": 285 * GIB, "b": 285 * GIB, "far": 0}, allowed=allowed)
    return replace(report, layout=with_use(report.layout, *percent))


def test_nearly_full_disks_are_named_once_for_all_their_pools():
    layout = cluster(86, 87, 19).layout
    [line] = warnings(layout)
    assert line.startswith("The disks (pools a, b) are nearly full: osd.1 at 87%, osd.0 at 86%.")
    assert "ratio" not in line
    assert warnings(layout, ["far"]) == warnings(cluster(84, 84, 84).layout) == []


@pytest.mark.parametrize(
    ("percent", "fields", "says"),
    [
        (96, {"full": True}, "The disks (pool far) are full: osd.2 at 96%. Ceph has stopped"),
        (0, {"full": True}, "Ceph has marked pool far full"),
        (0, {"nearfull": True}, "Ceph has marked pool far nearly full"),
        (0, {"quota_bytes": 100, "quota_used_bytes": 95}, "Pool far has used 95% of its quota"),
        (0, {"quota_bytes": 100, "quota_used_bytes": 101, "full": True}, "Pool far is full: it"),
        (0, {"quota_bytes": 100, "quota_used_bytes": None}, "Ceph did not say how much"),
        (0, {"quota_objects": 10, "objects": 9, "nearfull": True}, "its quota of 10 objects"),
    ],
)
def test_each_cause_has_its_own_warning(percent, fields, says):
    [line] = warnings(with_pool(cluster(0, 0, percent).layout, "far", **fields))
    assert says in line


@pytest.mark.parametrize(("used", "is_clear"), [(80, True), (85, False), (None, False)])
def test_the_all_clear_is_only_for_disks_whose_every_pool_is_known_to_have_room(used, is_clear):
    report = cluster(87, 0, 19)
    layout = with_pool(report.layout, "far", quota_bytes=100, quota_used_bytes=used)
    assert list(all_clears(replace(report, layout=layout))) == is_clear * [
        "The fullest of the disks (pool far) is osd.2, at 19%. 66.0 GiB can be written before a "
        "disk is nearly full. The fullest quota is that of far, at 80%."
    ]


def test_many_quotas_share_one_warning():
    layout = cluster(0, 0, 0).layout
    for name, used in (("a", 90), ("b", 95)):
        layout = with_pool(layout, name, quota_bytes=100, quota_used_bytes=used)
    [line] = warnings(layout)
    assert line.startswith("The quotas of 2 pools are nearly full: b at 95%, a at 90%.")


def test_the_page_gives_the_same_warning():
    report = cluster(87, 10, 10)
    page = render(overview_on(on_hosts(report, dict.fromkeys("xyz", 100 * GIB))))
    assert "are nearly full: osd.0 at 87%" in page
    assert "<dt>Fullest disk</dt><dd>87%</dd>" in page


@pytest.mark.parametrize(
    ("fields", "usable_mib"),
    [
        ({"quota_used_bytes": 128 * MIB + 300}, 512),
        ({"quota_used_bytes": 384 * MIB, "snapshot_bytes": 100 * MIB}, 256),
        ({"quota_used_bytes": 100 * MIB, "snapshot_bytes": 60 * MIB}, 452),
        ({"quota_used_bytes": 100 * MIB, "quota_objects": 128, "clone_objects": 10}, 472),
        ({"quota_used_bytes": 700 * MIB}, 0),
        ({"quota_used_bytes": None, "snapshot_bytes": 60 * MIB}, 512),
    ],
    ids=["images", "beyond the sizes", "snapshots", "objects", "all of it", "Ceph does not tell"],
)
def test_a_quota_loses_what_no_image_s_size_covers(fields, usable_mib):
    layout = with_pool(cluster(0, 0, 0).layout, "a", quota_bytes=512 * MIB, **fields)
    usage = ClusterUsage(layout, {0: 128 * MIB})
    own = usage.of(layout.pools[0])
    assert own.own_limit_bytes == usable_mib * MIB
    assert own.ratios()["own_ratio"] == (128 / usable_mib if usable_mib else None)
    assert usage.available_bytes(own.pool) == max(0, usable_mib - 128) * MIB


def test_a_nearly_full_pool_is_refused_only_on_request_and_only_if_bytes_are_added():
    layout = cluster(87, 0, 0).layout
    usage = ClusterUsage(layout, {})
    full, far = (Standing(None, p, usage.of(p), usage, 0, 0) for p in layout.pools[::2])
    assert "refuse_nearly_full is set" in full.refusal(GIB, None, if_nearly_full=True)
    assert full.refusal(GIB, None) is full.refusal(0, None, True) is None
    assert far.refusal(GIB, None, True) is None


def cinder_s_account(report, running, **answer):
    reported = {
        "location_info": f"ceph:/etc/ceph/ceph.conf:{FSID}:cinder:a",
        "total_capacity_gb": 95,
        "free_capacity_gb": 50,
        "allocated_capacity_gb": 200,
        "max_over_subscription_ratio": running,
    }
    found = Answer([BackendAnswer("h@a#a", reported)], **{"scheduler": "s"} | answer)
    return list(
        by_own_total(
            found,
            Survey(NOW, Configuration(), {FSID: report}, {}, {}, ()),
            Settings(max_report_age=1e12),
        )
    )


@pytest.mark.parametrize(("enabled", "says"), [(True, "refuses creates"), (False, "Nothing enf")])
def test_each_account_of_the_ratio_says_which_it_is_and_what_enforces_it(enabled, says):
    report = cluster(50, 50, 0, allowed={"a": 4})
    [cinder_s], [ours] = cinder_s_account(report, "4.0"), by_all_pools(report, enabled)
    assert (cinder_s.is_warning, ours.is_warning) == (False, True)
    assert "CapacityFilter, which judges this pool by its own total, allows 95 GiB" in cinder_s.text
    assert "every pool on the same disks, the ratio of a is 6.00x, above" in ours.text
    assert says in ours.text


def test_without_the_plugin_cinder_s_own_count_is_given_too():
    [verdict] = cinder_s_account(cluster(0, 0, 0, allowed={"a": 4}), "4.0", scheduler=None)
    assert verdict.text.endswith("today Cinder counts 200 GiB, and allows 180 GiB more")


@pytest.mark.parametrize(("percent", "advises_raising"), [(50, True), (87, False)])
def test_the_value_in_the_file_is_rehearsed_beside_the_running_one(percent, advises_raising):
    running, in_file = cinder_s_account(cluster(percent, 0, 0, allowed={"a": 2}), "20.0")
    assert "the running max_over_subscription_ratio of 20," in running.text
    assert running.is_warning == (percent == 87)
    assert in_file.is_warning
    assert "this file's max_over_subscription_ratio of 2," in in_file.text
    assert ("raise" in in_file.text) == advises_raising


@pytest.mark.parametrize(("age", "complete"), [(299, True), (301, False)])
def test_the_reporter_and_the_scheduler_agree_on_a_neighbour_s_expired_count(age, complete):
    world = World()
    reporter, scheduler = Reporter(world), Scheduler(world)
    stuck = reporter.counts[1]
    world.wait(age)
    reporter.measure()
    reporter.counts[1] = stuck
    message = reporter.report(measure=False)
    scheduler.receive(message)
    a, _, alone = pool_rows_of(message.report, now=reporter.clock())
    assert list(a.problems) == scheduler.doubts("a")
    assert (a.complete, alone.complete) == (complete, complete)
