"""`rebalance --target-use`."""

from dataclasses import replace
from pathlib import Path

import pytest

from capacity_reporter.exception import ConfigurationError, NotYet, Objection
from capacity_reporter.model.description import Parent, PoolOptions
from capacity_reporter.views.rebalance.plan import decode
from tests.support.live_cloud import LiveCloud
from tests.support.plans import GIB, attach, described, planned, reasons, typed
from tools.generated_clouds import Described, least_to_copy, seeded, use_between
from tools.generated_maps import Disk, PoolPlan, layout_of


def full_and_empty(*written_gb, other_gb=0, **fields):
    """Pool a has those volumes. Each pool has one disk of 1,000 GiB."""
    disks = [Disk(1000 * GIB, {name: 1}) for name in "ab"]
    cloud = Described([layout_of(disks, [PoolPlan(name, {name: 1}) for name in "ab"])])
    for size in written_gb:
        cloud.add("a", 300, size, **fields)
    cloud.write("b", other_gb * GIB)
    return cloud.with_data()


def uses(plan):
    return [round(pool.after.fullest_osd_use, 3) for pool in plan.pools]


def copied(plan):
    return sorted(move.copy_bytes // GIB for move in plan.moves)


@pytest.mark.parametrize("seed", range(0, 40, 2))
def test_it_reaches_the_target_fills_nothing_beyond_it_and_copies_little_more_than_it_must(seed):
    cloud = seeded(seed, 4, 300, osds_in_a_pool=2).with_data()
    target = min(1, use_between(planned(cloud, target_use=1), 0.4))
    plan, least = planned(cloud, target_use=target), least_to_copy(cloud, target)
    assert max(pool.after.fullest_osd_use for pool in plan.pools) <= target + 1e-9
    assert least <= plan.copy_bytes + 10 <= 1.2 * least
    cloud.make_and_free(plan.moves)
    again = planned(cloud, target_use=target)
    assert (again.moves, again.notes) == ((), (f"No OSD is above {target:.0%}.",))


@pytest.mark.parametrize(("target", "moved"), [(0.75, [50]), (0.7, [100]), (0.65, [50, 100])])
def test_it_takes_few_moves(target, moved):
    plan = planned(full_and_empty(280, 270, 100, 50, *[10] * 10), target_use=target)
    assert copied(plan) == moved


def test_it_names_the_room_that_is_lacking():
    plan = planned(full_and_empty(200, 200, 200, 200, other_gb=250), target_use=0.5)
    assert (uses(plan), reasons(plan)) == ([0.6, 0.45], {"does_not_fit"})
    assert plan.notes[0].startswith("The disks (pool a) stay 60% full, above the target of 50%.")
    assert any("pool b would pass 50%: it can take 50.0 GiB more" in n for n in plan.notes)


def test_it_never_passes_nearfull():
    plan = planned(full_and_empty(*[47] * 20, other_gb=790), target_use=0.88)
    assert uses(plan) == [0.893, 0.837]


def test_it_names_the_volumes_that_stay_and_with_live_moves_them_last():
    cloud = full_and_empty(100, 250, 250, 200)
    attach(cloud, list(cloud.volumes)[1:])
    plan = planned(cloud, target_use=0.5)
    assert "  700.0 GiB in 3 volumes: It is attached. --live moves such volumes." in plan.notes
    assert copied(planned(cloud, target_use=0.5, is_live=True)) == [100, 200]
    assert copied(planned(cloud, target_use=0.7, is_live=True)) == [100]


def test_a_retype_needs_no_drain():
    cloud = typed(cloud=full_and_empty(200, 200, 200, 200, volume_type="old"))
    assert reasons(planned(cloud, target_use=0.7)) == {"no_destination"}
    [move] = planned(cloud, target_use=0.7, retypes={"old": "new"}).moves
    assert move.new_volume_type == "new"


def test_only_what_is_really_freed_counts():
    in_trash, unmapped = full_and_empty(200, 200, 200, 200), full_and_empty(200, 200, 200, 200)
    in_trash.pool_options[0] = PoolOptions(removes_to_trash=True)
    for cloud in (in_trash, described(unmapped, written_bytes=None)):
        plan = planned(cloud, target_use=0.7)
        assert (plan.moves, reasons(plan)) == ((), {"frees_nothing"})
    clones = described(full_and_empty(*[50] * 16), parent=Parent(0, "", "parent", 1, 100 * GIB))
    assert uses(planned(clones, target_use=0.7)) == [0.7, 0.3]


def test_an_object_map_is_scaled_to_what_ceph_has_allocated():
    cloud = full_and_empty(*[100] * 16)
    cloud.write("a", -800 * GIB)
    plan = planned(cloud, target_use=0.7)
    assert (copied(plan), uses(plan)) == ([100, 100], [0.7, 0.1])


@pytest.mark.parametrize("limit", [{"max_moves": 2}, {"max_bytes": 250 * GIB}])
def test_the_limits_of_a_run_hold(limit):
    plan = planned(full_and_empty(*[100] * 8), target_use=0.4, **limit)
    assert copied(plan) == [100, 100]
    assert any("--max-" in note for note in plan.notes)


def test_a_move_is_skipped_once_ceph_shows_the_target():
    plan = planned(cloud := full_and_empty(*[100] * 8), target_use=0.7)
    guard = LiveCloud(cloud).guard(plan)
    cloud.write("a", -150 * GIB)
    with pytest.raises(Objection, match="at or below 70% already"):
        guard.clear(plan.moves[0])


def test_a_move_waits_while_those_under_way_may_be_enough():
    cloud = full_and_empty(*[100] * 16)
    cloud.write("a", -800 * GIB)
    first, second = (plan := planned(cloud, target_use=0.7)).moves
    guard = (live := LiveCloud(cloud)).guard(plan)
    live.migrate(first.volume_id, guard.clear(first).host)
    with pytest.raises(NotYet, match="may be enough"):
        guard.clear(second)


@pytest.mark.parametrize("limits", [{"target_use": 75}, {"target_use": 0.7, "target_ratio": 1}])
def test_a_target_that_makes_no_sense_is_refused(limits):
    with pytest.raises(ConfigurationError, match="target"):
        planned(full_and_empty(100), **limits)


def test_a_plan_of_version_3_can_still_be_read():
    plan = decode(Path("tests/data/plans/version_3.json").read_bytes())
    assert (plan.target_use, copied(plan), uses(plan)) == (0.7, [100], [0.7, 0.1])


def test_pools_are_not_called_level_when_the_emptier_one_is_disabled():
    cloud = full_and_empty(100, 100)
    cloud.services["b"] = replace(cloud.services["b"], is_disabled=True)
    cloud.add("b", 1)
    assert planned(cloud).notes[0].endswith("host@b takes none: It is disabled.")
