"""Cinder has Nova move an attached volume, on which the tests of live moves depend."""

import json

import pytest

from tests.support.commands import comes_to
from tools.sandbox import images
from tools.sandbox.api import backend_of
from tools.sandbox.ceph import GIB
from tools.sandbox.openstack.content import MIB, Write, checksum, expected_checksum
from tools.sandbox.processes import wait_until

DATA = Write(64 * MIB, 32 * MIB, 1)


@pytest.fixture
def attached(openstack, user):
    """A running server, and its volume on the backend `a`."""
    with openstack.cinder.only("a"):
        volume = user.create_volume("data")
    server = user.boot_from_volume("server", volume)
    openstack.guest(server).write(volume, DATA)
    return server, volume


def move(openstack, volume):
    openstack.admin.start_migration(volume, openstack.destination("b"))
    moved = openstack.admin.cinder.settled(volume, after_migration=True)
    return moved["migration_status"], backend_of(moved), moved["status"]


def written_bytes(openstack, volume):
    usage = openstack.ceph.rbd("du", "--format=json", "/".join(openstack.image_of(volume)))
    return json.loads(usage)["images"][0]["used_size"]


def test_an_attached_volume_moves_and_keeps_every_write(openstack, user, attached):
    server, volume = attached
    guest, admin = openstack.guest(server), openstack.admin
    # So that some writes fall within the copy. The limit counts the holes too, so this takes 8 s.
    openstack.ceph.rbd("config", "pool", "set", "b", "rbd_qos_write_bps_limit", 128 * MIB)
    admin.start_migration(volume, openstack.destination("b"))
    writes, during_the_copy = [DATA], 0

    def write_until_moved():
        nonlocal during_the_copy
        writes.append(Write(DATA.offset + len(writes) * 4096, 4096, 2 + len(writes) % 200))
        guest.write(volume, writes[-1])
        during_the_copy += guest.copy_progress(volume) is not None
        return admin.show("volume", volume)["migration_status"] in ("success", "error")

    wait_until(write_until_moved, "the move", 120)
    openstack.ceph.rbd("config", "pool", "remove", "b", "rbd_qos_write_bps_limit")
    pool, name = openstack.image_of(volume)
    assert (pool, guest.open_image(volume)) == ("b", f"b/{name}")
    assert during_the_copy
    assert checksum(openstack.ceph, pool, name) == expected_checksum(writes)
    assert written_bytes(openstack, volume) == DATA.length
    user.hard_reboot(server)
    assert all(openstack.guest(server).holds(volume, write) for write in writes[1:])


def test_a_clone_of_an_image_stays_thin_only_with_a_newer_librbd(openstack, user):
    with openstack.cinder.only("a"):
        volume = user.create_volume("root", imageRef=user.upload_image("system", [DATA]))
    user.boot_from_volume("server", volume)
    assert move(openstack, volume) == ("success", "b", "in-use")
    assert checksum(openstack.ceph, *openstack.image_of(volume)) == expected_checksum([DATA])
    release = int(openstack.ceph.rbd("--version").split()[2].split(".")[0])
    assert written_bytes(openstack, volume) == (GIB if release < 17 else DATA.length)


def test_the_services_can_be_killed_and_started_with_other_options(openstack, attached):
    server, volume = attached
    openstack.host_of(server).service.kill()
    assert openstack.guest(server).holds(volume, DATA)
    openstack.host_of(server).restart()
    openstack.cinder.restart_volume({"nova": {"password": "wrong"}})
    try:
        assert move(openstack, volume) == ("error", "a", "in-use")
        comes_to({}, lambda: images.listed_sizes(openstack.ceph, "b"))
    finally:
        openstack.cinder.restart_volume()
    assert move(openstack, volume) == ("success", "b", "in-use")
    assert openstack.guest(server).holds(volume, DATA)


def test_a_server_moves_to_a_second_compute_host(openstack, user, attached):
    server, volume = attached
    second = openstack.add_compute_host()
    openstack.admin.nova.call("POST", f"/servers/{server}/action", {"migrate": None})
    user.wait_for("server", server, "verify_resize")
    user.nova.call("POST", f"/servers/{server}/action", {"confirmResize": None})
    user.wait_for("server", server, "active")
    assert [domain.UUIDString() for domain in second.libvirt.listAllDomains()] == [server]
    assert openstack.guest(server).holds(volume, DATA)
