"""What Ceph makes of CRUSH's answer. `tests/disks/test_losses.py` holds this against real OSDs."""

from dataclasses import replace

import pytest

from capacity_reporter.model.mapping import HOLE
from capacity_reporter.views.losses.remap import _holders, _seed
from capacity_reporter.views.losses.upmaps import Upmaps
from tools.generated_crush import PoolOn, survey_on
from tools.generated_maps import FSID


@pytest.fixture(scope="module")
def survey():
    """Host n has the OSDs 2n and 2n + 1."""
    two_steps = PoolOn("q", "choose firstn 2 type host; choose firstn 2 type osd", size=4)
    return survey_on([[[1, 1]] * 4], PoolOn(), two_steps)


@pytest.mark.parametrize(
    ("pool_id", "raw", "pairs", "out", "up"),
    [
        (1, (0, 2, 4), [(0, 1), (2, 6)], (), (1, 6, 4)),
        # Its target is out, or CRUSH no longer chooses its source.
        (1, (0, 2, 4), [(0, 1), (2, 6)], {6}, (1, 2, 4)),
        (1, (0, 3, 4), [(0, 1), (2, 6)], {2}, (1, 3, 4)),
        # One pair would break the rule, or there is a hole, so all are dropped.
        (1, (0, 2, 7), [(0, 1), (2, 6)], {4}, (0, 2, 7)),
        (1, (0, 2, HOLE), [(0, 1)], {4}, (0, 2, HOLE)),
        (2, (0, 1, 2, 3), [(2, 4), (3, 5)], (), (0, 1, 4, 5)),
        (2, (0, 1, 2, 3), [(2, 4), (3, 5)], {5}, (0, 1, 2, 3)),
    ],
)
def test_an_upmap_holds_only_while_it_keeps_the_rule(survey, pool_id, raw, pairs, out, up):
    mapping = survey.mappings[FSID]
    pool = replace(mapping.pools[pool_id], upmap_items={0: tuple(pairs)})
    assert Upmaps(mapping.crush, survey.topologies[FSID]).applied(pool, 0, raw, set(out)) == up


def test_a_whole_upmap_ends_with_any_of_its_osds(survey):
    mapping = survey.mappings[FSID]
    upmaps = Upmaps(mapping.crush, survey.topologies[FSID])
    pool = replace(mapping.pools[1], upmaps={0: (1, 3, 5)})
    assert [upmaps.applied(pool, 0, (0, 2, 4), out) for out in ({7}, {5})] == [(1, 3, 5), (0, 2, 4)]


@pytest.mark.parametrize(
    ("needed", "wanted", "lost", "holders"),
    [
        (1, (0, 2, 6), {4}, (0, 2, 6)),
        (1, (1, 2), {4}, (1, 2, 0)),
        (2, (0, HOLE, 2), {4}, (0, 2, 2)),
        (2, (0, 2, HOLE), {4}, (0, 2, HOLE)),
        (2, (0, 3, 6), {2, 4}, (0, HOLE, HOLE)),
    ],
)
def test_an_old_copy_stays_where_crush_finds_no_new_place(survey, needed, wanted, lost, holders):
    pool = replace(survey.mappings[FSID].pools[1], up=((0, 2, 4),), needed=needed)
    assert _holders(pool, 0, wanted, lost, set()) == holders


def test_a_group_that_has_just_split_off_is_placed_as_its_parent():
    assert [_seed(number, 6) for number in range(10)] == [0, 1, 2, 3, 4, 5, 2, 3, 0, 1]
