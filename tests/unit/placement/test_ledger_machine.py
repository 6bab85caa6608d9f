"""Placements, failures, and messages that are late, lost or repeated, in any order."""

import itertools

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from capacity_reporter.placement.standing import Standing
from capacity_reporter.settings import Settings
from tests.support.scheduling import GIB, POOLS, Reporter, Scheduler, World, volume_id

pytestmark = pytest.mark.slow
pools, sizes = st.sampled_from(POOLS), st.integers(1, 100).map(lambda size: size * GIB)
one_of_two, any_of = st.integers(0, 1), st.integers(0, 1000)


class Cloud(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World()
        self.reporters = [Reporter(self.world, 5000), Reporter(self.world, 31)]
        self.schedulers = [Scheduler(self.world), Scheduler(self.world, 900_000)]
        self.numbers = itertools.count()
        self.in_transit = []
        # By volume: where the placement that is being carried out went, its size, its attempt.
        self.under_way = {}
        self.homes = {}
        # The most that each volume ever was, or was to be, in each pool.
        self.ceilings = {pool: {} for pool in POOLS}
        # The placements that must be charged or counted: the cast, its time, and who has heard it.
        self.owed = {}
        for process in (*self.reporters, *self.schedulers):
            self.introduce(process)

    def introduce(self, process):
        """A sender's first message is timely: only by that can a later one be known as late."""
        self.world.wait(0.01)
        is_reporter = isinstance(process, Reporter)
        message = process.report() if is_reporter else process.place(next(self.numbers), None, 0)
        for scheduler in self.schedulers:
            scheduler.receive(message)

    def place(self, by, number, pool, size, attempt=1, **fields):
        self.world.wait(0.01)
        request = f"{number} from {fields.get('from_bytes', 0)}"
        cast = self.schedulers[by].place(number, pool, size, request, attempt, **fields)
        self.in_transit += [(scheduler, cast) for scheduler in self.schedulers]
        self.under_way[number] = (pool, size, attempt)
        self.owed[number, cast.placement.from_bytes] = (cast, self.world.now, {self.schedulers[by]})
        self.ceilings[pool][number] = max(size, self.ceilings[pool].get(number, 0))

    def forgive(self, number):
        self.owed = {key: debt for key, debt in self.owed.items() if key[0] != number}

    def idle(self):
        return sorted(self.homes.keys() - self.under_way.keys())

    def unborn(self):
        return sorted(self.under_way.keys() - self.homes.keys())

    @rule(by=one_of_two, pool=pools, size=sizes)
    def create(self, by, pool, size):
        self.place(by, next(self.numbers), pool, size)

    @precondition(idle)
    @rule(by=one_of_two, pick=any_of, more=sizes)
    def extend(self, by, pick, more):
        number = choose(self.idle(), pick)
        size = self.world.images[self.homes[number]][volume_id(number)]
        self.place(by, number, self.homes[number], size + more, from_bytes=size)

    @precondition(lambda self: self.under_way)
    @rule(pick=any_of, only_cloned=st.booleans())
    def carry_out(self, pick, only_cloned):
        number = choose(sorted(self.under_way), pick)
        pool, size, _ = self.under_way[number]
        if only_cloned and number not in self.homes:
            size //= 2
        else:
            del self.under_way[number]
        self.world.wait(0.01)
        self.world.images[pool][volume_id(number)], self.homes[number] = size, pool

    @precondition(unborn)
    @rule(by=one_of_two, pick=any_of, retry_on=st.none() | pools)
    def fail(self, by, pick, retry_on):
        number = choose(self.unborn(), pick)
        _, size, attempt = self.under_way.pop(number)
        self.forgive(number)
        if retry_on:
            self.place(by, number, retry_on, size, attempt + 1)

    @precondition(idle)
    @rule(pick=any_of)
    def delete(self, pick):
        number = choose(self.idle(), pick)
        del self.world.images[self.homes.pop(number)][volume_id(number)]
        self.forgive(number)

    @rule(by=one_of_two, measure=st.booleans(), timely=st.booleans())
    def report(self, by, measure, timely):
        self.world.wait(0.01)
        message = self.reporters[by].report(measure)
        self.in_transit += [(scheduler, message) for scheduler in self.schedulers]
        if timely:
            self.schedulers[0].receive(message)

    @rule(which=one_of_two)
    def restart_reporter(self, which):
        self.world.wait(0.01)
        self.reporters[which] = Reporter(self.world, 77)
        # It cannot tell whether its first walk saw them.
        self.owed.clear()
        self.introduce(self.reporters[which])

    @precondition(lambda self: self.in_transit)
    @rule(pick=any_of, fate=st.sampled_from(["arrives", "is repeated", "is lost"]))
    def transport(self, pick, fate):
        scheduler, message = choose(self.in_transit, pick)
        if fate != "is repeated":
            self.in_transit.remove((scheduler, message))
        if fate != "is lost":
            scheduler.receive(message)
            for cast, _, heard_by in self.owed.values():
                if cast is message:
                    heard_by.add(scheduler)

    @rule(seconds=st.sampled_from([1, 8, 40]))
    def wait(self, seconds):
        self.world.wait(seconds)

    @invariant()
    def no_volume_counts_twice_and_no_total_is_negative(self):
        for scheduler, pool in itertools.product(self.schedulers, POOLS):
            if isinstance(standing := scheduler.standing(pool), Standing):
                ceiling = sum(self.ceilings[pool].values())
                assert 0 <= standing.pending_bytes <= standing.usage.committed_bytes <= ceiling

    @invariant()
    def every_placement_that_a_scheduler_has_heard_of_is_charged_or_counted(self):
        for scheduler, pool in itertools.product(self.schedulers, POOLS):
            floor = sum(
                cast.placement.to_bytes - cast.placement.from_bytes
                for cast, placed_at, heard_by in self.owed.values()
                if scheduler in heard_by
                and cast.placement.location.pool == pool
                and self.world.now - placed_at < Settings.pending_timeout
            )
            standing = scheduler.standing(pool)
            assert getattr(standing, "last", standing).usage.committed_bytes >= floor

    def teardown(self):
        """At rest, every scheduler's number is Ceph's."""
        for scheduler, message in self.in_transit:
            scheduler.receive(message)
        for _ in range(7):
            self.world.wait(50)
            self.introduce(self.reporters[0])
        for scheduler, pool in itertools.product(self.schedulers, POOLS):
            assert scheduler.total(pool) == self.world.total(pool)


def choose(items, pick):
    return items[pick % len(items)]


TestCloud = Cloud.TestCase
# Shrinking a failure takes minutes; add Phase.shrink to study one.
TestCloud.settings = settings(max_examples=200, phases=[Phase.generate], stateful_step_count=60)
