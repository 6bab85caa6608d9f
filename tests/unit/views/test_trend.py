"""The dates of `forecast`: how they hold, and that no one capture decides them."""

import json
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from capacity_reporter import api
from capacity_reporter.model.topology import Topology
from capacity_reporter.survey.value import utc_now
from capacity_reporter.views.forecast.cleaning import Point
from capacity_reporter.views.forecast.trend import Pace, trend_of
from tests.support.histories import GIB
from tools.generated_crush import TAKEN_AT
from tools.generated_histories import KINDS, Past, by_forecast, score, simulated
from tools.generated_maps import FSID, Disk, PoolPlan, layout_of


@pytest.mark.parametrize("days", [60, pytest.param(180, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_disks_seldom_fill_before_the_earliest_date_which_is_still_of_use(kind, days):
    found = score([simulated(kind, seed, days) for seed in range(60)], by_forecast)
    assert (found.too_late <= 0.1, found.earliest >= 0.4) == (True, True), found
    assert found.error < (0.35 if kind in ("speeding up", "seasonal") else 0.08)


def test_growth_by_five_percent_a_month_is_not_taken_for_a_line():
    def size(day):
        return 2**40 * 1.05 ** (day / 30.44)

    past = Past({day: (size(day), size(365) / 0.85) for day in range(-50, 1)}, 365)
    likely, earliest = by_forecast(past)
    assert 200 < earliest < 365 < likely < 400


def test_a_long_straight_line_rules_compounding_out():
    trend = trend_of([Point(day, 400 + day) for day in range(-365, 1)])
    assert trend.fastest.grown(730) == pytest.approx(2 * trend.fastest.grown(365), rel=0.01)


def test_a_history_whose_forecasts_were_off_gets_an_earlier_date():
    def earliest(size_on):
        trend = trend_of([Point(day, size_on(day)) for day in range(-360, 1)])
        return trend.pace, trend.fastest.days_until(300)

    steady, lumpy = earliest(lambda d: 1000 + d), earliest(lambda d: 1000 + (d + 60) // 120 * 120)
    assert (steady[0], lumpy[0], lumpy[1] < 0.8 * steady[1]) == (Pace.STEADY, Pace.UNEVEN, True)


@pytest.mark.parametrize(
    ("sizes", "rate", "deleted"),
    [
        ([100, 102, 104, 50, 52, 54], 2, 54),
        ([100, 102, 104, 80, 50, 52, 54], 2, 54),
        ([100, 102, 50], 2, 52),
        # It comes back, it comes again and again, or nothing else is known.
        ([100, 102, 50, 106, 108], 2, None),
        ([100, 110, 120, 103, 113, 123, 106], 1, None),
        ([100, 50], -50, None),
        # It was copied to another pool for days, and then deleted.
        ([*range(100, 120, 2), 140, 160, 180, 120, *range(122, 140, 2)], 2, None),
    ],
)
def test_only_one_large_delete_is_left_out(sizes, rate, deleted):
    trend = trend_of([Point(day, size) for day, size in enumerate(sizes, 1 - len(sizes))])
    assert (trend.likely.rate, trend.deleted_bytes) == (rate, deleted)


def test_two_captures_give_a_wide_range():
    trend = trend_of([Point(-10, 1000), Point(0, 1010)])
    days = [curve.days_until(100) for curve in (trend.fastest, trend.likely, trend.slowest)]
    assert (trend.pace, days) == (
        Pace.ROUGH,
        [pytest.approx(50, abs=2), 100, pytest.approx(190, abs=10)],
    )


def noisy(seed, purge_on=None, last_day=TAKEN_AT):
    draw, size, captures = random.Random(seed), 6000 * GIB, {}
    for day in range(-119, 1):
        size += 18 * GIB * draw.gauss(1, 0.4) - 600 * GIB * (day == purge_on)
        captures[day] = size, 20_000 * GIB
    return [
        replace(each, taken_at=each.taken_at + (last_day - TAKEN_AT))
        for each in Past(captures, 0).surveys()
    ]


def with_pools(survey, change):
    report = survey.reports[FSID]
    layout = replace(report.layout, pools=tuple(map(change, report.layout.pools)))
    return replace(survey, reports={FSID: replace(report, layout=layout)})


def lacking(survey):
    return with_pools(survey, lambda pool: replace(pool, stored_bytes=pool.stored_bytes * 3 // 4))


def redated(days):
    return lambda survey: replace(survey, taken_at=survey.taken_at + timedelta(days))


@pytest.mark.parametrize("last_day", [utc_now(), TAKEN_AT - timedelta(500)], ids=["now", "old"])
@pytest.mark.parametrize(
    ("at", "spoil"),
    [
        *((at, redated(days)) for at in (0, 60, 119) for days in (365, -200)),
        *((at, lacking) for at in (0, 1, 60, 78, 79, 80, 81, 118)),
    ],
)
def test_one_odd_capture_is_left_out_and_named(at, spoil, last_day):
    history = noisy(at, purge_on=-40, last_day=last_day)
    [clean] = api.forecast(history).disks
    history[at] = spoil(history[at])
    found = api.forecast(history)
    assert found.disks[0].growth_bytes_a_month == pytest.approx(clean.growth_bytes_a_month, 0.1)
    assert abs((found.disks[0].nearfull_date - clean.nearfull_date).days) < 30
    assert [each.taken_at for each in found.left_out] == [
        history[at].taken_at.replace(microsecond=0)
    ]
    assert f"{history[at].taken_at:%Y-%m-%d}" in found.notes[0]


def test_a_capture_of_an_outage_is_left_out_and_the_future_is_not_the_newest(command, saved):
    history = noisy(1)[-20:]
    report = history[10].reports[FSID]
    layout = replace(report.layout, problems=("Ceph knows no size yet for osd.1",))
    history[10] = replace(history[10], reports={FSID: replace(report, layout=layout)})
    history[5] = redated(3000)(history[5])
    directory = saved(
        replace(each, topologies={FSID: Topology({}, {}, {}, 0.95)}) for each in history
    )
    told = json.loads(command("forecast", "--from", directory, "-f", "json", status=1)[0])
    whys = [each["why"] for each in told["left_out"]]
    assert whys == ["it was taken during an outage", "it is dated in the future"]
    assert f"{TAKEN_AT:%Y-%m-%d}" in command("scan", "--from", directory, status=1)[1]


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_data_that_goes_to_another_pool_on_the_same_disks_is_not_growth(is_made_anew):
    plans = [PoolPlan("two", {"all": 2}), PoolPlan("three", {"all": 3})]
    layout = layout_of([Disk(20_000 * GIB, {"all": 1})] * 3, plans)

    def on(survey, moved):
        total = survey.reports[FSID].layout.pools[0].stored_bytes
        sizes = round(total * (1 - moved)), round(total * moved)
        pools = tuple(
            replace(pool, stored_bytes=size, raw_used_bytes=round(size * pool.overhead))
            for pool, size in zip(layout.pools, sizes, strict=True)
            if size or not is_made_anew
        )
        report = replace(survey.reports[FSID], layout=replace(layout, pools=pools))
        return replace(survey, reports={FSID: report})

    parts = [min(1, max(0, (day - 10) / (1 if is_made_anew else 5))) for day in range(120)]
    [row] = api.forecast(map(on, noisy(1), parts)).disks
    assert row.growth_bytes_a_month == pytest.approx(18 * GIB * 30.44, rel=0.1)


def test_the_track_record_is_what_it_said_three_months_ago():
    history = noisy(2)
    [row], [then] = api.forecast(history).disks, api.forecast(history[:30]).disks
    said = row.track_record
    assert (said.said_on, then.track_record) == (then.counted_at.date(), None)
    foretold = then.used_bytes + then.growth_bytes_a_month * 90 / 30.4375
    assert said.likely_bytes == pytest.approx(foretold)
    assert said.likely_bytes == pytest.approx(row.used_bytes, rel=0.05)
    assert row.used_bytes < said.at_most_bytes
