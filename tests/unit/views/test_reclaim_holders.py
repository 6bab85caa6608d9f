"""No command destroys a thing that something in OpenStack needs, or may need."""

from dataclasses import replace

import pytest

from capacity_reporter import api
from capacity_reporter.model.cinder import VolumeSnapshot
from capacity_reporter.model.holdings import GlanceImage
from capacity_reporter.model.nova import Server
from tests.support.surveys import NOW, Cloud


def only(cloud, **changes):
    [finding] = api.reclaim(cloud.survey(**changes)).findings
    return finding


def assert_held(cloud, by):
    finding = only(cloud)
    assert (finding.commands, f"It is needed by {by}." in finding.obstacles) == ((), True), finding


@pytest.mark.parametrize(
    ("fields", "status"),
    [({"status": "error"}, "SHELVED_OFFLOADED"), ({"idle_days": 99}, "SHUTOFF")],
)
def test_a_volume_that_only_nova_knows_to_be_a_server_s(fields, status):
    cloud = Cloud()
    volume, _ = cloud.volume(**fields)
    assert only(cloud).commands
    server = cloud.add(Server, "web", status, volume_ids=(volume.id,))
    assert_held(cloud, f"server name ({server.id})")


def test_an_image_that_cinder_has_forgotten_and_a_server_has_not():
    cloud = Cloud()
    cloud.image(f"volume-{(id_ := next(cloud.ids))}")
    server = cloud.add(Server, "web", "SHUTOFF", volume_ids=(id_,))
    assert_held(cloud, f"server name ({server.id})")


def test_a_volume_whose_snapshot_is_the_data_of_a_glance_image():
    cloud = Cloud()
    volume, image = cloud.volume(idle_days=99)
    cloud.records.append(snapshot := VolumeSnapshot(next(cloud.ids), volume.id))
    cloud.snapshot(image, f"snapshot-{snapshot.id}")
    assert len(only(cloud).commands) == 2
    made = cloud.add(GlanceImage, made_of=(snapshot.id,))
    assert_held(cloud, f"image name ({made.id})")


def test_a_volume_of_glance_s_cinder_store():
    cloud = Cloud()
    stored = cloud.add(GlanceImage)
    cloud.volume(status="error", name=f"image-{stored.id}")
    assert_held(cloud, f"image name ({stored.id})")


def test_a_volume_that_another_is_being_made_from():
    cloud = Cloud()
    volume, _ = cloud.volume(idle_days=99)
    clone, _ = cloud.volume(status="creating", source_volume_id=volume.id)
    assert_held(cloud, f"volume {clone.id}, which is being made from it")


def test_a_new_snapshot_is_a_change():
    cloud = Cloud()
    volume, image = cloud.volume(idle_days=99)
    cloud.records.append(snapshot := VolumeSnapshot(next(cloud.ids), volume.id))
    cloud.snapshot(image, f"snapshot-{snapshot.id}", created_at=round(NOW.timestamp()) - 86400)
    assert api.reclaim(cloud.survey()).findings == ()


def test_a_glance_image_that_is_in_another_store_too_is_left_out():
    for stores, count in ((1, 1), (2, 0)):
        cloud = Cloud()
        cloud.image(cloud.add(GlanceImage, store_count=stores).id)
        assert len(api.reclaim(cloud.survey()).findings) == count


@pytest.mark.parametrize(("part", "service"), [("compute", "Nova"), ("glance_images", "Glance")])
@pytest.mark.parametrize(
    "make",
    [
        lambda cloud: cloud.volume(status="error"),
        lambda cloud: cloud.volume(idle_days=99),
        lambda cloud: cloud.image(f"volume-{next(cloud.ids)}"),
        lambda cloud: cloud.image("by hand"),
        lambda cloud: cloud.image(f"{next(cloud.ids)}_disk", days_in_trash=9),
    ],
    ids=["error", "idle", "unknown", "other", "trash"],
)
def test_no_command_is_given_while_a_service_could_not_be_asked(make, part, service):
    make(cloud := Cloud())
    assert only(cloud).commands
    finding = only(cloud, **{part: None})
    assert finding.commands == ()
    assert f"{service} was not read, so it is unknown whether that needs it." in finding.obstacles


def test_a_volume_is_not_deleted_while_a_client_may_have_it_open():
    cloud = Cloud()
    _, image = cloud.volume(idle_days=99)
    survey = cloud.survey()
    [unasked] = api.reclaim(replace(survey, recheck=replace(survey.recheck, ties=()))).findings
    cloud.watched.add(image)
    assert (unasked.commands, only(cloud).commands) == ((), ())
