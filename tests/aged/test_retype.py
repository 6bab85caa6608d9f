"""`rebalance --drain --retype`, by each kind of copy that it allows."""

import csv
import io
import re

import pytest

from tests.support.live_site import DATA, LIVE, ended
from tests.support.volume_site import left, reasons
from tools.sandbox.ceph import GIB
from tools.sandbox.processes import wait_until

APPLY = ("--apply", "--yes")


@pytest.fixture(scope="module", autouse=True)
def types(openstack):
    api = openstack.admin.cinder
    openstack.cinder.restart_volume({name: {"volume_backend_name": name} for name in "ab"})
    wait_until(lambda: api.pools()["b"]["volume_backend_name"] == "b", "the backends' names")
    ids = {}
    for name, specs in {
        "old": {"volume_backend_name": "a"},
        "new": {"volume_backend_name": "b"},
        "tuned": {"volume_backend_name": "b", "storage_protocol": "ceph"},
        "shared": {"volume_backend_name": "b", "multiattach": "<is> True"},
        "anywhere": {},
    }.items():
        made = api.call("POST", "/types", {"volume_type": {"name": name, "extra_specs": specs}})
        ids[name] = made["volume_type"]["id"]
    limit = {"name": "slow", "consumer": "back-end", "total_iops_sec": "5000"}
    qos = api.call("POST", "/qos-specs", {"qos_specs": limit})["qos_specs"]["id"]
    api.call("GET", f"/qos-specs/{qos}/associate?vol_type_id={ids['tuned']}")
    yield
    openstack.cinder.restart_volume()
    wait_until(lambda: api.pools()["b"]["volume_backend_name"] == "RBD", "the backends' names")


def test_a_backend_whose_type_no_other_takes_is_emptied_and_stays_thin(site):
    attached, detached = site.volumes(2, volume_type="old")
    site.server(attached)
    assert set(reasons(site.plan("--drain=a", "--live")).values()) == {"no_destination"}
    with site.guests_writing(attached):
        done = site.rebalance("--drain=a", "--retype", "old=new", *LIVE)
    assert "Their users will see the new type" in done.stdout
    for id_ in (attached, detached):
        assert (site.where(id_), site.show(id_)["volume_type"]) == ("b", "new")
    assert site.written_bytes() == 2 * DATA.length
    site.assert_nothing_is_left_behind()

    # Its image has another name now, which Cinder's generic copy must cope with.
    site.user.delete_server(site.servers[attached])
    site.rebalance("--drain=b", "--retype", "new=old", *APPLY)
    flags = ("--drain=a", "--retype", "old=tuned")
    assert set(reasons(site.plan(*flags)).values()) == {"full_copy"}
    plan = site.plan(*flags, "--allow-full-copies", *APPLY)
    assert [move["copy_bytes"] for move in plan["moves"]] == [GIB, GIB]
    assert {site.show(id_)["volume_type"] for id_ in (attached, detached)} == {"tuned"}
    site.assert_nothing_is_left_behind()


def test_a_retype_that_is_untested_over_quota_or_may_stay_in_place_is_left(site, tmp_path):
    ids = site.volumes(2, volume_type="old")
    for new, reason in (("shared", "retype_untested"), ("anywhere", "retype_elsewhere")):
        plan = site.plan("--drain=a", "--retype", f"old={new}", "--allow-full-copies")
        assert reasons(plan) == dict.fromkeys(ids, reason)
    saved = site.save_plan(tmp_path / "plan", "--drain=a", "--retype=old=new")
    quota = {"quota_set": {"gigabytes_new": 1}}
    site.api.call("PUT", f"/os-quota-sets/{site.user.project_id}", quota)
    [why] = left(site.plan("--drain=a", "--retype=old=new")).values()
    assert "It needs 1 of gigabytes_new, and 0 is left." in why
    said = site.rebalance("--plan", saved, *APPLY, status=1).stderr
    assert "1 moved, 1 skipped, 0 failed" in said

    shown = site.rebalance("--drain=a", "--retype=old=new", "--left", "-f=csv").stdout
    [row] = csv.DictReader(io.StringIO(shown))
    assert (row["project"][:8], row["reason"]) == ("project-", "over_quota")


def test_when_cinder_volume_dies_in_a_generic_copy_the_recovery_works(site):
    [volume], api = site.volumes(1, volume_type="old"), site.api
    flags = ("--drain=a", "--retype=old=tuned", "--allow-full-copies", *APPLY)
    with site.slow_copies(20):
        run = site.start(*flags, "--move-timeout=15")
        wait_until(lambda: site.written_bytes() > 2 * DATA.length, "the copy")
        site.cloud.volume.kill()
        said = ended(run, 1)
    assert re.search(f"Its data is in {site.spec(volume)}, and a copy may be in b/volume-", said)
    site.cloud.restart_volume({name: {"volume_backend_name": name} for name in "ab"})
    assert site.where(volume) == "a"
    states = {"status": "available", "attach_status": "detached", "migration_status": "none"}
    [copy] = site.images() - {site.spec(volume)}
    wait_until(lambda: "Watchers: none" in site.ceph.rbd("status", copy), "the dead client to go")
    [target] = api.call("GET", f"/volumes?all_tenants=1&migration_status=target:{volume}")[
        "volumes"
    ]
    for id_ in (volume, target["id"]):
        api.call("POST", f"/volumes/{id_}/action", {"os-reset_status": states})
    site.openstack.admin.delete_volume(target["id"])
    site.assert_nothing_is_left_behind()
    site.rebalance(*flags)
    assert site.where(volume) == "b"
