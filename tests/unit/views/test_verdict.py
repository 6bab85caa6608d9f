"""The verdict and its steps, in the terminal, as JSON and on the page."""

import html
import json
import re
import shlex
import time
from dataclasses import replace

import msgspec
import pytest

from capacity_reporter import api
from capacity_reporter.model.nova import Compute
from capacity_reporter.survey.value import Recheck
from tests.support.histories import GIB, cluster, daily
from tests.support.plans import fill_to, on_racks, planned
from tools.generated_crush import TAKEN_AT, TIB, PoolOn, survey_on

EXAMPLE = "examples/old-cloud.json.gz"


@pytest.fixture(autouse=True)
def days_later(monkeypatch):
    def set_clock(days):
        monkeypatch.setattr(time, "time", lambda: TAKEN_AT.timestamp() + days * 86400)

    set_clock(0)
    return set_clock


@pytest.fixture
def page_of(command, saved, tmp_path):
    def page(surveys):
        command("report", "--from", saved(surveys), "--output", tmp_path / "page")
        text = (tmp_path / "page").read_text()
        return html.unescape(re.search('class="headline">(.*)</p>', text)[1]), text

    return page


@pytest.mark.parametrize(
    ("described", "headline"),
    [
        ({"fill": 0.2}, "full, and Ceph would recover from the worst loss."),
        (
            {"fill": 0.84, "hosts": 3, "osds": 1},
            "The disks (pool p) are 84% full. Ceph warns at 85%.",
        ),
        ({"fill": 0.6, "hosts": 3}, "which is too full to recover from the loss of one disk (osd."),
        ({"fill": 0.2, "hosts": 3}, "would leave pool p short of a copy."),
        ({"fill": 0.2, "min_size": 3}, "would stop I/O in pool p."),
        ({"fill": 0.2, "quota_max_bytes": 3 * TIB}, "The quota of pool p is nearly used up."),
    ],
)
def test_the_page_leads_with_the_worst(page_of, described, headline):
    found, text = page_of([cluster(**described)])
    assert headline in found
    assert '<figure class="trend">' not in text
    assert "Keep a capture of each day" in text


def test_the_page_says_that_a_loss_destroys_data(page_of):
    survey = survey_on([[[4] * 2] * 3], PoolOn(steps="choose firstn 0 type osd", size=2, fill=0.1))
    assert "would destroy data in pool p." in page_of([survey])[0]


def test_with_a_history_the_page_draws_the_forecast_up_to_the_limit(page_of):
    headline, text = page_of(daily(cluster(), days=30, a_day=60 * GIB))
    assert re.search(r"and in \d+ days may be too full to recover", headline)
    assert re.search(r"Add \d+ disks of 4.4 TB for pool p", text)
    history, likely = (
        [
            tuple(map(float, pair.split(",")))
            for pair in re.search(f'"{name}" points="(.*?)"', text)[1].split()
        ]
        for name in ("history", "likely")
    )
    nearfull = float(re.search(r'<line class="level" x1="0" x2="100%" y1="([\d.]+)%"', text)[1])
    assert (len(history), history[-1]) == (31, likely[0])
    assert likely[-1][1] < nearfull < history[-1][1] < history[0][1]


def test_the_command_the_api_and_the_page_give_one_verdict(command):
    told = json.loads(command("report", "--from", EXAMPLE, "-f", "json")[0])
    assert told == json.loads(msgspec.json.encode(api.verdict(api.load(EXAMPLE))))
    table, page = (command("report", "--from", EXAMPLE, *more)[0] for more in ((), ("-o", "-")))
    assert table.startswith(f"Act now: {told['headline']}")
    assert told["headline"].startswith("The SSDs (pools volumes, images, vms) are 84% full")
    assert told["headline"] in html.unescape(page)
    assert [action["kind"] for action in told["actions"]][:3] == ["free", "move", "buy"]
    for action in told["actions"][:3]:
        assert action["command"] in table
        assert action["command"] in html.unescape(page)
    assert [(d["name"], d["urgency"]) for d in told["disks"]] == [
        ("default~ssd", 2),
        ("default~hdd", 1),
    ]
    assert not re.search(r"\b0 B \(|[Tt]he disks of", page)


@pytest.mark.parametrize("fill", [0.05, 0.4, 0.75])
def test_recoverable_bytes_is_where_what_if_finds_the_backfillfull_ratio(fill):
    [row] = api.verdict(survey := cluster(fill)).disks
    changes = api.Changes((row.worst_loss.split()[-1],), write={"p": row.recoverable_bytes})
    assert api.what_if(survey, changes)[0].after.fullest_osd_use == pytest.approx(0.9)
    assert (row.recoverable_bytes < 0, row.urgency) == ((True, 2) if fill > 0.7 else (False, 0))


def test_recoverable_bytes_is_null_with_no_backfill_and_a_problem_if_it_is_unknown():
    without, unknown = cluster(hosts=3, osds=1), replace(cluster(), mappings=None)
    told = [
        (v.disks[0].recoverable_bytes, v.complete) for v in map(api.verdict, (without, unknown))
    ]
    assert told == [(None, True), (None, False)]


def test_an_old_capture_never_says_that_nothing_is_urgent(days_later):
    *earlier, survey = daily(cluster(0.2), a_day=10 * GIB)
    assert api.verdict(survey, earlier).urgency == 0
    days_later(100)
    stale = api.verdict(survey, earlier)
    assert (stale.urgency, stale.disks[0].urgency, stale.actions[0].kind) == (1, 1, "read")
    assert stale.headline.startswith("The last capture is 3 months old")
    days_later(1000)
    assert "are likely to be too full to recover" in api.verdict(survey, earlier).headline


def test_without_a_login_it_asks_for_one_before_it_says_to_buy():
    kinds = [action.kind for action in api.verdict(cluster(0.8)).actions]
    assert kinds[:2] == ["read", "buy"]


def crowded(other_use):
    cloud = on_racks(1)
    cloud.parts |= {"recheck": Recheck(), "snapshot_use": {}, "project_names": {}}
    cloud.parts |= {"compute": Compute((), ()), "taken_at": TAKEN_AT}
    fill_to(cloud, "a", 0.88, size_gb=20)
    for pool in "bc":
        fill_to(cloud, pool, other_use, size_gb=20)
    return cloud


@pytest.mark.parametrize("other_use", [0.05, 0.3, 0.45])
def test_the_move_does_what_it_says_and_makes_no_other_disks_urgent(other_use):
    before = api.verdict((cloud := crowded(other_use)).survey())
    [move] = (action for action in before.actions if action.kind == "move")
    target = shlex.split(move.command)[2].removeprefix("--target-use=").removesuffix("%")
    cloud.make_and_free(planned(cloud, target_use=int(target) / 100).moves)
    after = {row.name: row for row in api.verdict(cloud.survey()).disks}
    assert move.after[0].fullest_osd_use < 0.8
    for said in move.after:
        assert after[said.name].fullest_osd_use == pytest.approx(said.fullest_osd_use, abs=0.03)
    assert all(after[row.name].urgency <= row.urgency for row in before.disks)
    buys = any(action.kind == "buy" for action in before.actions)
    assert buys == (after["rack0"].urgency == 2)
