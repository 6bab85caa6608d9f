"""On the old cloud, everything has the owner that its history gave it. Nothing here changes it."""

import json

import pytest

from tests.support.operator import Operator, path_of
from tools.sandbox.aged.record import Rbd


@pytest.fixture(scope="module")
def operator(aged):
    return Operator(aged)


@pytest.fixture(scope="module")
def images(operator):
    rows = operator.json("scan", "--images", "--written")["images"]
    return {(row["pool"], row["name"]): row for row in rows}


def test_every_image_and_snapshot_that_openstack_made_has_its_project_and_kind(aged, images):
    things = [thing for thing in aged.record.things() if thing.rbd]
    for thing in things:
        image = images[thing.rbd[:2]]
        kind = "volume" if thing.kind == "snapshot" else thing.kind
        assert (image["kind"], image["project_id"]) == (kind, thing.project_id), thing.name
        owners = [image, *image["snapshots"]]
        assert (thing.id, thing.name) in [(o["owner_id"], o["owner_name"]) for o in owners]
    rest = {key: images[key] for key in images.keys() - {thing.rbd[:2] for thing in things}}
    kept, leaked = aged.record.named("build-cache-seed"), aged.record.named("warehouse-v1")
    # Cinder lists neither. The first is charged to the clone that it is kept for.
    assert {name: (row["kind"], row["project_id"]) for (_, name), row in rest.items()} == {
        f"{kept.rbd.name}.deleted": ("volume", kept.project_id),
        f"{leaked.rbd.name}.deleted": ("volume", None),
    }


@pytest.mark.parametrize("by", ["project", "kind", "volume-type"])
def test_the_groups_add_up_to_the_pools(operator, images, by):
    pools, found = operator.json("scan")["pools"], operator.json("scan", "--by", by, "--written")
    for key in ("image_count", "provisioned_bytes", "trash_bytes"):
        assert sum(group[key] for group in found["groups"]) == sum(pool[key] for pool in pools)
    ours = sum(group["written_bytes"] + group["snapshot_bytes"] for group in found["groups"])
    assert ours == sum(total["images_bytes"] for total in found["totals"])
    # Most writes of the history fill whole objects.
    assert 0.85 * ours < sum(total["allocated_bytes"] for total in found["totals"]) < 1.02 * ours
    print(operator.run("scan", "--by", by, "--written", "--sort=written", "--no-legend").stdout)


def test_each_snapshot_equals_rbd_du(aged, images):
    theirs = {
        (pool, row["name"], row["snapshot"]): row["used_size"]
        for pool in {pool for pool, _ in images}
        for row in json.loads(aged.ceph.rbd("du", "--format=json", "--pool", pool))["images"]
        if "snapshot" in row
    }
    assert theirs == {
        (*key, snapshot["name"]): snapshot["written_bytes"]
        for key, image in images.items()
        for snapshot in image["snapshots"]
    }


def test_a_project_lists_what_it_holds_by_name(aged, operator):
    table = operator.run("scan", "--project", "payments").stdout
    print(table)
    for thing in (thing for thing in aged.record.things() if thing.rbd):
        assert (f"{thing.name} " in table) == (thing.project == "payments"), thing.name


def test_reclaim_finds_each_leak_and_calls_nothing_else_unused(aged, operator):
    findings = operator.findings()
    print(operator.run("reclaim").stdout)
    leaks = {leak.rbd: leak.kind for leak in aged.record.leaks}
    kinds = set(leaks.values())
    assert {Rbd(*path_of(f)): f["kind"] for f in findings if f["kind"] in kinds} == leaks
    assert {Rbd(*path_of(f)) for f in findings if f["confidence"] == "unused"} <= leaks.keys()
    assert {(f["kind"], f["owner_name"]) for f in findings if f["kind"] not in kinds} == {
        ("idle_volume", "clickstream-archive"),
        ("idle_volume", "old-wiki-data"),
        ("idle_volume", "runner-2-scratch"),
        ("idle_volume", "experiment-results"),
        ("fully_written", "clickstream-archive"),
        ("uncloned_image", "centos-7"),
        ("uncloned_image", "ci-runner-previous"),
    }
