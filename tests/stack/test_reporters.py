import pytest

from tests.support.commands import assert_equal_to_ceph, capability, comes_to
from tools.sandbox import images
from tools.sandbox.ceph import GIB, TIB
from tools.sandbox.cloud import PLUGIN, rbd_backend, write_conf


def test_a_bad_backend_does_not_stop_the_reports_of_the_others(cloud, ceph, tmp_path):
    images.create(ceph, ceph.add_pool("good"), "image", 5 * GIB)
    cloud.configure({"good": rbd_backend(ceph, "good")}, PLUGIN)
    bad = {
        "poolless": rbd_backend(ceph, "absent"),
        "keyless": rbd_backend(ceph, "good", "stranger"),
        "confless": rbd_backend(ceph, "good", rbd_ceph_conf=tmp_path / "absent.conf"),
    }
    with cloud.conf.open("a") as conf:
        conf.write(write_conf(tmp_path / "bad.conf", bad).read_text())
    reporter = cloud.start_reporter({"enabled_backends": ",".join([*bad, "good"])})
    cloud.start_volume()
    cloud.start_scheduler()
    cloud.wait_for_reports()
    assert capability(cloud, "provisioned_capacity_gb") == {"good": 5}
    causes = (
        "the cluster has no pool absent",
        "the key is wrong, missing",
        "cannot read the Ceph configuration",
    )
    assert [reporter.complaints().count(cause) for cause in causes] == [1, 1, 1]
    assert "Traceback" not in reporter.output()


@pytest.mark.slow
def test_active_active_services_with_a_reporter_beside_each(cloud, ceph):
    pools = {name: name for name in ("a", "b")}
    backends = {name: rbd_backend(ceph, ceph.add_pool(name, quota_bytes=TIB)) for name in pools}
    images.create(ceph, "a", "outside", 30 * GIB)
    cloud.configure(backends, PLUGIN | {"cluster": "pair"})
    reporters = []
    for side in ("left", "right"):
        cloud.start_volume(host=f"{cloud.host}-{side}")
        reporters.append(cloud.start_reporter({"host": f"{cloud.host}-{side}"}))
    cloud.start_scheduler()
    comes_to(4, lambda: len(cloud.services("cinder-volume")), 90)
    cloud.wait_for_reports()

    volumes = [cloud.api.create(10) for _ in range(5)]
    cloud.api.act(volumes[0]["id"], "os-extend", new_size=15)
    assert_equal_to_ceph(cloud, ceph, pools)
    assert capability(cloud, "provisioned_capacity_gb") == {"a": 40, "b": 45}

    reporters[0].kill()
    images.create(ceph, "a", "later", GIB)
    assert_equal_to_ceph(cloud, ceph, pools)
