"""`what-if` on described clusters, whose groups `crushtool` places."""

import csv
import io
import json
import logging
import os
from dataclasses import asdict, replace

import pytest

from capacity_reporter import api
from capacity_reporter.model.mapping import RuleStep
from capacity_reporter.reading.crushtool import crushtool
from capacity_reporter.views.losses import worst
from capacity_reporter.views.losses.aftermath import Outcome, PoolEffect
from capacity_reporter.views.losses.study import Study
from capacity_reporter.views.losses.what_if import Studies, what_if_of
from tools.generated_crush import CHUNKS_BY_HOST, TIB, PoolOn, survey_on
from tools.generated_maps import FSID

COUNTS = ("lost_pgs", "inactive_pgs", "undersized_pgs")
SIX_HOSTS = [[[4] * 6] * 6]
TWO_STEPS = PoolOn(
    steps="choose indep 3 type host; choose indep 2 type osd",
    size=6,
    min_size=4,
    data_chunks=4,
    pg_num=2048,
)
CHUNKS = PoolOn(steps=CHUNKS_BY_HOST, size=6, min_size=5, data_chunks=4)


@pytest.fixture
def what_if(tmp_path, command):
    def run(survey, *flags, form="json", status=0):
        api.save(survey, tmp_path / "capture")
        out, err = command(
            "what-if", "--from", tmp_path / "capture", "-f", form, *flags, status=status
        )
        return err if status else json.loads(out)["pools"][0] if form == "json" else out

    yield run
    # The command turns it off for the whole process.
    logging.disable(logging.NOTSET)


@pytest.fixture
def hide_crushtool(monkeypatch):
    return lambda: monkeypatch.setenv("PATH", "")


@pytest.fixture(params=["crushtool", "estimate"])
def either_way(request, what_if, hide_crushtool):
    """The `after` of one answer, with crushtool and without it."""

    def after(survey, *flags):
        if request.param == "estimate":
            hide_crushtool()
        found = what_if(survey, *flags)["after"]
        assert found["remapped_by"] == request.param
        return found

    return after


def up_sets(survey):
    return survey.mappings[FSID].pools[1].up


def with_groups(survey, **changes):
    mapping = survey.mappings[FSID]
    pools = {**mapping.pools, 1: replace(mapping.pools[1], **changes)}
    return replace(survey, mappings={FSID: replace(mapping, pools=pools)})


def test_a_rule_by_host_loses_data_with_one_of_three_racks(either_way):
    survey = survey_on([[[4] * 2] * 4] * 3, PoolOn(fill=0.3))
    after = either_way(survey, "--without", "rack0")
    assert (after["outcome"], after["recoverable"]) == ("data_lost", False)
    assert after["lost_pgs"] == sum(max(up) < 8 for up in up_sets(survey)) > 0
    assert after["inactive_pgs"] == sum(sorted(up)[1] < 8 for up in up_sets(survey))


@pytest.mark.parametrize("flags", [["--without", "host0"], []])
def test_ten_and_two_chunks_by_osd_lose_data_with_a_host(either_way, flags):
    pool = PoolOn(steps="choose indep 0 type osd", size=12, min_size=11, data_chunks=10, fill=0.3)
    after = either_way(survey_on(SIX_HOSTS, pool), *flags)
    assert (after["outcome"], after["recoverable"]) == ("data_lost", False)
    assert 0 < after["lost_pgs"] < after["inactive_pgs"] <= 256


def test_three_copies_stop_io_without_two_hosts(either_way):
    survey = survey_on(SIX_HOSTS, PoolOn(fill=0.2))
    after = either_way(survey, "--without", "host0", "--without", "host1")
    assert (after["outcome"], after["lost_pgs"]) == ("io_stops", 0)
    assert after["inactive_pgs"] == sum(sorted(up)[1] < 12 for up in up_sets(survey)) > 0


def test_two_steps_leave_half_of_the_groups_short_while_a_host_is_out(what_if):
    survey = survey_on(SIX_HOSTS, TWO_STEPS)
    after = what_if(survey, "--without", "host0")["after"]
    assert (after["outcome"], after["recoverable"]) == ("stays_short", False)
    assert after["undersized_pgs"] == pytest.approx(1024, rel=0.05)
    assert after["fullest_osd_use_if_balanced"] == pytest.approx(0.72)
    assert "removed from CRUSH" in what_if(survey, "--without", "host0", form="table")


def test_two_steps_leave_the_data_of_two_osds_to_their_own_host(either_way):
    after = either_way(survey_on(SIX_HOSTS, TWO_STEPS), "--without=osd.0", "--without=osd.1")
    assert (after["outcome"], after["recoverable"]) == ("too_full", False)
    assert after["fullest_osd"] in (2, 3, 4, 5)
    # Six OSDs' data on four is 90%, and chance adds to that.
    assert 0.9 <= after["fullest_osd_use"] <= 0.95
    assert after["fullest_osd_use_if_balanced"] == pytest.approx(0.64, abs=0.01)


@pytest.mark.parametrize("has_crushtool", [True, False])
def test_on_three_hosts_the_default_shows_that_one_osd_overfills_its_host(
    what_if, hide_crushtool, has_crushtool
):
    survey = survey_on([[[4] * 2] * 3], PoolOn(pg_num=64))
    if not has_crushtool:
        hide_crushtool()
    row = what_if(survey)
    assert (row["worst_loss_type"], row["after"]["outcome"]) == ("host", "stays_short")
    assert [row["after"][key] for key in COUNTS] == [0, 0, 64]
    backfilled = row["after_backfilled"]
    assert (row["worst_backfilled_loss_type"], backfilled["outcome"]) == ("osd", "too_full")
    assert backfilled["fullest_osd_use"] >= 1.2 - 1e-9
    assert "Ceph stops backfill at 90%" in what_if(survey, form="table")


@pytest.mark.parametrize("has_groups", [True, False])
@pytest.mark.parametrize("lost", ["rack0", "rack1", "host0", "osd.0"])
def test_no_loss_is_shown_as_a_gain(what_if, lost, has_groups):
    sites = PoolOn(
        steps="choose firstn 2 type rack; chooseleaf firstn 2 type host",
        size=4,
        pg_num=32,
        fill=0.2,
    )
    survey = survey_on([[[4] * 2] * 3, [[4] * 4] * 3], sites)
    row = what_if(survey if has_groups else replace(survey, mappings=None), "--without", lost)
    before, after = row["before"], row["after"]
    assert after["available_bytes"] <= before["available_bytes"] > 0
    assert after["room_bytes"] <= before["room_bytes"]
    assert after["virtual_usage_ratio"] >= before["virtual_usage_ratio"]


@pytest.mark.parametrize("pool", [PoolOn(), CHUNKS, replace(TWO_STEPS, pg_num=256)])
def test_the_figures_after_a_loss_are_those_of_the_cluster_with_the_osds_out(what_if, pool):
    racks, pool = [[[4] * 4] * 8], replace(pool, fill=0.4)
    after = what_if(survey_on(racks, pool), "--without=osd.1", "--without=osd.9")["after"]
    [later] = api.pools(survey_on(racks, pool, out={1, 9}))
    assert after["fullest_osd_use"] == pytest.approx(later.fullest_osd_use)
    assert after["storage_ratio"] == pytest.approx(later.storage_ratio, rel=1e-4)


def test_an_added_osd_gets_what_crush_would_give_it(what_if):
    after = what_if(survey_on([[[4, 4]] * 4], PoolOn()), "--add-osd", "osd.7")["after"]
    [later] = api.pools(survey_on([[[4, 4]] * 3 + [[4, 4, 4]]], PoolOn(fill=0.6 * 8 / 9)))
    assert after["fullest_osd_use"] == pytest.approx(later.fullest_osd_use)


def test_a_lost_host_takes_its_added_osd_with_it(either_way):
    survey = survey_on([[[4, 4]] * 4], PoolOn(fill=0.3))
    with_it = either_way(survey, "--without=host3", "--add-osd=osd.7")
    without_it = either_way(survey, "--without=host3")
    key = "fullest_osd_use_if_balanced"
    assert with_it[key] == pytest.approx(without_it[key])


def test_a_new_host_lets_three_copies_recover_from_the_loss_of_another(either_way):
    survey = survey_on([[[4] * 4] * 3], PoolOn(fill=0.3))
    after = either_way(survey, "--without", "host0", "--add-host", "host0")
    assert after["outcome"] in ("recovers", "unknown")
    assert after["fullest_osd_use_if_balanced"] == pytest.approx(0.3)
    assert after["fullest_osd_use"] == pytest.approx(0.35, abs=0.06)


def test_writing_fills_the_disks_and_the_quota(what_if):
    survey = survey_on([[[4]] * 3], PoolOn(fill=0.5))
    after = what_if(survey, "--write", "p=1T")["after"]
    assert (after["fullest_osd_use"], after["outcome"]) == (pytest.approx(0.75), "recovers")
    assert what_if(survey, "--write", "p=1.7T")["after"]["outcome"] == "too_full"
    assert what_if(survey, "--write", "p=1T", "--quota", "p=3T")["after"]["outcome"] == "too_full"


@pytest.mark.parametrize(
    ("flag", "line"),
    [
        ("--add-osd=7", "no OSD is named 7; give one from `ceph osd tree`, such as osd.7"),
        ("--add-osd=host0", "no OSD is named host0"),
        ("--add-host=osd.0", "no host is named osd.0"),
        ("--write=q=1T", "no pool is named q"),
    ],
)
def test_a_wrong_name_is_one_line(what_if, flag, line):
    assert line in what_if(survey_on(SIX_HOSTS, PoolOn()), flag, status=2)


def test_the_search_finds_what_trying_every_loss_finds():
    survey = survey_on([[[4, 8, 4], [8, 8], [4] * 5, [8, 4], [4, 4, 4], [8] * 3, [8, 8]]], CHUNKS)
    with crushtool() as tool:
        study = Study.of(survey, FSID, tool)
        found = worst.worst_losses(study)
        names = [*(f"osd.{n}" for n in range(20)), *(f"host{n}" for n in range(7))]
        fills = {n: max(study.data.use(study.after([n])).by_osd.values()) for n in names}
    assert (fills[found.backfilled[1][0].name], found.unchecked) == (max(fills.values()), 0)


def test_a_search_that_runs_out_of_time_says_how_much_it_left():
    with crushtool() as tool:
        found = worst.worst_losses(Study.of(survey_on(SIX_HOSTS, PoolOn()), FSID, tool), work=1)
    assert found.unchecked > 0
    assert not found.backfilled[1][1].is_estimate


def test_without_crushtool_it_says_so_and_what_to_install(what_if, hide_crushtool):
    survey = survey_on(SIX_HOSTS, PoolOn(fill=0.1))
    hide_crushtool()
    table = what_if(survey, form="table")
    assert "is an estimate, as crushtool is not on PATH; install the package ceph-base" in table
    assert "Ceph recovers, and the fullest OSD ends about" in table


def test_an_estimate_near_the_limit_is_unknown(what_if, hide_crushtool):
    survey = survey_on(SIX_HOSTS, PoolOn(fill=0.62, pg_num=2048))
    assert what_if(survey, "--without", "host0")["after"]["outcome"] == "recovers"
    hide_crushtool()
    after = what_if(survey, "--without", "host0")["after"]
    assert (after["outcome"], after["recoverable"]) == ("unknown", False)


def test_an_estimate_is_unknown_where_crush_may_give_up(what_if, hide_crushtool):
    survey = survey_on([[[1, 1], [30], [30], [30]]], PoolOn(fill=0.001))
    assert what_if(survey, "--without", "host1")["after"]["undersized_pgs"] > 0
    hide_crushtool()
    after = what_if(survey, "--without", "host1")["after"]
    assert (after["undersized_pgs"], after["outcome"]) == (None, "unknown")


@pytest.mark.parametrize("pool", [PoolOn(), CHUNKS, replace(TWO_STEPS, pg_num=256)])
def test_the_truth_is_within_the_estimate_s_margin(pool):
    survey = survey_on([[[4, 8, 4], [8, 8, 8], [4] * 5, [8] * 4] * 2], replace(pool, fill=0.45))
    with crushtool() as tool:
        study = Study.of(survey, FSID, tool)
        for name in ("host0", "host3", "osd.1", "osd.4", "osd.12"):
            both = study.estimate([name]), study.after([name])
            ours, real = (PoolEffect.of(1, after, study.data.use(after)) for after in both)
            assert ours.fullest.use == pytest.approx(real.fullest.use, abs=0.08)
            assert ours.fullest.at_most >= real.fullest.use - 1e-9
            assert ours.undersized.value in (None, real.undersized.value)
            assert ours.outcome is not Outcome.RECOVERS or real.outcome is Outcome.RECOVERS


def test_a_crushtool_that_disagrees_with_ceph_is_not_believed(what_if):
    survey = survey_on(SIX_HOSTS, PoolOn())
    survey = with_groups(survey, up=up_sets(survey)[::-1])
    assert what_if(survey, "--without", "host0")["after"]["remapped_by"] == "estimate"
    assert "elsewhere than Ceph has them" in what_if(survey, form="table")


def test_a_crushtool_that_fails_leaves_the_estimate(what_if, tmp_path, monkeypatch):
    survey = survey_on(SIX_HOSTS, PoolOn())
    (tmp_path / "crushtool").write_text("#!/bin/sh\necho 'no such library' >&2; exit 127\n")
    (tmp_path / "crushtool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert "an estimate, as crushtool failed (no such library)" in what_if(survey, form="table")


def test_a_crushtool_that_hangs_gets_a_time_that_fits_the_cluster(what_if, tmp_path, monkeypatch):
    survey = survey_on([[[4] * 3] * 3], PoolOn())
    (tmp_path / "crushtool").write_text("#!/bin/sh\nexec sleep 600\n")
    (tmp_path / "crushtool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert "an estimate, as crushtool gave no answer in 10 s" in what_if(survey, form="table")


def test_only_a_pool_with_an_msr_rule_is_estimated():
    survey = survey_on(SIX_HOSTS, PoolOn(fill=0.2), replace(CHUNKS, name="msr", fill=0.2))
    mapping, asked = survey.mappings[FSID], api.Changes(without=("host0",))
    take = next(step for step in mapping.crush.rules[2] if step.op == "take")
    steps = (
        take,
        RuleStep("choosemsr", 6, "host"),
        RuleStep("choosemsr", 1, "osd"),
        RuleStep("emit"),
    )
    crush = replace(mapping.crush, rules={**mapping.crush.rules, 2: steps})
    with_msr = replace(survey, mappings={FSID: replace(mapping, crush=crush)})
    plain, msr = api.what_if(with_msr, asked)
    assert (plain.after.remapped_by, msr.after.remapped_by) == ("crushtool", "estimate")
    # It shares its disks with the estimated pool, and so has that margin.
    truth = api.what_if(survey, asked)[0].after
    assert plain.after.fullest_osd_use == pytest.approx(truth.fullest_osd_use, abs=0.08)
    with crushtool() as tool:
        [note] = what_if_of(Studies(with_msr, tool), asked).notes
    assert "pool msr goes is an estimate" in note
    assert "an MSR rule" in note


@pytest.mark.parametrize(
    ("lost", "inactive"), [(["host0"], 0), (["host0", "host3"], 0), (["host0", "host1"], None)]
)
def test_a_stretched_pool_needs_a_copy_in_each_site(what_if, lost, inactive):
    by_site = "choose firstn 2 type rack; chooseleaf firstn 2 type host"
    stretched = {"peering_crush_bucket_count": 2, "peering_crush_bucket_barrier": 2}
    survey = survey_on([[[4] * 2] * 3] * 2, PoolOn(steps=by_site, size=4, fill=0.1, more=stretched))
    flags = [f"--without={name}" for name in lost]
    assert what_if(survey, *flags)["after"]["inactive_pgs"] == inactive
    older = with_groups(survey, sites=(), sites_needed=0)
    assert what_if(older, *flags)["after"]["inactive_pgs"] is None


def test_with_no_groups_nothing_is_said_to_recover(what_if):
    survey = replace(survey_on(SIX_HOSTS, PoolOn(fill=0.1)), mappings=None)
    after = what_if(survey)["after"]
    assert [after[key] for key in (*COUNTS, "outcome")] == [None, None, None, "unknown"]
    assert "take a new capture" in what_if(survey, form="table")


def test_data_that_is_still_on_its_way_is_lost_with_the_osds_that_hold_it(either_way):
    survey = survey_on(SIX_HOSTS, PoolOn(fill=0.1))
    number = next(n for n, up in enumerate(up_sets(survey)) if 0 not in up)
    assert (
        either_way(with_groups(survey, acting={number: (0,)}), "--without=osd.0")["lost_pgs"] == 1
    )


@pytest.mark.parametrize(
    ("doubt", "unknown"),
    [
        ({"recovering": frozenset(range(256))}, "lost_pgs"),
        ({"any_chunks_do": False}, "lost_pgs"),
        ({"is_stretched": True, "min_size": 5}, "inactive_pgs"),
    ],
)
def test_a_count_that_cannot_be_known_is_null(what_if, doubt, unknown):
    survey = survey_on([[[4] * 2] * 12], replace(CHUNKS, min_size=4, fill=0.1))
    after = what_if(with_groups(survey, **doubt), "--without=host0", "--without=host1")["after"]
    assert (after[unknown], after["outcome"]) == (None, "unknown")


def test_new_columns_come_after_the_released_ones(what_if):
    state = (
        "committed_bytes quota_bytes room_bytes available_bytes own_ratio storage_ratio "
        "virtual_usage_ratio limiting_osd placement fullest_osd_use recoverable problems"
    )
    own = "name fsid worst_loss worst_loss_type storage_ratio_if_balanced complete problems"
    released = [*own.split(), *(f"{w}_{key}" for w in ("before", "after") for key in state.split())]
    survey = survey_on([[[4] * 2] * 4], PoolOn())
    headers = [
        next(csv.reader(io.StringIO(what_if(survey, *flags, form="csv"))))
        for flags in ([], ["--without=host0"])
    ]
    assert headers[0] == headers[1]
    assert headers[0][: len(released) + 2] == [*released, "after_remapped_by", "after_lost_pgs"]


def test_the_typed_rows_are_the_command_s(what_if):
    survey = survey_on([[[4] * 2] * 4], PoolOn())
    changes = api.Changes(without=("host0",), write={"p": TIB})
    for asked, flags in ((None, []), (changes, ["--without=host0", "--write=p=1T"])):
        [row] = api.what_if(survey, asked)
        assert json.loads(json.dumps(asdict(row))) == what_if(survey, *flags)
