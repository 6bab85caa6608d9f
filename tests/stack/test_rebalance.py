"""`rebalance` on one real cloud, with the stock scheduler and no reporter."""

import itertools
import json
import re
import subprocess
import sys

import pytest

from capacity_reporter.model.extra_specs import satisfies
from tests.support.commands import scan
from tests.support.volume_site import MIB, Site, ratios, reasons
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import rbd_backend

QUOTAS_GB = {"a": 40, "b": 40, "c": 80}


@pytest.fixture(scope="module")
def running_site(running_cloud, running_ceph):
    ceph = running_ceph
    user = ceph.add_user("cinder")
    backends = {}
    for name, quota_gb in QUOTAS_GB.items():
        ceph.add_pool(name, quota_bytes=quota_gb * GIB)
        backends[name] = rbd_backend(ceph, name, user, volume_backend_name=name)
    backends["east"] = rbd_backend(ceph, ceph.add_pool("east"), backend_availability_zone="east")
    # CapacityFilter lets it have 1 GiB.
    tight = ceph.add_pool("tight", quota_bytes=50 * GIB)
    backends["tight"] = rbd_backend(
        ceph, tight, max_over_subscription_ratio=1, reserved_percentage=99
    )
    yield Site(running_cloud, ceph, backends)
    running_cloud.reset()
    ceph.remove_pools()


def test_a_pile_up_is_levelled_as_planned_and_a_second_run_has_nothing_to_do(site):
    site.fill("a", 16, 16, 8, 8, 4, 4, 2, 2)
    [full] = site.fill("a", 4, objects=30)
    shown = site.rebalance("--ceph-conf", site.ceph.conf).stdout
    assert re.search(r"^a +64.0 GiB +\S+ GiB +1.60x +0.4\dx +0% +0%$", shown, re.M)
    assert shown.endswith("Nothing was changed. Add --apply to make the moves.\n")
    assert set(map(site.where, site.checksums)) == {"a"}

    plan = site.plan("--apply", answer="y\n")
    pools = scan(site.ceph)
    after = {name: pool["virtual_usage_ratio"] for name, pool in pools.items()}
    assert after == pytest.approx(ratios(plan, "after"), abs=1e-4)
    assert max(after[name] for name in "abc") - min(after[name] for name in "abc") <= 0.10
    assert pools["east"]["image_count"] == pools["tight"]["image_count"] == 0
    assert site.where(full) == "a"
    for move in plan["moves"]:
        volume = site.api.settled(move["volume_id"])
        assert volume["os-vol-host-attr:host"] == move["destination"]
        assert (volume["status"], volume["availability_zone"]) == ("available", "nova")
        assert move["written_bytes"] == move["copy_bytes"] == 8 * MIB
    assert site.plan()["moves"] == []


def test_a_drain_leaves_what_must_not_move_with_the_reason_and_a_clone_costs_a_full_copy(site):
    api, ceph = site.api, site.ceph
    names = "has_snapshot replicated attached migrating has_rbd_snapshot has_clones two_images"
    left = dict(zip(names.split(), site.fill("a", *[1] * 7), strict=True))
    [left["no_destination"]] = site.fill("a", 1, volume_type=api.add_type("only-a", "a"))
    kind = api.call("POST", "/group_types", {"group_type": {"name": "any"}})["group_type"]["id"]
    with site.only("a"):
        wanted = {"group_type": kind, "volume_types": ["__DEFAULT__"]}
        group = api.call("POST", "/groups", {"group": wanted})["group"]["id"]
        clone = api.create(2, source_volid=left["has_clones"])["id"]
    [left["in_group"]] = site.fill("a", 1, group_id=group, volume_type="__DEFAULT__")
    site.checksums[clone] = site.checksums[left["has_clones"]]
    api.snapshot(left["has_snapshot"])
    api.act(left["attached"], "os-attach", host_name="guest", mountpoint="/dev/vdb")
    for column, value in (("replicated", "replication"), ("migrating", "migration")):
        status = "enabled" if column == "replicated" else "migrating"
        site.sql(f"UPDATE cinder.volumes SET {value}_status='{status}' WHERE id='{left[column]}'")
    # Stuck long ago, or `--apply` would wait for it.
    site.sql(f"UPDATE cinder.volumes SET updated_at='2020-01-01' WHERE id='{left['migrating']}'")
    backup = f"{site.spec(left['has_rbd_snapshot'])}@backup.1.snap.2"
    ceph.rbd("snap", "create", backup)
    images.create(ceph, "b", f"volume-{left['two_images']}", GIB)

    # A backend is often disabled before it is drained, and the scheduler then hides it.
    with site.only("b", "east"):
        done = site.rebalance("--drain=a", "--apply", "--yes", "-f", "json", status=1)
    plan = json.loads(done.stdout)
    assert reasons(plan) == {id_: reason for reason, id_ in left.items()}
    [move] = plan["moves"]
    assert (move["volume_id"], move["written_bytes"], move["copy_bytes"]) == (clone, 0, GIB)
    assert "the drain left 9 volumes" in done.stderr
    assert {row["name"] for row in plan["left_in_pools"]} == images.listed_sizes(ceph, "a").keys()
    assert (site.where(clone), set(map(site.where, left.values()))) == ("b", {"a"})
    assert "parent" not in json.loads(ceph.rbd("info", "--format=json", site.spec(clone)))
    ceph.rbd("info", backup)


def test_no_volume_goes_to_a_backend_that_is_frozen_disabled_elsewhere_or_full_to_cinder(site):
    [volume] = site.fill("a", 2)
    frozen = {"host": f"{site.cloud.host}@b"}
    with site.only("a", "b", "east", "tight"):
        site.api.call("PUT", "/os-services/freeze", frozen)
        try:
            plan = site.plan("--drain", f"{site.cloud.host}@a#a")
        finally:
            site.api.call("PUT", "/os-services/thaw", frozen)
    assert reasons(plan) == {volume: "does_not_fit"}
    assert [closed["explanation"] for closed in plan["closed_backends"]] == [
        "It is being drained.",
        "It is frozen.",
        "It is disabled.",
    ]


def test_a_volume_that_changed_after_the_plan_was_saved_is_skipped_and_named(site, tmp_path):
    changes = ("deleted", "attached", "extended", "a snapshot", "RBD snapshots", "image open")
    *ids, unchanged = site.fill("a", *[1] * 7)
    deleted, attached, extended, snapshotted, backed_up, held = ids
    (saved := tmp_path / "plan.json").write_text(site.rebalance("--drain=a", "-f", "json").stdout)
    site.api.delete(deleted)
    del site.checksums[deleted]
    site.api.act(attached, "os-attach", host_name="guest", mountpoint="/dev/vdb")
    site.api.act(extended, "os-extend", new_size=2)
    site.api.snapshot(snapshotted)
    site.ceph.rbd("snap", "create", f"{site.spec(backed_up)}@by-hand")

    with site.image(held):
        said = site.rebalance("--apply", "--yes", "--plan", saved, status=1).stderr
    for id_, change in zip(ids, changes, strict=True):
        assert re.search(f"^Skipped {id_}. .*{change}", said, re.M), said
    assert "1 moved, 6 skipped, 0 failed, 0 not started." in said
    assert [id_ for id_ in site.checksums if site.where(id_) != "a"] == [unchanged]


def test_nothing_moves_without_consent_or_on_a_plan_for_another_cloud_or_a_mistyped_id(
    site, tmp_path
):
    [volume] = site.fill("a", 1)
    refused = site.rebalance("--drain=a", "--apply", "-f", "json", answer="n\n", status=1)
    assert refused.stderr.endswith("copy up to 8.0 MiB? [y/N] Nothing was moved.\n")
    (saved := tmp_path / "plan").write_text(refused.stdout.replace(site.ceph.fsid, "another"))
    for arguments, words in (
        (["--drain=a"], "in a script, add --yes"),
        (["--yes", "--plan", saved], "the plan is for the Ceph cluster another"),
        (["--yes", "--drain=a", "--exclude-project=Admins"], "no volume has the project id"),
        (["--yes", "--drain=z"], "no backend is named z"),
    ):
        assert words in site.rebalance("--apply", *arguments, status=2).stderr.splitlines()[-1]
    assert site.where(volume) == "a"


def test_nothing_moves_while_a_pool_could_not_be_counted(site, tmp_path):
    ids = site.fill("a", 8, 8)
    user = site.ceph.add_user(
        "sees-two", "profile rbd-read-only pool=a, profile rbd-read-only pool=b"
    )
    (conf := tmp_path / "conf").write_text(
        re.sub("rbd_user = .*", f"rbd_user = {user}", site.cloud.conf.read_text())
    )
    plan = site.plan("--config-file", conf, "--apply", "--yes", status=1)
    assert (plan["moves"], reasons(plan)) == ([], dict.fromkeys(ids, "not_counted"))


def test_volume_types_are_matched_as_cinder_matches_them():
    values = [
        None,
        True,
        False,
        "True",
        "yes",
        "",
        "a",
        "a b",
        "b",
        2,
        2.5,
        "2",
        ["a", "c"],
        {"k": 2},
    ]
    signs = ["", "=", "<in>", "<is>", "==", "!=", ">=", "<=", "<", "<or>", "<or> x <or>"]
    signs += [f"s{sign}" for sign in ("==", "!=", "<", "<=", ">", ">=")]
    wanted = [f"{sign} {operand}".strip() for sign in signs for operand in ("", "a", "2", "True")]
    keys = ["k", "absent", "capabilities:k", "capabilities:k:k", "driver:k"]
    cases = [({"k": v}, {k: w}) for v, k, w in itertools.product(values, keys, wanted)]
    judge = """
import json, sys
from cinder.scheduler.filters.capabilities_filter import CapabilitiesFilter
for found, specs in json.load(sys.stdin):
    try:
        request = {"resource_type": {"extra_specs": specs}}
        print(CapabilitiesFilter()._satisfies_extra_specs(found, request))
    except (IndexError, TypeError):
        print(False)
"""
    verdicts = subprocess.check_output(
        [sys.executable, "-c", judge], input=json.dumps(cases), text=True
    )
    judged = zip(cases, verdicts.split(), strict=True)
    assert [case for case, verdict in judged if str(satisfies(*case)) != verdict] == []
