"""A watcher of a cluster in memory."""

import time

from tests.support.memory_driver import MemoryCluster
from tests.support.scheduling import TIB
from tools.generated_maps import Disk, PoolPlan, layout_of


def cluster_of(pools):
    plans = [PoolPlan(f"p{number}", {"root": 1}) for number in range(pools)]
    return MemoryCluster(layout_of([Disk(TIB, {"root": 1})], plans))


def until(condition, poll):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        poll()
        time.sleep(0.02)
