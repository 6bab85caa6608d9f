"""When the monitor lists OpenStack again."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

from capacity_reporter.monitor import records
from tests.support.surveys import Cloud


def minutes_between_listings(monkeypatch, is_down):
    """With a survey every five minutes for four hours."""
    whole = Cloud().survey()
    partial = replace(whole, backends=None, problems=("the scheduler does not answer",))
    known = records.Records(SimpleNamespace(access=SimpleNamespace(has_login=True)))
    listed = []
    for minute in range(0, 241, 5):
        monkeypatch.setattr(records.time, "monotonic", lambda minute=minute: 60 * minute)
        if known.parts_due:
            known.take_listing(partial if is_down(minute) else whole)
            listed.append(minute)
            assert bool(known.fault) == is_down(minute)
    return [later - earlier for earlier, later in itertools.pairwise(listed)]


def test_a_part_that_failed_is_read_at_the_next_survey(monkeypatch):
    gaps = minutes_between_listings(monkeypatch, lambda minute: minute in (0, 125))
    assert gaps == [5, 60, 60, 5, 60]


def test_a_fault_that_lasts_is_tried_ever_less_often(monkeypatch):
    assert minutes_between_listings(monkeypatch, lambda _: True) == [5, 5, 10, 20, 35, 60, 60]
