import argparse
import json
import re
import sys
from dataclasses import replace

import pytest

from capacity_reporter.cli import output
from capacity_reporter.cli.scan_pools import print_pools
from capacity_reporter.summary import pool_summaries
from tests.unit.clusters import GIB, with_ratios

RELEASED_COLUMNS = (
    "name,id,fsid,image_count,provisioned_bytes,trash_bytes,committed_bytes,stored_bytes,"
    "raw_used_bytes,quota_bytes,room_bytes,overhead,osd_count,own_ratio,storage_ratio,"
    "virtual_usage_ratio,limiting_osd,limited_by,shares_disks_with,full,complete,problems,"
    "scan_seconds,"
)


@pytest.fixture
def printed(capsys):
    def printed(report, form="table", ratio=None, size=None):
        pools = list(pool_summaries(report, target_ratio=ratio or 1))
        print_pools(pools, argparse.Namespace(format=form, ratio=ratio, size=size))
        return capsys.readouterr().out.splitlines()

    return printed


def make_a_terminal(monkeypatch):
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    for name, value in {"COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)


def test_new_columns_follow_the_released_ones(printed):
    assert printed(with_ratios({"a": 1}), "csv")[0].startswith(RELEASED_COLUMNS)


def test_the_bars_show_an_imbalance_above_1(printed):
    low, high = printed(with_ratios({"a": 1.03, "b": 1.25}))[1:3]
    assert 0 < low.count("━") < high.count("━")


def test_only_a_pool_above_its_allowed_ratio_is_marked(printed):
    ratios = {"over": 2.1, "at": 2, "unlimited": 50}
    lines = printed(with_ratios(ratios, allowed={"over": 2, "at": 2, "unlimited": None}))
    assert [line.split("  ")[0] for line in lines[1:4]] == ["over !", "at", "unlimited"]
    assert "! Too much is provisioned in over: max_over_subscription_ratio allows 2x." in lines


def test_it_says_how_many_more_volumes_fit_up_to_the_ratio(printed):
    report = with_ratios({"half": 0.5, "over": 2, "unread": None})
    lines = printed(report, ratio=1.5, size=300 * GIB)
    assert [line.split()[-1] for line in lines[:4]] == ["Fit", "3", "0", "-"]
    legend = " ".join(" ".join(lines).split())
    assert "before the ratio is 1.50x. Pools on the same disks share this figure" in legend
    pools = json.loads("".join(printed(report, "json", size=300 * GIB)))["pools"]
    available = [(pool["available_bytes"], pool["available_volume_count"]) for pool in pools]
    assert available == [(500 * GIB, 1), (0, 0), (None, None)]


@pytest.mark.parametrize(
    ("placements", "says"),
    [
        (("measured", "measured"), "Placement is measured from the placement groups."),
        (("expected", "expected"), "Placement is expected from the CRUSH rules, not measured."),
        (("measured", "expected"), "Placement is measured, except for b: there it is expected."),
    ],
)
def test_it_says_which_placement_it_used_and_what_snapshots_hold(printed, placements, says):
    report = with_ratios({"a": 1, "b": 1})
    pairs = zip(report.layout.pools, placements, strict=True)
    pools = tuple(replace(pool, placement=kind, snapshot_bytes=GIB) for pool, kind in pairs)
    lines = printed(replace(report, layout=replace(report.layout, pools=pools)))
    assert {says, "Snapshots hold about 2.0 GiB in a, b."} <= set(lines)


def test_every_column_of_figures_is_explained(printed):
    header, *lines = printed(with_ratios({"a": 1}))
    assert set(header.split()) - {line.split(" ")[0] for line in lines} == {"Pool", "Images"}


@pytest.mark.parametrize("others", [3, None], ids=["all counted", "a limited key"])
def test_with_300_pools_each_thing_is_said_once_and_json_keeps_it_all(printed, others):
    ratios = {"p0": 3} | {f"p{number}": others for number in range(1, 300)}
    report = with_ratios(ratios, allowed=dict.fromkeys(ratios, 2))
    notes = printed(report)[301:]
    assert len(notes) < 25
    assert max(map(len, notes)) < 120
    first = next(pool_summaries(report))
    assert (len(first["shares_disks_with"]), len(first["problems"])) == (299, 0 if others else 299)


@pytest.mark.parametrize("name_length", [5, 20, 70])
def test_at_80_columns_only_a_name_is_folded(printed, monkeypatch, name_length):
    make_a_terminal(monkeypatch)
    lines = printed(with_ratios({"n" * name_length: 1.02, "b": 123}, allowed={"b": 20}))
    lines = [re.sub(r"\x1b\[[0-9;]*m", "", line) for line in lines]
    assert max(map(len, lines)) <= 80
    assert re.search(r"12,345 +1020\.0 GiB +340\.0 GiB +1\.02x", lines[1])


@pytest.mark.parametrize(
    "show",
    [
        output.complain,
        lambda text: output.print_notes([text]),
        lambda text: output.print_legend({"Column": text}),
        lambda text: output.print_table(["Check", "Detail"], [["ceph", text]]),
    ],
    ids=["error", "note", "legend", "cell"],
)
def test_no_number_is_cut_or_parted_from_its_unit_at_80_columns(show, capsys, monkeypatch):
    make_a_terminal(monkeypatch)
    for words_before in range(25, 42):
        show("a " * words_before + "12,345.6 GiB is left")
        lines = re.sub(r"\x1b\[[0-9;]*m", "", "".join(capsys.readouterr())).splitlines()
        assert max(map(len, lines)) <= 80
        assert any("12,345.6 GiB" in line for line in lines)
