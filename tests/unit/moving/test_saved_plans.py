"""The saved plan, and the flags that apply it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from capacity_reporter.cli.rebalance_output import print_plan
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.moving.clearance import check_cloud
from capacity_reporter.views.rebalance.plan import decode, encode
from tests.support.plans import GIB, OTHER_FSID, pile, planned, with_quotas
from tools.generated_clouds import Described, backend

SAMPLE = Path("tests/data/plans/version_1.json").absolute()


class TestSavedPlan:
    def test_a_plan_of_version_1_can_still_be_read(self):
        plan = decode(SAMPLE.read_bytes())
        assert [(move.source, move.destination, move.size_bytes) for move in plan.moves] == [
            (backend("a"), backend("b"), 100 * GIB)
        ] * 2
        assert [bool(move.command) for move in plan.moves] == [False, True]

    def test_every_key_of_version_1_is_still_written(self):
        def assert_starts_with(new, old):
            if isinstance(old, dict):
                assert list(new)[: len(old)] == list(old)
                for key in old:
                    assert_starts_with(new[key], old[key])
            elif isinstance(old, list):
                for pair in zip(new, old, strict=True):
                    assert_starts_with(*pair)
            else:
                assert new == old

        assert_starts_with(encode(decode(SAMPLE.read_bytes())), json.loads(SAMPLE.read_text()))

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_a_plan_may_have_been_saved_on_windows(self, encoding):
        saved = SAMPLE.read_text().replace("\n", "\r\n").encode(encoding)
        assert decode(saved) == decode(SAMPLE.read_bytes())

    def test_a_key_of_a_later_release_is_ignored(self):
        later = json.loads(SAMPLE.read_text()) | {"new": 1}
        assert decode(json.dumps(later).encode()) == decode(SAMPLE.read_bytes())

    def test_a_plan_that_is_cut_short_anywhere_is_refused(self):
        saved = SAMPLE.read_bytes().rstrip()
        for length in range(len(saved)):
            with pytest.raises(ConfigurationError, match="damaged or cut short"):
                decode(saved[:length])

    @pytest.mark.parametrize(
        ("change", "words"),
        [
            (lambda plan: plan | {"version": 4}, "has version 4, and this release reads up to"),
            (lambda plan: plan | {"moves": [plan["moves"][0] | {"server_id": "x"}]}, "a live move"),
            (lambda plan: plan | {"target_use": 0.7}, "or a target use"),
            (lambda plan: plan | {"version": True}, "damaged"),
            (lambda plan: plan | {"moves": plan["moves"] * 2}, "moves a volume twice"),
            (lambda plan: plan | {"moves": [{"volume_id": "x"}]}, "missing required field"),
            (lambda plan: plan | {"moves": [plan["moves"][0] | {"size_bytes": -1}]}, "size_bytes"),
            (lambda plan: plan | {"target_ratio": float("nan")}, "target_ratio"),
            (lambda plan: {"pools": plan["pools"]}, "no known version"),
            (lambda plan: [plan], "no known version"),
        ],
    )
    def test_a_malformed_plan_is_refused_before_any_login(self, change, words, tmp_path):
        (path := tmp_path / "plan").write_text(json.dumps(change(json.loads(SAMPLE.read_text()))))
        done = command("--apply", "--yes", "--plan", path)
        [line] = done.stderr.splitlines()
        assert (done.returncode, done.stdout) == (2, "")
        assert words in line

    def test_a_plan_for_another_cloud_is_refused(self):
        plan = planned(pile())
        check_cloud(plan, pile().facts(), False)
        with pytest.raises(ConfigurationError, match="the Ceph cluster"):
            check_cloud(plan, Described([replace(with_quotas(), fsid=OTHER_FSID)]).facts(), False)
        with pytest.raises(ConfigurationError, match="the backend host@b"):
            check_cloud(plan, Described([with_quotas("ac")]).facts(), False)

    def test_one_that_needs_another_flag_is_refused(self):
        cloud = pile()
        plan = planned(cloud)
        cloud.configured["hint_filters"] = ("SameBackendFilter",)
        check_cloud(plan, cloud.facts(), ignores_hints=True)
        with pytest.raises(ConfigurationError, match="add --ignore-hints"):
            check_cloud(plan, cloud.facts(), ignores_hints=False)
        cloud.configured["volume_drivers"] = {"host@a": "any"}
        with pytest.raises(ConfigurationError, match=r"host@b.*add --host-config host=PATH"):
            check_cloud(plan, cloud.facts(), ignores_hints=True)


def command(*arguments):
    """In a process that cannot import openstacksdk, so that it can reach no cloud."""
    code = (
        "import sys; sys.modules['openstack'] = None; "
        "from capacity_reporter.cli.main import run; run()"
    )
    words = [sys.executable, "-c", code, "rebalance", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "pip install 'capacity-reporter[openstack]'"),
        (["--apply"], "give --config-file, or --host-config"),
        (["--yes"], "--yes does nothing without --apply"),
        (["--retype", "a=b"], "add --drain"),
        (["--allow-full-copies"], "add --live or --retype"),
        (["--left", "--apply"], "give one of them"),
        (["--apply", "--plan", SAMPLE, "--live"], "--live cannot change a saved"),
        (["--plan", SAMPLE], "--plan does nothing without --apply"),
        (["--apply", "--plan", SAMPLE, "--max-bytes", "0"], "--max-bytes cannot change a saved"),
        (["--apply", "--plan", SAMPLE.parent], "cannot read the plan"),
        (["--apply", "--plan", ""], "cannot read the plan"),
    ],
)
def test_wrong_usage_gets_one_line(arguments, words):
    done = command(*arguments)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert words in line


@pytest.mark.parametrize("form", ["table", "csv"])
def test_a_name_stays_text(form, capsys):
    print_plan(
        planned(pile(project_id="=[red]x\x1b[2J", name="@a\nb")),
        form,
        is_applied=False,
        remains=None,
    )
    shown = capsys.readouterr().out
    assert ("'=[red]x\\x1b[2J,'@a\\nb" if form == "csv" else "=[red]x\\x1b[2J") in shown
