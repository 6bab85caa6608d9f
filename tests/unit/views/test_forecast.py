"""`forecast`, on described clusters and simulated histories."""

import csv
import io
import json
import statistics
import uuid
import weakref
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from capacity_reporter import api
from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.description import Description
from capacity_reporter.views.forecast.trend import Pace, Point, trend_of
from tests.support.histories import GIB, cluster, daily, earlier
from tools.generated_crush import TAKEN_AT, TIB, PoolOn, survey_on
from tools.generated_histories import KINDS, score, simulated
from tools.generated_maps import FSID


def with_volumes(survey, *volumes):
    """Each is a project, a size and what is written in GiB, and an age in days."""
    descriptions, records = {}, []
    for number, (project, size, written, age) in enumerate(volumes):
        id_ = str(uuid.UUID(int=number))
        records.append(Volume(id_, id_, project, size * GIB, "in-use", "h@p"))
        image = ImageRecord(FSID, 1, "", id_, f"volume-{id_}", size * GIB, 1, Place.LISTED)
        born = round((TAKEN_AT - timedelta(days=age)).timestamp())
        descriptions[image] = Description(size * GIB, written and written * GIB, created_at=born)
    return replace(
        survey, images=tuple(descriptions), descriptions=descriptions, volumes=tuple(records)
    )


def days_until(day):
    return (day - TAKEN_AT.date()).days


@pytest.mark.parametrize("kind", KINDS)
def test_on_simulated_histories_it_beats_a_week_s_line_and_its_range_holds(kind):
    scores = [score(simulated(kind, seed)) for seed in range(100)]
    assert statistics.fmean(each.our_error < each.their_error for each in scores) > 0.5
    assert statistics.fmean(each.is_held for each in scores) >= 0.8
    if kind == "steady":
        assert statistics.fmean(each.width <= 1 / 3 for each in scores) >= 0.8


@pytest.mark.parametrize(
    ("sizes", "rate", "left_out"),
    [
        ([100, 102, 104, 50, 52, 54], 2, 54),
        ([100, 102, 104, 80, 50, 52, 54], 2, 54),
        ([100, 102, 50], 2, 52),
        # It comes back, it comes again and again, or nothing else is known.
        ([100, 102, 50, 106, 108], 2, None),
        ([100, 110, 120, 103, 113, 123, 106], 1, None),
        ([100, 50], -50, None),
    ],
)
def test_only_one_large_delete_is_left_out(sizes, rate, left_out):
    trend = trend_of([Point(day, size) for day, size in enumerate(sizes, 1 - len(sizes))])
    assert (trend.likely.rate, trend.left_out and trend.left_out.size_bytes) == (rate, left_out)


def test_two_captures_give_a_wide_range():
    trend = trend_of([Point(-10, 0), Point(0, 10)])
    days = [curve.days_until(100) for curve in (trend.fastest, trend.likely, trend.slowest)]
    assert (trend.pace, days) == (Pace.ROUGH, [50, 100, 200])


def test_the_dates_are_those_at_which_what_if_finds_the_limits():
    survey = cluster()
    [row] = api.forecast(daily(survey)).disks
    assert row.nearfull_earliest < row.nearfull_date < row.nearfull_latest
    [worst] = api.what_if(survey)
    assert row.worst_loss == worst.worst_backfilled_loss
    for day, without, limit in (
        (row.nearfull_date, (), 0.85),
        (row.unrecoverable_date, (row.worst_loss,), 0.9),
    ):
        before, after = (
            api.what_if(survey, api.Changes(without, write={"p": days * 20 * GIB}))[0].after
            for days in (days_until(day) - 1, days_until(day))
        )
        assert before.fullest_osd_use < limit <= after.fullest_osd_use


def test_new_disks_do_not_bend_the_line():
    small, large = cluster(0.5, hosts=4), cluster(0.4, hosts=5)
    history = daily(small)[:6] + daily(large)[6:]
    assert (
        api.forecast(history).disks[0].nearfull_date
        == api.forecast(daily(large)).disks[0].nearfull_date
    )


@pytest.mark.parametrize("hosts", [3, 5])
def test_the_hosts_to_add_are_the_fewest_with_which_what_if_is_content(hosts):
    survey = cluster(hosts=hosts)
    [row] = api.forecast([survey], growth_bytes=TIB // 2).disks
    assert row.written_by_then_bytes == {"p": pytest.approx(6 * TIB)}

    def is_enough(added):
        def after(*without):
            changes = api.Changes(without, added, write=row.written_by_then_bytes)
            return api.what_if(survey, changes)[0].after

        losses = (row.worst_loss, f"host{hosts - 1}")
        return after().fullest_osd_use < 0.85 and all(after(name).recoverable for name in losses)

    assert len(row.hosts_like) == row.hosts_to_add >= row.hosts_to_add_if_balanced > 0
    assert is_enough(row.hosts_like)
    assert not is_enough(row.hosts_like[:-1])
    assert api.forecast([survey], growth_bytes=GIB, months=1).disks[0].hosts_to_add == 0


def test_new_hosts_go_to_the_racks_in_turn():
    survey = survey_on([[[4] * 2] * 2] * 3, PoolOn(steps="chooseleaf firstn 0 type rack", fill=0.3))
    [row] = api.forecast([survey], growth_bytes=TIB // 2).disks
    assert sorted(row.hosts_like[:3]) == ["host1", "host3", "host5"]


def test_a_quota_has_its_own_date():
    survey = cluster(quota_max_bytes=8 * TIB)
    [quota] = api.forecast(daily(survey)).quotas
    left = 0.85 * 8 * TIB - 0.4 * 40 * TIB / 3
    assert days_until(quota.nearfull_date) == pytest.approx(left / (20 * GIB), abs=1)


@pytest.mark.parametrize("today", [0.0, 0.3])
def test_at_the_safe_ratio_the_worst_loss_fills_an_osd_to_the_nearfull_ratio(today):
    [row] = api.forecast([cluster(today)], fill=0.5).disks
    working = row.safe_ratio_working
    assert row.safe_ratio == pytest.approx(working.data_bytes / 0.5 / working.capacity_bytes)
    then = cluster(3 * working.data_bytes / (40 * TIB))
    assert api.pools(then)[0].virtual_usage_ratio == pytest.approx(row.safe_ratio)
    assert api.what_if(then)[0].after_backfilled.fullest_osd_use == pytest.approx(0.85)


def test_the_fill_is_that_of_the_old_images_that_can_be_measured():
    old = [("a", 100, 25, 91)] * 10
    survey = with_volumes(cluster(), *old, ("a", 100, None, 200), ("b", 500, 500, 89))
    working = api.forecast([survey]).disks[0].safe_ratio_working
    assert (working.fill, working.old_image_count) == (0.25, 10)
    [row] = api.forecast([with_volumes(cluster(), *old[1:])]).disks
    assert row.safe_ratio is None
    assert "give --fill" in row.why_no_safe_ratio


def test_it_names_the_projects_that_grew_and_tries_the_largest():
    before = with_volumes(
        earlier(cluster(), 30, TIB), ("big", 3000, 900, 99), ("busy", 500, 10, 99)
    )
    now = with_volumes(cluster(), ("big", 3000, 952, 99), ("busy", 500, 410, 99), ("new", 50, 0, 1))
    [row] = api.forecast([before, now]).disks
    grown = [(p.name, p.written_bytes / GIB, p.provisioned_bytes / GIB) for p in row.projects]
    assert grown == [("busy", 400, 0), ("big", 52, 0), ("new", 0, 50)]
    [filled] = api.what_if(now, api.Changes((row.worst_loss,), write={"p": 2 * TIB}))
    assert row.largest_project.name == "big"
    assert row.largest_project.fullest_osd_use_after_loss == filled.after.fullest_osd_use
    assert [p.name for p in api.forecast([now]).disks[0].projects] == ["new"]


def test_captures_out_of_order_are_sorted(command, saved):
    history = daily(cluster())
    directory = saved(history[::-1])
    told = json.loads(command("forecast", "--from", directory, "-f", "json")[0])
    assert told == json.loads(msgspec.json.encode(api.forecast(history)))
    files = sorted(directory.iterdir())
    assert json.loads(command("forecast", "--from", *files, "-f", "json")[0]) == told
    assert told["disks"][0]["growth_bytes_a_month"] == pytest.approx(20 * GIB * 365.25 / 12)


def test_captures_of_different_clusters_are_kept_apart():
    other = [earlier(cluster(0.2), day, day * GIB, fsid="other") for day in (7, 3)]
    rows = {row.fsid: row for row in api.forecast([*other, *daily(cluster())]).disks}
    assert rows[FSID] == api.forecast(daily(cluster())).disks[0]
    assert rows["other"].growth_bytes_a_month == pytest.approx(GIB * 365.25 / 12)


@pytest.mark.parametrize(
    ("days", "a_day", "why"),
    [
        ([0], GIB, "there is only one capture"),
        ([0.4, 0.1, 0], GIB, "the captures are all of one day"),
        ([2, 1, 0], 0, "the data is not growing"),
        ([2, 1, 0], 2**20, "that takes over ten years"),
    ],
)
def test_where_there_is_no_date_it_says_why(command, saved, days, a_day, why):
    directory = saved(earlier(cluster(), day, day * a_day) for day in days)
    [row] = json.loads(command("forecast", "--from", directory, "-f", "json")[0])["disks"]
    assert (row["nearfull_date"], row["why_no_date"]) == (None, why)
    table = command("forecast", "--from", directory)[0]
    assert f"There is no date, as {why}." in table
    assert ("or --growth with" in table) == (max(days) < 1)


def test_the_table_shows_the_working_and_the_setting(command, saved):
    directory = saved(daily(cluster(quota_max_bytes=8 * TIB)))
    table = command("forecast", "--from", directory, "--fill", "50%")[0]
    for words in (
        "an estimate",
        "If they are 50% written",
        "enable VirtualUsageFilter",
        "Quota of",
    ):
        assert words in table
    rows = csv.DictReader(io.StringIO(command("forecast", "--from", directory, "-f", "csv")[0]))
    assert [(row["kind"], row["name"]) for row in rows] == [("disks", "default"), ("quota", "p")]


def test_a_bad_file_is_passed_over_in_a_directory_and_refused_by_name(command, saved, tmp_path):
    (bad := saved(daily(cluster(), 2)) / "bad.json.gz").write_text("text")
    out, err = command("forecast", "--from", bad.parent, status=1)
    assert "Nearly full on" in out
    assert "going on without one file" in err
    assert "is not a capture" in command("forecast", "--from", bad, status=2)[1]
    assert "has no file named *.gz" in command("forecast", "--from", tmp_path, status=2)[1]


@pytest.mark.parametrize("fill", ["101", "0", "nan", "101%"])
def test_a_fill_is_a_part(command, capsys, fill):
    with pytest.raises(SystemExit):
        command("forecast", "--fill", fill)
    assert "as in 60% or 0.6" in capsys.readouterr().err


def test_the_api_holds_one_survey_at_a_time_and_answers_as_the_command(command, tmp_path):
    example = api.load("examples/old-cloud.json.gz")
    for days in (3, 0, 9, 6):
        taken_at, images = example.taken_at - timedelta(days), example.images[days:]
        then = replace(example, taken_at=taken_at, images=images, second_look=None)
        api.save(then, tmp_path / f"{days}.json.gz")
    held = weakref.WeakSet()

    def load(days):
        assert not held
        held.add(survey := api.load(tmp_path / f"{days}.json.gz"))
        return survey

    found = api.forecast(map(load, (3, 0, 9, 6)))
    assert any(row.projects and row.projects_are_compared for row in found.disks)
    out, _ = command("forecast", "--from", tmp_path, "-f", "json")
    assert json.loads(msgspec.json.encode(found)) == json.loads(out)
