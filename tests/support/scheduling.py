"""Small clusters, and a reporter and a scheduler that run on a clock the test moves."""

import itertools
import json
import uuid
from dataclasses import replace

from capacity_reporter.model import report
from capacity_reporter.model.report import Location, Message, Placement, Report, Route
from capacity_reporter.placement.ledger import Ledger
from capacity_reporter.settings import Settings
from capacity_reporter.watch.inventory import Inventory
from tests.support.memory_driver import MemoryPool
from tools.generated_maps import FSID, Disk, PoolPlan, layout_of

GIB, TIB = 2**30, 2**40
# `a` and `b` share a disk; `alone` has its own.
LAYOUT = layout_of(
    [Disk(10 * TIB, {"shared": 1}), Disk(10 * TIB, {"apart": 1})],
    [
        PoolPlan("a", {"shared": 1}, quota_bytes=TIB),
        PoolPlan("b", {"shared": 1}, quota_bytes=2 * TIB),
        PoolPlan("alone", {"apart": 1}),
    ],
)
POOLS = list(LAYOUT.pools_by_name)


def location(pool, backend=None):
    return Location(f"host@{backend or pool}", FSID, pool)


def volume_id(number):
    return str(uuid.UUID(int=number))


def over_the_wire(message):
    return report.decode(json.loads(json.dumps(report.encode(message))))


class World:
    """The time, and the truth: each pool's images and their sizes."""

    def __init__(self):
        self.now = 1000.0
        self.images = {pool: {} for pool in POOLS}

    def wait(self, seconds):
        self.now += seconds

    def total(self, pool):
        return sum(self.images[pool].values())


class Process:
    def __init__(self, world, clock_offset=0.0):
        self.world, self._offset = world, clock_offset
        self._id, self._sequence = uuid.uuid4().hex, itertools.count(1)

    def clock(self):
        return self.world.now + self._offset

    def message(self, **content):
        sequence = next(self._sequence)
        return over_the_wire(Message(report.VERSION, self._id, sequence, self.clock(), **content))


class Reporter(Process):
    def __init__(self, world, clock_offset=0.0, layout=LAYOUT):
        super().__init__(world, clock_offset)
        self.layout = layout
        self.routes = tuple(Route(location(pool).backend, pool, pool) for pool in POOLS)
        self._pools = [MemoryPool() for _ in POOLS]
        self._inventories = [Inventory(id_, clock=self.clock) for id_ in range(len(POOLS))]
        self.measure()

    def measure(self):
        """The real inventory checks and sweeps each of the world's pools."""
        for name, pool, inventory in zip(POOLS, self._pools, self._inventories, strict=True):
            volumes = self.world.images[name]
            for gone in pool.images[""].keys() - volumes.keys():
                pool.remove(gone)
            for volume, size in volumes.items():
                pool.put(volume, size, f"volume-{volume}")
            list(inventory.check(pool))
            list(inventory.sweep(pool, len(inventory)))
            inventory.publish(remember_seconds=360)
        self.counts = {id_: inventory.count for id_, inventory in enumerate(self._inventories)}

    def report(self, measure=True):
        if measure:
            self.measure()
        layout = replace(self.layout, read_at=self.counts[0].checked_at)
        return self.message(report=Report(layout, self.counts, self.routes))


class Scheduler(Process):
    def __init__(self, world, clock_offset=0.0, **settings):
        super().__init__(world, clock_offset)
        self.ledger = Ledger(Settings(**settings), self.clock)
        self.receive = self.ledger.receive

    def place(self, number, where, to_bytes, request="first", attempt=1, **fields):
        where = location(where) if isinstance(where, str) else where
        placement = Placement(
            volume_id(number), request, attempt, where, to_bytes=to_bytes, **fields
        )
        message = self.message(placement=placement)
        self.receive(message)
        return message

    def standing(self, pool, backend=None):
        where = location(pool, backend)
        return self.ledger.standings([where]).get(where)

    def doubts(self, pool):
        return self.ledger.doubts_of_each([self.standing(pool)])[0]

    def total(self, pool):
        return self.standing(pool).usage.committed_bytes
