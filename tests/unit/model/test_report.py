import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capacity_reporter.exception import BadMessage
from capacity_reporter.model import report
from capacity_reporter.placement import capabilities
from capacity_reporter.placement.standing import Standing
from tests.support.scheduling import GIB, POOLS, Reporter, Scheduler, World, volume_id

anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=6,
) | st.sampled_from([0, 1, 5e-324, 1e30, 2**63 - 1, "a", "b"])


def good_messages():
    world = World()
    reporter = Reporter(world)
    world.images["a"][volume_id(1)] = GIB
    return [reporter.report(), Scheduler(world).place(2, "a", GIB)]


def payload(message):
    return json.loads(json.dumps(report.encode(message)))


def slots(node):
    """Every (container, key) pair in a document."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


GOOD = good_messages()


@given(anything)
def test_anything_that_is_no_message_is_refused(value):
    with pytest.raises(BadMessage):
        report.decode(value)


@pytest.mark.slow
@given(st.data())
@settings(max_examples=1500)
def test_a_damaged_message_is_refused_or_still_gives_usable_numbers(data):
    damaged = payload(data.draw(st.sampled_from(GOOD)))
    container, key = data.draw(st.sampled_from(list(slots(damaged))))
    if data.draw(st.booleans()):
        container[key] = copy.deepcopy(data.draw(anything))
    else:
        del container[key]
    try:
        message = report.decode(damaged)
    except BadMessage:
        return
    scheduler = Scheduler(World())
    scheduler.receive(message)
    if message.placement:
        scheduler.receive(GOOD[0])
    for pool in POOLS:
        if isinstance(standing := scheduler.standing(pool), Standing):
            assert all(value >= 0 for value in standing.rank_key(GIB))
            assert json.dumps(capabilities.measured(standing), allow_nan=False)


def test_fields_of_a_later_release_are_ignored():
    extended = payload(GOOD[0]) | {"novelty": 1}
    extended["report"]["layout"]["pools"][0]["novelty"] = [2]
    assert report.decode(extended) == GOOD[0]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"version": report.VERSION + 1}, "upgrade capacity-reporter on the schedulers"),
        ({"padding": "x" * report.MAX_MESSAGE_BYTES}, "over the limit of 4194304"),
        ({"sent_at": 0}, "measured after it was sent"),
    ],
    ids=["newer", "oversized", "from the future"],
)
def test_a_refusal_names_its_cause(change, says):
    with pytest.raises(BadMessage, match=says):
        report.decode(payload(GOOD[0]) | change)


@pytest.mark.parametrize("lacking", [["osd_use"], ["osd_use", "osd_table"]])
def test_a_report_of_0_1_0_is_dropped_with_the_remedy(lacking):
    old = payload(GOOD[0])
    for key in lacking:
        del old["report"]["layout"][key]
    with pytest.raises(BadMessage, match=r"its reporter is older than 0\.3\.0; upgrade"):
        report.decode(old)


def test_a_report_does_not_grow_with_the_number_of_images():
    def length(images):
        world = World()
        world.images["a"] = {volume_id(number): GIB for number in range(images)}
        return len(json.dumps(report.encode(Reporter(world).report())))

    assert length(20_000) - length(1) < 20
