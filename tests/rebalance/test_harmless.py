"""What may move, and what is left because a move would harm it or its clones."""

import json
import re
import shlex
import subprocess
import time
import uuid
from pathlib import Path

import pytest
import rbd

from capacity_reporter.views.rebalance.rules import TESTED_FEATURES
from tests.support.volume_site import MIB, Site, between, left, reasons
from tools.sandbox.api import CinderApi
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import OUR_VOLUME_DRIVER, rbd_backend
from tools.sandbox.processes import LOOPBACK, free_port, is_listening, wait_until

APPLY = ("--apply", "--yes")
ENVIRONMENT = {
    "OS_KEY_MANAGER__BACKEND": "cinder.keymgr.conf_key_mgr.ConfKeyManager",
    "OS_KEY_MANAGER__FIXED_KEY": "0" * 64,
    "PYTHONPATH": str(Path("tests/support/drivers").absolute()),
}


@pytest.fixture(scope="module")
def running_site(running_cloud, running_ceph, other_ceph):
    ceph = running_ceph
    options = {
        "a": {},
        "b": {},
        "copying": {"rbd_max_clone_depth": 0},
        "ours": {"volume_driver": OUR_VOLUME_DRIVER},
        "4k": {"disk_geometry": "4k"},
        "gateway": {"volume_driver": "gateway_driver.GatewayRBDDriver"},
    }
    backends = {
        name: rbd_backend(ceph, ceph.add_pool(name, quota_bytes=100 * GIB), **own)
        for name, own in options.items()
    }
    ceph.add_pool("data")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        site = Site(running_cloud, ceph, backends | {"remote": rbd_backend(other_ceph, "a")})
        # The first API was started with no key manager.
        port = free_port()
        api = running_cloud._start(
            "cinder-api", overrides={"DEFAULT": {"osapi_volume_listen_port": port}}
        )
    api.wait_until(lambda: is_listening(port))
    site.api = CinderApi(f"http://{LOOPBACK}:{port}/v3")
    yield site
    running_cloud.reset()
    ceph.remove_pools()


def remake(site, volume, *options):
    """Give the volume an image that was made with other settings, as an adopted one may be."""
    spec = site.spec(volume)
    site.ceph.rbd("rm", spec)
    site.ceph.rbd("create", "--size=1G", spec, *options)
    site.rewrite(volume, 12)


def test_an_image_with_each_allowed_feature_moves_whole_between_both_allowed_drivers(site):
    ceph = site.ceph
    bare, striped, split, cloned, _ = ids = site.fill("a", *[1] * 5)
    remake(site, bare, "--image-feature=layering")
    remake(site, striped, "--stripe-unit=64K", "--stripe-count=4")
    remake(site, split, "--data-pool=data")
    ceph.rbd("rename", site.spec(cloned), "a/parent")
    ceph.rbd("snap", "create", "a/parent@snap")
    ceph.rbd("clone", "--rbd-default-clone-format=2", "a/parent@snap", site.spec(cloned))
    infos = [json.loads(ceph.rbd("info", "--format=json", site.spec(id_))) for id_ in ids]
    assert {name for i in infos for name in i["features"] + i["op_features"]} == TESTED_FEATURES

    for source, destination in (("a", "ours"), ("ours", "b")):
        with site.only(destination):
            site.rebalance(f"--drain={source}", *APPLY)
        assert set(map(site.where, ids)) == {destination}
        site.assert_no_data_is_lost()


def test_an_encrypted_volume_moves_whole_within_its_cluster_and_never_out_of_it(site):
    kind = site.api.call("POST", "/types", {"volume_type": {"name": "luks"}})["volume_type"]["id"]
    cipher = {"provider": "luks", "cipher": "aes-xts-plain64", "key_size": 256}
    body = {"encryption": cipher | {"control_location": "front-end"}}
    site.api.call("POST", f"/types/{kind}/encryption", body)
    [volume] = site.fill("a", 1, volume_type="luks")
    with site.image(volume) as image:
        size = image.size()
        image.write(b"the very end", size - 12)
    assert size > GIB
    site.checksums[volume] = site.checksum(volume)

    with site.only("remote"):
        flags = ("--drain=a", "--between-clusters", "--attached")
        assert reasons(site.plan(*flags)) == {volume: "encrypted"}
        assert "openstack volume migrate" not in site.rebalance(*flags).stdout
    with site.only("b"):
        site.rebalance("--drain=a", *APPLY)
    with site.image(volume) as image:
        assert (site.where(volume), image.size()) == ("b", size)


@pytest.mark.parametrize("is_disabled", [False, True])
def test_no_volume_leaves_a_ceph_iscsi_backend_even_with_no_cinder_conf(site, is_disabled):
    [volume] = site.fill("gateway", 1)
    with site.only("b", *["gateway"] * (not is_disabled)):
        plan = site.plan("--drain=gateway", "--ceph-conf", site.ceph.conf, "--between-clusters")
    assert (plan["moves"], reasons(plan)) == ([], {volume: "untested_driver"})


def test_what_a_move_would_break_is_left_in_the_plan_and_before_the_move(site, tmp_path):
    ceph = site.ceph
    cached, journaled, mirrored, grouped = ids = site.fill("a", 1, 1, 1, 1)
    with site.only("b"):
        saved = site.save_plan(tmp_path / "plan", "--drain=a")
    site.api.call("PUT", f"/volumes/{cached}", {"volume": {"name": f"image-{uuid.uuid4()}"}})
    ceph.rbd("feature", "enable", site.spec(journaled), "journaling")
    ceph.rbd("mirror", "pool", "enable", "a", "image")
    ceph.rbd("mirror", "image", "enable", site.spec(mirrored), "snapshot")
    ceph.rbd("group", "create", "a/g")
    ceph.rbd("group", "image", "add", "a/g", site.spec(grouped))
    try:
        plan = site.plan("--drain=a", "--between-clusters")
        said = site.rebalance(*APPLY, "--plan", saved, status=1).stderr
    finally:
        ceph.rbd("group", "rm", "a/g")
        ceph.rbd("mirror", "image", "disable", site.spec(mirrored))
    expected = ("holds_image", "mirrored", "mirrored", "in_rbd_group")
    assert (plan["moves"], reasons(plan)) == ([], dict(zip(ids, expected, strict=True)))
    for skipped in plan["skipped"]:
        assert f"Skipped {skipped['volume_id']}. {skipped['explanation']}" in said


def test_no_volume_moves_between_backends_whose_disk_geometry_differs(site, tmp_path):
    [volume] = site.fill("a", 1)
    with site.only("4k"):
        assert reasons(site.plan("--drain=a")) == {volume: "other_geometry"}
        saved = site.save_plan(tmp_path / "plan", "--drain=a", "--ceph-conf", site.ceph.conf)
        assert "another disk_geometry" in site.rebalance(*APPLY, "--plan", saved, status=1).stderr
    assert site.where(volume) == "a"


def test_a_leftover_clone_snap_is_named_with_the_commands_that_remove_it(site):
    source, other = site.fill("a", 1, 1)
    with site.only("a"):
        gone, kept = (site.api.create(1, source_volid=id_)["id"] for id_ in (source, other))
    site.api.delete(gone)
    with site.only("b"):
        plan = site.plan("--drain=a", "--exclude-volume", kept)
        assert reasons(plan) == {source: "leftover_snapshot", other: "has_clones", kept: "excluded"}
        for command in left(plan)[source].partition("Run: ")[2].split(" && "):
            program, *arguments = shlex.split(command)
            subprocess.check_call([program, "-c", site.ceph.conf, *arguments])
        site.rebalance("--drain=a", "--exclude-volume", kept, *APPLY, status=1)
    assert (site.where(source), site.where(other)) == ("b", "a")


@pytest.fixture
def slow_clones(site):
    site.ceph.rbd("config", "pool", "set", "copying", "rbd_qos_write_bps_limit", 8 * MIB)
    yield
    site.ceph.rbd("config", "pool", "remove", "copying", "rbd_qos_write_bps_limit")


def test_a_volume_that_is_being_cloned_is_left_and_its_clone_is_whole(site, tmp_path, request):
    [source] = site.fill("copying", 1, objects=200)
    with site.only("b"):
        saved = site.save_plan(tmp_path / "plan", "--drain=copying")
    request.getfixturevalue("slow_clones")
    with site.only("copying"):
        clone = site.api.start_create(1, source_volid=source)
        wait_until(lambda: clone in site.ceph.rbd("ls", "copying"), "the copy to begin")
    with site.only("b"):
        plan = site.plan("--drain=copying")
        said = site.rebalance(*APPLY, "--plan", saved, status=1).stderr
    assert reasons(plan)[source] == "being_cloned"
    assert re.search(f"Skipped {source}. It is being cloned.* {clone} ", said)
    assert site.api.settled(clone)["status"] == "available"
    assert site.checksum(clone) == site.checksums[source]


def test_a_backend_whose_clones_are_copies_gives_only_while_no_clone_can_begin(site):
    [source], clones = site.fill("copying", 1, objects=40), []

    def clone_first(method, _path):
        if method == "POST":
            clones.append(site.api.create(1, source_volid=source))

    with site.only("copying", "b"), between(site, clone_first) as login:
        plan = site.plan("--drain=copying", *APPLY, login=login, status=1)
    assert (reasons(plan), clones) == ({source: "copies_clones"}, [])
    with site.only("b"), between(site, clone_first) as login:
        said = site.rebalance("--drain=copying", *APPLY, login=login).stderr
    assert (site.where(source), clones[0]["status"]) == ("b", "error")
    assert f"Its clone {clones[0]['id']} began during the move, and failed." in said


def test_a_clone_at_the_default_depth_is_whole_and_keeps_the_source_behind(site):
    (first, second), clones = site.fill("a", 2, 1), []

    def clone_first(method, _path):
        if method == "POST":
            clones.append(site.api.create(2, source_volid=first)["id"])
            site.checksums[clones[0]] = site.checksums[first]

    with site.only("a", "b"), between(site, clone_first) as login:
        said = site.rebalance("--drain=a", "--parallel=1", *APPLY, login=login, status=1).stderr
    assert f"Its old image is still there, as a/volume-{first}.deleted." in said
    assert f"Its clone {clones[0]} began during the move, and is whole." in said
    assert (site.where(first), site.where(second), "delete it" in said) == ("b", "a", False)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (("rename", "{0}", "b/lost"), "there is no image b/volume-"),
        (("resize", "--size=2G", "{0}"), "Its new image has 2.0 GiB, where the old one had 1.0"),
    ],
)
def test_a_copy_that_is_missing_or_of_another_size_stops_the_run(site, damage, words):
    [volume], steps = site.fill("a", 1), []
    del site.checksums[volume]

    def damage_the_copy(method, _path):
        if steps == ["POST"]:
            site.api.settled(volume)
            site.ceph.rbd(*(word.format(site.spec(volume)) for word in damage))
        if steps or method == "POST":
            steps.append(method)

    with site.only("b"), between(site, damage_the_copy) as login:
        assert words in site.rebalance("--drain=a", *APPLY, login=login, status=1).stderr


def test_a_qos_limit_is_in_the_plan_and_the_move_takes_that_long(site):
    [volume] = site.fill("a", 1)
    site.ceph.rbd("config", "image", "set", site.spec(volume), "rbd_qos_read_iops_limit", 20)
    with site.only("b"):
        assert "takes at least 13 s" in site.rebalance("--drain=a").stdout
        with site.start("--drain=a", "-f", "json", *APPLY) as run:
            wait_until(lambda: site.api.volumes()[0]["status"] == "maintenance", "the lock")
            started = time.monotonic()
            [move] = json.loads(run.communicate(timeout=90)[0])["moves"]
    assert (run.returncode, site.where(volume)) == (0, "b")
    # Ceph allows a burst of one second's worth.
    assert move["qos_seconds"] - 2 <= time.monotonic() - started


def test_with_the_trash_setting_the_plan_says_to_purge_and_a_second_run_moves_nothing(site):
    ids = site.fill("a", *[10] * 8)
    site.ceph.rbd("config", "pool", "set", "a", "rbd_move_to_trash_on_remove", "true")
    try:
        with site.only("a", "b"):
            first = site.rebalance(*APPLY)
            second = site.rebalance(*APPLY)
    finally:
        site.ceph.rbd("config", "pool", "remove", "a", "rbd_move_to_trash_on_remove")
    assert "The trash must be purged" in first.stdout
    assert first.stderr.count("Its old image is in the trash.") == 4
    assert "Earlier moves have left 40.0 GiB there" in second.stdout
    assert sorted(map(site.where, ids)) == ["a"] * 4 + ["b"] * 4
    with site.ceph.client.open_ioctx("a") as ioctx:
        assert len(list(rbd.RBD().trash_list(ioctx))) == 4


@pytest.mark.parametrize("status", [429, 503])
def test_a_read_that_is_turned_away_once_is_tried_again(site, status):
    [volume], seen = site.fill("a", 1), set()

    def refuse_each_first(method, path):
        kind = path.partition("=")[0]
        if method == "GET" and "/volumes" in path and kind not in seen:
            seen.add(kind)
            return status
        return None

    with site.only("b"), between(site, refuse_each_first) as login:
        site.rebalance("--drain=a", *APPLY, login=login)
    assert (site.where(volume), len(seen) > 1) == ("b", True)


@pytest.mark.parametrize("status", [None, 502], ids=["silent", "cinder_gave_up"])
def test_a_disabled_backend_that_has_just_stopped_answering_is_asked_once(site, status):
    [volume], asked = site.fill("a", 1), []

    def note(_method, path):
        if "/capabilities/" not in path:
            return None
        asked.append(path)
        return status

    others = site.pools.keys() - {"a"}
    with site.only(*others), between(site, note) as login, site.volume_service.frozen():
        plan = site.plan("--drain=a", login=login)
    assert (reasons(plan), len(asked)) == ({volume: "untested_driver"}, 1)


def test_a_volume_that_is_reserved_at_the_last_moment_is_skipped(site):
    reserved, other = site.fill("a", 2, 1)

    def reserve_first(method, path):
        if method == "POST" and reserved in path:
            site.api.act(reserved, "os-reset_status", status="reserved")

    with site.only("b"), between(site, reserve_first) as login:
        said = site.rebalance("--drain=a", *APPLY, login=login, status=1).stderr
    assert "1 moved, 1 skipped, 0 failed" in said
    assert (site.where(reserved), site.where(other)) == ("a", "b")


@pytest.mark.parametrize(
    ("status", "words"), [(403, "did not start"), (429, "did not start"), (503, "may or may not")]
)
def test_the_request_to_migrate_is_sent_once_and_a_refusal_is_not_in_doubt(site, status, words):
    [volume], sent = site.fill("a", 1), []

    def refuse(method, path):
        if method == "POST":
            sent.append(path)
            return status
        return None

    with site.only("b"), between(site, refuse, OS_STATUS_CODE_RETRIES="2") as login:
        said = site.rebalance("--drain=a", *APPLY, login=login, status=1).stderr
    assert (words in said, len(sent), site.where(volume)) == (True, 1, "a"), said
