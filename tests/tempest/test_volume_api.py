"""Tempest's volume API tests, with the plugin, the filter and our volume driver all on."""

import re

from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import (
    BIN,
    OUR_FILTER,
    OUR_VOLUME_DRIVER,
    PLUGIN,
    STOCK_VOLUME_DRIVER,
    write_conf,
)
from tools.sandbox.keystone import REGION
from tools.sandbox.openstack.content import MIB, Write
from tools.sandbox.openstack.stack import OpenStack
from tools.sandbox.processes import Sandbox, run

# Tempest expects quotas, which the sandbox otherwise lifts.
QUOTAS = {"quota_volumes": 10, "quota_snapshots": 10, "quota_gigabytes": 1000}


def workspace(sandbox, cloud):
    path = sandbox.directory("tempest")
    image = cloud.admin.upload_image("small", [Write(0, MIB, 7)], visibility="public")
    sections = {
        "DEFAULT": {"log_dir": path},
        "oslo_concurrency": {"lock_path": path},
        "auth": {
            "admin_username": "admin",
            "admin_project_name": "admin",
            "admin_password": cloud.identity.password,
            "admin_domain_name": "Default",
            "create_isolated_networks": False,
        },
        "identity": {"uri_v3": cloud.identity.url, "region": REGION},
        "compute": {"image_ref": image, "image_ref_alt": image},
        # Its servers need a network, and the sandbox's Neutron has none. With no Neutron at all,
        # it would skip the snapshots and the backups too.
        "service_available": {"nova": False, "neutron": True, "swift": False},
        "volume": {
            "catalog_type": "block-storage",
            "backend_names": "a,b",
            "storage_protocol": "ceph",
            "max_microversion": "latest",
            "disk_format": "raw",
            "build_timeout": 90,
        },
        "volume-feature-enabled": {
            "multi_backend": True,
            "manage_volume": True,
            "manage_snapshot": True,
        },
    }
    write_conf(path / "tempest.conf", sections)
    return path


def outcomes(sandbox, path, wanted):
    """By the name of each test. A class that could not be set up is under its own name."""
    # Side by side, the tests would find the sandbox's Keystone locked, as it runs on SQLite.
    tempest = BIN / "tempest", "run", "--config-file", path / "tempest.conf", "--serial"
    job = sandbox.spawn("tempest", "env", "--chdir", path, *tempest, "--regex", wanted)
    job.process.wait(timeout=7200)
    rows = re.findall(r"^\{\d+\} .*?(tempest\.api[\w.]+).* \.\.\. (ok|FAILED)$", job.output(), re.M)
    assert rows, job.output()[-3000:]
    return dict(sorted(rows, key=lambda row: row[1] == "FAILED"))


def test_tempest_passes_all_that_it_passes_with_stock_cinder():
    with Sandbox() as sandbox:
        ceph = Ceph(sandbox, [Osd(TIB)])
        stock = {
            name: {"rbd_pool": ceph.add_pool(name), "volume_backend_name": name} for name in "ab"
        }
        ours = {name: each | {"volume_driver": OUR_VOLUME_DRIVER} for name, each in stock.items()}
        cloud = OpenStack(sandbox, ceph, ours, QUOTAS | PLUGIN | OUR_FILTER)
        cinder, path = cloud.cinder, workspace(sandbox, cloud)
        cinder.wait_for_reports()
        found = outcomes(sandbox, path, r"^tempest\.api\.volume")
        failed = [name for name, outcome in found.items() if outcome == "FAILED"]
        print(f"\n{len(found) - len(failed)} passed. Failed:", *failed, sep="\n")
        assert len(found) - len(failed) > 200
        assert "Placed volume" in cinder.scheduler.output()
        assert "capacity_reporter" not in cinder.scheduler.complaints("ERROR|CRITICAL")
        if not failed:
            return
        # Only what failed needs to be compared.
        run("sed", "-i", r"/^scheduler_\(driver\|default_\)/d", cinder.conf)
        cinder.scheduler.kill()
        cinder.start_scheduler()
        cinder.restart_volume({name: {"volume_driver": STOCK_VOLUME_DRIVER} for name in stock})
        cinder.wait_for_backends()
        again = outcomes(sandbox, path, "|".join(map(re.escape, failed)))
        assert [name for name in failed if again.get(name) != "FAILED"] == []
