"""`scan --by project` through a real Keystone, which only this environment has."""

import os

from capacity_reporter.cloud import cinder
from tests.support.commands import by_name, cli
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import rbd_backend
from tools.sandbox.keystone import Keystone
from tools.sandbox.processes import LOOPBACK


def test_a_project_has_its_name_or_else_its_id(sandbox, cloud, ceph, monkeypatch):
    cloud.configure({"a": rbd_backend(ceph, ceph.add_pool("a"))})
    cloud.start_volume()
    cloud.start_scheduler()
    keystone = Keystone(sandbox, cloud, {})
    cloud.wait_for_backends()
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(keystone.clouds_yaml()))
    monkeypatch.setenv("no_proxy", LOOPBACK)
    proxy = cinder.log_in("admin")._proxy
    cloud.api.settled(proxy.create_volume(size=3).id)
    cloud.api.create(5)
    cloud._database.execute("UPDATE cinder.volumes SET project_id = 'deleted' WHERE size = 5")
    flags = ("--by=project", "--os-cloud=admin", "--ceph-conf", ceph.conf, "-f", "json")
    groups = by_name(cli("scan", *flags), "groups")
    held = {
        name: (group["project_id"], group["provisioned_bytes"]) for name, group in groups.items()
    }
    assert held == {
        "admin": (proxy.get_project_id(), 3 * GIB),
        "deleted": ("deleted", 5 * GIB),
        None: (None, 0),
    }
