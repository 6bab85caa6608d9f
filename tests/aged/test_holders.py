"""`reclaim` prints no command for what a server or an image needs, which Cinder would obey."""

import pytest
import rbd

from tests.support.operator import Operator
from tools.sandbox.openstack.content import MIB, Write
from tools.sandbox.processes import wait_until

A_YEAR_LATER = """
import dataclasses, datetime
from capacity_reporter.reading.surveyor import Surveyor
count = Surveyor.count
def later(*given):
    survey = count(*given)
    return dataclasses.replace(survey, taken_at=survey.taken_at + datetime.timedelta(365))
Surveyor.count = later
"""


@pytest.fixture
def findings(openstack, plant):
    """By the owner's id, as they are a year from now."""
    plant(A_YEAR_LATER)
    return lambda: {each["owner_id"]: each for each in Operator(openstack).findings()}


def assert_held(finding, by):
    assert (finding["commands"], by in " ".join(finding["obstacles"])) == ([], True), finding


def test_a_server_s_volume_gets_no_command_whatever_cinder_says_of_it(openstack, user, findings):
    of_shelved, of_stopped, free = (user.create_volume("root") for _ in range(3))
    shelved, stopped = (user.boot_from_volume("web", id_) for id_ in (of_shelved, of_stopped))
    user.shelve(shelved)
    user.stop(stopped)
    reset = openstack.admin.cinder.act
    assert not reset(of_shelved, "os-reset_status", status="error")["attachments"]
    reset(of_stopped, "os-reset_status", status="available", attach_status="detached")
    found = findings()
    reset(of_shelved, "os-reset_status", status="reserved")
    assert_held(found[of_shelved], f"server web ({shelved})")
    assert_held(found[of_stopped], f"server web ({stopped})")
    assert found[free]["commands"][0].endswith(f"volume delete {free}")


def test_a_volume_that_a_client_has_open_gets_none(openstack, user, findings):
    pool, name = openstack.image_of(volume := user.create_volume("data"))
    with openstack.ceph.client.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name):
        assert_held(findings()[volume], "A client has it open")


def test_a_volume_whose_snapshot_is_an_image_s_data_gets_none(openstack, user, findings):
    server = user.boot_from_volume("web", volume := user.create_volume("root"))
    user.stop(server)
    user.nova.call("POST", f"/servers/{server}/action", {"createImage": {"name": "golden"}})

    def snapshots():
        return [each["status"] for each in user.cinder.call("GET", "/snapshots")["snapshots"]]

    wait_until(lambda: snapshots() == ["available"], "the snapshot")
    user.delete_server(server)
    [image] = user.glance.call("GET", "/images?name=golden")["images"]
    assert_held(findings()[volume], f"image golden ({image['id']})")
    user.delete_image(image["id"])
    assert len(findings()[volume]["commands"]) == 2


def test_an_image_that_is_in_a_store_that_we_cannot_see_too_is_left_out(openstack, user, findings):
    image, glance = user.upload_image("twice", [Write(0, MIB, 1)]), openstack.admin.glance
    assert findings()[image]["kind"] == "uncloned_image"
    copy = {"method": {"name": "copy-image"}, "stores": ["files"]}
    glance.call("POST", f"/images/{image}/import", copy)
    wait_until(lambda: "files" in glance.call("GET", f"/images/{image}")["stores"], "the copy")
    assert image not in findings()
