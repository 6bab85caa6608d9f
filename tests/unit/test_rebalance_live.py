"""Which attached volumes move, at what cost, and which retypes are made."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from capacity_reporter.cli._rebalance_left import print_left
from capacity_reporter.cloud import mover
from capacity_reporter.cloud._compute import Compute, ComputeHost, Server
from capacity_reporter.cloud.records import NotYet, Objection, VolumeSnapshot
from capacity_reporter.driver import OpenedImage
from capacity_reporter.planning.rebalance import _outcomes
from capacity_reporter.planning.rebalance.facts import Limits
from capacity_reporter.planning.rebalance.plan import decode, encode
from capacity_reporter.planning.rebalance.planner import make_plan
from capacity_reporter.planning.rebalance.recheck import Clearance, Rechecker
from capacity_reporter.watch._description import Parent
from tests.unit.test_rebalance import DRAIN_A, GIB, pile, ratios, reasons, with_quotas
from tests.unit.test_rebalance_apply import ScriptedCinder
from tests.unit.test_rebalance_rules import NOW, described
from tools.generated_clouds import backend

SAMPLE = Path(__file__).with_name("plans") / "version_2.json"
HOST = ComputeHost("host-0", hypervisor_version=7_002_000, architecture="x86_64")


def attached(cloud, ids=None, server=(), host=(), keeps_nvram=False, hosts=1, **image):
    """Facts in which each of these volumes has a running server of its own."""
    servers = []
    for number, id_ in enumerate(cloud.volumes if ids is None else ids):
        own = {"status": "in-use", "is_attached": True, "server_ids": (f"server-{number}",)}
        cloud.volumes[id_] = replace(cloud.volumes[id_], **own)
        where = {"host": f"host-{number % hosts}", "volume_ids": (id_,), "uses_uefi": False}
        usual = Server(f"server-{number}", "web", "project", "ACTIVE", **where)
        servers.append(replace(usual, **dict(server)))
    machines = tuple(replace(HOST, name=f"host-{n}", **dict(host)) for n in range(hosts))
    facts = described(cloud, **{"has_valid_fast_diff": True} | image)
    return replace(facts, compute=Compute(tuple(servers), machines, keeps_nvram), needs_nova=True)


def live(facts, **limits):
    return make_plan(facts, Limits(is_live=True, **limits))


def test_a_live_move_that_stays_thin_costs_its_written_bytes_and_makes_version_2():
    plan = live(attached(pile()))
    assert (plan.version, plan.copy_bytes, ratios(plan)) == (2, 50 * GIB, {"a": 0.5, "b": 0.5})
    assert {(m.command, m.compute_host, m.stays_thin) for m in plan.moves} == {
        (None, "host-0", True)
    }
    assert decode(json.dumps(encode(plan)).encode()) == plan
    assert live(described(pile())).version == 1
    assert make_plan(attached(pile()), Limits(includes_attached=True)).version == 1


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
    plan = live(attached(pile(), server=server, host=host), includes_attached=True)
    assert (plan.moves, reasons(plan)) == ((), {reason})
    assert reason == "not_nova" or plan.skipped[0].detail == "The server is server-0."
    if reason == "uefi":
        assert live(attached(pile(), server=server, host=host, keeps_nvram=True)).moves


def test_no_attached_volume_moves_if_it_is_multiattach_or_nova_is_unknown():
    assert reasons(live(attached(pile(is_multiattach=True)))) == {"multiattach"}
    shared = attached(pile(count=1))
    shared.volumes[0] = replace(shared.volumes[0], server_ids=("server-0", "another"))
    assert reasons(live(shared, **DRAIN_A)) == {"multiattach"}
    unknown = replace(attached(pile()), compute=None)
    assert reasons(make_plan(unknown, Limits(includes_attached=True))) == {"nova_unknown"}
    assert reasons(live(replace(unknown, needs_nova=False))) == {"nova_unknown"}


@pytest.mark.parametrize(
    "doubt",
    [
        {"has_valid_fast_diff": False},
        {"parent": Parent(0, "", "id", 1, GIB)},
        {"host": {"hypervisor_version": 6_002_000}},
    ],
)
def test_a_copy_that_may_not_stay_thin_needs_the_flag_and_costs_its_full_size(doubt):
    facts = attached(pile(), **doubt)
    assert reasons(live(facts)) == {"full_copy"}
    plan = live(facts, allows_full_copies=True)
    assert (plan.copy_bytes, {move.stays_thin for move in plan.moves}) == (500 * GIB, {False})
    assert all(move.command for move in live(facts, includes_attached=True).moves)


def test_an_image_of_another_size_than_its_volume_gets_no_target_volume():
    facts = attached(pile(count=1))
    [[image]] = facts.images.values()
    larger = image._replace(size_bytes=image.size_bytes + 1)
    descriptions = {larger: facts.descriptions[image]}
    facts = replace(facts, images={image.id: [larger]}, descriptions=descriptions)
    assert reasons(live(facts, **DRAIN_A)) == {"other_size"}


@pytest.mark.parametrize(("used_gb", "count"), [(751, 0), (745, 1), (725, 3)])
def test_the_destination_has_room_for_a_live_move_s_full_size(used_gb, count):
    plan = live(attached(pile(with_quotas(stored_bytes=used_gb * GIB))), **DRAIN_A)
    assert len(plan.moves) == count


@pytest.mark.parametrize("drain", [{}, DRAIN_A])
def test_detached_volumes_go_first_even_if_they_hold_more(drain):
    cloud = pile(count=7, written_gb=1)
    ids = list(cloud.volumes)
    detached = {cloud.add("a", 100, 40) for _ in range(3)}
    moves = live(attached(cloud, ids), **drain).moves
    assert {move.volume_id for move in moves[:3]} == detached
    assert len(moves) == (10 if drain else 5)


class TestCheckOfALiveMove:
    @pytest.fixture(autouse=True)
    def _planned(self):
        self.facts = replace(attached(pile(count=3), hosts=2), read_at=NOW)
        self.plan = live(self.facts, **DRAIN_A)
        self.move = next(move for move in self.plan.moves if move.server_id == "server-0")

    def clear(self, watchers=1):
        opened = {"a": OpenedImage(100 * GIB, (), True)}
        rechecker = Rechecker(self.plan, lambda _, pool, _n: opened.get(pool), lambda *_: watchers)
        return rechecker.clear(self.move, self.facts)

    def test_only_the_guest_s_own_client_may_have_the_image_open(self):
        assert not self.clear().is_by_driver
        for watchers, words in ((0, "does not have its image open"), (2, "second Ceph client")):
            with pytest.raises(Objection, match=words):
                self.clear(watchers)

    def test_a_move_that_was_to_stay_thin_is_not_made_in_full(self):
        for image, found in self.facts.descriptions.items():
            self.facts.descriptions[image] = replace(found, has_valid_fast_diff=False)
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
        volumes = self.facts.volumes
        volumes[1] = replace(volumes[1], server_ids=(f"server-{server}",), **since)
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


@pytest.mark.parametrize(("hosts", "most_at_once"), [(1, 1), (3, 3)])
def test_the_first_live_move_goes_alone_and_then_one_for_each_host(
    hosts, most_at_once, monkeypatch
):
    monkeypatch.setattr(mover, "POLL_SECONDS", 0)
    cloud, at_once = pile(), []
    moves, cinder = live(attached(cloud, hosts=hosts), **DRAIN_A).moves, ScriptedCinder(cloud, {})
    cinder.looks_needed = 9

    def clear(move):
        at_once.append(len(cinder.looks))
        return Clearance(move.destination, "a/image", "b/image")

    assert len(list(mover.Mover(cinder, clear, 8, None).run(moves))) == 10
    assert (at_once[:2], cinder.most_at_once) == ([0, 0], most_at_once)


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
    said = _outcomes.after_live_copy(is_open, "server", has_ended)
    assert words in said
    assert "nothing was left behind" not in said


@pytest.mark.parametrize(("arrived_gb", "is_thick"), [(10, False), (18, False), (20, True)])
def test_a_copy_is_thick_once_a_tenth_of_its_holes_are_filled(arrived_gb, is_thick):
    assert bool(_outcomes.thickness("b/y", 100 * GIB, 10 * GIB, arrived_gb * GIB)) == is_thick


def test_what_is_left_is_listed_by_project_with_its_next_step(capsys):
    cloud = pile(count=1, name="=db")
    facts = attached(cloud, server={"status": "SHUTOFF"})
    other = replace(facts.volumes[0], id="other", project_id="p2", name="logs")
    snapshots = {"other": [VolumeSnapshot("s1", "other", "before")]}
    facts = replace(
        facts, volumes=[other, *facts.volumes], snapshotted={"other"}, snapshots=snapshots
    )
    print_left(live(facts, **DRAIN_A), {"project": "alpha"}, "csv")
    _, first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("alpha,project,'=db,")
    assert first.endswith("Start server web (server-0).")
    assert second.endswith("Delete its snapshots: before (s1).")


def test_a_copy_with_no_object_map_is_not_called_thin_or_thick():
    assert "is unknown" in _outcomes.thickness("b/y", 100 * GIB, 10 * GIB, None)
