import argparse
import json
import re
import sys
from dataclasses import replace

import pytest

from capacity_reporter.cli import output
from capacity_reporter.cli.scan_pools import print_pools
from capacity_reporter.usage.pools import pool_rows_of
from capacity_reporter.usage.shared_disks import shared_disks
from tests.support.clusters import GIB, TIB, report_on, with_pool, with_ratios, with_use
from tools.generated_maps import Disk, PoolPlan

RELEASED_COLUMNS = (
    "name,id,fsid,image_count,provisioned_bytes,trash_bytes,committed_bytes,stored_bytes,"
    "raw_used_bytes,quota_bytes,room_bytes,overhead,osd_count,own_ratio,storage_ratio,"
    "virtual_usage_ratio,limiting_osd,limited_by,shares_disks_with,full,complete,problems,"
    "scan_seconds,max_avail_bytes,allowed_ratio,over_allowed_ratio,placement,snapshot_bytes,"
    "available_bytes,"
)


@pytest.fixture
def printed(capsys):
    def printed(report, form="table", ratio=None, size=None):
        pools = list(pool_rows_of(report, target_ratio=ratio or 1))
        arguments = argparse.Namespace(format=form, ratio=ratio, size=size)
        print_pools(pools, arguments, list(shared_disks(report)), [])
        return capsys.readouterr().out.splitlines()

    return printed


def make_a_terminal(monkeypatch):
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    for name, value in {"COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(("size", "last"), [(None, ""), (GIB, "available_volume_count,")])
def test_new_columns_follow_the_released_ones(printed, size, last):
    new = "fullest_osd_use,quota_used_bytes,writable_bytes,nearly_full"
    assert printed(with_ratios({"a": 1}), "csv", size=size)[0] == RELEASED_COLUMNS + last + new


def thin_cloud():
    disks = [*[Disk(10 * TIB, {"hdd": 1})] * 3, Disk(10 * TIB, {"ssd": 1})]
    pools = [PoolPlan("fast", {"ssd": 1}), *(PoolPlan(n, {"hdd": 3}) for n in ("volumes", "vms"))]
    provisioned = {"fast": 19 * TIB, "volumes": 19 * TIB, "vms": 9.5 * TIB}
    report = report_on(disks, pools, provisioned, {"fast": 2 * TIB, "volumes": 5 * TIB, "vms": TIB})
    return replace(report, layout=with_use(report.layout, 58, 62, 60, 20))


def test_each_set_of_disks_has_its_figures_once_and_no_column_is_all_zero(printed):
    lines = [" ".join(line.split("━")[0].split()) for line in printed(thin_cloud())]
    assert lines[:10] == [
        "Disks hdd: 3 OSDs",
        "Fullest OSD 62% (osd.1) Writable 2.3 TiB OSD ratio 3.00x (osd.0)",
        "Pool RBD images Provisioned Written Own ratio",
        "volumes 12,345 19.0 TiB 5.0 TiB 2.00x",
        "vms 12,345 9.5 TiB 1.0 TiB 1.00x",
        "",
        "Disks ssd: 1 OSD",
        "Fullest OSD 20% (osd.3) Writable 6.5 TiB OSD ratio 2.00x (osd.3)",
        "Pool RBD images Provisioned Written Own ratio",
        "fast 12,345 19.0 TiB 2.0 TiB 2.00x",
    ]


def test_a_pool_with_a_quota_has_figures_of_its_own(printed):
    report = thin_cloud()
    report = replace(report, layout=with_pool(report.layout, "vms", quota_bytes=2 * TIB))
    volumes, vms = (" ".join(line.split()) for line in printed(report)[3:5])
    assert "5.0 TiB no quota shared 2.00x" in volumes
    assert "1.0 TiB 50% 716.8 GiB 4.75x" in vms


def test_a_pool_that_ceph_has_marked_full_says_so_and_nothing_fits(printed):
    report = with_ratios({"a": 0.5, "b": 0.5})
    lines = printed(
        replace(report, layout=with_pool(report.layout, "a", full=True)), size=250 * GIB
    )
    assert [(line.split("  ")[0], line.split()[-1]) for line in lines[3:5]] == [
        ("a (full)", "0"),
        ("b", "2"),
    ]


def test_the_legend_can_be_left_out(printed, request):
    request.addfinalizer(lambda: output.show_legends(True))
    output.show_legends(False)
    assert printed(thin_cloud())[-1].startswith("Placement is")


def test_the_bars_show_an_imbalance_above_1(printed):
    low, high = printed(with_ratios({"a": 1.03, "b": 1.25}))[3:5]
    assert 0 < low.count("━") < high.count("━")


def test_only_a_pool_above_its_allowed_ratio_is_marked(printed):
    ratios = {"over": 2.1, "at": 2, "unlimited": 50}
    lines = printed(with_ratios(ratios, allowed={"over": 2, "at": 2, "unlimited": None}))
    assert [line.split("  ")[0] for line in lines[3:6]] == ["over !", "at", "unlimited"]
    at = lines.index("! The own or OSD ratio is above max_over_subscription_ratio (2): over.")
    assert "Only VirtualUsageFilter enforces" in lines[at + 1]
    assert "CapacityFilter judges each pool by its own total" in lines[at + 2]


def test_it_says_how_many_more_volumes_fit_up_to_the_ratio(printed):
    report = with_ratios({"half": 0.5, "over": 2, "unread": None})
    lines = printed(report, ratio=1.5, size=300 * GIB)
    assert [line.split()[-1] for line in lines[2:6]] == ["Fit", "3", "0", "-"]
    legend = " ".join(" ".join(lines).split())
    assert "before a ratio is 1.50x. Pools on the same disks share this figure" in legend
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
    _, _, header, *lines = printed(with_ratios({"a": 1}), size=GIB)
    explained = {line.split("  ")[0] for line in lines}
    assert set(re.split("  +", header)) - explained == {"Pool", "RBD images"}


@pytest.mark.parametrize("others", [3, None], ids=["all counted", "a limited key"])
def test_with_300_pools_each_thing_is_said_once_and_json_keeps_it_all(printed, others):
    ratios = {"p0": 3} | {f"p{number}": others for number in range(1, 300)}
    report = with_ratios(ratios, allowed=dict.fromkeys(ratios, 2))
    notes = printed(report)[303:]
    assert len(notes) < 30
    assert max(map(len, notes)) < 120
    first = next(pool_rows_of(report))
    assert (len(first.shares_disks_with), len(first.problems)) == (299, 0 if others else 299)


@pytest.mark.parametrize("name_length", [5, 20, 70])
def test_at_80_columns_only_a_name_is_folded(printed, monkeypatch, name_length):
    make_a_terminal(monkeypatch)
    lines = printed(with_ratios({"n" * name_length: 1.02, "b": 123}, allowed={"b": 20}))
    lines = [re.sub(r"\x1b\[[0-9;]*m", "", line) for line in lines]
    assert max(map(len, lines)) <= 80
    assert re.search(r"1020\.0 GiB +340\.0 GiB +34% +510\.0 GiB +1\.02x", lines[3])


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
