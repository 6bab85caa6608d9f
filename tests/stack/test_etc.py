import subprocess
from pathlib import Path

import pytest
import yaml

from tools import dashboard
from tools.sandbox.processes import run

RULE_TESTS = {
    "etc/alerts.yml": "tests/stack/alerts_test.yml",
    "etc/recording-rules.yml": "tests/stack/recording_rules_test.yml",
}


def test_the_units_verify_without_a_remark():
    command = ["systemd-analyze", "verify", *Path("etc").glob("*.service")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("rules", "tests"), RULE_TESTS.items())
def test_each_rule_answers_to_its_own_series_only(rules, tests):
    [group] = yaml.safe_load(Path(rules).read_text())["groups"]
    names = {rule.get("alert") or rule["record"] for rule in group["rules"]}
    assert {name for name in names if name not in Path(tests).read_text()} == set()
    assert "SUCCESS" in run("promtool", "test", "rules", tests)


def test_the_dashboard_is_what_its_generator_writes():
    assert dashboard.PATH.read_text() == dashboard.as_json()
