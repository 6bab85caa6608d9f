"""Which attached volumes move, at what cost, and which retypes are made."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from capacity_reporter.cli.rebalance_left import print_left
from capacity_reporter.exception import NotYet, Objection
from capacity_reporter.model.cinder import VolumeSnapshot
from capacity_reporter.model.description import Parent
from capacity_reporter.moving import outcomes
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import decode, encode
from capacity_reporter.views.rebalance.remains import remaining_volumes
from tests.support.live_cloud import LiveCloud
from tests.support.plans import (
    DRAIN_A,
    GIB,
    NOW,
    attach,
    described,
    pile,
    planned,
    ratios,
    reasons,
    with_quotas,
)
from tools.generated_clouds import backend

SAMPLE = Path("tests/data/plans/version_2.json")


def live(cloud, **limits):
    return planned(cloud, is_live=True, **limits)


def test_a_live_move_that_stays_thin_costs_its_written_bytes_and_makes_version_2():
    plan = live(attach(pile()))
    assert (plan.version, plan.copy_bytes, ratios(plan)) == (2, 50 * GIB, {"a": 0.5, "b": 0.5})
    assert {(m.command, m.compute_host, m.stays_thin) for m in plan.moves} == {
        (None, "host-0", True)
    }
    assert decode(json.dumps(encode(plan)).encode()) == plan
    assert live(pile()).version == 1
    assert planned(attach(pile()), includes_attached=True).version == 1


def test_a_plan_of_version_2_can_still_be_read():
    moves = decode(SAMPLE.read_bytes()).moves
    assert [(m.server_id, m.new_volume_type, m.stays_thin) for m in moves] == [
        (None, "new", True),
        ("server-0", "new", False),
    ]


@pytest.mark.parametrize(
    ("server", "host", "reason"),
    [
        ({"status": "SHUTOFF"}, {}, "server_not_running"),
        ({"status": "PAUSED"}, {}, "server_not_running"),
        ({"is_powered_on": False}, {}, "server_not_running"),
        ({"is_locked": True}, {}, "server_locked"),
        ({"task_state": "image_snapshot"}, {}, "server_busy"),
        ({}, {"is_up": False}, "compute_down"),
        ({"host": "unlisted"}, {}, "compute_down"),
        ({}, {"hypervisor_type": "ironic"}, "untested_hypervisor"),
        ({"volume_ids": ()}, {}, "not_nova"),
        ({"id": "another"}, {}, "not_nova"),
        ({"uses_uefi": True}, {}, "uefi"),
        ({"uses_uefi": None}, {}, "uefi"),
        ({}, {"architecture": "aarch64"}, "uefi"),
    ],
)
def test_what_nova_would_refuse_or_harm_gets_neither_a_move_nor_a_command(server, host, reason):
    plan = live(attach(pile(), server=server, host=host), includes_attached=True)
    assert (plan.moves, reasons(plan)) == ((), {reason})
    assert reason == "not_nova" or plan.skipped[0].detail == "The server is server-0."
    if reason == "uefi":
        assert live(attach(pile(), server=server, host=host, keeps_nvram=True)).moves


def test_no_attached_volume_moves_if_it_is_multiattach_or_nova_is_unknown():
    assert reasons(live(attach(pile(is_multiattach=True)))) == {"multiattach"}
    shared = attach(pile(count=1))
    [(id_, volume)] = shared.volumes.items()
    shared.volumes[id_] = replace(volume, server_ids=("server-0", "another"))
    assert reasons(live(shared, **DRAIN_A)) == {"multiattach"}
    unknown = attach(pile())
    del unknown.parts["compute"]
    assert reasons(planned(unknown, includes_attached=True)) == reasons(live(unknown))
    assert reasons(live(unknown)) == {"nova_unknown"}


@pytest.mark.parametrize(
    "doubt",
    [
        {"has_valid_fast_diff": False},
        {"parent": Parent(0, "", "id", 1, GIB)},
        {"host": {"hypervisor_version": 6_002_000}},
    ],
)
def test_a_copy_that_may_not_stay_thin_needs_the_flag_and_costs_its_full_size(doubt):
    cloud = attach(pile(), **doubt)
    assert reasons(live(cloud)) == {"full_copy"}
    plan = live(cloud, allows_full_copies=True)
    assert (plan.copy_bytes, {move.stays_thin for move in plan.moves}) == (500 * GIB, {False})
    assert all(move.command for move in live(cloud, includes_attached=True).moves)


def test_an_image_of_another_size_than_its_volume_gets_no_target_volume():
    cloud = attach(pile(count=1), size_bytes=100 * GIB + 1)
    assert reasons(live(cloud, **DRAIN_A)) == {"other_size"}


@pytest.mark.parametrize(("used_gb", "count"), [(751, 0), (745, 1), (725, 3)])
def test_the_destination_has_room_for_a_live_move_s_full_size(used_gb, count):
    plan = live(attach(pile(with_quotas(stored_bytes=used_gb * GIB))), **DRAIN_A)
    assert len(plan.moves) == count


@pytest.mark.parametrize("drain", [{}, DRAIN_A])
def test_detached_volumes_go_first_even_if_they_hold_more(drain):
    cloud = pile(count=7, written_gb=1)
    ids = list(cloud.volumes)
    detached = {cloud.add("a", 100, 40) for _ in range(3)}
    moves = live(attach(cloud, ids), **drain).moves
    assert {move.volume_id for move in moves[:3]} == detached
    assert len(moves) == (10 if drain else 5)


class TestCheckOfALiveMove:
    @pytest.fixture(autouse=True)
    def _planned(self):
        self.cloud = attach(pile(count=3), hosts=2)
        self.plan = live(self.cloud, **DRAIN_A)
        self.move = next(move for move in self.plan.moves if move.server_id == "server-0")

    def clear(self, watchers=1):
        running = LiveCloud(self.cloud)
        running.now = NOW
        running.watchers[f"a/volume-{self.move.volume_id}"] = watchers
        return running.guard(self.plan).clear(self.move)

    def test_only_the_guest_s_own_client_may_have_the_image_open(self):
        assert not self.clear().is_by_driver
        for watchers, words in ((0, "does not have its image open"), (2, "second Ceph client")):
            with pytest.raises(Objection, match=words):
                self.clear(watchers)

    def test_a_move_that_was_to_stay_thin_is_not_made_in_full(self):
        described(self.cloud, has_valid_fast_diff=False)
        with pytest.raises(Objection, match="no longer known to stay thin"):
            self.clear()
        self.move = replace(self.move, stays_thin=False)
        assert self.clear().copy_bytes == 100 * GIB

    @pytest.mark.parametrize(
        ("server", "days", "raised"),
        [(0, 0, NotYet), (0, 2, Objection), (2, 0, NotYet), (2, 2, None), (1, 0, None)],
    )
    def test_one_move_runs_for_each_server_and_each_host(self, server, days, raised):
        since = {"migration_status": "migrating", "updated_at": NOW - timedelta(days)}
        volumes, id_ = self.cloud.volumes, [*self.cloud.volumes][1]
        volumes[id_] = replace(volumes[id_], server_ids=(f"server-{server}",), **since)
        if raised:
            with pytest.raises(Objection, match="is migrating") as caught:
                self.clear()
            assert type(caught.value) is raised
        else:
            assert self.clear().host == backend("b")

    def test_a_move_that_a_plan_gives_as_detached_is_never_made_live(self):
        self.move = replace(self.move, server_id=None)
        with pytest.raises(Objection, match="It is attached"):
            self.clear()


@pytest.mark.parametrize(
    ("is_open", "words"),
    [
        ({"a/x": False, "b/y": True}, "QEMU has switched to the copy: the guest has b/y open"),
        ({"a/x": True, "b/y": True}, "has a/x open, and has not switched"),
        ({"a/x": True, "b/y": False}, "has a/x open, and has not switched"),
        ({"a/x": False, "b/y": False}, "which is newer is unknown"),
    ],
)
@pytest.mark.parametrize("has_ended", [False, True])
def test_while_there_are_two_images_none_is_to_be_removed(is_open, words, has_ended):
    said = outcomes.after_live_copy(is_open, "server", has_ended)
    assert words in said
    assert "nothing was left behind" not in said


@pytest.mark.parametrize(("arrived_gb", "is_thick"), [(10, False), (18, False), (20, True)])
def test_a_copy_is_thick_once_a_tenth_of_its_holes_are_filled(arrived_gb, is_thick):
    assert bool(outcomes.thickness("b/y", 100 * GIB, 10 * GIB, arrived_gb * GIB)) == is_thick


def test_what_is_left_is_listed_by_project_with_its_next_step(capsys):
    cloud = pile(count=1, name="=db")
    attach(cloud, server={"status": "SHUTOFF"})
    other = cloud.add("a", 1, project_id="p2", name="logs")
    cloud.parts["volume_snapshots"] = (VolumeSnapshot("s1", other, "before"),)
    cloud.parts["project_names"] = {"project": "alpha"}
    plan, survey = live(cloud, **DRAIN_A), cloud.survey()
    print_left(plan, remaining_volumes(survey, plan, Limits()), "csv")
    _, first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("alpha,project,'=db,")
    assert first.endswith("Start server web (server-0).,openstack server start server-0")
    assert "Delete its snapshots: before (s1). Glance was not read" in second
    assert "snapshot delete" not in second


def test_a_copy_with_no_object_map_is_not_called_thin_or_thick():
    assert "is unknown" in outcomes.thickness("b/y", 100 * GIB, 10 * GIB, None)
