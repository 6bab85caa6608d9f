"""Our playbook, with kolla-ansible's own configuration files and kolla's own start scripts."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.container_site import IMAGE
from tools.sandbox import burst
from tools.sandbox.cloud import BIN, write_conf
from tools.sandbox.processes import LOOPBACK, run, wait_until

SHARE = Path(sys.prefix, "share/kolla-ansible")
OURS = "capacity_reporter", "capacity_monitor"


class Kolla:
    def __init__(self, site, secrets):
        self.site, self.etc = site, site.sandbox.directory("kolla")
        self.custom, self.hosts = self.etc / "config", self.etc / "hosts"
        self.env = site.podman.env | {"PATH": f"{BIN}:{os.environ['PATH']}"}
        self.env["ANSIBLE_HOME"] = str(site.sandbox.directory("ansible"))
        backend = {"cluster": "ceph", "user": "cinder", "enabled": True}
        settings = {
            "ansible_python_interpreter": sys.executable,
            "network_interface": "lo",
            "api_interface_address": LOOPBACK,
            "kolla_internal_vip_address": LOOPBACK,
            "kolla_container_engine": "podman",
            "node_config": str(self.etc),
            "node_config_directory": str(self.hosts),
            "enable_haproxy": False,
            "enable_proxysql": False,
            "enable_cinder": True,
            "enable_cinder_backup": False,
            "cinder_backend_ceph": True,
            "cinder_backup_backend_ceph_name": "small",
            "cinder_ceph_backends": [backend | {"name": p, "pool": p} for p in burst.QUOTAS],
            **{f"{name}_port": port for name, port in site.ports.items()},
        }
        files = {
            "../globals.yml": yaml.safe_dump(settings),
            "cinder/ceph.conf": site.ceph_conf,
            "cinder/cinder-volume/ceph.client.cinder.keyring": site.keyring_of("cinder"),
            **{f"capacity-reporter/{name}": text for name, text in secrets.items()},
        }
        self.custom.mkdir()
        for name, text in files.items():
            (self.custom / name).parent.mkdir(parents=True, exist_ok=True)
            (self.custom / name).write_text(text)
        own = {"host": site.cloud.host, "transport_url": site.cloud.rabbitmq.url}
        sections = {"DEFAULT": own, "database": {"connection": site.cloud.database_url}}
        write_conf(self.custom / "cinder.conf", sections)
        shutil.copy(SHARE / "etc_examples/kolla/passwords.yml", self.etc)
        run(BIN / "kolla-genpwd", "--passwords", self.etc / "passwords.yml")
        self.inventory = "--inventory", SHARE / "ansible/inventory/all-in-one"

    def configure(self):
        flags = "--configdir", self.etc, "--passwords", self.etc / "passwords.yml", "--tags=cinder"
        self._run(BIN / "kolla-ansible", "genconfig", *self.inventory, *flags)

    def play(self):
        given = "-e", f"@{self.etc}/globals.yml", "-e", f"image={IMAGE}", "--skip-tags=boot"
        playbook = Path("etc/kolla-ansible/playbook.yml").resolve()
        self._run(BIN / "ansible-playbook", *self.inventory, *given, playbook)

    def _run(self, *command):
        self.site.sandbox.spawn("ansible", *command, env=self.env).wait_for_success()

    def reconfigure_the_scheduler(self):
        """kolla-ansible itself would start it through systemd."""
        self.configure()
        name = yaml.safe_load((self.etc / "globals.d/capacity-reporter.yml").read_text())
        self.site.start_scheduler(
            "--env=KOLLA_CONFIG_STRATEGY=COPY_ALWAYS",
            f"--volume={self.hosts}/cinder-scheduler:/var/lib/kolla/config_files:ro",
            "--volume=kolla_logs:/var/log/kolla",
            f"{name['cinder_scheduler_image']}:sandbox",
        )


@pytest.fixture(scope="module")
def kolla(site, secrets):
    site.begin()
    kolla = Kolla(site, secrets)
    kolla.configure()
    kolla.play()
    kolla.reconfigure_the_scheduler()
    site.wait_until_healthy()
    return kolla


def test_the_containers_are_healthy_and_the_plugin_only_observes(site, kolla):
    for name in OURS:
        site.podman("healthcheck", "run", name)
    site.cloud.wait_for_backends()

    def rehearse():
        volume = site.cloud.api.create(1)
        log = site.podman("exec", OURS[0], "cat", "/var/log/kolla/cinder/cinder-scheduler.log")
        assert "@large" in volume["os-vol-host-attr:host"]
        return any(volume["id"] in line and "@small" in line for line in log.splitlines())

    wait_until(rehearse, "the plugin's own choice in the scheduler's log")
    site.assert_none_runs_as_root("cinder_scheduler", *OURS)
    search = "find", "/etc", "/run/ours", "-name", "clouds.yaml"
    has_login = [bool(site.podman("exec", "--user=root", name, *search)) for name in OURS]
    assert has_login == [False, True]


def test_out_of_observe_mode_a_burst_is_spread(site, kolla):
    path = kolla.custom / "cinder/cinder-scheduler.conf"
    path.write_text(path.read_text().replace("observe_only = true\n", ""))
    kolla.reconfigure_the_scheduler()
    site.assert_a_burst_is_spread()
    files = (f"--config-file=/etc/cinder/{name}.conf" for name in ("cinder", "capacity-reporter"))
    checks = json.loads(
        site.podman("exec", OURS[0], "capacity-reporter", "check", *files, "-fjson")
    )
    assert "failure" not in {row["status"] for row in checks["checks"]}


def test_a_second_run_keeps_the_captures_and_does_not_bring_back_observe_mode(site, kolla):
    captures, before = site.captures_in(OURS[1]), site.podman("ps", "-qf", f"name={OURS[1]}")
    kolla.play()
    site.wait_until_healthy()
    assert site.podman("ps", "-qf", f"name={OURS[1]}") != before
    assert captures
    assert set(captures) <= set(site.captures_in(OURS[1]))
    assert "observe_only" not in (kolla.custom / "cinder/cinder-scheduler.conf").read_text()
    site.assert_the_monitor_knows_the_owners()
    site.assert_stops_cleanly(*OURS)
