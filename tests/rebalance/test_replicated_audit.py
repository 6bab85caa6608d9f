"""The audit of a backend that has a replication target, while the scheduler does not list it."""

import json

import rbd

from tests.support.commands import cli, comes_to
from tests.support.volume_site import Site
from tools.sandbox.cloud import rbd_backend


def test_a_disabled_backend_s_volumes_are_looked_for_in_the_cluster_that_it_uses(
    cloud, ceph, other_ceph, monkeypatch
):
    device = f"backend_id:far,conf:{other_ceph.conf},user:admin"
    site = Site(
        cloud, ceph, {"a": rbd_backend(ceph, ceph.add_pool("a"), replication_device=device)}
    )
    _, lost = site.fill("a", 1, 1)
    for name in ("OS_CLOUD", "OS_AUTH_URL"):
        monkeypatch.delenv(name, raising=False)
    for name, value in cloud.api.login.items():
        monkeypatch.setenv(name, value)

    def audit():
        found = json.loads(cli("audit", "--config-file", cloud.conf, "-f", "json").stdout)
        return found["checked_volume_count"], [row["fsid"] for row in found["missing"]]

    cloud.set_disabled("a", True)
    assert audit() == (2, [])
    with ceph.client.open_ioctx("a") as ioctx:
        rbd.RBD().remove(ioctx, f"volume-{lost}")
    assert audit() == (2, [ceph.fsid])
    # As after a failover, which leaves the backend disabled.
    site.sql("UPDATE cinder.services SET active_backend_id = 'far' WHERE host LIKE '%@a'")
    comes_to((2, [other_ceph.fsid] * 2), audit)
