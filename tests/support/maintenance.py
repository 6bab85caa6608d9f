"""Stopping each server as an operator or a crash would, and seeing the true numbers come back."""

import contextlib
import random
import time
from typing import NamedTuple

import requests

from tools.sandbox import images
from tools.sandbox.api import Api
from tools.sandbox.ceph import GIB, TIB
from tools.sandbox.cloud import OUR_VOLUME_DRIVER, PLUGIN, rbd_backend
from tools.sandbox.processes import LOOPBACK, SandboxError, free_port, wait_until

SERVERS = ("scheduler", "volume", "broker", "monitor", "reporter")
LIMIT_SECONDS = 15


class Stop(NamedTuple):
    server: str
    seconds: int
    is_clean: bool


def seeded_stops(seed):
    """Six of each server. One of them outlasts the broker's heartbeat, and a Cinder service's."""
    chance = random.Random(seed)
    stops = [
        Stop(server, seconds, is_clean=chance.random() < 0.6)
        for server in SERVERS
        for seconds in (*chance.choices((0, 1, 3, 6, 12, 20), k=5), chance.choice((65, 75, 90)))
    ]
    return chance.sample(stops, len(stops))


def metric(port, name):
    text = Api(f"http://{LOOPBACK}:{port}", {}).request("GET", "/metrics").text
    [line] = (each for each in text.splitlines() if each.startswith(f"capacity_reporter_{name} "))
    return float(line.split()[1])


class Maintenance:
    """One backend. Nothing here talks to the reporter over the broker, which could revive it."""

    def __init__(self, cloud, ceph, in_volume_driver=False):
        self._cloud, self._ceph, self._port = cloud, ceph, free_port()
        self._provisioned_gib = 0
        driver = {"volume_driver": OUR_VOLUME_DRIVER} if in_volume_driver else {}
        backend = rbd_backend(ceph, ceph.add_pool("p", quota_bytes=TIB), **driver)
        cloud.configure({"p": backend}, PLUGIN, metrics_port=self._port)
        self.daemons = {
            "scheduler": cloud.start_scheduler(),
            "volume": cloud.start_volume(),
            "broker": cloud.rabbitmq.daemon,
            "monitor": ceph.monitor,
        }
        if not in_volume_driver:
            self.daemons["reporter"] = cloud.start_reporter()
        cloud.wait_for_reports()

    def run(self, stops):
        for number, stop in enumerate(stops, 1):
            daemon = self.daemons[stop.server]
            daemon.terminate() if stop.is_clean else daemon.kill()
            try:
                if stop.server != "monitor":
                    self._provision()
                time.sleep(stop.seconds)
            finally:
                daemon.start()
            self._wait_until_ready(stop.server)
            ready_at = time.monotonic()
            self._provision()
            wait_until(self._is_true, f"true numbers after step {number}, {stop}", LIMIT_SECONDS)
            print(f"{number}. {stop}: true after {time.monotonic() - ready_at:.1f} s")

    def _provision(self):
        self._provisioned_gib += 1
        images.create(self._ceph, "p", f"image-{self._provisioned_gib}", GIB)

    def _pools(self):
        with contextlib.suppress(SandboxError, requests.Timeout):
            return self._cloud.api.pools(timeout=2)
        return None

    def _is_true(self):
        held = (self._pools() or {}).get("p", {})
        # Cinder's own numbers have no ratio.
        is_ours = "virtual_usage_ratio" in held
        return is_ours and held["provisioned_capacity_gb"] == self._provisioned_gib

    def _wait_until_ready(self, server):
        broker = self._cloud.rabbitmq
        if server == "broker":
            broker.wait_until_ready()
            back_at = time.monotonic()
            wait_until(
                lambda: metric(self._port, "publish_age_seconds") < time.monotonic() - back_at,
                "a report to reach the broker",
                LIMIT_SECONDS,
            )
            # Cinder's own services wait up to 30 s between their tries.
            wait_until(self._pools, "Cinder to be back on the broker", 120)
        elif server == "scheduler":
            wait_until(lambda: self._pools() is not None, "the scheduler to answer", 120)
        elif server == "volume":
            queue = f"cinder-volume.{self._cloud.host}@p"
            wait_until(lambda: broker.consumers_of(queue), "cinder-volume to listen", 120)
        elif server == "monitor":
            self._ceph.rbd("ls", "p")
