"""A host with Debian's Cinder, three monitors and three brokers, before the operator comes."""

import contextlib
import json
import shutil

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families

from tools.sandbox import images
from tools.sandbox.api import Api, CinderApi
from tools.sandbox.ceph import GIB, TIB, Ceph, Osd
from tools.sandbox.cloud import STOCK_VOLUME_DRIVER, write_conf
from tools.sandbox.machine import OPERATOR, Machine
from tools.sandbox.processes import LOOPBACK, SandboxError, free_port, run, wait_until
from tools.sandbox.servers import MariaDB, RabbitMQ

CONF = "/etc/cinder/cinder.conf"
CLONE = f"/home/{OPERATOR}/capacity-reporter"
# Stock Cinder prefers the large pool, which looks empty but has promised twice its quota.
BACKENDS = {"large": TIB, "small": TIB // 4}
POOLS = {name: name for name in BACKENDS}
CINDER = "cinder-api cinder-scheduler cinder-volume"
_DATABASE_SOCKET = "/run/mariadb.sock"


class Site:
    def __init__(self, sandbox):
        first = RabbitMQ(sandbox)
        self.ceph = Ceph(sandbox, [Osd(16 * TIB, store="memstore")], monitors=3)
        self.brokers = [first]
        for _ in range(2):
            self.brokers.append(RabbitMQ(sandbox, joins=first))
            self.brokers[-1].wait_until_ready()
        self.machine = Machine(sandbox, {_DATABASE_SOCKET: MariaDB(sandbox).socket})
        self._api_port, self._metrics_port = free_port(), free_port()
        self.api = CinderApi(f"http://{LOOPBACK}:{self._api_port}/v3")
        self._set_up_ceph()
        self._set_up_cinder()
        self._clone()

    def _set_up_ceph(self):
        ceph, machine = self.ceph, self.machine
        for name, quota in BACKENDS.items():
            ceph.add_pool(name, quota_bytes=quota)
        images.create(ceph, "large", "promised", 2 * TIB)
        images.create(ceph, ceph.add_pool("vms"), "neighbour", 300 * GIB)
        ceph.add_user("cinder", ", ".join(f"profile rbd pool={name}" for name in BACKENDS))
        conf = f"[global]\nfsid = {ceph.fsid}\nmon_host = {ceph.mon_host}\n"
        machine.write("/etc/ceph/ceph.conf", conf)
        for user, group in (("admin", "root"), ("cinder", "cinder")):
            keyring = f"/etc/ceph/ceph.client.{user}.keyring"
            shutil.copy(ceph.path / f"client.{user}.keyring", machine.path(keyring))
            machine.run(f"chgrp {group} {keyring}; chmod 640 {keyring}")

    def _set_up_cinder(self):
        """The package's own `cinder.conf` stays, and a later value replaces an earlier one."""
        common = {
            "host": "node1",
            "my_ip": LOOPBACK,
            "transport_url": self.brokers[0].url_of(*(node.port for node in self.brokers)),
            "auth_strategy": "noauth",
            "enabled_backends": ",".join(BACKENDS),
            "quota_volumes": -1,
            "backend_stats_polling_interval": 8,
            "periodic_interval": 8,
            "periodic_fuzzy_delay": 0,
            "scheduler_driver_init_wait_time": 1,
        }
        broker = {
            "use_queue_manager": True,
            "rabbit_quorum_queue": True,
            "rabbit_transient_quorum_queue": True,
            "rabbit_stream_fanout": True,
            "rabbit_qos_prefetch_count": 50,
        }
        backend = {
            "volume_driver": STOCK_VOLUME_DRIVER,
            "rbd_ceph_conf": "/etc/ceph/ceph.conf",
            "rbd_user": "cinder",
        }
        database = f"mysql+pymysql://root@localhost/cinder?unix_socket={_DATABASE_SOCKET}"
        sections = {
            "DEFAULT": common,
            "database": {"connection": database},
            "oslo_messaging_rabbit": broker,
            # Until the plugin is enabled, only the metrics show what the service has counted.
            "capacity_reporter": {"metrics_port": self._metrics_port},
            **{name: {**backend, "rbd_pool": name} for name in BACKENDS},
        }
        self.add_options(write_conf(self.machine.path("/root/added.conf"), sections).read_text())
        self._keep_the_api_on_loopback()
        self.machine.run(
            f"runuser -u cinder cinder-manage db sync; systemctl enable --now {CINDER}"
        )
        self.wait_for("location_info")

    def _keep_the_api_on_loopback(self):
        """The package has uWSGI listen on every address."""
        listen = f"--http-socket {LOOPBACK}:{self._api_port}"
        self.machine.write(
            "/etc/systemd/system/cinder-api.service.d/loopback.conf",
            "[Service]\nType=simple\nExecStart=\n"
            f"ExecStart=/usr/bin/uwsgi_python3 {listen} --die-on-term --threads 4 "
            f"--wsgi-file /usr/bin/cinder-wsgi --pyargv '--config-file={CONF}'\n",
        )

    def _clone(self):
        """Of the files as they are now, committed or not."""
        for name in run("git", "ls-files", "-z", "-co", "--exclude-standard").split("\0")[:-1]:
            copy = self.machine.path(f"{CLONE}/{name}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(name, copy)
        self.machine.run(f"chown -R {OPERATOR}: {CLONE}")

    def type(self, commands):
        """As the operator, who has sudo and stands in the clone."""
        return self.machine.run(f"cd {CLONE}\n{commands}", OPERATOR)

    def ask(self, command):
        words = f"sudo -u cinder capacity-reporter {command} --config-file {CONF} -f json"
        return json.loads(self.type(words))

    def metric(self, name):
        """By pool. It is empty while the service is starting."""
        try:
            text = (
                Api(f"http://{LOOPBACK}:{self._metrics_port}", {}).request("GET", "/metrics").text
            )
        except requests.ConnectionError:
            return {}
        families = text_string_to_metric_families(text)
        samples = (s for f in families if f.name == f"capacity_reporter_{name}" for s in f.samples)
        return {sample.labels["pool"]: sample.value for sample in samples}

    def add_options(self, text):
        with self.machine.path(CONF).open("a") as conf:
            conf.write(f"\n{text}")

    def journal(self, unit):
        return self.machine.run(f"journalctl --output cat --unit {unit}")

    def wait_for(self, capability):
        def shown():
            with contextlib.suppress(SandboxError, requests.RequestException):
                pools = self.api.pools(timeout=5)
                return all(capability in pools.get(name, ()) for name in BACKENDS)

        try:
            wait_until(shown, f"{capability} of every backend", 120)
        except SandboxError as error:
            logs = self.machine.run("journalctl -n 60; tail -n 30 /var/log/cinder/*")
            raise SandboxError(f"{error}\n{logs}") from None

    def listening_addresses(self):
        ours = {process.pid for process in self.machine.processes()}
        sockets = (each for each in psutil.net_connections() if each.pid in ours)
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
