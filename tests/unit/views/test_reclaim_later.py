"""What `reclaim` frees only later, and what has been stuck."""

from datetime import timedelta

import pytest

from capacity_reporter import api
from capacity_reporter.model.cinder import VolumeSnapshot
from capacity_reporter.model.holdings import GlanceImage
from capacity_reporter.model.nova import Server
from tests.support.surveys import MIB, NOW, Cloud


@pytest.fixture
def cloud():
    return Cloud()


def found(cloud, **changes):
    return [
        (f.kind, f.confidence, f.commands) for f in api.reclaim(cloud.survey(**changes)).findings
    ]


def test_what_goes_to_the_trash_is_told_from_what_is_freed_at_once(cloud):
    cloud.clone_snapshot(parent := cloud.deleted(64), mib=16)
    cloud.clone_snapshot(cloud.volume()[1], mib=8)
    answer = api.reclaim(cloud.survey())
    whole, snapshot = answer.findings
    assert (answer.unused_bytes // MIB, answer.unused_later_bytes // MIB) == (88, 64)
    assert (snapshot.frees_later_bytes, snapshot.commands_to_free_now) == (0, ())
    assert "trash mv" in whole.commands[-1]
    [now] = whole.commands_to_free_now
    assert now.startswith("rbd trash rm ")
    assert now.endswith(f"--image-id={parent.id} --force")


def test_what_waits_in_the_trash_is_listed_apart_with_its_date_and_no_plain_command(cloud):
    cloud.snapshot(cloud.image("old", mib=32, days_in_trash=0), "kept", is_protected=True)
    answer = api.reclaim(cloud.survey())
    [waiting] = answer.waiting
    assert (answer.findings, answer.ask_bytes, answer.waiting_bytes // MIB) == ((), 0, 32)
    assert (waiting.deferred_until, waiting.commands) == (NOW + timedelta(1), ())
    verbs = [command.split()[1:3] for command in waiting.commands_to_free_now]
    assert verbs == [["snap", "unprotect"], ["snap", "rm"], ["trash", "rm"]]


def test_nothing_gives_up_the_undo_of_a_volume_that_cinder_still_lists(cloud):
    volume, image = cloud.volume()
    del cloud.descriptions[image]
    cloud.image(f"volume-{volume.id}", mib=32, days_in_trash=0)
    assert api.reclaim(cloud.survey()).waiting[0].commands_to_free_now == ()


@pytest.mark.parametrize(("days", "is_found"), [(6, False), (7, True)])
def test_a_volume_that_is_stuck_deleting(cloud, days, is_found):
    volume, _ = cloud.volume(8, days, status="deleting")
    expected = ("stuck_volume", "ask", (f"openstack volume delete --force {volume.id}",))
    assert found(cloud) == [expected] * is_found


def stuck_snapshot(cloud, status, days):
    volume, image = cloud.volume(8)
    changed = days and NOW - timedelta(days)
    record = VolumeSnapshot(next(cloud.ids), volume.id, status=status, updated_at=changed)
    cloud.records.append(record)
    cloud.snapshot(image, f"snapshot-{record.id}", 4)
    return record.id


@pytest.mark.parametrize(
    ("status", "days", "flag"),
    [
        ("error", 8, ""),
        ("deleting", 8, "--force "),
        ("error_deleting", 8, "--force "),
        ("deleting", 6, None),
        ("deleting", None, None),
        ("available", 99, None),
    ],
)
def test_a_snapshot_that_is_stuck(cloud, status, days, flag):
    command = f"openstack volume snapshot delete {flag}{stuck_snapshot(cloud, status, days)}"
    assert found(cloud) == [("stuck_snapshot", "ask", (command,))] * (flag is not None)


def test_a_stuck_snapshot_that_an_image_is_made_of_has_no_command(cloud):
    cloud.add(GlanceImage, made_of=(stuck_snapshot(cloud, "error", 8),))
    assert found(cloud) == [("stuck_snapshot", "ask", ())]


def test_a_cache_volume_is_found_only_once_glance_denies_its_image(cloud):
    cloud.volume(8, name=f"image-{cloud.add(GlanceImage).id}")
    volume, image = cloud.volume(8, name=f"image-{(gone := next(cloud.ids))}")
    assert found(cloud) == [("cache_volume", "ask", (f"openstack volume delete {volume.id}",))]
    assert found(cloud, glance_images=None) == []
    cloud.known_after_all.add(gone)
    assert found(cloud) == []
    cloud.known_after_all.clear()
    cloud.clone_snapshot(image, cloud.volume()[1])
    assert found(cloud) == []


@pytest.mark.parametrize(
    ("status", "task", "is_found"),
    [
        ("ACTIVE", None, True),
        ("SHUTOFF", None, True),
        ("ACTIVE", "resize_prep", False),
        ("VERIFY_RESIZE", None, False),
        ("ERROR", None, False),
    ],
)
def test_the_snapshot_of_a_resize_that_is_over(cloud, status, task, is_found):
    disk = cloud.image(f"{cloud.add(Server, 'web', status, task_state=task).id}_disk", "b")
    cloud.snapshot(disk, "nova-resize", 4)
    cloud.snapshot(disk, "another", 4)
    told = [(kind, sure, commands[0].split()[-1]) for kind, sure, commands in found(cloud)]
    assert told == [("resize_snapshot", "ask", "--snap=nova-resize")] * is_found
