"""What each finding says stands in its way, and whether it then still has a command."""

from dataclasses import replace

import pytest

from capacity_reporter import api
from capacity_reporter.model.census import Place
from capacity_reporter.model.cinder import VolumeSnapshot
from capacity_reporter.model.description import SnapshotKind, Trashed
from capacity_reporter.model.holdings import GlanceImage
from capacity_reporter.model.nova import Server
from tests.support.surveys import MIB, NOW, Cloud

IDLE = "Ask its owner whether the data is still needed."
STRANGER = "Find out who made it."
RESTORE = "Someone may still mean to restore it."
UNMANAGED = "It may have been unmanaged on purpose, or be another cloud's."


@pytest.fixture
def cloud():
    return Cloud()


def findings(cloud, **changes):
    return api.reclaim(cloud.survey(**changes)).findings


def said(cloud, kind):
    """The obstacles of the one finding of this kind, and whether it has a command."""
    [finding] = (each for each in findings(cloud) if each.kind == kind)
    return list(finding.obstacles), bool(finding.commands)


def describe(cloud, image, **fields):
    cloud.descriptions[image] = replace(cloud.descriptions[image], **fields)


@pytest.mark.parametrize(
    ("fields", "obstacle"),
    [
        ({"is_mirrored": True}, "The image is mirrored, so another site may depend on it."),
        ({"is_in_group": True}, "It is in an RBD group, and Ceph does not remove such an image."),
    ],
)
def test_what_ceph_would_refuse_has_no_command(cloud, fields, obstacle):
    cloud.image("stranger", **fields)
    assert said(cloud, "other_image") == ([obstacle, STRANGER], False)


def test_an_open_image_has_no_command(cloud):
    cloud.watched = {cloud.image("stranger")}
    obstacle = "A client has it open. `rbd status` says which."
    assert said(cloud, "other_image") == ([obstacle, STRANGER], False)


@pytest.mark.parametrize(
    ("is_attached", "who"),
    [(True, "The volume is attached"), (False, "A client has the image open")],
)
def test_a_snapshot_of_an_open_image_is_asked_about(cloud, is_attached, who):
    _, image = cloud.volume(is_attached=is_attached)
    describe(cloud, image, is_in_group=True)
    cloud.clone_snapshot(image)
    cloud.watched = {image}
    obstacle = (
        f"{who}, and Ceph does not say which snapshot a client reads. Check that `rbd status` "
        "shows no client but the volume's own server."
    )
    assert said(cloud, "clone_snapshot") == ([obstacle], True)


def test_ceph_s_own_snapshots_stop_rbd_but_not_cinder(cloud):
    for image in (cloud.image("stranger"), cloud.volume(idle_days=99)[1]):
        for kind in (SnapshotKind.MIRROR, SnapshotKind.GROUP, SnapshotKind.TRASH):
            cloud.snapshot(image, "own", kind=kind)
    describe(cloud, image, is_mirrored=True)
    obstacle = "It has group and mirror snapshots, which Ceph manages."
    assert said(cloud, "other_image") == ([obstacle, STRANGER], False)
    assert said(cloud, "idle_volume") == ([obstacle, IDLE], True)


def test_clones_are_named_by_their_paths(cloud):
    _, image = cloud.volume(idle_days=99)
    cloud.records.append(record := VolumeSnapshot(next(cloud.ids), cloud.records[0].id))
    snapshot = cloud.snapshot(image, f"snapshot-{record.id}", child_count=1)
    cloud.link(cloud.image("clone", "alone", namespace="team"), image, snapshot)
    first = "Its clones must go first, also from the trash: alone/team/clone"
    assert said(cloud, "idle_volume") == ([f"{first}.", IDLE], False)
    describe(cloud, image, snapshots=(replace(snapshot, child_count=2),))
    both = f"{first}, one in a pool that was not counted."
    assert said(cloud, "idle_volume") == ([both, IDLE], False)


def test_a_long_list_of_clones_or_snapshots_is_cut_short(cloud):
    stranger, parent, (_, image) = cloud.image("stranger"), cloud.deleted(), cloud.volume(0, 99)
    snapshot = cloud.snapshot(stranger, "base", is_protected=True)
    for name in "vwxyz":
        cloud.link(cloud.image(name, "alone"), stranger, snapshot)
        cloud.snapshot(parent, name)
        cloud.snapshot(image, name)
    clones = "Its clones must go first, also from the trash: alone/v, alone/w and 3 more."
    assert said(cloud, "other_image") == ([clones, STRANGER], False)
    others = "It has other snapshots too: v, w and 3 more."
    assert said(cloud, "deleted_parent") == ([others], True)
    kept = "Cinder would keep its data while it has these snapshots: v, w and 3 more."
    assert said(cloud, "idle_volume") == ([kept, IDLE], False)


@pytest.mark.parametrize(
    ("fields", "obstacle"),
    [
        ({"is_attached": True}, "It is still attached."),
        ({"is_in_group": True}, "It is in a group of Cinder's, which it must leave first."),
    ],
)
def test_what_cinder_would_refuse_has_no_command(cloud, fields, obstacle):
    volume, _ = cloud.volume(1024, idle_days=99, status="error_extending", **fields)
    [finding] = findings(cloud)
    assert (finding.kind, finding.owner_id, finding.commands) == ("error_volume", volume.id, ())
    assert finding.obstacles == (obstacle, "Ask its owner: its data may still be good.")


def test_a_backup_s_snapshot_does_not_keep_a_volume(cloud):
    cloud.snapshot(cloud.volume(idle_days=99)[1], f"backup.{next(cloud.ids)}.snap.1.5")
    assert said(cloud, "idle_volume") == ([IDLE], True)


def test_a_pool_that_may_be_another_cloud_s_is_pointed_out(cloud):
    cloud.image(f"volume-{next(cloud.ids)}", "alone")
    alone = "This cloud lists nothing else in this pool."
    assert said(cloud, "unknown_volume") == ([alone, UNMANAGED], True)
    cloud.image(f"{cloud.add(Server, 'web', 'ACTIVE').id}_disk", "alone")
    assert said(cloud, "unknown_volume") == ([UNMANAGED], True)


def test_a_second_copy_names_where_the_volume_is(cloud):
    cloud.image(cloud.volume()[1].name, "alone")
    other = "The volume itself has another image, on h@a#a."
    assert said(cloud, "unknown_volume") == ([other, UNMANAGED], True)


def test_a_volume_s_only_image_in_the_trash_may_be_missed_and_so_keeps_its_parent(cloud):
    _, image = cloud.volume()
    trashed = cloud.image(image.name, days_in_trash=9)
    cloud.clone_snapshot(cloud.deleted(), trashed)
    assert said(cloud, "expired_trash") == ([RESTORE], True)
    assert len(findings(cloud)) == 2
    del cloud.descriptions[image]
    missed = "OpenStack still lists what it was made for, so it may need restoring."
    assert said(cloud, "expired_trash") == ([missed, RESTORE], False)
    assert len(findings(cloud)) == 1


def test_a_protected_glance_image_has_no_command(cloud):
    cloud.image(cloud.add(GlanceImage, is_protected=True, status="deactivated").id, "alone")
    ask = "Ask its owner: it may be a backup, or be kept to boot from later."
    assert said(cloud, "uncloned_image") == (["It is protected in Glance.", ask], False)


def test_a_glance_image_that_a_shelved_server_or_another_store_may_need_is_no_finding(cloud):
    shelved = cloud.add(GlanceImage)
    cloud.records[-1] = replace(shelved, name="web-shelved")
    cloud.image(shelved.id, "alone")
    in_two_stores = cloud.add(GlanceImage)
    cloud.image(in_two_stores.id, "alone")
    cloud.image(in_two_stores.id, "b")
    cloud.snapshot(cloud.image(cloud.add(GlanceImage).id, "alone"), "snap", child_count=1)
    assert findings(cloud) == ()


def test_a_volume_whose_backend_is_unknown_is_judged_only_if_it_has_one_image(cloud):
    _, image = cloud.volume(idle_days=99, backend=None)
    assert said(cloud, "idle_volume") == ([IDLE], True)
    cloud.image(image.name, "b")
    assert findings(cloud) == ()


def test_a_volume_whose_image_is_not_in_its_backend_s_pool_is_no_finding(cloud):
    cloud.volume(idle_days=99, backend="h@b#b")
    assert findings(cloud) == ()


def test_one_that_is_passed_over_hides_none_of_the_later_ones(cloud):
    cloud.volume(idle_days=99, migration_status="migrating")
    cloud.image("not ours", "alone")
    cloud.volume(status="error")
    _, image = cloud.volume(idle_days=99)
    cloud.clone_snapshot(image, cloud.volume()[1])
    cloud.snapshot(image, "by-hand")
    kinds = {finding.kind for finding in findings(cloud)}
    assert kinds == {"error_volume", "idle_volume", "unlisted_snapshot"}


@pytest.mark.parametrize("status", ["available", "in-use", "reserved"])
def test_the_snapshots_of_a_volume_at_rest_are_judged(cloud, status):
    volume, image = cloud.volume(status=status)
    cloud.clone_snapshot(image)
    cloud.snapshot(image, "by-hand")
    cloud.snapshot(image, f"backup.{next(cloud.ids)}.snap.1.5")
    assert [finding.owner_id for finding in findings(cloud)] == [volume.id] * 3


def test_a_volume_is_fully_written_from_95_percent(cloud):
    describe(cloud, full := cloud.volume()[1], size_bytes=100 * MIB, written_bytes=95 * MIB)
    describe(cloud, cloud.volume()[1], size_bytes=100 * MIB, written_bytes=94 * MIB)
    describe(cloud, cloud.volume()[1], size_bytes=0, written_bytes=0)
    cloud.watched = {full}
    [finding] = findings(cloud)
    assert (finding.name, finding.owner_name, len(finding.obstacles)) == (full.name, "data", 1)


def test_the_trash_expires_at_its_very_second_and_what_ceph_is_removing_is_left(cloud):
    now = round(NOW.timestamp())
    cloud.image("due", days_in_trash=1, trashed=Trashed(0, now))
    cloud.image("not yet", days_in_trash=1, trashed=Trashed(0, now + 1))
    going = cloud.image("going", days_in_trash=9)
    cloud.descriptions[going._replace(place=Place.REMOVING)] = cloud.descriptions.pop(going)
    assert [finding.name for finding in findings(cloud)] == ["due"]


def test_each_one_whose_clones_ceph_did_not_list_is_counted(cloud):
    for fields in ({"is_protected": True}, {"child_count": 1}, {}):
        cloud.snapshot(image := cloud.image(f"stranger {fields}"), "base", **fields)
        cloud.untold.add(image)
    result = api.reclaim(cloud.survey())
    assert [finding.name for finding in result.findings] == ["stranger {}"]
    assert "did not list their clones: 2;" in result.problems[0]


def test_a_backup_s_base_is_unknown_only_if_each_increment_is(cloud):
    volume, _ = cloud.volume()
    base = cloud.image(f"volume-{volume.id}.backup.base", "alone")
    cloud.snapshot(base, f"backup.{(increment := next(cloud.ids))}.snap.1.5")
    assert [(f.kind, f.owner_id) for f in findings(cloud)] == [("unknown_backup", volume.id)]
    cloud.known_after_all = {increment}
    assert findings(cloud) == ()


def test_where_volumes_have_bare_ids_an_unknown_one_may_be_glance_s(cloud):
    cloud.image(next(cloud.ids))
    assert len(findings(cloud, template="%s")) == 1
    assert findings(cloud, template="%s", glance_images=None) == ()
