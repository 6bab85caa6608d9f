from dataclasses import replace

import pytest

from capacity_reporter.placement import capabilities
from capacity_reporter.placement.standing import Expired
from capacity_reporter.report import Route
from capacity_reporter.watch.changes import MAX_CHANGES
from tests.unit.builders import GIB, LAYOUT, TIB, Reporter, Scheduler, World, location, volume_id


@pytest.fixture
def world():
    return World()


@pytest.fixture
def reporter(world):
    return Reporter(world, clock_offset=86_400)


@pytest.fixture
def scheduler(world, reporter):
    scheduler = Scheduler(world, clock_offset=-500)
    scheduler.receive(reporter.report())
    world.wait(1)
    return scheduler


@pytest.fixture
def report_after(world, reporter, scheduler):
    def report(seconds=1):
        world.wait(seconds)
        scheduler.receive(reporter.report())

    return report


def test_a_placement_weighs_on_its_pool_and_on_those_that_share_its_disks(scheduler):
    scheduler.place(1, "a", TIB)
    assert scheduler.standing("a").pending_bytes == TIB
    assert scheduler.standing("b").pending_bytes == 0
    assert scheduler.standing("b").usage.storage_ratio == pytest.approx(1 / 9.5)
    assert scheduler.standing("alone").usage.storage_ratio == 0


def test_two_backends_on_one_pool_rise_together_and_the_disks_rise_once(scheduler):
    scheduler.place(1, location("a", "twin"), 10 * GIB)
    for standing in (scheduler.standing("a"), scheduler.standing("a", "twin")):
        assert standing.usage.committed_bytes == 10 * GIB
        assert standing.usage.storage_ratio == pytest.approx(10 * GIB / (9.5 * TIB))


def test_a_clone_that_is_grown_afterwards_counts_at_its_final_size(world, scheduler, report_after):
    scheduler.place(1, "a", 50 * GIB)
    for size, pending in ((2, 48), (50, 0)):
        world.images["a"][volume_id(1)] = size * GIB
        report_after()
        assert scheduler.total("a") == 50 * GIB
        assert scheduler.standing("a").pending_bytes == pending * GIB


def test_a_volume_stays_charged_while_it_is_imported_anew(world, scheduler, report_after):
    scheduler.place(1, "a", 1000 * GIB)
    for size in (1000, 2, 1000):
        world.images["a"][volume_id(1)] = size * GIB
        report_after(40)
        assert scheduler.total("a") == 1000 * GIB
    del world.images["a"][volume_id(1)]
    report_after()
    assert scheduler.total("a") == 0


def test_one_cluster_s_report_may_overtake_another_s(world, reporter, scheduler):
    world.images["a"]["outside"] = GIB
    overtaken = reporter.report()
    reporter.layout = replace(LAYOUT, fsid="another")
    scheduler.receive(reporter.report())
    scheduler.receive(overtaken)
    assert scheduler.total("a") == GIB


def test_an_extend_is_charged_its_growth_only(world, scheduler, report_after):
    world.images["a"][volume_id(1)] = 10 * GIB
    report_after()
    scheduler.place(1, "a", 30 * GIB, from_bytes=10 * GIB)
    report_after()
    assert scheduler.total("a") == 30 * GIB
    world.images["a"][volume_id(1)] = 30 * GIB
    report_after()
    assert scheduler.total("a") == 30 * GIB


def test_a_generic_migration_is_settled_by_its_new_image(world, scheduler, report_after):
    scheduler.place(1, "b", 10 * GIB, may_change_id=True)
    scheduler.place(2, "b", 10 * GIB)
    world.images["b"][volume_id(2)] = 10 * GIB
    report_after()
    assert scheduler.total("b") == 20 * GIB
    world.images["b"][volume_id(99)] = 10 * GIB
    report_after()
    assert (scheduler.total("b"), scheduler.standing("b").pending_bytes) == (20 * GIB, 0)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (2, 0, 1), (0, 2, 1, 0)])
def test_a_retry_frees_the_first_backend_in_whatever_order_the_casts_come(world, scheduler, order):
    first, second = Scheduler(world), Scheduler(world)
    casts = [
        first.place(1, "a", GIB),
        second.place(1, None, 0, attempt=2),
        second.place(1, "b", GIB, attempt=2),
    ]
    for position in order:
        scheduler.receive(casts[position])
    assert (scheduler.total("a"), scheduler.total("b")) == (0, GIB)


def test_a_volume_that_never_comes_stays_charged_until_the_timeout(scheduler, report_after):
    scheduler.place(1, "a", GIB)
    report_after(299)
    assert scheduler.total("a") == GIB
    report_after(2)
    assert scheduler.total("a") == 0


def test_a_placement_outlasts_its_timeout_while_its_pool_is_unswept(world, reporter, scheduler):
    scheduler.place(1, "a", GIB)
    swept_at = reporter.clock()
    world.wait(301)
    reporter.measure()
    reporter.counts[0] = replace(reporter.counts[0], oldest_read_at=swept_at)
    scheduler.receive(reporter.report(measure=False))
    assert scheduler.total("a") == GIB


def test_more_changes_than_a_report_holds_count_no_volume_twice(world, scheduler, report_after):
    scheduler.place(0, "a", GIB)
    world.images["a"] = {volume_id(n): GIB for n in range(MAX_CHANGES + 5)}
    report_after()
    assert scheduler.total("a") == world.total("a")


def test_a_late_report_never_replaces_a_newer_one(world, reporter, scheduler, report_after):
    late = reporter.report()
    world.images["a"]["outside"] = GIB
    report_after()
    scheduler.receive(late)
    assert scheduler.total("a") == GIB


def test_time_spent_in_a_queue_counts_as_age(world, reporter, scheduler):
    queued = reporter.report()
    world.wait(200)
    scheduler.receive(queued)
    assert scheduler.standing("a").age_seconds == pytest.approx(200)


def test_casts_of_an_old_count_do_not_keep_it_from_expiring(world, reporter, scheduler):
    for _ in range(61):
        assert not isinstance(scheduler.standing("a"), Expired)
        scheduler.receive(reporter.report(measure=False))
        world.wait(4.95)
    assert isinstance(scheduler.standing("a"), Expired)


def test_a_second_reporter_takes_over_only_from_a_silent_first(world, reporter, scheduler):
    world.images["a"]["outside"] = GIB
    second = Reporter(world, clock_offset=7)
    scheduler.receive(second.report())
    assert scheduler.total("a") == 0
    world.wait(7)
    assert scheduler.total("a") == GIB


def test_a_reporter_with_a_narrow_key_hides_nothing_that_another_counts(world, reporter, scheduler):
    world.images["b"]["outside"] = TIB
    scheduler.receive(reporter.report())
    narrow = Reporter(world)
    del narrow.counts[1]
    world.wait(8)
    scheduler.receive(narrow.report(measure=False))
    assert scheduler.standing("a").usage.storage_ratio == pytest.approx(1 / 9.5)


def test_pools_on_the_same_disks_are_ranked_by_their_own_ratio(world, scheduler, report_after):
    world.images["alone"]["outside"] = 100 * GIB
    report_after()
    ranked = sorted(LAYOUT.pools_by_name, key=lambda p: scheduler.standing(p).rank_key(100 * GIB))
    assert ranked == ["alone", "b", "a"]


def test_the_filter_refuses_only_a_request_that_adds_bytes(reporter, scheduler, report_after):
    assert scheduler.standing("a").refusal(2 * TIB, ratio_limit=2.0) is None
    assert "2.001, over" in scheduler.standing("a").refusal(2 * TIB + GIB, ratio_limit=2.0)
    assert scheduler.standing("a").refusal(99 * TIB, ratio_limit=None) is None
    reporter.layout = replace(LAYOUT, pools=tuple(replace(p, full=True) for p in LAYOUT.pools))
    report_after()
    assert "no more writes" in scheduler.standing("a").refusal(GIB, ratio_limit=None)
    assert scheduler.standing("a").refusal(0, ratio_limit=0.0) is None


def test_a_backend_with_a_data_pool_stands_for_that_pool(reporter, scheduler, report_after):
    reporter.routes = (Route("host@a", "a", "b", dynamic_total=False),)
    report_after()
    scheduler.place(1, "a", GIB + 1)
    measured = capabilities.measured(scheduler.standing("a"))
    assert (measured["provisioned_capacity_gb"], measured["total_capacity_gb"]) == (2, 2048)
    assert scheduler.total("b") == GIB + 1


def test_a_report_replayed_to_a_new_scheduler_keeps_its_age(world, reporter):
    replayed = reporter.report()
    world.wait(400)
    scheduler = Scheduler(world)
    scheduler.receive(replayed, waited_seconds=400)
    assert scheduler.standing("a") == Expired(400)


def test_a_wrong_wall_clock_matters_only_until_the_next_report(world, reporter):
    scheduler = Scheduler(world)
    scheduler.receive(reporter.report(), waited_seconds=3600)
    world.wait(5)
    scheduler.receive(reporter.report(), waited_seconds=3600)
    assert scheduler.standing("a").age_seconds == 0
