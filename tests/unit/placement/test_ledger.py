from dataclasses import replace

import pytest

from capacity_reporter.model.report import Report, Route
from capacity_reporter.placement import capabilities
from capacity_reporter.placement.clock import SenderClock
from capacity_reporter.placement.standing import Expired
from capacity_reporter.watch.changes import MAX_CHANGES
from tests.support.scheduling import (
    GIB,
    LAYOUT,
    TIB,
    Reporter,
    Scheduler,
    World,
    location,
    volume_id,
)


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
    assert scheduler.standing("a").age_seconds == pytest.approx(200, abs=0.1)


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


def test_a_wall_clock_that_is_set_back_just_after_the_start_expires_nothing(world, reporter):
    scheduler = Scheduler(world)
    scheduler.receive(reporter.report())
    world.wait(1)
    scheduler.receive(reporter.report(), waited_seconds=3600)
    assert scheduler.standing("a").age_seconds == 0


def test_an_expired_backend_has_its_last_numbers_plus_all_placed_since(
    world, scheduler, report_after
):
    world.images["a"]["outside"] = 100 * GIB
    report_after()
    for number in range(10):
        world.wait(200)
        scheduler.place(number, "a", GIB)
        standing = scheduler.standing("a")
    assert (standing.age_seconds, standing.last.usage.committed_bytes) == (2000, 110 * GIB)
    assert len(scheduler.ledger._pending._entries) == 2
    neighbour = Reporter(world)
    del neighbour.counts[0]
    scheduler.receive(neighbour.message(report=Report(LAYOUT, neighbour.counts, ())))
    assert scheduler.standing("b").usage.storage_ratio == pytest.approx(102 / (9.5 * 1024))
    report_after(400)
    assert scheduler.total("a") == 100 * GIB


def test_a_report_is_fresh_up_to_its_greatest_age(world, scheduler):
    world.wait(299)
    assert scheduler.standing("a").age_seconds == 300
    assert not isinstance(scheduler.standing("a"), Expired)
    assert scheduler.ledger.oldest_read_age(location("a")) == 300
    world.wait(1)
    assert scheduler.ledger.oldest_read_age(location("a")) is None


def test_a_backend_has_no_numbers_without_a_counted_and_understood_pool(world, reporter):
    reporter.routes += (Route("host@gone", "gone", "gone"), Route("host@split", "alone", "gone"))
    odd = replace(LAYOUT.pools[1], placement=None)
    reporter.layout = replace(LAYOUT, pools=(LAYOUT.pools[0], odd, LAYOUT.pools[2]))
    counts = {id_: reporter.counts[id_] for id_ in (1, 2)}
    scheduler = Scheduler(world)
    scheduler.receive(reporter.message(report=Report(reporter.layout, counts, reporter.routes)))
    elsewhere = replace(location("a"), fsid="another")
    asked = [
        elsewhere,
        location("unnamed"),
        *map(location, ("a", "b", "gone")),
        location("alone", "split"),
    ]
    found = scheduler.ledger.standings(asked)
    assert found == dict(zip(asked[2:], map(Expired, (None, 0, None, 0)), strict=True))
    assert {standing.last for standing in found.values()} == {None}


def test_a_group_is_charged_until_images_that_nobody_else_claims_reach_its_size(
    world, scheduler, report_after
):
    world.images["a"][volume_id(50)] = 500 * GIB
    report_after()
    world.wait(1)
    scheduler.place(1, "a", 30 * GIB, may_change_id=True, is_group=True)
    scheduler.place(2, "a", 10 * GIB)
    scheduler.place(3, "a", 7 * GIB, may_change_id=True)
    for number, size, pending in ((2, 10, 37), (51, 7, 30), (52, 2, 28), (52, 10, 20), (53, 20, 0)):
        world.images["a"][volume_id(number)] = size * GIB
        report_after()
        assert (scheduler.total("a"), scheduler.standing("a").pending_bytes) == (
            547 * GIB,
            pending * GIB,
        )
    del world.images["a"][volume_id(53)]
    report_after()
    assert scheduler.total("a") == 527 * GIB


def test_two_groups_do_not_take_the_same_images(world, scheduler, report_after):
    for number in (1, 2):
        scheduler.place(number, "a", 20 * GIB, may_change_id=True, is_group=True)
    for first, pending in ((50, 10), (60, 0)):
        world.images["a"] |= {volume_id(first + n): 10 * GIB for n in range(3)}
        report_after()
        report_after()
        assert scheduler.standing("a").pending_bytes == pending * GIB


def test_each_migration_takes_one_image_and_its_own_first(world, scheduler, report_after):
    for number in (1, 2, 3):
        scheduler.place(number, "b", 10 * GIB, may_change_id=True)
    world.images["b"] |= {volume_id(1): 10 * GIB, volume_id(98): 10 * GIB, volume_id(99): GIB}
    for _ in range(2):
        report_after()
        assert scheduler.standing("b").pending_bytes == 10 * GIB


def test_a_volume_that_is_moved_back_is_charged_though_it_once_left(world, scheduler, report_after):
    for images in ({volume_id(1): GIB}, {}):
        world.images["a"] = images
        report_after()
    world.wait(1)
    scheduler.place(1, "a", GIB, may_change_id=True)
    report_after()
    assert scheduler.total("a") == GIB
    world.images["a"][volume_id(99)] = GIB
    report_after()
    assert scheduler.total("a") == GIB


def test_a_peer_s_cast_that_comes_after_the_report_charges_nothing(world, scheduler, report_after):
    cast = Scheduler(world).place(1, "a", GIB)
    world.images["a"][volume_id(1)] = GIB
    report_after()
    scheduler.receive(cast)
    assert scheduler.total("a") == GIB


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_of_two_requests_for_one_volume_the_later_holds(world, scheduler, order):
    peer = Scheduler(world, clock_offset=40)
    scheduler.receive(peer.place(9, None, 0))
    casts = [peer.place(1, "a", 2 * GIB, attempt=3)]
    world.wait(1)
    casts.append(peer.place(1, "b", GIB, request="second"))
    for position in order:
        scheduler.receive(casts[position])
    assert (scheduler.total("a"), scheduler.total("b")) == (0, GIB)


def test_a_backend_that_is_pointed_at_another_pool_is_forgotten_on_the_old(
    reporter, scheduler, report_after
):
    reporter.routes = (Route("host@a", "b", "b"), Route("host@twin", "a", "a"))
    report_after()
    ledger, fsid = scheduler.ledger, LAYOUT.fsid
    assert ledger.backends_by_pool([])[fsid, "a"] == {"host@twin"}
    assert ledger.backends_by_pool([location("alone", "b"), location("a", "new")]) == {
        (fsid, "a"): {"host@twin", "host@new"},
        (fsid, "b"): {"host@a"},
        (fsid, "alone"): {"host@alone", "host@b"},
    }


def test_a_backend_with_no_route_of_its_own_takes_the_newest_on_its_pool(
    reporter, scheduler, report_after
):
    reporter.routes = (Route("host@split", "a", "b"),)
    report_after()
    assert [scheduler.standing("a", name).usage.pool.name for name in ("a", "other")] == ["a", "b"]


def test_a_placement_on_a_pool_with_no_route_still_weighs_on_the_disks(world, reporter):
    reporter.routes = reporter.routes[:1]
    scheduler = Scheduler(world)
    scheduler.receive(reporter.report())
    scheduler.place(1, "b", TIB)
    scheduler.place(2, "unknown", TIB)
    assert scheduler.standing("a").usage.storage_ratio == pytest.approx(1 / 9.5)


def test_an_older_map_is_taken_only_from_a_cluster_that_was_rebuilt(
    reporter, scheduler, report_after
):
    def quota_after(seconds, epoch, quota_bytes):
        pools = (replace(LAYOUT.pools[0], quota_bytes=quota_bytes), *LAYOUT.pools[1:])
        reporter.layout = replace(LAYOUT, epoch=epoch, pools=pools)
        report_after(seconds)
        return scheduler.standing("a").usage.pool.quota_bytes

    steps = [(1, 9, 1), (1, 9, 2), (60, 8, 3), (1, 8, 4)]
    assert [quota_after(*step) for step in steps] == [1, 2, 2, 4]


def test_a_deleted_pool_no_longer_weighs_on_the_disks(world, reporter, scheduler, report_after):
    world.images["b"]["outside"] = TIB
    report_after()
    scheduler.receive(Reporter(world).report())
    reporter.layout = replace(LAYOUT, epoch=2, pools=LAYOUT.pools[:1])
    reporter.counts = {0: reporter.counts[0]}
    scheduler.receive(reporter.report(measure=False))
    world.wait(20)
    assert scheduler.standing("a").usage.storage_ratio == 0


@pytest.mark.parametrize(
    ("held_problems", "standby_problems", "silent", "lead", "takes_over"),
    [
        ((), (), 7, 10, False),
        ((), (), 8, 1, True),
        ((), (), 8, 0, False),
        ((), (), 0, 11, True),
        (("odd",), (), 0, 1, True),
        (("odd",), ("odd",), 0, 1, False),
        ((), ("odd",), 8, 10, False),
        ((), ("odd",), 0, 11, True),
    ],
)
def test_when_a_second_reporter_takes_over(
    world, held_problems, standby_problems, silent, lead, takes_over
):
    scheduler, first = Scheduler(world), Reporter(world, clock_offset=5)
    world.images["a"]["outside"] = GIB
    world.wait(lead)
    second = Reporter(world, clock_offset=77)
    for reporter, problems in ((first, held_problems), (second, standby_problems)):
        reporter.counts[0] = replace(reporter.counts[0], problems=problems)
        scheduler.receive(reporter.report(measure=False))
    world.wait(silent)
    assert scheduler.total("a") == takes_over * GIB


def test_the_doubts_name_stale_neighbours_and_old_maps(world, reporter, scheduler):
    assert scheduler.doubts("a") == []
    old_layout = replace(LAYOUT, read_at=reporter.counts[0].checked_at)
    for seconds, doubts in (
        (299, []),
        (
            1,
            [
                "pool b is not counted",
                "pool alone is not counted",
                "the cluster's maps are 301 s old",
            ],
        ),
    ):
        world.wait(seconds)
        reporter.measure()
        scheduler.receive(reporter.message(report=Report(old_layout, {0: reporter.counts[0]}, ())))
        assert scheduler.doubts("a") == doubts


def test_a_sender_s_clock_is_followed_when_it_jumps():
    clock = SenderClock()
    assert clock.offset_after(sent_at=0, received_at=100) == 100
    offsets = [clock.offset_after(at - 130, at) for at in (140, 170, 199, 200)]
    assert (offsets, clock.last_heard_at) == (pytest.approx([100, 100, 100, 130], abs=0.02), 200)


def test_late_messages_that_do_not_agree_never_move_a_sender_s_clock():
    clock = SenderClock()
    clock.offset_after(sent_at=0, received_at=0)
    delays = {100: 30, 200: 33, 300: 2, 400: 33, 1000: 50}
    offsets = [clock.offset_after(at - delay, at) for at, delay in delays.items()]
    assert offsets == pytest.approx([0.01, 0.02, 0.03, 0.04, 0.1])


def test_a_sender_goes_by_the_wall_clocks_until_its_messages_keep_their_pace():
    clock = SenderClock()
    replayed, live = [(0, 10), (1, 15), (2, 20)], [(30, 30), (33, 33.5), (34, 34)]
    # Its wall clock is 9 s behind ours.
    offsets = [clock.offset_after(sent, at, waited=at - sent + 9) for sent, at in replayed + live]
    assert offsets == pytest.approx([-9, -9, -9, -9, -9, 0])
    assert [clock.is_newest("f", sequence) for sequence in (0, 0, 2, 1)] == [
        True,
        False,
        True,
        False,
    ]


def test_a_sender_is_forgotten_after_a_day(world, scheduler):
    world.wait(24 * 3600 - 2)
    scheduler.receive(Reporter(world).report())
    assert len(scheduler.ledger._senders) == 2
    world.wait(1)
    scheduler.receive(Reporter(world).report())
    assert len(scheduler.ledger._senders) == 2


def test_two_reporters_that_check_seldom_do_not_pass_a_pool_back_and_forth(world):
    scheduler, first = Scheduler(world), Reporter(world)
    world.images["a"]["outside"] = GIB
    second, totals = Reporter(world), set()
    # Only the second ever finds the image.
    first.world = World()
    for second_ in range(0, 200, 4):
        world.now = first.world.now = 1000 + second_
        scheduler.receive(first.report(measure=second_ % 24 == 0))
        if second_ > 24:
            scheduler.receive(second.report(measure=second_ % 24 == 12))
        totals.add(scheduler.total("a"))
    assert totals == {0}


def test_placements_on_two_backends_of_one_pool_and_extends_add_up(scheduler):
    scheduler.place(1, "a", GIB)
    scheduler.place(2, "a", 30 * GIB, from_bytes=10 * GIB)
    scheduler.place(3, location("a", "twin"), 100 * GIB)
    scheduler.place(4, replace(location("a"), fsid="another"), TIB)
    assert scheduler.total("a") == 121 * GIB


def test_a_peer_s_placement_times_out_by_our_clock(world, scheduler, report_after):
    scheduler.receive(Scheduler(world, clock_offset=9000).place(1, "a", GIB))
    for seconds, total in ((299, GIB), (2, 0)):
        report_after(seconds)
        assert scheduler.total("a") == total


def test_migrations_to_two_backends_of_one_pool_do_not_take_one_image(
    world, scheduler, report_after
):
    for number, backend in enumerate(("a", "twin")):
        scheduler.place(number, location("a", backend), GIB, may_change_id=True)
    world.images["a"][volume_id(99)] = GIB
    report_after()
    assert scheduler.total("a") == 2 * GIB


def test_a_late_report_changes_neither_routes_nor_a_count_of_the_same_check(reporter, scheduler):
    late = reporter.report()
    reporter.routes = (Route("host@a", "b", "b"),)
    reporter.counts[0] = replace(reporter.counts[0], committed_bytes={0: GIB})
    scheduler.receive(
        reporter.message(report=Report(LAYOUT, {0: reporter.counts[0]}, reporter.routes))
    )
    scheduler.receive(late)
    assert (LAYOUT.fsid, "a") not in scheduler.ledger.backends_by_pool([])
    assert scheduler.standing("b").usage.storage_ratio == pytest.approx(GIB / (9.5 * TIB))


def test_joined_changes_are_forgotten_once_no_placement_can_need_them(
    world, reporter, scheduler, report_after
):
    for number in range(6):
        world.images["a"][volume_id(number)] = GIB
        report_after(100)
    held = scheduler.ledger._clusters[LAYOUT.fsid].counts[0].count
    assert list(held.changes) == [volume_id(number) for number in (2, 3, 4, 5)]
    assert held.changes_since == reporter.clock() - 400
