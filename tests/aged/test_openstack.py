"""The empty OpenStack does what a real one does, as Ceph, QEMU and the APIs show."""

import ipaddress
import os

import pytest

from tests.support.commands import by_name, cli, comes_to
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.openstack.content import MIB, Write, checksum, expected_checksum
from tools.sandbox.processes import SandboxError

SYSTEM = [Write(0, 8 * MIB, 1)]
FIRST, SECOND = Write(16 * MIB, 6 * MIB, 2), Write(20 * MIB, 4096, 3)


@pytest.fixture(scope="module")
def image(openstack):
    image = openstack.admin.upload_image("system", SYSTEM, visibility="public")
    yield image
    openstack.admin.hide_image(image)


def holds(openstack, volume, *writes):
    return checksum(openstack.ceph, *openstack.image_of(volume)) == expected_checksum(writes)


def parent(openstack, pool, name):
    info = openstack.ceph.rbd("info", f"{pool}/{name}").splitlines()
    return next((line.split()[1] for line in info if "parent:" in line), None)


def test_a_guest_writes_to_clones_of_the_image_and_to_its_volumes(openstack, user, image):
    ceph, volume = openstack.ceph, user.create_volume("data", imageRef=image)
    server = user.boot("server", image)
    user.attach(server, volume)
    guest = openstack.guest(server)
    guest.write(None, FIRST)
    guest.write(volume, SECOND)
    assert parent(openstack, "vms", f"{server}_disk") == f"images/{image}@snap"
    assert parent(openstack, *openstack.image_of(volume)) == f"images/{image}@snap"
    assert checksum(ceph, "vms", f"{server}_disk") == expected_checksum([*SYSTEM, FIRST])
    assert holds(openstack, volume, *SYSTEM, SECOND)
    assert not holds(openstack, volume, *SYSTEM)
    assert (guest.holds(volume, SECOND), guest.holds(None, SECOND)) == (True, False)
    assert guest.read(volume, SECOND.end - 20, 24) == b"\3" * 20 + b"\0" * 4
    with pytest.raises(SandboxError, match="failed"):
        guest.write(volume, Write(GIB, 4096, 4))
    user.extend(volume, 2)
    comes_to(2 * GIB, lambda: guest.domain.blockInfo("sdb")[0])
    user.detach(server, volume)
    assert "Watchers: none" in ceph.rbd("status", "/".join(openstack.image_of(volume)))
    user.delete_server(server)
    assert f"{server}_disk" not in images.listed_sizes(ceph, "vms")


def test_snapshots_clones_and_backups_keep_what_the_volume_held(openstack, user):
    volume = user.create_volume("data")
    guest = openstack.guest(user.boot_from_volume("server", volume))
    guest.write(volume, FIRST)
    snapshot, full = user.snapshot(volume, "before"), user.back_up(volume, "full")
    guest.write(volume, SECOND)
    increment = user.back_up(volume, "increment", incremental=True)
    assert f"volume-{volume}.backup.{full}" in images.listed_sizes(openstack.ceph, "backups")
    assert holds(openstack, user.clone(volume, "clone"), FIRST, SECOND)
    assert holds(openstack, user.create_volume("past", snapshot_id=snapshot), FIRST)
    assert holds(openstack, user.restore(full), FIRST)
    assert holds(openstack, user.restore(increment), FIRST, SECOND)


def test_a_server_keeps_its_data_through_each_state(openstack, user, image):
    server = user.boot("server", image)
    openstack.guest(server).write(None, FIRST)
    user.stop(server)
    assert not openstack.guest(server).domain.isActive()
    user.start(server)
    before = openstack.guest(server).domain.ID()
    user.hard_reboot(server)
    assert openstack.guest(server).domain.ID() > before
    user.lock(server)
    with pytest.raises(SandboxError, match="is locked"):
        user.stop(server)
    user.lock(server, False)
    user.shelve(server)
    assert f"{server}_disk" not in images.listed_sizes(openstack.ceph, "vms")
    user.unshelve(server)
    assert openstack.guest(server).holds(None, FIRST)
    user.soft_delete(server)
    assert user.nova.call("GET", "/servers")["servers"] == []
    assert f"{server}_disk" in images.listed_sizes(openstack.ceph, "vms")
    user.delete_server(server)


def test_hidden_and_deactivated_images_stay_in_ceph_until_they_are_deleted(openstack, user):
    hidden, deactivated = (user.upload_image(name, SYSTEM) for name in ("hidden", "deactivated"))
    user.hide_image(hidden)
    user.deactivate_image(deactivated)
    listed = user.glance.call("GET", f"/images?owner={user.project_id}")["images"]
    assert [(image["id"], image["status"]) for image in listed] == [(deactivated, "deactivated")]
    assert checksum(openstack.ceph, "images", hidden, "snap") == expected_checksum(SYSTEM)
    user.delete_image(hidden)
    held = images.listed_sizes(openstack.ceph, "images")
    assert (hidden in held, deactivated in held) == (False, True)


def test_our_commands_take_its_configuration_and_login(openstack, user, monkeypatch):
    user.create_volume("data", 3)
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    for name, value in openstack.login.items():
        monkeypatch.setenv(name, value)
    done = cli("scan", "--by=project", "--config-file", openstack.conf, "-f", "json")
    held = {g["project_id"]: g["provisioned_bytes"] for g in by_name(done, "groups").values()}
    assert held[user.project_id] == 3 * GIB
    stock = cli("scan", "--config-file", openstack.cinder.conf)
    assert "pool backups: client.cinder may not read it" in stock.stderr


def test_every_socket_is_on_loopback(clouds, openstack, user, image):
    user.boot("server", image)
    processes = clouds.sandbox.processes()
    assert any(process.name().startswith("qemu-system") for process in processes)
    ends = [
        end for p in processes for c in p.net_connections() for end in (c.laddr, c.raddr) if end
    ]
    assert [end for end in ends if not ipaddress.ip_address(end.ip).is_loopback] == []
