"""What is said of a move, from its start to its end, and of one that nobody followed."""

import time
from dataclasses import replace

import pytest

from capacity_reporter.model.census import Place
from capacity_reporter.model.description import Description, PoolOptions, RbdSnapshot
from capacity_reporter.moving import following
from capacity_reporter.moving.earlier_moves import EarlierMoves
from tests.support.live_cloud import LiveCloud
from tests.support.plans import DRAIN_A, GIB, attach, pile, planned, typed, with_quotas
from tools.generated_clouds import backend


class Followed:
    """One volume of 100 GiB, with 10 written, whose move from a to b has been cleared."""

    def __init__(self, cloud=None, **limits):
        self.cloud = cloud or pile(with_quotas("abc"), count=1)
        [self.id] = self.cloud.volumes
        self.live, self.source = LiveCloud(self.cloud), self.cloud.image_of(self.volume)
        plan = planned(self.cloud, **DRAIN_A, is_live=True, **limits)
        guard = self.live.guard(plan)
        guard.clear(plan.moves[0])
        self.move = guard.followed(plan.moves[0])

    @property
    def volume(self):
        return self.cloud.volumes[self.id]

    def end(self, section="b", **how):
        self.live.finish(self.id, backend(section), **how)
        return self

    def said(self):
        after = self.move.aftermath(self.volume)
        return after and (" ".join(after.faults), after.remark)

    def add_target(self, written_gb):
        id_ = self.cloud.add("b", 100, written_gb, migration_status=f"target:{self.id}")
        return f"b/volume-{id_}"

    def leave_source(self, snapshots=(), **fields):
        self.cloud.other_images[self.source._replace(**fields)] = Description(
            GIB, 0, snapshots=snapshots
        )


def live(**limits):
    return Followed(attach(pile(count=1), **limits.pop("image", {})), **limits)


def test_a_move_that_went_as_planned_needs_no_word():
    assert Followed().end().said() == live().end().said() == ("", "")


def test_a_move_within_one_pool_keeps_its_image():
    cloud = pile(count=1)
    cloud.add_backend("twin", "a")
    assert Followed(cloud).end("twin").said() == ("", "")


def test_the_progress_is_what_the_copy_has():
    detached, attached = Followed(), live()
    assert (detached.move.progress(), attached.move.progress()) == (None, None)
    copy = detached.cloud.image_of(detached.volume, at=backend("b"))
    detached.cloud.other_images[copy] = Description(100 * GIB, 3 * GIB)
    attached.add_target(4)
    assert (detached.move.progress(), attached.move.progress()) == (3 * GIB, 4 * GIB)


def test_each_way_in_which_the_destination_can_differ_is_a_fault():
    assert Followed().end("c").said()[0] == "Cinder chose host@c#RBD, which was not checked."
    assert Followed().end(by_driver=False).said()[0].startswith("It was attached just as the move")
    moved = Followed().end()
    moved.cloud.details[moved.id] = Description(101 * GIB, 0)
    assert moved.said()[0] == "Its new image has 101.0 GiB, where the old one had 100.0 GiB."
    moved.cloud.data_pools["b"] = "c"
    assert moved.said()[0] == "Its data did not go to pool b, as the plan expected."
    moved.cloud.details.clear()
    missing = f"Cinder says that it has moved, but there is no image b/volume-{moved.id}."
    assert moved.said()[0] == missing


@pytest.mark.parametrize(
    "since",
    [
        {"status": "deleting"},
        {"status": "extending"},
        {"migration_status": "starting"},
        {"size_bytes": 101 * GIB},
        None,
    ],
)
def test_what_its_owner_has_done_since_is_no_fault(since):
    moved = Followed().end()
    seen, moved.cloud.details[moved.id] = moved.volume, Description(101 * GIB, 0)
    if since:
        moved.live.change(moved.id, **since)
    else:
        moved.live.volume = lambda _id: None
    assert moved.move.aftermath(seen) == ((), "")


def test_a_source_that_stays_is_a_fault_unless_the_trash_was_expected():
    moved = Followed().end()
    moved.leave_source(name=f"{moved.source.name}.deleted")
    assert moved.said() == (f"Its old image is still there, as a/{moved.source.name}.deleted.", "")
    for place, words in ((Place.REMOVING, None), (Place.TRASH, "frees nothing yet")):
        moved = Followed().end()
        moved.leave_source(place=place)
        assert words in moved.said()[0] if words else moved.said() == ("", "")
    cloud = pile(count=1)
    cloud.pool_options = {0: PoolOptions(removes_to_trash=True)}
    (moved := Followed(cloud).end()).leave_source(place=Place.TRASH)
    assert moved.said() == ("", "Its old image is in the trash.")
    moved.leave_source((RbdSnapshot(1, "late", GIB),), place=Place.TRASH)
    assert "a snapshot was taken during the move" in moved.said()[0]


def test_a_live_move_is_judged_once_cinder_has_tidied_up():
    moved = live().end()
    moved.live.is_tidying = True
    assert moved.said() is None
    moved.live.is_tidying = False
    moved.live.change(moved.id, migration_status=None)
    assert moved.said() is None


@pytest.mark.parametrize(("source_gb", "is_thick"), [(10, True), (49, False), (None, True)])
def test_a_live_copy_is_held_against_what_the_guest_has_written_meanwhile(source_gb, is_thick):
    moved = live()
    moved.cloud.details[moved.id] = Description(100 * GIB, source_gb and source_gb * GIB)
    moved.move.progress()
    moved.end().cloud.details[moved.id] = Description(100 * GIB, 50 * GIB)
    assert ("at 10.0 GiB, but 50.0 GiB arrived" in moved.said()[0]) == is_thick
    assert bool(moved.said()[0]) == is_thick


def test_a_full_copy_comes_with_the_way_to_thin_it():
    moved = live(image={"has_valid_fast_diff": False}, allows_full_copies=True).end()
    fault, remark = moved.said()
    assert (fault, f"`rbd sparsify b/volume-{moved.volume.name_id}`" in remark) == ("", True)


@pytest.mark.parametrize(
    ("copies_clones", "fields", "fault", "remark"),
    [
        (False, {}, "", ", and is whole."),
        (False, {"status": "creating"}, "", ". It is whole once Cinder calls it available."),
        (False, {"status": "error"}, "", ", and failed. Its owner can delete it and clone again."),
        (True, {"status": "error"}, "", ", and failed. Its owner can delete it and clone again."),
        (True, {}, "is suspect: it may lack data", ""),
        (True, {"backend": backend("b")}, "", ""),
        (True, {"migration_status": "target:x"}, "", ""),
    ],
)
def test_a_clone_that_began_during_the_move_gets_a_true_account(
    copies_clones, fields, fault, remark
):
    cloud = pile(count=1)
    cloud.configured["copying_clones"] = ("host@a",) * copies_clones
    cloud.services["a"] = replace(cloud.services["a"], is_disabled=True)
    moved = Followed(cloud).end()
    clone = cloud.add("a", 100, source_volume_id=moved.id, **fields)
    said = moved.said()
    assert said[1] == (remark and f"Its clone {clone} began during the move{remark}")
    assert (bool(said[0]), fault in said[0]) == (bool(fault), True)
    assert " ".join(moved.move.aftermath(None).faults) == said[0]


def test_after_the_driver_s_copy_both_images_are_named():
    moved = Followed()
    both = f"a/volume-{moved.id} or b/volume-{moved.id}"
    ended, hanging = map(moved.move.wreckage, (True, False))
    assert (both in ended, both in hanging) == (True, True)
    assert ("says why" in ended, "says why" in hanging) == (True, False)


def test_after_a_copy_through_a_host_cinder_is_given_time_to_remove_it(monkeypatch):
    cloud = typed({"any:spec": "x"}, cloud=pile(count=1, volume_type="old"))
    moved = Followed(cloud, retypes={"old": "new"}, allows_full_copies=True)
    assert "nothing was left behind" in moved.move.wreckage(True)
    copy = moved.add_target(1)
    assert moved.move.wreckage(True) is None
    assert (
        f"Its data is in a/volume-{moved.id}, and a copy may be in {copy}"
        in moved.move.wreckage(False)
    )
    later = time.monotonic() + 46
    monkeypatch.setattr(following.time, "monotonic", lambda: later)
    assert copy in moved.move.wreckage(True)


def test_after_a_live_move_the_watchers_say_where_the_guest_writes():
    moved = live()
    assert moved.move.wreckage(True).startswith("Nova never took the request")
    moved.live.swap_ids.add("request")
    assert "`openstack server event list server-0`" in moved.move.wreckage(True)
    copy = moved.add_target(1)
    assert "has not switched" in moved.move.wreckage(False)
    moved.live.watchers.clear()
    moved.live.watchers[copy] = 1
    assert "Do not stop or reboot server server-0" in moved.move.wreckage(False)


def left_by(moved):
    return " ".join(text for _, text in EarlierMoves(moved.live, moved.cloud.survey()).faults())


def test_the_next_run_finds_nothing_wrong_with_a_move_that_ended_or_still_runs():
    running = live()
    running.live.change(running.id, migration_status="migrating")
    running.live.watchers[running.add_target(1)] = 1
    assert [left_by(each) for each in (Followed().end(), live().end(), running)] == [""] * 3


def test_the_next_run_finds_a_second_image_or_none():
    moved = Followed().end()
    moved.leave_source()
    assert left_by(moved).startswith(f"It has two images, a/volume-{moved.id} and b/volume-")
    moved.cloud.details.clear()
    assert left_by(moved).startswith(
        f"Cinder has it in pool b, and Ceph has only a/volume-{moved.id}."
    )


@pytest.mark.parametrize("has_target", [True, False])
def test_the_next_run_finds_a_guest_that_writes_to_the_copy(has_target):
    moved = live()
    moved.live.change(moved.id, migration_status="migrating" if has_target else "error")
    copy = moved.add_target(1)
    moved.live.watchers.clear()
    moved.live.watchers[copy] = 1
    if not has_target:
        target = moved.cloud.volumes.pop(copy.removeprefix("b/volume-"))
        moved.cloud.other_images[moved.cloud.image_of(target)] = moved.cloud.details.pop(target.id)
    assert f"the guest has {copy} open" in left_by(moved)
    assert "Do not stop or reboot server server-0" in left_by(moved)
