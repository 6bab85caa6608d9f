"""What is asked of the containers, whichever deployer has started them."""

import json
import time

from tools.sandbox import burst
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import Cloud
from tools.sandbox.containers import Podman
from tools.sandbox.monitor import get
from tools.sandbox.processes import free_port, is_listening, wait_until

IMAGE = "localhost/cinder-capacity:sandbox"


class Site:
    def __init__(self, sandbox):
        self.sandbox, self.podman = sandbox, Podman(sandbox)
        self.ceph = Ceph(sandbox, [Osd(16 * TIB, store="memstore")])
        # kolla-ansible has quorum queues and streams, and all services must agree on those.
        quick = {"backend_stats_polling_interval": 8, "periodic_interval": 8}
        self.cloud = Cloud(sandbox, deployed_broker=True, defaults=quick)
        self.ports = {"reporter": free_port(), "monitor": free_port()}
        fsid, monitors = map(self.ceph.client.conf_get, ("fsid", "mon_host"))
        self.ceph_conf = f"[global]\nfsid = {fsid}\nmon_host = {monitors}\n"

    def begin(self, **defaults):
        """With empty pools, a cinder-volume and no container."""
        self.podman.remove_containers()
        self.cloud.reset()
        self.ceph.remove_pools()
        self.cloud.configure(burst.quota_pools(self.ceph, divisor=burst.DEMO_DIVISOR), defaults)
        self.cloud.start_volume()

    def keyring_of(self, user):
        return (self.ceph.path / f"client.{user}.keyring").read_text()

    def start_scheduler(self, *flags):
        socket = self.cloud.database_url.partition("unix_socket=")[2].partition("&")[0]
        own = "--name=cinder_scheduler", f"--volume={socket}:{socket}"
        self.podman("run", "--detach", "--replace", *own, *flags)

    def wait_until_healthy(self):
        for port in self.ports.values():
            wait_until(lambda p=port: is_listening(p) and get(p, "/healthcheck").ok, "health", 120)
            assert get(port, "/healthcheck/live").ok

    def assert_the_monitor_knows_the_owners(self):
        port = self.ports["monitor"]
        wait_until(lambda: 'project_id="admin"' in get(port, "/metrics").text, "the owners", 20)

    def assert_a_burst_is_spread(self):
        self.cloud.wait_for_reports()
        assert burst.run(self.cloud.api, divisor=burst.DEMO_DIVISOR) == []
        spread = burst.spread(burst.promised_over_quota(self.ceph, burst.DEMO_DIVISOR))
        print(f"\nSpread {spread:.2f}")
        assert spread <= 0.10

    def assert_none_runs_as_root(self, *containers):
        for name in containers:
            users = self.podman("top", name, "huser").split()[1:]
            assert users
            assert "root" not in users

    def captures_in(self, container):
        found = self.podman(
            "exec", container, "find", "/var/lib/capacity-reporter", "-name", "*.gz"
        )
        return found.split()

    def assert_stops_cleanly(self, *containers):
        for name in containers:
            started = time.monotonic()
            self.podman("stop", "--time=30", name)
            seconds = time.monotonic() - started
            print(f"\n{name} stopped in {seconds:.1f} s")
            [state] = (each["State"] for each in json.loads(self.podman("inspect", name)))
            assert (state["ExitCode"], seconds < 10) == (0, True)
