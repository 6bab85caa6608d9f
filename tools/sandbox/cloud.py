"""An unpatched Cinder, and the reporter beside it, run from this Python environment."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import requests

from tools.sandbox.api import CinderApi
from tools.sandbox.ceph import Ceph
from tools.sandbox.processes import (
    LOOPBACK,
    Command,
    Daemon,
    Sandbox,
    SandboxError,
    free_port,
    is_listening,
    run,
    wait_until,
)
from tools.sandbox.servers import MariaDB, RabbitMQ

BIN = Path(sys.executable).parent
Options = Mapping[str, object]
Sections = Mapping[str, Options]
NO_OPTIONS: Options = {}
NO_SECTIONS: Sections = {}
_SCHEDULERS_STREAM = "cinder-scheduler_fanout"

OUR_DRIVER = {"scheduler_driver": "capacity_reporter.scheduler.driver.VirtualUsageScheduler"}
OUR_WEIGHER = {"scheduler_default_weighers": "VirtualUsageWeigher"}
OUR_FILTER = {
    "scheduler_default_filters": (
        "AvailabilityZoneFilter,CapacityFilter,CapabilitiesFilter,VirtualUsageFilter"
    )
}
PLUGIN = OUR_DRIVER | OUR_WEIGHER
STOCK_VOLUME_DRIVER = "cinder.volume.drivers.rbd.RBDDriver"
OUR_VOLUME_DRIVER = "capacity_reporter_rbd.cinder_driver.VirtualUsageRBDDriver"


def rbd_backend(ceph: Ceph, pool: str, user: str = "admin", **options: object) -> Options:
    return {
        "volume_driver": STOCK_VOLUME_DRIVER,
        "rbd_ceph_conf": ceph.conf,
        "rbd_user": user,
        "rbd_pool": pool,
        **options,
    }


def write_conf(path: Path, sections: Sections) -> Path:
    with path.open("w") as file:
        for name, options in sections.items():
            print(f"[{name}]", *(f"{k} = {v}" for k, v in options.items()), sep="\n", file=file)
    return path


class Cloud:
    """The broker, the database and the API last; the other services come and go with `reset`."""

    def __init__(
        self,
        sandbox: Sandbox,
        deployed_broker: bool = False,
        defaults: Options = NO_OPTIONS,
        *,
        sections: Sections = NO_SECTIONS,
        rabbitmq: RabbitMQ | None = None,
        database: MariaDB | None = None,
    ) -> None:
        """With `deployed_broker`, the broker is used as deployment tools set it up.

        Every `cinder.conf` gets the `defaults` and the `sections`. A broker and a database are
        started unless they are given.
        """
        self._sandbox = sandbox
        self.deployed_broker = deployed_broker
        self._defaults, self._sections = defaults, sections
        self.path = sandbox.directory("cinder")
        self.conf = self.path / "cinder.conf"
        self._serial = itertools.count()
        self.daemons: list[Daemon] = []
        self._backends: Sections = {}
        self._bin = BIN
        self.rabbitmq = rabbitmq or RabbitMQ(sandbox)
        sandbox.before_exit.callback(self._remove_queue_counters)
        self._database = database or MariaDB(sandbox)
        self._api_port = free_port()
        self.api = CinderApi(f"http://{LOOPBACK}:{self._api_port}/v3")
        self.configure({})
        run(BIN / "cinder-manage", "--config-file", self.conf, "db", "sync")
        self.rabbitmq.wait_until_ready()
        api = sandbox.spawn("cinder-api", BIN / "cinder-api", "--config-file", self.conf)
        self.api_daemon = api
        api.wait_until(lambda: is_listening(self._api_port))

    def configure(
        self, backends: Sections, defaults: Options = NO_OPTIONS, **reporter: object
    ) -> None:
        """Write the `cinder.conf` that services started from now on read."""
        self._backends = backends
        # A new host name keeps messages queued for earlier services from reaching these.
        self.host = f"node{next(self._serial)}"
        etc = Path(sys.prefix, "etc", "cinder")
        common = {
            "host": self.host,
            "my_ip": LOOPBACK,
            "transport_url": self.rabbitmq.url_of(self.broker_port),
            "state_path": self.path,
            "use_stderr": True,
            "auth_strategy": "noauth",
            "api_paste_config": etc / "api-paste.ini",
            "resource_query_filters_file": etc / "resource_filters.json",
            "osapi_volume_listen": LOOPBACK,
            "osapi_volume_listen_port": self._api_port,
            "osapi_volume_workers": 1,
            "az_cache_duration": 0,
            "quota_volumes": -1,
            "quota_snapshots": -1,
            "quota_gigabytes": -1,
            "periodic_fuzzy_delay": 0,
            "scheduler_driver_init_wait_time": 1,
            "enabled_backends": ",".join(backends),
        }
        sections: Sections = {
            "DEFAULT": {**common, **self._defaults, **defaults},
            "database": {"connection": self._database.url},
            "oslo_concurrency": {"lock_path": self.path},
            "oslo_messaging_rabbit": self._broker_options(),
            "capacity_reporter": {"map_interval": 3, **reporter},
        }
        write_conf(self.conf, {**sections, **self._sections, **backends})

    @property
    def database_url(self) -> str:
        return self._database.url

    @property
    def broker_port(self) -> int:
        return self.rabbitmq.tls_port if self.deployed_broker else self.rabbitmq.port

    def _broker_options(self) -> Options:
        deployed = {
            "ssl": True,
            "ssl_ca_file": self.rabbitmq.certificate,
            "use_queue_manager": True,
            "rabbit_quorum_queue": True,
            "rabbit_transient_quorum_queue": True,
            "rabbit_stream_fanout": True,
            "rabbit_qos_prefetch_count": 50,
        }
        return {"hostname": self.path.name} | (deployed if self.deployed_broker else {})

    def _remove_queue_counters(self) -> None:
        for counter in Path("/dev/shm").glob(f"{self.path.name}*_qmanager"):
            counter.unlink()

    def _start(
        self, *command: str, overrides: Sections, env: Mapping[str, str] | None = None
    ) -> Daemon:
        serial = next(self._serial)
        # The queue manager tells services apart by their hosts.
        broker = {"oslo_messaging_rabbit": {"hostname": f"{self.path.name}-{serial}"}}
        own = write_conf(self.path / f"overrides-{serial}.conf", {**broker, **overrides})
        files = ("--config-file", self.conf, "--config-file", own)
        name, *arguments = command
        daemon = self._sandbox.spawn(name, *self._program(name), *arguments, *files, env=env)
        self.daemons.append(daemon)
        return daemon

    def _program(self, name: str) -> Command:
        return (self._bin / name,)

    @contextlib.contextmanager
    def programs_from(self, bin_directory: Path) -> Iterator[None]:
        self._bin = bin_directory
        try:
            yield
        finally:
            self._bin = BIN

    def start_volume(self, threads: bool = False, **defaults: object) -> Daemon:
        env = {"OS_CINDER_DISABLE_EVENTLET_PATCHING": str(threads).lower()}
        return self._start("cinder-volume", overrides={"DEFAULT": defaults}, env=env)

    def start_scheduler(
        self, options: Options = NO_OPTIONS, threads: bool = False, **ours: object
    ) -> Daemon:
        env = {"OS_CINDER_DISABLE_EVENTLET_PATCHING": str(threads).lower()}
        overrides = {"DEFAULT": options, "capacity_reporter": ours}
        return self._start("cinder-scheduler", overrides=overrides, env=env)

    def start_reporter(
        self, defaults: Options = NO_OPTIONS, backends: Sections = NO_SECTIONS, **options: object
    ) -> Daemon:
        overrides = {"DEFAULT": defaults, "capacity_reporter": options, **backends}
        return self._start("capacity-reporter", "serve", overrides=overrides)

    def wait_for_backends(self, capability: str = "location_info", schedulers: int = 1) -> None:
        """Wait until every scheduler shows that capability for every backend."""

        def shown() -> bool:
            # A call made before the first scheduler listens is never answered.
            with contextlib.suppress(SandboxError, requests.Timeout):
                # The broker hands calls to the schedulers in turn.
                answers = (self.api.pools(timeout=3) for _ in range(schedulers))
                return all(
                    capability in p.get(name, ()) for p in answers for name in self._backends
                )
            return False

        try:
            wait_until(shown, f"{capability} of every backend", 90)
        except SandboxError as error:
            logs = (f"--- {d.log.name}\n{d.output()[-2500:]}" for d in self.daemons)
            raise SandboxError("\n".join([str(error), *logs])) from None

    def start_all(self, backends: Sections, defaults: Options = PLUGIN, **reporter: object) -> None:
        """A volume service, a scheduler and a reporter, as an operator would run them."""
        self.configure(backends, defaults, **reporter)
        self.volume, self.scheduler = self.start_volume(), self.start_scheduler()
        self.reporter = self.start_reporter()
        listens = OUR_DRIVER.items() <= defaults.items()
        self.wait_for_backends("virtual_usage_ratio" if listens else "location_info")

    def wait_for_reports(self, schedulers: int = 1) -> None:
        self.wait_for_backends("virtual_usage_ratio", schedulers)

    def wait_for_schedulers(self, count: int) -> None:
        """Until each takes calls and has a report. The database lists one before it listens."""
        wait_until(lambda: self.rabbitmq.consumers_of("cinder-scheduler") == count, "listeners", 90)
        self.wait_for_reports(schedulers=2 * count)

    def services(self, binary: str) -> list[dict[str, str]]:
        """In a microversion that does not ask a scheduler, which may not be listening yet."""
        old = {"OpenStack-API-Version": "volume 3.7"}
        return list(self.api.call("GET", f"/os-services?binary={binary}", headers=old)["services"])

    def set_disabled(self, backend: str, disabled: bool) -> None:
        """In the database, since the `enable` and `disable` calls of Cinder 29.0 do nothing."""
        where = f"host = '{self.host}@{backend}'"
        self._database.execute(f"UPDATE cinder.services SET disabled = {disabled} WHERE {where}")

    def reset(self) -> None:
        """End all but the API, and forget their volumes. The images stay in Ceph."""
        while self.daemons:
            self.daemons.pop().kill()
        # Otherwise the next scheduler would start with the last report from before.
        if self.deployed_broker and _SCHEDULERS_STREAM in self.rabbitmq.queues():
            self.rabbitmq.control("delete_queue", _SCHEDULERS_STREAM)
        tables = (
            "volumes",
            "snapshots",
            "workers",
            "services",
            "clusters",
            "quota_usages",
            "groups",
        )
        self._database.execute(
            "SET foreign_key_checks = 0", *(f"DELETE FROM cinder.{table}" for table in tables)
        )
