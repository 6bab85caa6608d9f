"""The order in which moves start and stop."""

from dataclasses import replace

import pytest

from capacity_reporter.exception import CephError, CloudError, Refused, VolumeChanged
from capacity_reporter.moving import mover
from capacity_reporter.moving.run import is_above
from tests.support.live_cloud import LiveCloud
from tests.support.plans import DRAIN_A, GIB, attach, pile, planned


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(mover, "POLL_SECONDS", 0.001)


def outcomes(results):
    return "".join(result.outcome.name[0] for result in results)


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ({}, "MMMMM"),
        ({1: CloudError("the API blinks")}, "MMMMM"),
        ({0: "fails"}, "FM"),
        ({1: Refused}, "FM"),
        ({1: CloudError}, "FM"),
        ({4: VolumeChanged}, "MMMSM"),
        ({4: "hangs"}, "MMMMF"),
    ],
)
def test_few_moves_run_at_once_and_none_starts_after_a_failure(ends, expected):
    plan, live = planned(cloud := pile()), LiveCloud(cloud)
    live.ends, timeout = ends, 0.5 if "hangs" in ends.values() else None
    assert sorted(outcomes(live.mover(plan, 2, timeout).run(plan.moves))) == sorted(expected)
    assert (live.most_at_once <= 2, len(live.requests)) == (True, len(expected))


def test_a_move_that_fails_its_check_is_skipped_and_a_check_that_fails_ends_the_run():
    plan, live = planned(cloud := pile()), LiveCloud(cloud)
    live.last_look = lambda _opened: None
    assert outcomes(live.mover(plan).run(plan.moves)) == "SSSSS"

    def fail(_opened):
        raise CephError("no answer")

    live.last_look = fail
    assert (outcomes(live.mover(plan).run(plan.moves)), live.requests) == ("F", [])


@pytest.mark.parametrize(("changes", "expected"), [(3, "MMMMM"), (10**9, "SSSSS")])
def test_a_move_waits_its_turn_but_not_for_ever(changes, expected):
    plan, live, looks = planned(cloud := pile()), LiveCloud(cloud), []

    def rename_them_all(opened):
        looks.append(opened)
        for id_ in cloud.volumes if len(looks) <= changes else ():
            live.change(id_, name=str(len(looks)))
        return opened

    live.last_look = rename_them_all
    results = list(live.mover(plan, 1, 0.3).run(plan.moves))
    assert (outcomes(results), tuple(each.move for each in results)) == (expected, plan.moves)


@pytest.mark.parametrize(("hosts", "most_at_once"), [(1, 1), (3, 3)])
def test_the_first_live_move_goes_alone_and_then_one_for_each_host(hosts, most_at_once):
    plan = planned(cloud := attach(pile(), hosts=hosts), **DRAIN_A, is_live=True)
    live = LiveCloud(cloud)
    live.looks_needed = 9
    assert outcomes(live.mover(plan, 8).run(plan.moves)) == "M" * 10
    assert ([at_once for _, at_once in live.requests[:2]], live.most_at_once) == (
        [0, 0],
        most_at_once,
    )


def test_once_it_is_told_to_stop_it_follows_what_runs_and_sends_nothing_more():
    plan, live = planned(cloud := pile()), LiveCloud(cloud)
    running = live.mover(plan)

    def stop_during_the_second_check(opened):
        running.is_stopping = bool(live.requests)
        return opened

    live.last_look = stop_during_the_second_check
    assert (outcomes(running.run(plan.moves)), len(live.requests), running.in_flight) == (
        "M",
        1,
        [],
    )


def test_the_deadline_allows_for_the_qos_limit_and_for_what_is_written_now():
    plan = planned(cloud := pile())
    move = plan.moves[0]
    cleared = LiveCloud(cloud).guard(plan).clear(move)
    usual = mover._seconds_for(move, cleared)
    assert mover._seconds_for(move, replace(cleared, qos_seconds=9000)) > usual + 9000
    assert mover._seconds_for(move, replace(cleared, copy_bytes=100 * GIB)) > 5 * usual


@pytest.mark.parametrize(
    ("use", "target", "expected"),
    [(0.554, 0.55, False), (0.556, 0.55, True), (0.7555, 0.756, False), (0.757, 0.756, True)],
)
def test_disks_are_above_a_target_only_if_they_also_read_so(use, target, expected):
    assert is_above(use, target) == expected
