"""The service, run on a cluster of its own, and what it costs."""

import contextlib
import json
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tools.benchmarks import running
from tools.sandbox import processes
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import BIN, rbd_backend, write_conf
from tools.sandbox.processes import LOOPBACK, Daemon, Sandbox
from tools.sandbox.servers import RabbitMQ


@dataclass(frozen=True)
class Reporter:
    user: str
    daemon: Daemon
    port: int

    def metric(self, name: str) -> float:
        """The sum over all pools, or 0 while there is none."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(urllib.error.URLError):
            lines = (
                direct.open(f"http://{LOOPBACK}:{self.port}/metrics").read().decode().split("\n")
            )
            return sum(
                float(x.split()[-1]) for x in lines if x.startswith(f"capacity_reporter_{name}")
            )
        return 0


class Bench:
    ceph: Ceph

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self.broker = sandbox, RabbitMQ(sandbox)

    @contextlib.contextmanager
    def new_cluster(self) -> Iterator[None]:
        """In memory, where a million images take minutes to make."""
        with Sandbox() as sandbox:
            self.ceph = Ceph(sandbox, [Osd(TIB, store="memstore")])
            self.broker.wait_until_ready()
            yield

    @contextlib.contextmanager
    def running(self) -> Iterator[Reporter]:
        port, user = processes.free_port(), self.ceph.add_user("reporter")
        sections = {
            "DEFAULT": {
                "transport_url": self.broker.url,
                "enabled_backends": "p",
                "use_stderr": True,
            },
            "p": rbd_backend(self.ceph, "p", user),
            "capacity_reporter": {"metrics_port": port},
        }
        conf = write_conf(self.ceph.path / f"{user}.conf", sections)
        command = (BIN / "capacity-reporter", "serve", "--config-file", conf)
        daemon = self._sandbox.spawn("capacity-reporter", *command)
        try:
            daemon.wait_until(lambda: "Published the first report" in daemon.output(), 600)
            yield Reporter(user, daemon, port)
        finally:
            daemon.kill()

    def first_walk_seconds(self) -> float:
        scan = (BIN / "capacity-reporter", "scan", f"--ceph-conf={self.ceph.conf}", "--format=json")
        [pool] = json.loads(processes.run(*scan))["pools"]
        return float(pool["scan_seconds"])

    def osd_rates(self, seconds: float) -> Counter[str]:
        before = self.ceph.osd_traffic()
        time.sleep(seconds)
        traffic = self.ceph.osd_traffic() - before
        return Counter({name: round(amount / seconds) for name, amount in traffic.items()})

    def cost(self, reporter: Reporter, seconds: int = 20, less: Counter[str] | None = None) -> str:
        """`less` is the traffic of other clients."""
        worker, threads = reporter.daemon.family()[-1], 0
        cpu, traffic, started = (
            running.cpu_seconds(reporter.daemon),
            self.ceph.osd_traffic(),
            time.monotonic(),
        )
        while (elapsed := time.monotonic() - started) < seconds:
            threads = max(threads, worker.num_threads())
            time.sleep(0.02)
        core = (running.cpu_seconds(reporter.daemon) - cpu) / elapsed
        rates = {
            name: amount / elapsed - (less or Counter())[name]
            for name, amount in (self.ceph.osd_traffic() - traffic).items()
        }
        return (
            f"{core:.1%} of a core, {rates['requests']:.0f} requests and "
            f"{rates['bytes_sent'] / 1000:.0f} kB a second, "
            f"{running.megabytes(reporter.daemon):.0f} MB, at most {threads} threads"
        )
