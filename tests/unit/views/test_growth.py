"""Growth between captures: `top --from`, and the page's "Who grew most"."""

import json
import re
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from capacity_reporter import api
from capacity_reporter.model.osd_use import pack_use
from tests.support.plans import on_racks

GIB = 2**30
NOW = datetime.now(timezone.utc).replace(microsecond=0)


class Cloud:
    """The projects `web`, `ml` and `idle` have a volume each."""

    def __init__(self):
        self.described = cloud = on_racks(1)
        self.ids = {
            name: cloud.add("a", 500, 10, project_id=name) for name in ("web", "ml", "idle")
        }
        cloud.with_data()
        cloud.layouts = [replace(each, osd_use=pack_use({})) for each in cloud.layouts]

    def write(self, project, size_gb, allocated_gb=None):
        details, id_ = self.described.details, self.ids[project]
        written = details[id_].written_bytes + size_gb * GIB
        details[id_] = replace(details[id_], written_bytes=written)
        self.described.write("a", (size_gb if allocated_gb is None else allocated_gb) * GIB)

    def capture(self, **ago):
        return replace(self.described.survey(), taken_at=NOW - timedelta(**ago))


@pytest.fixture
def history():
    cloud = Cloud()
    surveys = [cloud.capture(days=60)]
    cloud.write("ml", 100)
    surveys.append(cloud.capture(days=30))
    cloud.write("web", 30)
    cloud.write("ml", 6)
    return [*surveys, cloud.capture(days=0)]


@pytest.mark.parametrize(
    ("flags", "days", "grown"),
    [((), 60, {"ml": 106, "web": 30}), (("--since=30d",), 30, {"web": 30, "ml": 6})],
)
def test_the_fastest_project_is_first_and_an_idle_one_is_absent(
    command, saved, history, flags, days, grown
):
    out, _ = command("top", "--from", saved(history), "--by=project", *flags, "-f=json")
    rows = json.loads(out)["groups"]
    assert [(row["name"], row["grown_bytes"] / GIB) for row in rows] == list(grown.items())
    assert rows[0]["growth_bytes_per_second"] == rows[0]["grown_bytes"] / (days * 86400)


def test_two_captures_of_one_day_are_compared(command, tmp_path):
    api.save((cloud := Cloud()).capture(seconds=100), tmp_path / "a.json.gz")
    cloud.write("web", 5)
    api.save(cloud.capture(seconds=0), tmp_path / "b.json.gz")
    [row] = json.loads(command("top", "--from", tmp_path, "-f=json")[0])["images"]
    assert (row["owner_id"], row["growth_bytes_per_second"]) == (cloud.ids["web"], 5 * GIB / 100)


def test_what_no_image_accounts_for_is_unexplained():
    earlier = (cloud := Cloud()).capture(days=1)
    cloud.write("web", 5, allocated_gb=12)
    top = api.top(earlier, cloud.capture(days=0))
    [disks] = (each for each in top.disks if each.grown_bytes)
    assert (disks.grown_bytes, disks.unexplained_bytes) == (12 * GIB, 7 * GIB)
    assert disks.seconds_until_nearfull < disks.seconds_until_full


def test_maps_that_show_far_more_than_ceph_has_allocated_are_scaled_down():
    earlier = (cloud := Cloud()).capture(days=1)
    cloud.write("web", 400, allocated_gb=1)
    [image] = api.top(earlier, cloud.capture(days=0)).images
    assert (image.mapped_bytes, image.grown_bytes <= 1.5 * GIB) == (400 * GIB, True)


def test_the_page_names_who_grew_most_in_the_last_month(command, saved, history):
    page, _ = command("report", "--from", saved(history), "--output=-")
    [text] = re.findall(r"Who grew most</dt>(.*?)</dd>", page, re.S)
    assert re.findall(r"\b(web|ml|idle)\b.*?([\d.]+) GiB", text) == [("web", "30.0"), ("ml", "6.0")]
