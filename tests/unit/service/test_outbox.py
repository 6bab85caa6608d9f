"""A storm of changes, from the reporter's logs through small messages into the ledger."""

import json

from capacity_reporter.model import report
from capacity_reporter.service.outbox import MAX_CHANGES_PER_MESSAGE, Outbox
from tests.support.scheduling import GIB, POOLS, Reporter, Scheduler, World, volume_id


class Storm:
    def __init__(self):
        self.world, self.outbox = World(), Outbox()
        self.reporter, self.scheduler = Reporter(self.world), Scheduler(self.world)
        self.publish()

    def publish(self, lost=False):
        self.world.wait(1)
        sent = []
        for part in self.outbox.parts(self.reporter.report().report):
            sent.append(self.reporter.message(report=part))
            if not lost:
                self.scheduler.receive(sent[-1])
        return sent

    def create(self, pool, numbers):
        self.world.images[pool] |= {volume_id(number): GIB for number in numbers}


def changes_in(message):
    return sum(len(count.changes) for count in message.report.counts.values())


def test_no_message_is_large_and_no_placement_goes_uncharged_or_counts_twice():
    storm = Storm()
    for number, pool in enumerate(POOLS):
        storm.scheduler.place(number, pool, GIB)
        storm.scheduler.place(10 + number, pool, 7 * GIB)
    messages = []
    for first in (1000, 5000):
        for number, pool in enumerate(POOLS):
            storm.create(pool, [number, *range(first + 1000 * number, first + 1000 * number + 900)])
        messages += [message for _ in range(2) for message in storm.publish()]
        for pool in POOLS:
            assert storm.scheduler.total(pool) == storm.world.total(pool) + 7 * GIB
    assert [len(message.report.counts) for message in messages] == [1, 1, 1, 3] * 2
    assert max(map(changes_in, messages)) == MAX_CHANGES_PER_MESSAGE
    assert max(len(json.dumps(report.encode(message))) for message in messages) < 130_000


def test_after_a_lost_report_nothing_counts_twice():
    storm = Storm()
    storm.scheduler.place(0, "a", GIB)
    for number, pool in enumerate(POOLS):
        storm.create(pool, range(1000 * number, 1000 * number + 900))
    storm.publish(lost=True)
    storm.publish()
    assert storm.scheduler.total("a") == storm.world.total("a")


def test_a_quiet_cluster_s_report_is_sent_whole():
    storm = Storm()
    storm.create("a", range(50))
    assert [changes_in(message) for _ in range(2) for message in storm.publish()] == [50, 50]


def test_changes_of_a_cast_that_failed_are_sent_again():
    storm = Storm()
    for number, pool in enumerate(POOLS):
        storm.create(pool, range(1000 * number, 1000 * number + 900))
    storm.world.wait(1)
    next(storm.outbox.parts(storm.reporter.report().report))
    assert [changes_in(message) for message in storm.publish()] == [900] * 3


def test_parts_that_overtake_one_another_are_all_taken():
    storm = Storm()
    storm.scheduler.place(9999, "a", 500 * GIB)
    for number, pool in enumerate(POOLS):
        storm.create(pool, range(1000 * number, 1000 * number + 900))
    for message in reversed(storm.publish(lost=True)):
        storm.scheduler.receive(message)
    storm.publish()
    assert storm.scheduler.total("a") == 1400 * GIB
