"""Our reading of real headers beside librbd's, and with a fault planted in our decoding."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import rbd

from tests.support.commands import capability, cli, comes_to
from tests.support.planted import MISREAD
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import PLUGIN, rbd_backend, write_conf
from tools.sandbox.processes import free_port

MIB = 2**20
MISREAD_SIZES = """
from capacity_reporter_rbd.pool_reader import RbdPoolReader as Reader
headers = Reader.headers
Reader.headers = lambda *given: ((2 * size, pool) for size, pool in headers(*given))
"""


@pytest.fixture
def conf(cloud, ceph):
    """A pool with an image of each shape."""
    ceph.add_pool("p")
    ceph.rbd("namespace", "create", "p/tenant")
    images.create(ceph, "p", "parent", 33 * MIB)
    images.create(ceph, "p", "no-map", GIB, features=rbd.RBD_FEATURE_LAYERING)
    images.create(ceph, "p", "striped", GIB, stripe_unit=MIB, stripe_count=4)
    images.create(ceph, "p", "of-size-0", 0)
    ceph.rbd("create", "--size=1G", "p/tenant/empty")
    for name in ("parent", "no-map", "striped"):
        images.write(ceph, "p", name, 8 * MIB)
    with ceph.client.open_ioctx("p") as ioctx:
        with rbd.Image(ioctx, "parent") as parent:
            parent.write(b"end", 33 * MIB - 3)
            parent.create_snap("base")
            parent.protect_snap("base")
            parent.discard(0, 4 * MIB)
            parent.create_snap("later")
        for name in ("clone", "flattened"):
            rbd.RBD().clone(ioctx, "parent", "base", ioctx, name)
        with rbd.Image(ioctx, "flattened") as flattened:
            flattened.create_snap("before")
            flattened.flatten()
    images.write(ceph, "p", "clone", 4 * MIB)
    user = ceph.add_user("only-reads", "profile rbd-read-only")
    cloud.configure({"p": rbd_backend(ceph, "p")}, PLUGIN, ceph_user=user)
    # With no broker, `check` does not wait for services that are not running.
    nowhere = {"DEFAULT": {"transport_url": cloud.rabbitmq.url_of(free_port())}}
    return "--config-file", cloud.conf, "--config-file", write_conf(cloud.path / "nowhere", nowhere)


def self_test(conf):
    checks = json.loads(cli("check", *conf, "-f", "json").stdout)["checks"]
    [row] = (row for row in checks if row["check"] == "self-test")
    return f"{row['status']}: {row['detail']}"


def test_librbd_agrees_on_every_shape_of_image_also_while_one_is_changing(conf, ceph):
    done = threading.Event()

    def keep_changing():
        with ceph.client.open_ioctx("p") as ioctx, rbd.Image(ioctx, "clone") as image:
            while not done.is_set():
                image.resize(image.size() + 4 * MIB)
                image.write(b"x", image.size() - 4 * MIB)

    assert self_test(conf).startswith("success: librbd agrees with us on 7 of")
    with ThreadPoolExecutor(1) as executor:
        changing = executor.submit(keep_changing)
        try:
            assert self_test(conf).startswith("success")
        finally:
            done.set()
        changing.result()


@pytest.mark.slow
@pytest.mark.parametrize("wrong", ["parent=None", "snapshots=()", "written_bytes=1"])
def test_check_fails_on_a_lasting_difference_and_names_the_release(conf, plant, wrong):
    plant(MISREAD.format(wrong))
    field = wrong.partition("=")[0]
    assert re.match(rf"failure: .* ceph version \d+\.\d.* \({field} of p/", self_test(conf))


@pytest.mark.slow
def test_misread_sizes_never_reach_the_scheduler(conf, cloud, plant):
    cloud.start_volume()
    cloud.start_scheduler()
    cloud.wait_for_backends()
    plant(MISREAD_SIZES)
    reporter = cloud.start_reporter()
    comes_to(True, lambda: "Published the first report" in reporter.output())
    [line] = reporter.complaints().splitlines()
    assert re.search(r"ceph version \d+\.\d.* counts are not published", line)
    assert cloud.api.create(1)["status"] == "available"
    assert capability(cloud, "virtual_usage_ratio") == {"p": None}
    assert "counts are not published" in self_test(conf)
