"""`top`, and the later readings that it and `monitor` take, on a real cluster."""

import json
import random
import subprocess
import time

import pytest
import rbd

from capacity_reporter.reading.access import Access
from capacity_reporter.reading.memory import Memory
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.survey.value import CEPH_PARTS
from capacity_reporter.views.growth.changes import Marks
from capacity_reporter.views.growth.top import Growth
from tests.support.operator import paste
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import BIN

MIB = 2**20
ODD = "-it's $(odd)\n`name`"


@pytest.fixture(autouse=True)
def _no_login(monkeypatch):
    for name in ("OS_CLOUD", "OS_AUTH_URL", "OS_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)


def scatter(ceph, pool, name, count):
    with ceph.client.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name) as image:
        chance = random.Random(1)
        for number in chance.sample(range(image.size() // (4 * MIB)), count):
            image.write(b"x" * 4096, number * 4 * MIB + chance.randrange(1000) * 4096)


def test_a_later_reading_equals_a_first_one_and_takes_one_request_for_an_idle_image(ceph):
    images.populate(ceph, ceph.add_pool("p"), 600)
    for name in ("written", "resized", "snapshotted", "trashed", "removed", "renamed"):
        images.create(ceph, "p", name, GIB)
        images.write(ceph, "p", name, 4 * MIB)
    images.create(ceph, "p", "plain", GIB, features=rbd.RBD_FEATURE_LAYERING)
    access = Access(ceph_conf=str(ceph.conf))
    (surveyor := Surveyor(access, memory=Memory())).read(CEPH_PARTS)
    images.write(ceph, "p", "written", 12 * MIB)
    images.create(ceph, "p", "new", GIB)
    for words in (
        "resize p/resized --size=9G",
        "resize p/plain --size=2G",
        "snap create p/snapshotted@s",
        "trash mv p/trashed",
        "rm p/removed",
        "rename p/renamed p/other",
    ):
        ceph.rbd(*words.split())
    before = ceph.osd_traffic()["requests"]
    later = surveyor.read(CEPH_PARTS)
    assert 600 < ceph.osd_traffic()["requests"] - before < 1.4 * 600
    first = Surveyor(access).read(CEPH_PARTS)
    assert (later.descriptions, later.snapshot_use) == (first.descriptions, first.snapshot_use)
    # No map shows this.
    ceph.rbd("config", "image", "set", "p/written", "rbd_qos_write_bps_limit", 10**9)
    for _ in range(12):
        later = surveyor.read(CEPH_PARTS)
    assert later.descriptions == Surveyor(access).read(CEPH_PARTS).descriptions


def test_scattered_writes_do_not_pass_for_growth_and_what_snapshots_hold_does(ceph):
    ceph.add_pool("p")
    images.create(ceph, "p", "steady", GIB, data_pool=ceph.add_pool("data"))
    for name in ("scattered", "rewritten"):
        images.create(ceph, "p", name, GIB)
    images.write(ceph, "p", "rewritten", 16 * MIB)
    ceph.rbd("snap", "create", "p/rewritten@s")
    ceph.wait_for_stored("p", 16 * MIB)
    surveyor = Surveyor(Access(ceph_conf=str(ceph.conf)), memory=(memory := Memory()))
    earlier = Marks.of(surveyor.read(CEPH_PARTS))
    images.write(ceph, "p", "steady", 40 * MIB)
    images.write(ceph, "p", "rewritten", 16 * MIB)
    scatter(ceph, "p", "scattered", 40)
    ceph.wait_for_stored("data", 40 * MIB)
    ceph.wait_for_stored("p", 32 * MIB)
    found = Growth(earlier, surveyor.read(CEPH_PARTS), memory.closeups).top().images
    assert [(row.name, row.grown_bytes / MIB, row.mapped_bytes / MIB) for row in found] == [
        ("steady", 40, 40),
        ("rewritten", 16, 16),
        ("scattered", 0, 160),
    ]


def test_without_a_login_it_names_the_image_and_its_commands_keep_an_odd_name_whole(ceph):
    images.create(ceph, ceph.add_pool("p"), ODD, GIB)
    limit = ("--", f"p/{ODD}", "rbd_qos_write_bps_limit")
    ceph.rbd("config", "image", "set", *limit, 10**9)
    words = [BIN / "capacity-reporter", "top", "--ceph-conf", ceph.conf, "--for=5", "-f=json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as top:
        time.sleep(3)
        images.write(ceph, "p", ODD, 64 * MIB)
        [row] = json.loads(top.communicate(timeout=60)[0])["images"]
    assert (top.returncode, row["name"], row["grown_bytes"], row["owner_id"]) == (
        0,
        ODD,
        64 * MIB,
        None,
    )
    for command, value in zip(row["commands"], (MIB, 10**9), strict=True):
        paste([command])
        assert int(ceph.rbd("config", "image", "get", *limit)) == value
