"""Which moves a plan has, on described clouds."""

import itertools
import random
from dataclasses import replace

import pytest

from capacity_reporter import api
from capacity_reporter.model.description import Parent
from capacity_reporter.views.rebalance.cover import cheapest_cover
from capacity_reporter.views.rebalance.search import TOLERANCE
from tests.support.plans import (
    DRAIN_A,
    GIB,
    OTHER_FSID,
    TIB,
    attach,
    destinations,
    pile,
    planned,
    ratios,
    reasons,
    tangled,
    with_quotas,
)
from tools import generated_clouds
from tools.generated_clouds import Described, backend
from tools.generated_maps import FSID, Disk, PoolPlan, layout_of


def test_the_big_empty_volumes_move_and_the_full_ones_stay():
    cloud = pile(count=5, written_gb=90)
    empty = {cloud.add("a", 250, 1) for _ in range(2)}
    plan = planned(cloud)
    assert {move.volume_id for move in plan.moves} == empty
    assert plan.copy_bytes == 2 * GIB
    assert (ratios(plan, "before")["a"], ratios(plan)) == (1, {"a": 0.5, "b": 0.5})


def test_a_small_excess_is_shed_by_a_small_volume_rather_than_a_slightly_emptier_large_one():
    cloud = pile(count=5, written_gb=90)
    cloud.add("a", 400, 40)
    small = cloud.add("a", 20, 4)
    assert [move.volume_id for move in planned(cloud, target_ratio=0.9).moves] == [small]


@pytest.mark.parametrize("limits", [{}, {"target_ratio": 0.1}])
def test_nothing_moves_between_like_pools_on_the_same_disks(limits):
    pools = [PoolPlan("a", {"all": 3}), PoolPlan("b", {"all": 3})]
    cloud = pile(layout_of([Disk(TIB, {"all": 1})] * 3, pools))
    assert not planned(cloud, **limits).moves
    assert len(planned(cloud, **DRAIN_A).moves) == 10


def test_on_the_same_disks_volumes_move_only_towards_less_overhead():
    pools = [PoolPlan("a", {"all": 3}), PoolPlan("coded", {"all": 3}, data_chunks=2)]
    cloud = pile(layout_of([Disk(TIB, {"all": 1})] * 3, pools))
    plan = planned(cloud, target_ratio=0.8)
    assert len(plan.moves) == 5
    assert ratios(plan)["a"] == pytest.approx(ratios(plan, "before")["a"] * 0.75)
    cloud.make(planned(cloud).moves)
    assert not planned(cloud).moves


def test_full_disks_are_relieved_by_the_emptiest_volumes_of_any_pool_on_them():
    disks = [Disk(TIB, {"old": 1}), Disk(TIB, {"new": 1})]
    pools = [PoolPlan("a", {"old": 1}), PoolPlan("b", {"old": 1}), PoolPlan("c", {"new": 1})]
    cloud = pile(layout_of(disks, pools), count=6, written_gb=90)
    empty = {cloud.add("b", 100, 1) for _ in range(6)}
    assert {move.volume_id for move in planned(cloud).moves} == empty


def test_no_move_makes_the_destination_s_neighbour_the_highest():
    disks = [Disk(TIB, {"old": 1}), Disk(TIB, {"new": 1, "wide": 1}), Disk(9 * TIB, {"wide": 1})]
    pools = [PoolPlan("a", {"old": 1}), PoolPlan("b", {"wide": 1}), PoolPlan("vms", {"new": 1})]
    cloud = pile(layout_of(disks, pools))
    cloud.add("vms", 980, status="error")
    assert not planned(cloud).moves


@pytest.mark.parametrize(
    ("limits", "count"),
    [
        ({}, 5),
        ({"target_ratio": 0.8}, 2),
        ({"target_ratio": 0.99}, 1),
        ({"target_ratio": 1.0}, 0),
        ({"target_ratio": 0.1}, 5),
        ({"max_moves": 3}, 3),
        ({"max_bytes": 29 * GIB}, 2),
        ({"max_bytes": 0}, 0),
        ({"excluded_projects": frozenset({"project"})}, 0),
        (DRAIN_A, 10),
        (DRAIN_A | {"target_ratio": 0.7}, 7),
        (DRAIN_A | {"max_moves": 4}, 4),
    ],
)
def test_a_plan_keeps_to_its_limits(limits, count):
    assert len(planned(pile(), **limits).moves) == count


def test_a_drain_moves_nothing_else_and_names_what_it_leaves():
    cloud = pile(with_quotas("abc"), count=2)
    for _ in range(9):
        cloud.add("b", 100)
    kept, huge = cloud.add("a", 1), cloud.add("a", 30_000)
    cloud.services["a"] = replace(cloud.services["a"], is_disabled=True)
    plan = planned(cloud, **DRAIN_A, excluded_volumes=frozenset({kept}))
    assert [(move.source, move.destination) for move in plan.moves] == [
        (backend("a"), backend("c"))
    ] * 2
    assert {s.volume_id: s.reason for s in plan.skipped} == {kept: "excluded", huge: "does_not_fit"}


def test_a_drain_copies_nothing_if_another_backend_has_the_same_pool():
    cloud = pile()
    cloud.add_backend("twin", "a")
    plan = planned(cloud, **DRAIN_A)
    assert (destinations(plan), len(plan.moves), plan.copy_bytes) == ({backend("twin")}, 10, 0)
    assert destinations(planned(cloud)) == {backend("b")}


def test_the_data_that_leaves_a_drained_pool_is_not_held_against_its_disks():
    disks = [Disk(TIB, {"old": 1}), Disk(TIB, {"new": 1})]
    pools = [
        PoolPlan("a", {"old": 1}, raw_used_bytes=500 * GIB),
        PoolPlan("b", {"new": 1}),
        PoolPlan("vms", {"old": 1}),
    ]
    cloud = pile(layout_of(disks, pools), count=5, written_gb=100)
    cloud.add("vms", 100)
    del cloud.services["vms"]
    assert ratios(planned(cloud, **DRAIN_A))["vms"] == pytest.approx(100 / (0.95 * 1024))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"migration_status": "starting"}, "migrating"),
        ({"migration_status": "target:1"}, "migrating"),
        ({"status": "backing-up"}, "busy"),
        ({"status": "reserved"}, "busy"),
        ({"is_replicated": True}, "replicated"),
        ({"is_in_group": True}, "in_group"),
        ({"status": "in-use", "is_attached": True}, "attached"),
        ({"availability_zone": "east"}, "no_destination"),
        ({"volume_type": "made after the types were listed"}, "no_destination"),
    ],
)
def test_a_volume_that_cinder_would_refuse_is_left_with_the_reason(fields, reason):
    plan = planned(pile(**fields))
    assert (plan.moves, reasons(plan)) == ((), {reason})


def test_an_earlier_migration_does_not_hold_a_volume():
    assert planned(pile(migration_status="success")).moves
    assert planned(pile(migration_status="error")).moves


@pytest.mark.parametrize(
    ("written_gb", "overlap_gb", "copy_gb"), [(None, 0, 100), (1, 40, 41), (30, 100, 100)]
)
def test_a_clone_and_an_image_with_no_map_cost_the_most_that_could_be_copied(
    written_gb, overlap_gb, copy_gb
):
    cloud = pile(count=1, written_gb=written_gb)
    [(id_, details)] = cloud.details.items()
    cloud.details[id_] = replace(details, parent=Parent(0, "", "parent", 1, overlap_gb * GIB))
    [move] = planned(cloud, **DRAIN_A).moves
    assert (move.written_bytes, move.copy_bytes) == (details.written_bytes, copy_gb * GIB)


def test_attached_volumes_are_planned_on_request_at_full_size_and_left_to_the_operator():
    cloud = attach(pile(count=9))
    detached = cloud.add("a", 100, 50)
    plan = planned(cloud, includes_attached=True)
    commands = {move.volume_id: move.command for move in plan.moves}
    assert plan.copy_bytes == 450 * GIB
    assert commands.pop(detached) is None
    assert commands == {
        id_: f"openstack volume migrate --lock-volume --host 'host@b#RBD' {id_}" for id_ in commands
    }


def test_moves_between_clusters_are_planned_on_request_at_full_size():
    cloud = Described([with_quotas("a"), replace(with_quotas("b"), fsid=OTHER_FSID)])
    for _ in range(10):
        cloud.add("a", 100, 1)
    assert reasons(planned(cloud)) == {"other_cluster"}
    plan = planned(cloud, crosses_clusters=True)
    assert (plan.copy_bytes, ratios(plan)) == (500 * GIB, {"a": 0.5, "b": 0.5})
    assert all(move.command for move in plan.moves)


def test_a_volume_goes_only_where_its_type_allows():
    cloud = pile(with_quotas("abc"), volume_type="gold")
    cloud.extra_specs["gold"] = {"volume_backend_name": "<or> a <or> c"}
    assert destinations(planned(cloud)) == {backend("c")}


@pytest.mark.parametrize(
    ("service", "capabilities", "word"),
    [
        ({"is_up": False}, {}, "down"),
        ({"is_disabled": True}, {}, "disabled"),
        ({"is_frozen": True, "is_disabled": True}, {}, "frozen"),
        ({}, {"backend_state": "down"}, "cannot reach Ceph"),
        ({}, {"total_capacity_gb": "unknown"}, "cannot reach Ceph"),
        ({}, {"storage_protocol": "iSCSI"}, "not an RBD backend"),
        ({}, {"filter_function": "volume.size < 10"}, "filter_function"),
        ({}, {"location_info": f"ceph::{FSID}:None:b"}, "rbd_user"),
        ({}, {"location_info": f"ceph:/etc/a:b.conf:{FSID}:cinder:b"}, "colon"),
        ({}, {"location_info": f"ceph::{OTHER_FSID}:cinder:b"}, "not in the Ceph clusters"),
    ],
)
def test_a_backend_that_cannot_take_volumes_is_not_chosen_and_is_named(service, capabilities, word):
    cloud = pile(with_quotas("abc"))
    cloud.services["b"] = replace(cloud.services["b"], **service)
    cloud.capabilities["b"] |= capabilities
    plan = planned(cloud)
    [closed] = plan.closed_backends
    assert (destinations(plan), closed.name) == ({backend("c")}, "host@b")
    assert word in closed.explanation


@pytest.mark.parametrize("state", [{"is_up": False}, {"is_frozen": True}])
def test_no_volume_leaves_a_backend_that_would_not_move_it(state):
    cloud = pile()
    cloud.services["a"] = replace(cloud.services["a"], **state)
    assert reasons(planned(cloud)) == {"source_down"}


@pytest.mark.parametrize(
    ("capabilities", "specs", "count"),
    [
        ({"total_capacity_gb": 200, "max_over_subscription_ratio": "1.5"}, {}, 3),
        ({"total_capacity_gb": 20, "reserved_percentage": 50}, {}, 2),
        ({"total_capacity_gb": 20, "allocated_capacity_gb": 250}, {}, 1),
        ({"total_capacity_gb": 20, "provisioned_capacity_gb": 301}, {}, 0),
        ({"free_capacity_gb": 250}, {"provisioning:type": "thick"}, 2),
    ],
)
def test_a_backend_takes_no_more_than_capacity_filter_allows(capabilities, specs, count):
    cloud = pile()
    cloud.capabilities["b"] |= capabilities
    cloud.extra_specs["default"] = specs
    assert len(planned(cloud).moves) == count


def test_not_even_a_drain_passes_the_allowed_ratio():
    cloud = pile(count=20)
    cloud.capabilities["b"]["max_over_subscription_ratio"] = "1.2"
    assert ratios(planned(cloud, **DRAIN_A))["b"] == 1.2


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({"nearfull": True}, 0),
        ({"full": True}, 0),
        ({"stored_bytes": 850 * GIB}, 0),
        ({"stored_bytes": 825 * GIB}, 2),
    ],
)
def test_no_move_goes_to_nearly_full_disks_or_makes_them_so(changes, count):
    assert len(planned(pile(with_quotas(**changes)), **DRAIN_A).moves) == count


def test_the_copies_together_leave_the_disks_short_of_nearly_full():
    disks = [Disk(TIB, {"old": 1}), Disk(10 * TIB, {"new": 1})]
    pools = [PoolPlan("a", {"old": 1}), PoolPlan("b", {"new": 1}), PoolPlan("objects", {"new": 1})]
    layout = layout_of(disks, pools)
    a, b, objects = layout.pools
    # The disk is nearly full at 8,704 GiB.
    objects = replace(objects, raw_used_bytes=8400 * GIB)
    cloud = pile(replace(layout, pools=(a, b, objects)), written_gb=100)
    del cloud.services["objects"]
    assert len(planned(cloud, **DRAIN_A).moves) == 3


def test_the_operator_s_preferences_hold():
    cloud = pile(with_quotas("abc"))
    cloud.configured = {"avoid_backends": ("b",)}
    assert destinations(planned(cloud, **DRAIN_A)) == {backend("c")}
    cloud.configured = {"ratio_offsets": {"b": 2.0}}
    assert destinations(planned(cloud)) == {backend("c")}
    cloud.configured = {"ratio_offsets": {"a": -1.0}}
    assert not planned(cloud).moves


def test_nothing_moves_while_a_pool_could_not_be_counted():
    roots = {"a": "one", "b": "two", "unread": "two", "c": "three"}
    disks = [Disk(TIB, {root: 1}) for root in ("one", "two", "three")]
    cloud = pile(layout_of(disks, [PoolPlan(name, {root: 1}) for name, root in roots.items()]))
    survey = cloud.survey()
    del survey.reports[FSID].counts[2]
    plan = api.plan(survey)
    assert (plan.moves, {each.reason for each in plan.skipped}) == ((), {"not_counted"})
    assert all(pool.problems == ("pool unread is not counted",) for pool in plan.pools)
    assert plan.pools[2].before is None


def test_a_backend_counts_as_its_data_pool_and_is_closed_while_that_is_unknown():
    cloud = pile(with_quotas("abc"))
    del cloud.services["c"]
    cloud.add("b", 1)
    cloud.data_pools["b"] = "c"
    plan = planned(cloud)
    cloud.configured["volume_drivers"] = {}
    [closed] = planned(cloud).closed_backends
    assert closed.explanation.startswith("Its data pool is not known.")
    assert [pool.after.committed_bytes / GIB for pool in plan.pools] == [500, 0, 501]


@pytest.mark.parametrize("target", [None, 0.8])
@pytest.mark.parametrize("seed", range(40))
def test_a_plan_comes_true_never_raises_the_highest_ratio_and_leaves_nothing_to_do(seed, target):
    cloud = tangled(seed)
    plan = planned(cloud, target_ratio=target)
    assert max(ratios(plan).values()) <= max(ratios(plan, "before").values()) + 1e-9
    assert all(move.source != move.destination for move in plan.moves)
    cloud.make(plan.moves)
    again = planned(cloud, target_ratio=target)
    assert ratios(again, "before") == pytest.approx(ratios(plan))
    assert not again.moves


@pytest.mark.parametrize("seed", range(6))
def test_many_small_volumes_end_level(seed):
    after = ratios(planned(generated_clouds.seeded(seed, 4, 1500))).values()
    assert max(after) - min(after) < TOLERANCE + 0.01


@pytest.mark.parametrize("seed", range(30))
def test_the_cover_is_the_cheapest_there_is(seed):
    chance = random.Random(seed)
    items = [(chance.choice((1, 2, 5, 20)), chance.randint(1, 6)) for _ in range(9)]
    sizes, costs = zip(*sorted(items, key=lambda item: item[1] / item[0]), strict=True)
    needed = chance.uniform(0.5, sum(sizes))
    subsets = (each for n in range(10) for each in itertools.combinations(range(9), n))
    covers = [each for each in subsets if sum(sizes[n] for n in each) >= needed]
    chosen = tuple(cheapest_cover(sizes, costs, needed))
    assert chosen in covers
    assert sum(costs[n] for n in chosen) == min(sum(costs[n] for n in each) for each in covers)
