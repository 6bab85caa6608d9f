"""Resident memory during 20 minutes of creates and deletes through Cinder."""

import time
from collections import deque

from tools.benchmarks import running
from tools.sandbox.processes import Sandbox

_MINUTES = 20
_VOLUMES_KEPT = 20


def run(sandbox: Sandbox) -> None:
    _, cloud = running.start(sandbox)
    volumes: deque[str] = deque()
    started, created = time.monotonic(), 0
    for minute in range(1, _MINUTES + 1):
        while time.monotonic() < started + 60 * minute:
            volumes.append(cloud.api.create(1)["id"])
            created += 1
            if len(volumes) > _VOLUMES_KEPT:
                cloud.api.delete(volumes.popleft())
        reporter, scheduler = (
            daemon.family()[-1].memory_info().rss / 1e6
            for daemon in (cloud.reporter, cloud.scheduler)
        )
        print(
            f"minute {minute}: {created} created, worker {reporter:.1f} MB, "
            f"scheduler {scheduler:.1f} MB"
        )
