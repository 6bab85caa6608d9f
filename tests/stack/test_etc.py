import subprocess

from tools.sandbox.processes import run


def test_the_unit_verifies_without_a_remark():
    command = ["systemd-analyze", "verify", "etc/capacity-reporter.service"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_each_alert_fires_for_its_fault_only():
    assert "SUCCESS" in run("promtool", "test", "rules", "tests/stack/alerts_test.yml")
