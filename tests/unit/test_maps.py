"""Maps captured from real Ceph by `tools/test -e stack -- tests/stack --capture-maps`."""

import json
from pathlib import Path

import pytest

from capacity_reporter.count import PoolCount
from capacity_reporter.report import Report
from capacity_reporter.summary import pool_summaries
from capacity_reporter_rbd import maps
from tests.layouts import EXPECTED, assert_as_expected


def captured(layout):
    return json.loads((Path(__file__).parent / "maps" / f"{layout}.json").read_text())


def summaries(capture, known_sizes=None):
    sizes = maps.osd_sizes(capture["osd df"], known_sizes or {})
    layout = maps.layout_from_maps(capture["osd dump"], capture["osd crush dump"], sizes)
    counts = {
        id_: PoolCount(count, provisioned, 0, {id_: committed})
        for id_, count, provisioned, committed in capture["counts"]
    }
    report = Report(maps.with_statistics(layout, capture["df"]), counts, ())
    return {pool["name"]: pool for pool in pool_summaries(report)}


@pytest.mark.parametrize("layout", EXPECTED)
def test_a_captured_layout(layout):
    assert_as_expected(layout, summaries(captured(layout)))


def test_a_pool_that_df_leaves_out_is_reported_as_unused():
    capture = captured("worked_example")
    capture["df"]["pools"] = []
    assert_as_expected("worked_example", summaries(capture))
    assert summaries(capture)["vms"]["stored_bytes"] == 0


def test_an_osd_whose_size_reads_as_zero_keeps_the_size_it_had():
    capture = captured("worked_example")
    known = maps.osd_sizes(capture["osd df"], {})
    next(node for node in capture["osd df"]["nodes"] if node["id"] == 1)["kb"] = 0
    assert_as_expected("worked_example", summaries(capture, known))
    assert summaries(capture)["vms"]["problems"][0] == "Ceph knows no size yet for osd.1"
