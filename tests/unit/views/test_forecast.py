"""`forecast`, on described clusters and simulated histories."""

import csv
import io
import json
import random
import statistics
import uuid
import weakref
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from capacity_reporter import api
from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import ProjectQuota, Volume
from capacity_reporter.model.description import Description
from capacity_reporter.views.forecast.image_sums import image_sums
from capacity_reporter.views.forecast.ratio import fill_of_old_images
from tests.support.histories import GIB, cluster, daily, earlier
from tests.support.plans import on_racks
from tools.generated_crush import TAKEN_AT, TIB, PoolOn, survey_on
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


@pytest.mark.parametrize(
    ("hosts", "growth", "new_hosts"), [(5, 2, False), (5, 8, True), (3, 2, True)]
)
def test_the_purchase_is_of_disks_and_what_if_finds_what_it_says(hosts, growth, new_hosts):
    survey = cluster(hosts=hosts)
    [row] = api.forecast([survey], growth_bytes=growth * TIB // 6).disks
    [order], bought = row.purchase.disks, row.purchase
    assert (order.size_bytes, bool(bought.new_host_count)) == (4 * TIB, new_hosts)
    assert order.count == (2 * bought.new_host_count or sum(bought.by_host.values()))
    changes = api.Changes(
        (bought.worst_loss.split()[-1],), bought.add_like, write=row.written_by_then_bytes
    )
    after = api.what_if(survey, changes)[0].after
    assert after.fullest_osd_use == pytest.approx(bought.fullest_osd_use_after_loss)
    assert after.fullest_osd_use < 0.9


def test_it_buys_no_hdds_for_a_lack_of_ssds():
    ssds, hdds = api.forecast([api.load("examples/old-cloud.json.gz")]).disks
    assert ([(d.count, d.device_class) for d in ssds.purchase.disks], hdds.purchase) == (
        [(2, "ssd")],
        None,
    )


def test_the_purchase_follows_the_earliest_date():
    [row] = api.forecast(daily(cluster(), days=60, a_day=5 * GIB)).disks
    assert row.written_by_then_bytes["p"] > 1.5 * 12 * row.growth_bytes_a_month


def test_the_true_safe_ratio_is_seldom_below_the_low_end():
    draw, survey = random.Random(1), cluster()
    disks = [
        (size := round(draw.lognormvariate(4, 1.2)) + 1, round(size * draw.random()))
        for _ in range(900)
    ]
    truth = sum(written for _, written in disks) / sum(size for size, _ in disks)
    ranges = []
    for _ in range(200):
        sample = with_volumes(survey, *(("a", *disk, 100) for disk in draw.sample(disks, 10)))
        ranges.append(fill_of_old_images(image_sums(sample, FSID), [1]).range)
    assert statistics.fmean(most < truth for _, most in ranges) <= 0.1
    assert statistics.median(most / truth for _, most in ranges) < 1.6
    [row] = api.forecast([sample]).disks
    fill = row.safe_ratio_working.fill
    assert row.safe_ratio_low == pytest.approx(row.safe_ratio * fill / ranges[-1][1])
    assert row.safe_ratio_low < row.safe_ratio < row.safe_ratio_high


def test_the_unspent_quotas_are_those_of_the_types_that_can_reach_the_disks(command, tmp_path):
    cloud = on_racks(1)
    cloud.extra_specs = {name: {"volume_backend_name": name} for name in "ab"}
    cloud.add("a", 100, project_id="typed")
    left = {"gigabytes": 500, "gigabytes_a": 20}
    cloud.parts["quotas"] = {
        "typed": ProjectQuota({"gigabytes": 600, "gigabytes_a": 120}, left),
        "barred": ProjectQuota({"gigabytes": 7, "volumes_a": 0}, {"gigabytes": 7, "volumes_a": 0}),
        "over": ProjectQuota({"gigabytes": 1}, {"gigabytes": -9}),
        "free": ProjectQuota({}, {}),
    }
    rows = {row.name: row for row in api.forecast([cloud.survey()], fill=0.5).disks}
    told = [rows[name].promised_by_quotas for name in ("rack0", "rack1", "rack2")]
    assert [each and (each.unspent_bytes // GIB, each.unlimited_projects) for each in told] == [
        (20, ("free",)),
        (507, ("free",)),
        None,
    ]
    assert told[0].room_bytes == pytest.approx(
        2 * rows["rack0"].safe_ratio_working.data_bytes - 100 * GIB, rel=0.01
    )
    typed = api.projects(cloud.survey())[0]
    assert (typed.quota_bytes, typed.unspent_quota_bytes) == (600 * GIB, 500 * GIB)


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
