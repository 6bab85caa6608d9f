"""The check before each move: what it reads again, and what it then refuses."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest

from capacity_reporter.exception import CapacityReporterError, CephError, NotYet, Objection
from capacity_reporter.model.census import FaultKind, ReadFault, Walk
from capacity_reporter.model.cinder import VolumeSnapshot
from capacity_reporter.model.description import Description, RbdSnapshot
from capacity_reporter.moving import before_move
from capacity_reporter.moving.before_move import FreshFacts
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance.ceiling import Ceiling
from tests.support.live_cloud import LiveCloud
from tests.support.plans import (
    DRAIN_A,
    GIB,
    OTHER_FSID,
    attach,
    pile,
    planned,
    retyped,
    tangled,
    typed,
    with_quotas,
)
from tools.generated_clouds import Described, backend
from tools.generated_maps import FSID


class TestGuard:
    @pytest.fixture(autouse=True)
    def _planned(self):
        self.live = LiveCloud(cloud := pile())
        self.cloud, self.plan = cloud, planned(cloud)
        self.move, self.guard = self.plan.moves[0], self.live.guard(self.plan)
        self.id = self.move.volume_id

    def refusal(self):
        with pytest.raises(Objection) as raised:
            self.guard.clear(self.move)
        return str(raised.value)

    def test_an_unchanged_move_is_cleared(self):
        cleared, name = self.guard.clear(self.move), f"volume-{self.id}"
        specs = cleared.source_image, cleared.destination_image
        assert (cleared.host, specs) == (backend("b"), (f"a/{name}", f"b/{name}"))
        assert (cleared.copy_bytes, cleared.is_by_driver) == (10 * GIB, True)

    @pytest.mark.parametrize(
        ("fields", "words"),
        [
            ({"backend": backend("b")}, "already on its destination"),
            ({"is_attached": True}, "attached"),
            ({"status": "reserved"}, "status"),
            ({"migration_status": "migrating"}, "already migrating"),
            ({"size_bytes": 101 * GIB}, "extended"),
            ({"volume_type": "pinned"}, "volume type"),
            ({"availability_zone": "east"}, "availability zone"),
        ],
    )
    def test_a_volume_that_changed_is_skipped(self, fields, words):
        self.cloud.extra_specs["pinned"] = {"volume_backend_name": "a"}
        self.live.change(self.id, **fields)
        assert words in self.refusal()

    def test_so_is_one_that_is_gone_or_has_a_new_snapshot_or_clone(self):
        self.cloud.add("b", 1, status="creating", source_volume_id=self.id)
        assert "being cloned" in self.refusal()
        self.cloud.parts["volume_snapshots"] = (VolumeSnapshot("s", self.id),)
        assert "has a snapshot" in self.refusal()
        del self.cloud.volumes[self.id], self.cloud.details[self.id]
        assert self.refusal() == "It has been deleted."

    def test_an_image_that_changed_is_skipped(self):
        self.live.watchers[f"a/volume-{self.id}"] = 1
        assert "has its image open" in self.refusal()
        self.cloud.details[self.id] = Description(GIB, 0, snapshots=(RbdSnapshot(1, "x", GIB),))
        assert "RBD snapshots" in self.refusal()
        copy = self.cloud.image_of(self.cloud.volumes[self.id], at=backend("b"))
        self.cloud.other_images[copy] = Description(GIB, 0)
        assert "same name" in self.refusal()

    @pytest.mark.parametrize(
        ("changes", "words"),
        [
            (None, "not found"),
            ({"size_bytes": 101 * GIB}, "resized"),
            ({"snapshots": ("backup.1.snap.2",)}, "RBD snapshots"),
            ({"snapshots": ("volume-1.clone_snap",)}, "source of a clone"),
        ],
    )
    def test_also_if_only_the_last_look_at_it_shows_that(self, changes, words):
        self.live.last_look = lambda opened: changes and opened._replace(**changes)
        assert words in self.refusal()

    @pytest.mark.parametrize(("section", "words"), [("a", "backend is down"), ("b", "It is down")])
    def test_a_backend_that_went_down_is_not_used(self, section, words):
        self.cloud.services[section] = replace(self.cloud.services[section], is_up=False)
        assert words in self.refusal()

    def test_a_disabled_source_is_asked_for_its_driver(self):
        self.cloud.services["a"] = replace(self.cloud.services["a"], is_disabled=True)
        self.cloud.protocols["a"] = "iSCSI"
        assert "not known to run Cinder's own RBD driver" in self.refusal()

    def test_a_destination_that_filled_up_is_not_used(self):
        self.cloud.add("b", 1000, 0, updated_at=self.live.now)
        assert "higher ratio than its source" in self.refusal()
        self.cloud.write("b", 845 * GIB)
        assert "nearfull ratio of its quota" in self.refusal()
        self.cloud.capabilities["b"]["total_capacity_gb"] = 50
        assert "CapacityFilter" in self.refusal()

    @pytest.mark.parametrize(
        ("configured", "words"),
        [
            ({"copying_clones": ("host@a",)}, "rbd_max_clone_depth = 0"),
            ({"disk_geometries": {"host@b": "4k"}}, "another disk_geometry"),
            ({"volume_drivers": {}}, "cinder.conf was not read"),
        ],
    )
    def test_a_saved_plan_is_held_to_today_s_configuration(self, configured, words):
        self.cloud.configured = configured
        self.guard = self.live.guard(self.plan)
        assert words in self.refusal()

    @pytest.mark.parametrize(
        ("own", "other", "is_news"),
        [
            ({"name": "renamed"}, None, True),
            ({}, {"migration_status": "starting"}, True),
            ({}, {"status": "retyping"}, True),
            ({}, {"status": "creating", "is_clone": True}, True),
            ({}, {"status": "creating"}, False),
        ],
    )
    def test_what_begins_during_the_check_makes_it_wait(self, own, other, is_news):
        def meanwhile(opened):
            self.live.change(self.id, **own)
            if fields := dict(other or {}):
                source = self.id if fields.pop("is_clone", False) else None
                self.cloud.add("b", 1, source_volume_id=source, **fields)
            return opened

        self.live.last_look = meanwhile
        if is_news:
            with pytest.raises(
                NotYet, match=r"^The cloud changed while the move was being checked"
            ):
                self.guard.clear(self.move)
        else:
            assert self.guard.clear(self.move)

    def test_a_move_that_the_check_has_counted_is_no_news(self):
        self.cloud.add("a", 1, migration_status="migrating", updated_at=self.live.now)
        assert self.guard.clear(self.move)

    def test_a_move_that_was_not_made_is_not_counted(self):
        plan = planned(self.cloud, max_bytes=10 * GIB)
        guard, other = self.live.guard(plan), self.plan.moves[-1]
        guard.clear(plan.moves[0])
        with pytest.raises(Objection, match="--max-bytes allows 0 B more"):
            guard.clear(other)
        guard.forget(plan.moves[0])
        assert guard.clear(other)


def test_an_edited_plan_cannot_send_a_volume_to_another_cluster():
    plan = planned(pile())
    cloud = Described([with_quotas("a"), replace(with_quotas("b"), fsid=OTHER_FSID)])
    with pytest.raises(Objection, match="another Ceph cluster"):
        LiveCloud(cloud).guard(plan).clear(replace(plan.moves[0], volume_id=cloud.add("a", 100)))


def test_a_saved_retype_is_not_sent_once_its_types_are_alike():
    plan = retyped(cloud := typed())
    assert LiveCloud(cloud).guard(plan).clear(plan.moves[0]).is_by_driver
    cloud.extra_specs["old"] = cloud.extra_specs["new"]
    with pytest.raises(Objection, match="A plain drain moves it"):
        LiveCloud(cloud).guard(plan).clear(plan.moves[0])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_every_move_of_a_fresh_plan_is_cleared(seed, monkeypatch):
    # These clouds have no placement groups, for which the guard would refuse every move.
    monkeypatch.setattr(Ceiling, "is_unknown", lambda *_: False)
    plan = planned(cloud := tangled(seed))
    guard = LiveCloud(cloud).guard(plan)
    for move in plan.moves:
        assert guard.clear(move).host == move.destination


def test_no_move_is_cleared_while_it_is_unknown_what_ceph_could_recover():
    plan = planned(cloud := tangled(0))
    with pytest.raises(
        CapacityReporterError, match=r"placement groups were not read.*--target-use"
    ):
        LiveCloud(cloud).guard(plan).clear(plan.moves[0])


class TestFreshFacts:
    @pytest.fixture(autouse=True)
    def _planned(self):
        self.live = LiveCloud(cloud := pile(count=3))
        self.cloud, self.move = cloud, planned(cloud, **DRAIN_A).moves[0]
        self.others = [id_ for id_ in cloud.volumes if id_ != self.move.volume_id]

    def fresh(self, seconds_old=0, **changes):
        survey = self.cloud.survey()
        taken_at = survey.taken_at - timedelta(seconds=seconds_old)
        return FreshFacts(self.live, Studies(replace(survey, taken_at=taken_at, **changes), None))

    def committed_gb(self, fresh):
        counts = fresh.for_move(self.move).reports[FSID].counts
        return [count.committed_bytes.get(id_, 0) // GIB for id_, count in counts.items()]

    def test_the_count_is_corrected_for_what_cinder_has_changed_with_no_new_walk(self):
        fresh = self.fresh()
        self.live.finish(self.others[0], backend("b"))
        self.live.finish(self.others[1], backend("b"), by_driver=False)
        self.cloud.add("b", 7, updated_at=self.live.now)
        assert (self.committed_gb(fresh), self.live.counts) == ([100, 207], 0)

    @pytest.mark.parametrize(("seconds_ago", "is_listed"), [(69, True), (72, False)])
    def test_a_change_counts_from_before_the_count_as_statistics_lag(self, seconds_ago, is_listed):
        self.live.change(self.others[0], updated_at=self.live.now - timedelta(seconds=seconds_ago))
        facts = self.fresh(seconds_old=40).for_move(self.move)
        assert len(facts.volumes) == len(facts.descriptions) == 1 + is_listed
        assert (facts.parents, facts.read_at, facts.is_applied) == (None, self.live.now, True)

    @pytest.mark.parametrize(
        ("seconds_old", "walk_seconds", "counts"), [(58, 0, 0), (61, 0, 1), (98, 5, 0), (101, 5, 1)]
    )
    def test_an_old_count_is_taken_again_once(self, seconds_old, walk_seconds, counts):
        fresh = self.fresh(seconds_old, walks={(FSID, 0): Walk(3, True, False, walk_seconds, 0)})
        del self.cloud.volumes[self.others[0]], self.cloud.details[self.others[0]]
        assert [self.committed_gb(fresh)[0] for _ in range(2)] == [300 - 100 * counts] * 2
        assert self.live.counts == counts

    def test_a_cluster_that_can_no_longer_be_counted_stops_the_move(self, monkeypatch):
        fresh, fault = self.fresh(), ReadFault(FaultKind.CLUSTER, FSID, CephError("it is down"))
        self.live.count = lambda *_, **__: replace(self.cloud.survey(), reports={}, faults=(fault,))
        later = time.monotonic() + 61
        monkeypatch.setattr(before_move.time, "monotonic", lambda: later)
        with pytest.raises(CephError, match="it is down"):
            fresh.for_move(self.move)

    def test_nova_is_asked_only_about_the_servers_whose_volumes_move(self):
        assert self.fresh().for_move(self.move).compute is None
        move = planned(attach(self.cloud), **DRAIN_A, is_live=True).moves[0]
        moving, idle = (id_ for id_ in self.cloud.volumes if id_ != move.volume_id)
        self.live.change(moving, migration_status="migrating")
        self.live.change(idle, updated_at=self.live.now)
        servers = self.fresh().for_move(move).compute.servers
        assert {each.volume_ids[0] for each in servers} == {move.volume_id, moving}
