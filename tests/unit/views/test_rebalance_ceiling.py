"""No move takes disks past what Ceph could recover from."""

import random
from dataclasses import replace

import pytest

from capacity_reporter.exception import CapacityReporterError, Objection
from capacity_reporter.model.description import Parent, PoolOptions
from capacity_reporter.moving.guard import Guard
from capacity_reporter.reading.crushtool import crushtool
from capacity_reporter.views.losses.room import disk_rooms
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.surveyed import plan_of
from tests.support.live_cloud import LiveCloud
from tests.support.plans import GIB, attach, described, fill_to, on_racks, planned
from tools.generated_maps import FSID

DRAIN_C = {"drained": frozenset({"host@c"})}


def recoverable(cloud):
    """As the verdict has it, without the search for a purchase."""
    with crushtool() as tool:
        recovery = Studies(survey := cloud.survey(), tool).recovery(FSID)
        return {
            disks.shared.name: recovery.of_disks(disks, {disks.largest.id: 1}).size_bytes
            for disks in disk_rooms(survey.reports[FSID])
        }


def only_open(cloud, *names):
    for name in set(cloud.services) - set(names):
        cloud.services[name] = replace(cloud.services[name], is_disabled=True)
    return cloud


@pytest.mark.parametrize("seed", range(12))
def test_no_plan_takes_any_disks_past_recovery_or_further_past_it(seed):
    chance, cloud = random.Random(seed), on_racks(seed % 4)
    for pool in "abc":
        use = chance.choice((0.02, 0.3, 0.45, 0.55, 0.65, 0.8))
        fill_to(cloud, pool, use, chance.choice((20, 50)), chance.choice((0.1, 0.5, 1)))
    limits = chance.choice(({}, {}, {"drained": frozenset({f"host@{chance.choice('ab')}"})}))
    before, plan = recoverable(cloud), planned(only_open(cloud, *"abc"), **limits)
    cloud.make_and_free(plan.moves)
    for name, after in recoverable(cloud).items():
        assert after >= min(0, before[name]), name


def test_a_drain_fills_the_destination_up_to_that_limit_and_names_the_flag():
    cloud = only_open(on_racks(1), "b")
    fill_to(cloud, "c", 0.8, size_gb=20)
    fill_to(cloud, "b", 0.4)
    room, plan = recoverable(cloud)["rack1"], planned(cloud, **DRAIN_C)
    assert 1 <= (room - plan.copy_bytes) / plan.moves[0].copy_bytes < 2
    assert "Ceph could not recover pool b from the loss of " in plan.skipped[0].detail
    assert "--target-use" in plan.skipped[0].detail
    further = planned(cloud, **DRAIN_C, target_use=0.8)
    assert further.copy_bytes > room
    assert (further.unrecoverable_pools, plan.unrecoverable_pools) == (("b",), ())
    assert 0.78 < further.pools[1].after.fullest_osd_use <= 0.8


def test_a_move_leaves_room_for_that_of_a_run_that_it_cannot_see():
    cloud = only_open(on_racks(1), "b")
    fill_to(cloud, "c", 0.1, size_gb=20)
    fill_to(cloud, "b", 0.4)
    copy_bytes = planned(cloud, **DRAIN_C).moves[0].copy_bytes
    cloud.write("b", round(recoverable(cloud)["rack1"] - 1.5 * copy_bytes))
    assert copy_bytes < recoverable(cloud)["rack1"] < 2 * copy_bytes
    plan = planned(cloud, **DRAIN_C)
    assert (plan.moves, "must fit twice" in plan.skipped[0].detail) == ((), True)
    saved = replace(planned(cloud, **DRAIN_C, target_use=0.8), target_use=None)
    with crushtool() as tool, pytest.raises(Objection, match="must fit twice"):
        Guard(saved, LiveCloud(cloud), Studies(cloud.survey(), tool)).clear(saved.moves[0])


@pytest.fixture
def past():
    cloud = only_open(on_racks(1), "d")
    fill_to(cloud, "c", 0.75)
    assert recoverable(cloud)["rack2"] < 0
    return cloud


def test_a_move_within_one_set_of_disks_is_exempt(past):
    assert len(planned(past, **DRAIN_C).moves) > 10


def test_but_not_if_its_source_stays_in_the_trash(past):
    past.pool_options[3] = PoolOptions(removes_to_trash=True)
    plan = planned(past, **DRAIN_C)
    assert (plan.moves, "too much already" in plan.skipped[0].detail) == ((), True)


def test_nor_is_what_a_clone_copies_of_its_parent(past):
    described(past, parent=Parent(1, "", "parent", 1, 10 * GIB))
    assert planned(past, **DRAIN_C).moves == ()


def test_with_an_unknown_limit_a_plan_is_shown_but_nothing_acts_on_it():
    cloud = only_open(on_racks(1), "b")
    fill_to(cloud, "c", 0.1)
    cloud.parts["mappings"] = None
    plan = planned(cloud, **DRAIN_C)
    assert (bool(plan.moves), plan.complete) == (True, False)
    assert "give --target-use" in plan.problems[0]
    with pytest.raises(CapacityReporterError, match="give --target-use"):
        plan_of(Studies(cloud.survey(), None), Limits(**DRAIN_C), is_applied=True)
    with pytest.raises(CapacityReporterError, match="give --target-use"):
        LiveCloud(cloud).guard(plan).clear(plan.moves[0])
    assert planned(cloud, **DRAIN_C, target_use=0.5).complete
    assert planned(attach(cloud), **DRAIN_C, includes_attached=True).moves == ()


@pytest.mark.parametrize(("target_use", "words"), [(None, "could not recover"), (0.5, "pass 50%")])
def test_the_ceiling_is_checked_again_before_each_move(target_use, words):
    cloud = only_open(on_racks(1), "b")
    fill_to(cloud, "c", 0.1)
    plan = planned(cloud, **DRAIN_C, target_use=target_use)
    guard = LiveCloud(cloud).guard(plan)
    guard.clear(plan.moves[0])
    guard.forget(plan.moves[0])
    fill_to(cloud, "b", 0.78)
    with pytest.raises(Objection, match=words):
        guard.clear(plan.moves[0])


def test_a_change_of_the_disks_during_a_run_is_taken_into_account():
    cloud = only_open(on_racks(1), "b")
    fill_to(cloud, "c", 0.1)
    fill_to(cloud, "b", 0.3)
    plan = planned(cloud, **DRAIN_C)
    guard = LiveCloud(cloud).guard(plan)
    lower = replace(cloud.parts["topologies"][FSID], backfillfull_ratio=0.3)
    cloud.parts["topologies"] = {FSID: lower}
    with pytest.raises(Objection, match="could not recover"):
        guard.clear(plan.moves[0])
