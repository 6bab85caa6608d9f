import shlex
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capacity_reporter import api
from capacity_reporter.model.cinder import VolumeSnapshot
from capacity_reporter.model.description import SnapshotKind, Trashed
from capacity_reporter.model.holdings import Backup, GlanceImage
from capacity_reporter.model.nova import Server
from capacity_reporter.text import on_one_line
from tests.support.scheduling import LAYOUT, TIB
from tests.support.surveys import MIB, NOW, Cloud


@pytest.fixture
def cloud():
    return Cloud()


def found(cloud, **changes):
    """Each finding's kind and confidence, the whole MiB that it frees, and how many commands."""
    return [
        (
            f.kind,
            f.confidence,
            f.frees_at_most_bytes and f.frees_at_most_bytes // MIB,
            len(f.commands),
        )
        for f in api.reclaim(cloud.survey(**changes)).findings
    ]


def backup_snapshot(cloud, image, backup_id=None, **fields):
    return cloud.snapshot(image, f"backup.{backup_id or next(cloud.ids)}.snap.1.5", **fields)


def test_a_deleted_parent_goes_to_the_trash_once_ceph_has_let_go_of_its_snapshots(cloud):
    image = cloud.deleted(64)
    snapshot = cloud.clone_snapshot(image, mib=8)
    assert found(cloud) == [("deleted_parent", "unused", 72, 3)]
    where = f"--cluster=ceph --pool=a --namespace '' --image={image.name}"
    assert api.reclaim(cloud.survey()).findings[0].commands == (
        f"rbd snap unprotect {where} --snap={snapshot.name}",
        f"rbd snap rm {where} --snap={snapshot.name}",
        f"rbd trash mv {where} '--expires-at=14 days'",
    )


def test_nothing_counts_twice_and_the_unused_free_only_what_they_free_by_themselves(cloud):
    _, image = cloud.volume(100, idle_days=90)
    unlisted = cloud.snapshot(image, "by-hand", 1)
    first = cloud.clone_snapshot(image, mib=2, shared=(unlisted, 40))
    backup_snapshot(cloud, image, mib=4, shared=(first, 8))
    assert found(cloud) == [
        ("idle_volume", "ask", 100, 0),
        ("unlisted_snapshot", "ask", 41, 1),
        ("backup_snapshot", "unused", 12, 1),
        ("clone_snapshot", "unused", 2, 2),
    ]


def test_a_parent_waits_for_its_deleted_clones_and_is_no_finding_while_one_lives(cloud):
    elder, middle = cloud.deleted(64), cloud.deleted(8)
    cloud.clone_snapshot(elder, middle)
    assert found(cloud) == [("deleted_parent", "ask", 64, 0), ("deleted_parent", "unused", 8, 1)]
    cloud.clone_snapshot(middle, cloud.volume()[1])
    assert found(cloud) == []


def test_a_clone_in_the_trash_keeps_its_parent(cloud):
    cloud.clone_snapshot(cloud.deleted(64), cloud.image("clone", days_in_trash=0))
    assert found(cloud) == []
    cloud.clone_snapshot(cloud.deleted(32), cloud.image("clone", mib=4, days_in_trash=2))
    assert found(cloud) == [("deleted_parent", "ask", 32, 0), ("expired_trash", "ask", 4, 1)]


@pytest.mark.parametrize(("fields", "commands"), [({"is_mirrored": True}, 0), ({}, 1)])
def test_nothing_is_unused_with_a_mirror_or_a_watcher(cloud, fields, commands):
    parent, (_, image) = cloud.deleted(64, **fields), cloud.volume()
    cloud.descriptions[image] = replace(cloud.descriptions[image], **fields)
    backup_snapshot(cloud, image, mib=4)
    cloud.watched = set() if fields else {parent, image}
    assert found(cloud) == [
        ("deleted_parent", "ask", 64, 0),
        ("backup_snapshot", "ask", 4, commands),
    ]


def test_a_deleted_parent_with_someone_s_snapshot_keeps_it_in_the_trash(cloud):
    cloud.snapshot(image := cloud.deleted(64), "snapshot-unmanaged", 2)
    cloud.clone_snapshot(image, mib=4)
    assert found(cloud) == [("deleted_parent", "ask", 66, 1), ("clone_snapshot", "unused", 4, 2)]


def test_what_ceph_did_not_confirm_is_not_a_finding(cloud):
    cloud.clone_snapshot(untold := cloud.deleted())
    cloud.clone_snapshot(cloud.deleted(), child_count=1)
    cloud.deleted(features=("migrating",))
    cloud.untold = {untold}
    result = api.reclaim(cloud.survey())
    assert result.findings == ()
    assert "Ceph did not list their clones" in result.problems[0]
    cloud.deleted()
    survey = cloud.survey()
    for change in ({"name": "renamed"}, {"is_in_trash": True}):
        ties = tuple((image, replace(each, **change)) for image, each in survey.recheck.ties)
        assert (
            api.reclaim(replace(survey, recheck=replace(survey.recheck, ties=ties))).findings == ()
        )


def test_what_is_under_way_or_is_ceph_s_own_is_not_a_finding(cloud):
    (source, image), (_, clone) = cloud.volume(), cloud.volume(status="creating")
    cloud.snapshot(image, f"{clone.name}.clone_snap")
    backup_snapshot(cloud, image, cloud.add(Backup, "web", source.id, "creating").id)
    for kind in (SnapshotKind.MIRROR, SnapshotKind.GROUP, SnapshotKind.TRASH):
        cloud.snapshot(image, "own", kind=kind)
    cloud.image("mirrored", days_in_trash=9, trashed=Trashed(0, 0, is_by_user=False))
    assert found(cloud) == []
    # It is meant to lie still, so it is a finding only because Glance has no such image.
    cloud.volume(idle_days=99, name=f"image-{source.id}")
    assert [kind for kind, *_ in found(cloud)] == ["cache_volume"]


def test_no_step_of_a_live_move_accuses_its_source_or_its_target(cloud):
    (source, _), (target, _) = cloud.volume(idle_days=99), cloud.volume(idle_days=99)
    moving = replace(source, status="in-use", is_attached=True, migration_status="migrating")
    copy = replace(target, backend="h@b#b", migration_status=f"target:{source.id}")
    moved = replace(moving, name_id=target.id, migration_status="success")
    leaving = replace(target, name_id=source.id, status="deleting", migration_status="deleting")
    for volumes in ([moving, copy], [moving, replace(copy, status="error")], [moved, leaving]):
        cloud.records = volumes
        assert found(cloud) == []
    cloud.records = [moved]
    [left] = api.reclaim(cloud.survey()).findings
    assert (left.kind, left.name, left.project_id) == (
        "unknown_volume",
        f"volume-{source.id}",
        "web",
    )


def test_each_unknown_name_needs_its_service_s_listing_and_its_word(cloud):
    id_, (_, image) = next(cloud.ids), cloud.volume()
    for mib, name in enumerate(
        (f"{id_}_disk", id_, f"volume-{id_}.backup.{id_}", f"volume-{id_}"), 1
    ):
        cloud.image(name, mib=mib)
    backup_snapshot(cloud, image, id_)
    cloud.image("not ours", "alone")
    kinds = [
        "unknown_volume",
        "unknown_backup",
        "unknown_image",
        "unknown_server",
        "backup_snapshot",
    ]
    assert [each[0] for each in found(cloud)] == kinds
    for part, word in (("compute", "server"), ("glance_images", "image"), ("backups", "backup")):
        assert [each[0] for each in found(cloud, **{part: None})] == [
            k for k in kinds if word not in k
        ]
    cloud.known_after_all = {id_}
    assert found(cloud) == []


def test_a_second_copy_is_asked_about_and_the_trashed_image_of_a_volume_has_no_command(cloud):
    (_, image), (_, lost) = cloud.volume(), cloud.volume()
    cloud.image(image.name, "b", 8)
    cloud.image(lost.name, mib=4, days_in_trash=9)
    del cloud.descriptions[lost]
    assert found(cloud) == [("unknown_volume", "ask", 8, 1), ("expired_trash", "ask", 4, 0)]


def test_a_volume_is_idle_only_if_neither_cinder_nor_ceph_saw_a_change(cloud):
    volume, image = cloud.volume(8, idle_days=90)
    cloud.records.append(snapshot := VolumeSnapshot(next(cloud.ids), volume.id))
    cloud.snapshot(image, f"snapshot-{snapshot.id}", 4)
    cloud.volume(idle_days=89)
    cloud.volume(idle_days=200, status="reserved")
    _, written = cloud.volume(idle_days=200)
    cloud.descriptions[written] = replace(cloud.descriptions[written], modified_at=NOW.timestamp())
    cloud.clone_snapshot(cloud.volume(16, idle_days=200)[1], cloud.volume()[1])
    assert found(cloud) == [("idle_volume", "ask", 12, 2), ("idle_volume", "ask", 0, 0)]


def test_a_glance_image_is_asked_about_only_if_no_clone_or_server_needs_it(cloud):
    def glance(mib=0, **fields):
        image = cloud.image((record := cloud.add(GlanceImage, **fields)).id, "alone", mib)
        return record, image, cloud.snapshot(image, "snap", is_protected=True)

    glance(8)
    glance(4, is_protected=True)
    glance(status="saving")
    glance(server_id=cloud.add(Server, "web", "SHELVED_OFFLOADED").id)
    cloud.add(Server, "web", "ACTIVE", image_id=glance()[0].id)
    cloud.link(cloud.volume()[1], *glance()[1:])
    assert found(cloud) == [("uncloned_image", "ask", 8, 1), ("uncloned_image", "ask", 4, 0)]
    assert found(cloud, compute=None) == []


def test_what_cannot_be_measured_has_no_figure(cloud):
    cloud.volume(1024)
    cloud.deleted(written_bytes=None)
    assert found(cloud) == [
        ("fully_written", "ask", None, 0),
        ("deleted_parent", "unused", None, 1),
    ]


def test_the_disks_afterwards_lose_what_is_freed_and_never_more_than_the_pool_has(cloud):
    pools = (replace(pool, raw_used_bytes=2 * TIB) for pool in LAYOUT.pools)
    cloud.layout = replace(LAYOUT, pools=tuple(pools), osd_use=b"")
    cloud.deleted(2**20)
    cloud.image("large", "b", 9 * 2**20)
    uses = [
        (d.fullest_osd_use, d.after_unused, d.after_all) for d in api.reclaim(cloud.survey()).disks
    ]
    assert uses == [pytest.approx(each, abs=1e-3) for each in ((0.4, 0.3, 0.1), (0.2, 0.2, 0.2))]


ODD = ["two words", 'it\'s "so"', "--force", "-", "new\nline", "\x1b[2J\\", "$(id) `id`;*é1"]


@pytest.mark.parametrize("name", ODD)
def test_a_shell_gives_rbd_each_name_as_one_argument(cloud, name):
    cloud.image(name, namespace=name)
    [[command]] = (finding.commands for finding in api.reclaim(cloud.survey()).findings)
    assert on_one_line(command).isprintable()
    for shell, text in (("sh", command), ("bash", on_one_line(command))):
        words = (
            subprocess.check_output([shell, "-c", f"printf '%s\\0' {text}"]).decode().split("\0")
        )
        assert words[5:7] == [f"--namespace={name}", f"--image={name}"]


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_a_command_names_its_own_image_or_is_not_given(name):
    cloud = Cloud()
    cloud.image(name)
    [finding] = api.reclaim(cloud.survey()).findings
    named = [shlex.split(command)[-2] for command in finding.commands]
    assert named == ([] if set(name) & set("/@") else [f"--image={name}"])
