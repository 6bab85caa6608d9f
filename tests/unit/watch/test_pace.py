"""Pacing, on a clock that only the test moves."""

import pytest

from capacity_reporter.watch import pace
from capacity_reporter.watch.job import call_directly


class Clock:
    now = cpu = 0.0

    def monotonic(self):
        return self.now

    def thread_time(self):
        return self.cpu

    def sleep(self, seconds):
        self.now += seconds

    def work(self, seconds):
        self.now += seconds
        self.cpu += seconds
        return "done"


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pace, "time", Clock())
    return pace.time


def test_steps_keep_to_their_share_of_a_core(clock):
    paced = pace.Paced(call_directly, core_share=0.1)
    assert [paced(lambda: clock.work(0.03)) for _ in range(10)] == ["done"] * 10
    assert paced(clock.monotonic) == pytest.approx(3)


def test_waiting_for_ceph_costs_no_rest(clock):
    paced = pace.Paced(call_directly, core_share=0.1)
    paced(lambda: clock.sleep(10))
    assert paced(clock.monotonic) == 10


def test_idle_time_is_not_saved_up_for_a_burst(clock):
    paced = pace.Paced(call_directly, core_share=0.25)
    clock.sleep(1000)
    paced(lambda: clock.work(1))
    assert paced(clock.monotonic) == 1004
