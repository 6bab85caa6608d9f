"""The one order of backends, and the line that records it."""

import itertools
from dataclasses import replace

import pytest

from capacity_reporter.model.report import Route
from capacity_reporter.placement import ranking, record
from capacity_reporter.placement.ranking import Candidate, Handicap
from capacity_reporter.placement.standing import Expired, Standing
from capacity_reporter.settings import Preference, Settings
from capacity_reporter.usage.ratios import ClusterUsage
from tests.support.scheduling import GIB, LAYOUT, TIB
from tests.support.standings import standing

AVOIDED = Preference(is_avoided=True)


def at(name, ratio, *fields, **changes):
    """A candidate with that ratio."""
    return Candidate(name, standing("a", (ratio, 0, 0), **changes), 0, *fields)


def unreported(name, *fields):
    return Candidate(name, None, 0, *fields)


def expired(name, ratio):
    return Candidate(name, Expired(400, at(name, ratio).standing), 0)


def order(candidates, weights=()):
    return "".join(each.candidate.name for each in ranking.rank(candidates, weights))


def test_a_neighbour_s_load_on_the_disks_decides_and_own_ratio_breaks_the_tie():
    loaded = {name: Candidate(name, standing(name, (0, 1.9, 0.95)), GIB) for name in ("a", "alone")}
    assert order(list(loaded.values())) == "alonea"
    without_quotas = replace(LAYOUT, pools=tuple(replace(p, quota_bytes=0) for p in LAYOUT.pools))
    cluster = ClusterUsage(without_quotas, {0: 3 * TIB, 1: TIB})
    tied = [
        Candidate(p.name, Standing(Route("", "", ""), p, cluster.of(p), cluster, 0, 0), GIB)
        for p in without_quotas.pools[:2]
    ]
    first, second = ranking.rank(tied)
    assert (first.candidate.name, first.ratio, second.place) == ("b", second.ratio, 1)
    assert record.describe(["b", "a"], [first, second]).endswith("; own_ratio broke the tie")


def test_the_request_counts_in_the_pool_s_own_ratio():
    candidates = [Candidate(name, standing(name, (0, 0.4, 0)), TIB // 2) for name in "ab"]
    assert [(r.candidate.name, r.ratio) for r in ranking.rank(candidates)] == [
        ("b", pytest.approx(0.45)),
        ("a", 0.5),
    ]


def test_handicaps_come_in_their_order_whatever_the_ratios():
    candidates = [
        at("a", 15),
        at("n", 0.3, nearfull=True),
        at("v", 0.2, AVOIDED, nearfull=True),
        at("f", 0.1, AVOIDED, True),
    ]
    for arrival in itertools.permutations(candidates):
        ranked = ranking.rank(arrival)
        assert [(r.candidate.name, r.place, r.handicap) for r in ranked] == list(
            zip("anvf", range(4), Handicap, strict=True)
        )


@pytest.mark.parametrize(
    ("changes", "is_nearly_full"),
    [
        ({"nearfull": True}, True),
        ({"full": True}, True),
        ({"quota_bytes": 100, "stored_bytes": 85}, True),
        ({"quota_bytes": 100, "stored_bytes": 84}, False),
        ({"quota_bytes": 100, "stored_bytes": 2, "quota_used_bytes": 95}, True),
        ({"quota_bytes": 512, "stored_bytes": 523, "quota_used_bytes": 400}, False),
        ({"quota_bytes": 0, "stored_bytes": TIB}, False),
    ],
)
def test_nearly_full_is_about_written_data_in_either_of_a_backend_s_pools(changes, is_nearly_full):
    for data_pool in ("a", "alone"):
        assert standing("a", data_pool=data_pool, **changes).is_nearly_full == is_nearly_full


@pytest.mark.parametrize(
    ("weights", "expected"),
    [((3, 2, 1, 9), "?cba"), ((3, 2, 1, 2.5), "c?ba"), ((3, 2, 1, 0), "cba?")],
)
def test_a_backend_with_no_report_keeps_the_place_that_cinder_gives_it(weights, expected):
    candidates = [at("a", 3), at("b", 2), at("c", 1), unreported("?")]
    assert ranking.needs_cinder_s_weights(candidates)
    assert not ranking.needs_cinder_s_weights(candidates[:3])
    assert order(candidates, weights) == expected


def test_a_quota_that_scattered_writes_have_used_up_ranks_last():
    scattered = at("s", 1, quota_used_bytes=round(0.95 * TIB), stored_bytes=2**25)
    assert order([scattered, at("a", 15)]) == "as"


def test_handicaps_hold_beside_and_for_a_backend_with_no_report():
    candidates = [at("n", 1, nearfull=True), unreported("?"), at("a", 2)]
    assert order(candidates, (3, 1, 2)) == "a?n"
    candidates = [unreported("v", AVOIDED), unreported("f", Preference(), True), at("a", 2)]
    assert order(candidates, (2, 3, 1)) == "avf"


def test_an_expired_backend_goes_by_its_last_ratio_while_another_is_fresh():
    assert order([at("a", 15), expired("e", 1), at("b", 0.5)]) == "bea"
    assert not ranking.needs_cinder_s_weights([at("a", 15), expired("e", 1)])
    assert order([at("a", 1), Candidate("?", Expired(None), 0)], (1, 2)) == "?a"


def test_with_no_fresh_report_cinder_s_weigher_decides():
    stale = [Candidate("n", Expired(400, standing("a", nearfull=True)), 0), expired("e", 1)]
    assert ranking.needs_cinder_s_weights(stale)
    assert (order(stale, (1, 2)), order(stale, (2, 1))) == ("en", "ne")
    assert [each.ratio for each in ranking.rank(stale, (1, 2))] == [None, None]


def test_candidates_that_nothing_tells_apart_share_a_place():
    candidates = [at("a", 1), at("b", 1), unreported("c"), unreported("d"), unreported("e")]
    assert [r.place for r in ranking.rank(candidates, (9, 8, 3, 3, 2))] == [0, 0, 1, 1, 2]
    assert ranking.rank([]) == []


def test_an_offset_moves_both_ratios():
    assert ranking.score(at("a", 1, Preference(-0.25))) == (Handicap.NONE, 0.75, 0.75)


@pytest.mark.parametrize("name", ["fast", "rbd:volumes@fast", "rbd:volumes@fast#pool"])
def test_a_preference_may_name_a_backend_in_any_of_three_ways(name):
    settings = Settings(ratio_offsets={name: -1}, avoid_backends=(name,))
    assert settings.preference("rbd:volumes@fast#pool") == Preference(-1, True)
    assert settings.preference("rbd:volumes@slow#fast") == Preference()


@pytest.mark.parametrize(
    ("candidates", "line"),
    [
        ([at("a", 1), at("b", 2)], "a 1.000, b 2.000"),
        ([at(n, int(n)) for n in "123"], "1 1.000, 2 2.000, 3 3.000"),
        ([at(n, int(n)) for n in "12345"], "1 1.000, 2 2.000, 3 3.000 and 2 more"),
        ([at("a", 1)], "a 1.000; there was no other choice"),
        ([at("a", 1), at("b", 1)], "a 1.000, b 1.000; it was a tie"),
        ([at("a", 1), at("b", 1, AVOIDED)], "a 1.000, b 1.000"),
        ([at("a", 1), at("b", 2, AVOIDED)], "a 1.000, b 2.000"),
        ([at("a", 1), unreported("?")], "a 1.000, ? (no ratio)"),
        (
            [at("a", 2, Preference(-1.5)), expired("b", 1)],
            "a 0.500 (offset -1.5), b 1.000 (expired); ratio_offsets decided",
        ),
        (
            [expired("a", 1)._replace(preference=Preference(1)), at("b", 3)],
            "a 2.000 (offset +1, expired), b 3.000",
        ),
        (
            [at("a", 2), at("b", 1, AVOIDED)],
            "a 2.000, b 1.000; b has a lower ratio, but it is in avoid_backends",
        ),
        (
            [unreported("?"), at("a", 1)],
            "? (no ratio), a 1.000; the winner has no fresh report, and Cinder's own weigher puts "
            "it first",
        ),
    ],
)
def test_the_record_gives_a_reason_unless_the_lowest_ratio_won(candidates, line):
    ranked = ranking.rank(candidates)
    assert record.describe([r.candidate.name for r in ranked], ranked) == f"candidates: {line}"


def test_the_record_says_when_another_weigher_decided():
    ranked = ranking.rank([at("a", 1), at("b", 2)])
    assert record.describe("ba", ranked).endswith(
        "; another weigher outweighed VirtualUsageWeigher"
    )
    assert record.describe("ba", ()) == (
        "candidates: b (no ratio), a (no ratio); Cinder's own weighers decided, as no report is "
        "fresh or VirtualUsageWeigher is off"
    )


def test_a_handicap_alone():
    assert [ranking.handicap(c) for c in (at("n", 1, nearfull=True), unreported("?"))] == [
        Handicap.NEARLY_FULL,
        Handicap.NONE,
    ]
