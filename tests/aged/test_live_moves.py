"""`rebalance --live` on real Nova and QEMU. In no test is a write lost."""

import json
import re
import shlex
import signal

import libvirt
import pytest

from capacity_reporter.cloud import nova as nova_client
from capacity_reporter.reading.access import Access
from capacity_reporter.reading.servers import read_compute
from capacity_reporter.reading.surveyor import Surveyor
from tests.support.commands import cli, comes_to
from tests.support.live_site import DATA, LIVE, ended
from tests.support.volume_site import left, reasons
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.cloud import PLUGIN
from tools.sandbox.openstack.stack import READER
from tools.sandbox.processes import SandboxError, wait_until


@pytest.fixture
def logged_in(openstack, monkeypatch):
    for name, value in openstack.login.items():
        monkeypatch.setenv(name, value)


def test_a_pile_up_of_attached_volumes_is_levelled_while_the_guests_write(site, logged_in):
    ids = site.volumes(10)
    servers = [site.server(*ids[:4]), site.server(*ids[4:8])]
    assert len(site.plan()["moves"]) == 2
    before = site.written_bytes()
    with site.guests_writing(*ids[:8]):
        plan = site.plan(*LIVE, timeout=400)
    assert plan["version"] == 2
    assert [bool(move["server_id"]) for move in plan["moves"]] == [False] * 2 + [True] * 3
    pools = json.loads(cli("scan", "--ceph-conf", site.ceph.conf, "-f=json").stdout)["pools"]
    a, b = (pool["virtual_usage_ratio"] for pool in pools if pool["name"] in "ab")
    print(f"spread {abs(a - b):.2f}; written {before} and then {site.written_bytes()} bytes;")
    print(f"{sum(map(len, site.writes.values()))} writes; longest {site.longest_pause:.2f} s")
    assert abs(a - b) <= 0.10
    assert site.written_bytes() <= 1.05 * before
    site.assert_nothing_is_left_behind()
    for server in servers:
        site.user.hard_reboot(server)
    for id_ in ids[:8]:
        assert site.openstack.guest(site.servers[id_]).holds(id_, site.writes[id_][-1])
    assert site.plan("--live")["moves"] == []


def test_a_clone_and_an_image_with_no_fast_diff_move_only_if_full_copies_are_allowed(site):
    [clone] = site.volumes(1, imageRef=site.user.upload_image("system", [DATA]))
    [plain] = site.volumes(1)
    site.ceph.rbd("feature", "disable", site.spec(plain), "fast-diff")
    site.server(clone, plain)
    assert reasons(site.plan("--drain=a", "--live")) == dict.fromkeys((clone, plain), "full_copy")
    with site.guests_writing(plain):
        done = site.rebalance("--drain=a", "--allow-full-copies", "-f=json", *LIVE)
    assert [move["copy_bytes"] for move in json.loads(done.stdout)["moves"]] == [GIB, GIB]
    assert done.stderr.count("It may be written in full now.") == 2
    assert site.where(clone) == site.where(plain) == "b"
    print(f"A clone and an image with no fast-diff came to {site.written_bytes()} bytes.")


def test_after_a_move_that_did_not_stay_thin_no_other_starts_and_the_advice_thins_it(site):
    ids = site.volumes(2)
    server = site.server(*ids)
    with site.openstack.host_of(server).service.frozen():
        run = site.start("--drain=a", *LIVE)
        [first] = wait_until(lambda: [i for i in ids if site.show(i)["migration_status"]], "a move")
        site.ceph.rbd("feature", "disable", site.spec(first), "fast-diff")
    said = ended(run, 1)
    assert "It was expected to stay thin, at 32.0 MiB, but 1.0 GiB arrived." in said
    assert "0 moved, 0 skipped, 1 failed, 1 not started." in said
    site.user.stop(server)
    site.ceph.rbd(*shlex.split(re.search("`rbd (sparsify .*?)`", said)[1]))
    assert site.written_bytes() == 2 * DATA.length


def test_a_guest_that_powers_off_during_the_copy_leaves_nothing_behind(site):
    [volume] = site.volumes(1)
    server = site.server(volume)
    with site.slow_copies(15):
        run = site.start("--drain=a", *LIVE)
        site.wait_for_the_copy(volume)
        site.write(volume)
        site.openstack.guest(server).power_off()
        said = ended(run, 1)
    assert f"The move failed. The volume is still in {site.spec(volume)}, and nothing" in said
    site.assert_nothing_is_left_behind()


def test_a_hard_reboot_during_the_copy_waits_for_the_move_whose_progress_is_shown(site):
    [volume] = site.volumes(1)
    server = site.server(volume)
    with site.slow_copies(12):
        run = site.start("--drain=a", *LIVE)
        site.wait_for_the_copy(volume)
        site.write(volume)
        site.user.hard_reboot(server)
        said = ended(run, 0)
    assert re.search(f"^Copying {volume}: .* of about 32.0 MiB", said, re.M)
    assert site.openstack.guest(server).open_image(volume) == site.spec(volume)
    assert site.where(volume) == "b"
    site.assert_nothing_is_left_behind()


def test_when_cinder_cannot_call_nova_one_line_says_so_and_no_second_move_is_tried(site):
    ids = site.volumes(2)
    for id_ in ids:
        site.server(id_)
    site.cloud.restart_volume({"nova": {"password": "wrong"}})
    try:
        said = site.rebalance("--drain=a", "--parallel=4", *LIVE, status=1).stderr
    finally:
        site.cloud.restart_volume()
    assert len([line for line in said.splitlines() if "[nova]" in line]) == 1
    assert "0 moved, 0 skipped, 1 failed, 1 not started." in said
    assert sorted(str(site.show(id_)["migration_status"]) for id_ in ids) == ["None", "error"]
    site.assert_nothing_is_left_behind()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_second_run_waits_for_a_live_move_and_goes_on(site, tmp_path, ending):
    ids = site.volumes(2)
    server = site.server(*ids)
    flags = ("--apply", "--yes", "--plan", site.save_plan(tmp_path / "plan", "--drain=a", "--live"))
    with site.slow_copies(8), site.guests_writing(*ids):
        with site.start(*flags) as first:
            [moving] = wait_until(
                lambda: [i for i in ids if site.show(i)["migration_status"]], "it"
            )
            first.send_signal(ending)
            before = first.communicate(timeout=120)[1]
        said = ended(site.start(*flags), 0)
    if ending == signal.SIGINT:
        assert (first.returncode, f"Moved {moving} to" in before) == (130, True)
    else:
        assert f"for moves that are under way: {moving}." in said
    assert "1 moved, 1 skipped, 0 failed" in said
    actions = site.user.nova.call("GET", f"/servers/{server}/os-instance-actions")[
        "instanceActions"
    ]
    assert [each["action"] for each in actions].count("swap_volume") == 2
    site.assert_nothing_is_left_behind()


def recover(site, volume, copy):
    """The manual's "Recovery of a live move", step by step."""
    ceph, api, server, source = site.ceph, site.api, site.servers[volume], site.spec(volume)
    has_switched = "Watchers: none" in ceph.rbd("status", source)
    assert not has_switched or "Watchers: none" not in ceph.rbd("status", copy)
    ceph.rbd("rename", copy, f"{copy}.kept")
    site.user.stop(server)
    if has_switched:
        ceph.rbd("rename", source, f"{source}.kept")
        ceph.rbd("cp", f"{copy}.kept", source)
    query = f"/volumes?all_tenants=1&migration_status=target:{volume}"
    for target in api.call("GET", query)["volumes"]:
        states = {"status": "available", "attach_status": "detached", "migration_status": "none"}
        api.act(target["id"], "os-reset_status", **states)
        site.openstack.admin.delete_volume(target["id"])
    is_attached = bool(site.show(volume)["attachments"])
    status = "in-use" if is_attached else "available"
    api.act(volume, "os-reset_status", status=status, migration_status="none")
    if not is_attached:
        site.refresh_attachment(volume)
    assert [attachment["server_id"] for attachment in site.show(volume)["attachments"]] == [server]
    site.user.start(server)
    assert site.openstack.guest(server).holds(volume, site.writes[volume][-1])
    for kept in (image for image in site.images() if image.endswith(".kept")):
        ceph.rbd("rm", kept)
    site.assert_nothing_is_left_behind()
    site.rebalance("--drain=a", *LIVE)
    assert site.where(volume) == "b"


def test_when_nova_compute_dies_it_stops_at_the_deadline_and_the_recovery_works(site):
    [volume] = site.volumes(1)
    host = site.openstack.host_of(site.server(volume))
    with site.slow_copies(8), site.guests_writing(volume):
        run = site.start("--drain=a", "--move-timeout=25", *LIVE)
        site.wait_for_the_copy(volume)
        host.service.kill()
        said = ended(run, 1)
        host.restart()
    found = re.search(
        r"in 25 s. The guest has (\S+) open, and has not switched to the copy (\S+)\.", said
    )
    assert found[1] == site.openstack.guest(site.servers[volume]).open_image(volume)
    recover(site, volume, found[2])


def switched_copy(site, volume, said):
    copy = re.search(r"QEMU has switched to the copy: the guest has (\S+) open", said)[1]
    assert (
        copy == site.openstack.guest(site.servers[volume]).open_image(volume) != site.spec(volume)
    )
    return copy


def test_when_cinder_volume_dies_it_says_that_the_guest_has_switched_and_the_recovery_works(site):
    [volume] = site.volumes(1)
    compute = site.openstack.host_of(site.server(volume)).service
    with site.slow_copies(8), site.guests_writing(volume):
        run = site.start("--drain=a", "--move-timeout=25", *LIVE)
        site.wait_for_the_copy(volume)
        site.cloud.volume.kill()
        said = ended(run, 1)
        # As if it had stayed down until Nova gave up.
        compute.kill()
        site.openstack.host_of(site.servers[volume]).restart()
        site.cloud.restart_volume()
    again = site.rebalance("--drain=a", "--move-timeout=1", *LIVE, status=1).stderr
    assert f"has left volume {volume} unfinished. QEMU has switched to the copy" in again
    recover(site, volume, switched_copy(site, volume, said))


def test_a_failure_after_the_switch_is_named_and_the_later_writes_are_recovered(site):
    [volume] = site.volumes(1)
    site.server(volume)
    with site.slow_copies(8), site.guests_writing(volume):
        run = site.start("--drain=a", *LIVE)
        site.wait_for_the_copy(volume)
        # Nova's first step after the switch is to complete this attachment.
        site.sql(
            "UPDATE cinder.volume_attachment SET deleted = 1 WHERE attach_status = 'attaching'"
        )
        said = ended(run, 1)
    assert "The move failed. QEMU has switched to the copy" in said
    again = site.rebalance("--drain=a", *LIVE, status=1).stderr
    assert f"Skipped {volume}. Its guest does not have its image open" in again
    assert f"has left volume {volume} unfinished. QEMU has switched to the copy" in again
    recover(site, volume, switched_copy(site, volume, said))


def test_during_a_live_move_the_target_is_charged_once_and_neither_image_is_accused(
    site, logged_in
):
    [volume], cloud = site.volumes(1), site.cloud
    site.server(volume)
    cloud.scheduler.kill()
    daemons = cloud.start_scheduler(PLUGIN), cloud.start_reporter(ceph_user=READER)

    def charged():
        return site.api.pools()["b"]["provisioned_capacity_gb"]

    try:
        cloud.wait_for_reports()
        with site.slow_copies(45):
            run = site.start("--drain=a", *LIVE)
            site.wait_for_the_copy(volume)
            comes_to(0, lambda: site.api.pools()["b"]["pending_capacity_gb"], 15)
            assert charged() == 1
            found = json.loads(
                cli("audit", "--config-file", cloud.conf, site.key, "-f=json").stdout
            )
            assert (found["orphans"], found["missing"], found["mismatched"]) == ([], [], [])
            found = cli("reclaim", "--config-file", cloud.conf, site.key, "-f=json").stdout
            assert [each for each in json.loads(found)["findings"] if each["pool"] in "ab"] == []
            assert len(site.images()) == 2
            ended(run, 0)
        assert charged() == 1
    finally:
        for daemon in daemons:
            daemon.kill()
        cloud.scheduler.start()
        cloud.wait_for_backends()


def mark_as_uefi(site, volume):
    metadata = {"metadata": {"hw_firmware_type": "uefi"}}
    site.user.cinder.call("POST", f"/volumes/{volume}/action", {"os-set_image_metadata": metadata})


@pytest.mark.xfail(
    libvirt.getVersion() < 9_002_000,
    reason="Nova 34 cannot boot by UEFI on Debian 12's libvirt; run tools/test-debian13",
    raises=SandboxError,
    strict=True,
)
def test_a_uefi_guest_keeps_its_nvram(site):
    [volume] = site.volumes(1)
    mark_as_uefi(site, volume)
    server = site.server(volume)
    [nvram] = site.openstack.host_of(server).logs.parents[2].glob("lib/**/nvram/*")
    # A file that was removed and made again would have no second link.
    nvram.with_name("second").hardlink_to(nvram)
    site.rebalance("--drain=a", *LIVE)
    site.user.hard_reboot(server)
    assert (site.where(volume), nvram.stat().st_nlink) == ("b", 2)


def test_with_an_older_nova_the_volume_or_the_image_tells_how_a_server_boots(
    site, logged_in, monkeypatch
):
    uefi, bios, data = site.volumes(3)
    image = site.user.upload_image("system", [DATA])
    expected = {site.server(uefi): True, site.server(bios): False}
    expected[site.user.boot("from-image", image, [data])] = True
    mark_as_uefi(site, uefi)
    change = [{"op": "add", "path": "/hw_firmware_type", "value": "uefi"}]
    patch = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
    site.user.glance.call("PATCH", f"/images/{image}", change, headers=patch)
    for name in ("_KEEPS_NVRAM", "_WITH_IMAGE_PROPERTIES"):
        monkeypatch.setattr(nova_client, name, (3, 0))
    surveyor = Surveyor(Access())
    found = read_compute(surveyor.nova, surveyor.cinder.volume).servers
    assert {server.id: server.uses_uefi for server in found} == expected


def test_the_commands_for_another_cluster_keep_every_byte(site, clouds):
    far = Ceph(clouds.sandbox, [Osd(16 * GIB, store="memstore")])
    attached, detached = site.volumes(2)
    site.server(attached)
    with site.backend_on(far, "far"), site.cloud.only("far"):
        plan = site.plan("--drain=a", "--attached", "--between-clusters")
        for move in plan["moves"]:
            *_, host, id_ = shlex.split(move["command"])
            site.api.act(id_, "os-migrate_volume", host=host, lock_volume=True)
        site.ceph, near = far, site.ceph
        assert site.where(attached) == site.where(detached) == "far"
        site.assert_no_data_is_lost()
        site.openstack.empty_project(site.user)
        site.ceph, site.writes = near, {}


def test_what_nova_would_refuse_or_what_changed_after_the_plan_is_left_and_said(site, tmp_path):
    user, admin = site.user, site.openstack.admin
    stopped, deleted, migrated, locked, root, detached, held = ids = site.volumes(7)
    servers = [site.server(id_) for id_ in ids[:4]] + [site.server(root, detached, held)]
    with site.cloud.only("b"):
        flags = ("--drain=a", "--live", "--exclude-volume", root)
        saved = site.save_plan(tmp_path / "plan", *flags)
    user.stop(servers[0])
    user.delete_server(servers[1])
    site.openstack.add_compute_host()
    admin.nova.call("POST", f"/servers/{servers[2]}/action", {"migrate": None})
    user.wait_for("server", servers[2], "verify_resize")
    user.nova.call("POST", f"/servers/{servers[2]}/action", {"confirmResize": None})
    user.wait_for("server", servers[2], "active")
    user.lock(servers[3])
    user.detach(servers[4], detached)

    with site.image(held):
        said = site.rebalance("--apply", "--yes", "--plan", saved, status=1).stderr
    for id_, words in (
        (stopped, "Its server is not running"),
        (deleted, "detached, or its server deleted"),
        (migrated, "Its server has been migrated"),
        (locked, "Its server is locked"),
        (detached, "It has been detached"),
        (held, "A second Ceph client"),
    ):
        assert re.search(f"^Skipped {id_}. .*{words}", said, re.M), said
    site.api.act(detached, "os-attach", host_name="bare-metal", mountpoint="/dev/sdb")
    plan = site.plan("--drain=a", "--attached")
    site.api.act(detached, "os-detach")
    assert reasons(plan) == {
        stopped: "server_not_running",
        locked: "server_locked",
        detached: "not_nova",
    }
    assert servers[0] in left(plan)[stopped]
    assert {m["volume_id"] for m in plan["moves"] if m["command"]} == {migrated, root, held}
