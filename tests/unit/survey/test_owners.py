import csv
import io
import json
import logging
from dataclasses import replace

import msgspec
import pytest

from capacity_reporter import api
from capacity_reporter.cli import main
from capacity_reporter.cli.rebalance_output import print_plan
from capacity_reporter.model.cinder import VolumeSnapshot
from capacity_reporter.model.holdings import Backup, GlanceImage
from capacity_reporter.model.nova import Server
from capacity_reporter.survey.value import SecondLook
from capacity_reporter.views.rebalance.plan import Move, Plan
from capacity_reporter.views.rebalance.remains import remaining_images
from tests.support.scheduling import GIB
from tests.support.surveys import MIB, Cloud


@pytest.fixture
def cloud():
    cloud = Cloud()
    volume, image = cloud.volume(8, name="ledger", volume_type="fast", name_id=next(cloud.ids))
    cloud.records.append(VolumeSnapshot(id_ := next(cloud.ids), volume.id, "before-upgrade"))
    cloud.snapshot(image, f"any-template-{id_}", 4)
    grandparent, parent = cloud.deleted(2), cloud.deleted(1)
    cloud.clone_snapshot(grandparent, parent)
    cloud.clone_snapshot(parent, image)
    server = cloud.add(Server, "apps", "SOFT_DELETED")
    for end in ("", ".config", ".eph0"):
        cloud.image(f"{server.id}_disk{end}", "alone", 16)
    cloud.image(cloud.add(GlanceImage, "admin").id, "alone", 100)
    cloud.image(cloud.add(GlanceImage, "admin", other_rbd_names=("imported",)).other_rbd_names[0])
    increment = cloud.add(Backup, "vault", volume.id)
    base = cloud.image(f"volume-{volume.id}.backup.{next(cloud.ids)}", "alone")
    cloud.snapshot(base, f"backup.{increment.id}.snap.1.5")
    cloud.image(f"volume-{volume.id}.backup.base", "alone")
    cloud.image(image.name, namespace="tenant")
    cloud.image("old", mib=32, days_in_trash=9)
    cloud.image(f"{next(cloud.ids)}_disk", written_bytes=None)
    return cloud


@pytest.fixture
def scan(cloud, tmp_path, capsys):
    def scan(*arguments, status=0, command="scan", **changes):
        survey = cloud.survey(**changes)
        api.save(replace(survey, second_look=SecondLook()), tmp_path / "cloud")
        assert main.main([command, "--from", str(tmp_path / "cloud"), *arguments]) == status
        return capsys.readouterr()

    yield scan
    # A command silences the logs of its whole process.
    logging.disable(logging.NOTSET)


def test_each_image_has_its_kind_and_its_project(cloud):
    rows = {(row.namespace, row.name): row for row in api.images(cloud.survey())}
    found = [rows[image.namespace, image.name] for image in cloud.descriptions]
    assert [(row.kind, row.project_id) for row in found] == [
        *[("volume", "web")] * 3,
        *[("server", "apps")] * 3,
        *[("image", "admin")] * 2,
        *[("backup", "vault")] * 2,
        ("other", None),
        ("trash", None),
        ("server", None),
    ]
    [snapshot] = found[0].snapshots
    assert (snapshot.owner_name, snapshot.own_bytes) == ("before-upgrade", 4 * MIB)


def test_the_groups_add_up_and_what_is_not_measured_is_not_a_zero(cloud):
    survey = cloud.survey()
    for rows in (
        api.projects(survey),
        api.groups(survey, "kind"),
        api.groups(survey, "volume-type"),
    ):
        assert sum(row.provisioned_bytes + row.trash_bytes for row in rows) == 13 * GIB
        assert sum(row.written_at_least_bytes for row in rows) == 159 * MIB
        assert sum(row.snapshot_bytes for row in rows) == 4 * MIB
        assert sum(row.trash_written_at_least_bytes for row in rows) == 32 * MIB
        assert [row.written_bytes for row in rows].count(None) == 1
    assert [(row.name, row.image_count) for row in rows] == [(None, 9), ("fast", 3)]


def test_an_absent_service_is_named_and_its_images_stay_unowned(scan):
    printed = scan(
        "--by=project", "-f", "json", glance_images=None, absences={"glance_images": "no"}
    )
    assert "going on without the image service: no" in printed.err
    held = {group["name"]: group["image_count"] for group in json.loads(printed.out)["groups"]}
    assert held == {None: 4, "Web": 3, "apps": 3, "vault": 2}


def test_lists_are_sorted_by_what_is_written_with_the_snapshots(scan):
    groups = json.loads(scan("--by=project", "--sort=written", "-f", "json").out)["groups"]
    assert [group["name"] for group in groups[:3]] == ["admin", "apps", "Web"]
    images = json.loads(scan("--images", "--sort=written", "--limit=2", "-f", "json").out)["images"]
    assert [image["written_bytes"] for image in images] == [100 * MIB, 32 * MIB]


def test_a_project_is_found_by_its_name_or_its_id(scan):
    table = scan("--project=Web").out
    assert table == scan("--project=web").out
    assert all(
        text in table for text in ("ledger", "@before-upgrade", "(deleted parent of ledger)")
    )
    assert len(json.loads(scan("--project=apps", "-f", "json").out)["images"]) == 3
    assert "no project has the id or the name nobody" in scan("--project=nobody", status=2).err
    twins = {"web": "twin", "apps": "twin"}
    assert "ids: apps, web" in scan("--project=twin", status=2, project_names=twins).err


IMAGES = "pool,namespace,name,size_bytes,data_pool,in_trash,fsid"
TOTALS = "image_count,provisioned_bytes,trash_bytes"
WRITTEN = "written_bytes,written_at_least_bytes,unmeasured_image_count"
RELEASED_HEADERS = {
    "scan --images": IMAGES,
    "scan --images --written": f"{IMAGES},written_bytes",
    "scan --by project": f"name,project_id,{TOTALS}",
    "scan --by project --written": f"name,project_id,{TOTALS},{WRITTEN}",
    "scan --by namespace": f"pool,namespace,fsid,{TOTALS}",
    "scan --by namespace --written": f"pool,namespace,fsid,{TOTALS},{WRITTEN}",
    "audit": "kind,pool,name,size_bytes,age_seconds,volume_id,volume_size_bytes,project_id,"
    "detail,fsid",
}


@pytest.mark.parametrize("line", RELEASED_HEADERS)
def test_new_columns_come_after_the_released_ones(scan, line):
    command, *flags = line.split()
    assert scan(*flags, "-f", "csv", command=command).out.startswith(f"{RELEASED_HEADERS[line]},")


def test_the_typed_rows_are_the_commands_json_and_a_capture_keeps_them(cloud, scan):
    survey = cloud.survey(addresses=None)
    for rows, key, flags in (
        (api.images(survey), "images", ["--images"]),
        (api.projects(survey), "groups", ["--by=project"]),
        (api.groups(survey, "kind"), "groups", ["--by=kind"]),
    ):
        printed = json.loads(scan(*flags, "--written", "-f", "json").out)
        assert json.loads(msgspec.json.encode(rows)) == printed[key]
    printed = json.loads(scan("-f", "json", command="reclaim").out)
    assert json.loads(msgspec.json.encode(api.reclaim(survey))) == printed
    rows = csv.DictReader(io.StringIO(scan("-f", "csv", command="reclaim").out))
    assert (
        [row["name"] for row in rows] == [finding["name"] for finding in printed["findings"]] != []
    )
    assert "A capture is too old to act on" in scan(command="reclaim").out


def test_a_drain_lists_all_that_would_still_be_in_its_pool(capsys):
    cloud = Cloud()
    (leaves, _), (changes_backend, kept), (_, stays) = (cloud.volume(mib) for mib in (1, 2, 3))
    left = [cloud.image("old", mib=9, days_in_trash=1), cloud.deleted(8), stays, kept]
    cloud.image("elsewhere", "b")
    survey = cloud.survey()
    homes = {**survey.backends.homes, "h@twin": survey.backends.homes["h@a"]}
    survey = replace(survey, backends=replace(survey.backends, homes=homes))
    moves = tuple(
        Move(volume.id, "h@a#a", to, GIB, 0, 0, "web", "", None)
        for volume, to in ((leaves, "h@b#b"), (changes_backend, "h@twin#a"))
    )
    plan = Plan(1, moves, (), (), (), ("h@a",), None)
    print_plan(plan, "table", False, remains := remaining_images(survey, plan))
    assert [row.name for row in remains] == [image.name for image in left]
    assert "still be in the pool: 4, with 22.0 MiB written" in capsys.readouterr().out
    assert remaining_images(survey, replace(plan, drained=())) is None


@pytest.mark.parametrize("template", ["vol-%s", "%s"])
def test_a_wrong_template_is_named_instead_of_every_volume(template):
    cloud = Cloud()
    volume, image = cloud.volume()
    right = cloud.survey()
    wrong = replace(right, images=(image._replace(name=template % volume.id),))
    wrong = replace(wrong, second_look=SecondLook())
    for view in (api.projects, api.audit, api.reclaim, api.plan, lambda s: api.groups(s, "kind")):
        with pytest.raises(api.CapacityReporterError, match=f"like {template}, not volume-%s"):
            view(wrong)


def test_a_pool_of_backups_is_no_sign_of_a_wrong_template():
    cloud = Cloud()
    volume, image = cloud.volume()
    backup = image._replace(name=f"volume-{volume.id}.backup.base")
    [group] = api.projects(cloud.survey("disk-%s", images=(backup,), descriptions={}))
    assert (group.project_id, group.image_count) == (None, 1)
