"""Maps captured from real Ceph by `tools/test -e stack -- tests/stack --capture-maps`."""

import json
from pathlib import Path

import pytest

from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.report import Report
from capacity_reporter.usage.pools import pool_rows_of
from capacity_reporter_rbd import maps
from capacity_reporter_rbd.pg_mapping import PgMapping
from tests.support.layouts import EXPECTED, HDD, as_json, assert_as_expected


def captured(layout):
    return json.loads(Path(f"tests/data/maps/{layout}.json").read_text())


def summaries(capture, known_sizes=None):
    sizes = maps.osd_sizes(capture["osd df"], known_sizes or {})
    dumps = capture["osd dump"], capture["osd crush dump"]
    layout, _ = maps.layout_and_topology(*dumps, sizes, {}, PgMapping())
    counts = {
        id_: PoolCount(count, provisioned, 0, {id_: committed})
        for id_, count, provisioned, committed in capture["counts"]
    }
    report = Report(maps.with_statistics(layout, capture["df"]), counts, ())
    return {pool.name: as_json(pool) for pool in pool_rows_of(report)}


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


def test_a_bare_inf_or_nan_is_read_and_names_stay_as_they_are():
    dump = rb'{"inf": [inf, -inf, nan, -nan, 1.5], "name": "a \" nan, inf"}'
    assert maps.parse(dump) == {"inf": [None] * 4 + [1.5], "name": 'a " nan, inf'}


def test_a_crush_step_with_no_name_is_passed_over():
    capture = captured("worked_example")
    for rule in capture["osd crush dump"]["rules"]:
        rule["steps"].insert(0, {"opcode": 12, "arg1": 1, "arg2": 0})
    assert_as_expected("worked_example", summaries(capture))


def test_an_lrc_profile_made_with_a_mapping_has_the_right_overhead():
    capture = captured("erasure_coded")
    capture["osd dump"]["erasure_code_profiles"]["two-one"] = {"k": "-1", "mapping": "DD_"}
    assert_as_expected("erasure_coded", summaries(capture))


@pytest.mark.parametrize(
    "damage",
    [
        {"crush_rule": 99},
        {"size": 0},
        {"type": 3, "erasure_code_profile": "unknown"},
        {"quota_max_bytes": "much"},
        {"flags_names": None},
    ],
)
def test_a_pool_that_is_not_understood_is_named_and_the_rest_are_reported(damage):
    capture = captured("device_classes")
    next(p for p in capture["osd dump"]["pools"] if p["pool_name"] == "fast").update(damage)
    pools = summaries(capture)
    assert pools["bulk"]["storage_ratio"] == pytest.approx(600 / (3 * HDD))
    assert pools["fast"]["storage_ratio"] is None
    assert pools["bulk"]["problems"][0].startswith("pool fast or its CRUSH rule is not understood")


@pytest.mark.parametrize(
    ("tag", "is_walked"), [("smb", False), ("nvmeof-meta", False), ("nova", True)]
)
def test_which_pools_are_taken_for_rbd(tag, is_walked):
    capture = captured("device_classes")
    capture["osd dump"]["pools"][-1]["application_metadata"] = {tag: {}}
    assert ("bulk" in summaries(capture)) == is_walked


def test_an_osd_that_is_down_but_in_and_has_no_size_is_named():
    capture = captured("device_classes")
    capture["osd dump"]["osds"][1]["up"] = 0
    next(node for node in capture["osd df"]["nodes"] if node["id"] == 1)["kb"] = 0
    assert summaries(capture)["bulk"]["problems"] == ["Ceph knows no size yet for osd.1"]


@pytest.mark.parametrize("changing", ["pg_num_target", "pg_placement_num_target"])
def test_a_mapping_is_used_while_and_after_the_number_of_groups_changes(changing):
    osd_map = captured("device_classes")["osd dump"]
    pool = osd_map["pools"][-1]
    groups = [{"pgid": f"{pool['pool']}.{n:x}", "up": [1]} for n in range(pool["pg_num"])]
    mapping = PgMapping(json.dumps({"pg_stats": groups}).encode(), osd_map)
    assert mapping.shares(pool) == ({1: 4}, 4)
    assert mapping.shares(pool | {changing: 2}) == ({1: 4}, 4)
    assert mapping.shares(pool | {changing: 2, changing.removesuffix("_target"): 2}) == ({1: 4}, 4)
    assert mapping.shares(pool | {"size": 2}) is None

    pool[changing] = 8
    groups.append({"pgid": f"{pool['pool']}.4", "up": []})
    just_split = PgMapping(json.dumps({"pg_stats": groups}).encode(), osd_map)
    just_split.keep_splitting_pools_of(mapping)
    assert just_split.shares(pool) == ({1: 4}, 4)


@pytest.mark.parametrize(
    ("now", "osds"), [([1, 2], {0, 1, 2}), ([], {0, 1, 2}), ([1, 2, 3], {1, 2, 3})]
)
def test_the_earlier_mapping_stays_while_copies_are_missing(now, osds):
    osd_map = captured("worked_example")["osd dump"]
    pool = osd_map["pools"][-1]

    def mapping(up):
        groups = [{"pgid": f"{pool['pool']}.{n:x}", "up": up} for n in range(pool["pg_num"])]
        return PgMapping(json.dumps({"pg_stats": groups}).encode(), osd_map)

    (found := mapping(now)).keep_whole_pools_of(mapping([0, 1, 2]))
    assert set(found.shares(pool).parts) == osds
