"""The manual's steps, as written and in its order, beside Debian's own Cinder under systemd."""

import json

import pytest

from capacity_reporter import __version__
from tests.support.commands import assert_equal_to_ceph, comes_to
from tests.support.debian_site import CONF, POOLS
from tests.support.manual import INSTALL, block_after
from tools.sandbox import images
from tools.sandbox.api import backend_of
from tools.sandbox.ceph import GIB
from tools.sandbox.monitor import get
from tools.sandbox.processes import LOOPBACK, wait_until

UNIT = "capacity-reporter"
CAPTURES = "/var/lib/capacity-reporter"


def packages(site, path):
    listing = json.loads(site.type(f"pip list --format json --path {path}"))
    return {row["name"].lower().replace("_", "-") for row in listing}


def test_the_readme_s_first_commands_need_only_python(site):
    install, verdict, *_ = block_after("README.md", "The first two commands").splitlines()
    site.type(f"python3 -m venv ~/laptop; source ~/laptop/bin/activate; {install}")
    said = site.type(f"source ~/laptop/bin/activate; {verdict}")
    assert "Act now" in said
    page = (
        "~/laptop/bin/capacity-reporter report --from examples/old-cloud.json.gz --output ~/r.html"
    )
    assert "RBD images" in site.type(f"{page}; cat ~/r.html")


def test_pip_shadows_no_package_of_the_distribution(site, installed):
    added = packages(site, "/usr/local/lib/python3*/dist-packages")
    assert UNIT in added
    assert added & packages(site, "/usr/lib/python3/dist-packages") == set()
    assert __version__ in site.type("capacity-reporter --version")


def test_the_unit_starts_as_cinder_and_says_nothing_amiss(site, started):
    unit = site.machine.unit(UNIT)
    assert (unit["SubState"], unit["NRestarts"], unit["UnitFileState"]) == (
        "running",
        "0",
        "enabled",
    )
    assert site.machine.run(f"ps -o user= {unit['MainPID']}").strip() == "cinder"
    comes_to({"large": 2048 * GIB, "small": 0}, lambda: site.metric("pool_committed_bytes"), 60)
    comes_to(True, lambda: "Published the first report" in site.journal(UNIT))
    journal = site.journal(UNIT)
    assert [word for word in ("ERROR", "Traceback", "Backend module") if word in journal] == []


def test_a_key_of_its_own_and_a_reload_bring_in_the_neighbours(site, with_own_key):
    every_pool = {"large": 2048 * GIB, "small": 0, "vms": 300 * GIB}
    comes_to(every_pool, lambda: site.metric("pool_committed_bytes"), 60)
    assert site.machine.unit(UNIT)["NRestarts"] == "0"
    keyring = "/etc/ceph/ceph.client.capacity-reporter.keyring"
    assert site.machine.run(f"stat --format '%G %a' {keyring}").strip() == "cinder 640"


def test_the_rehearsal_places_as_before_and_logs_its_own_choice(site, observing):
    def rehearse():
        volume = site.api.create(1)
        assert (volume["status"], backend_of(volume)) == ("available", "large")
        log = site.machine.path("/var/log/cinder/cinder-scheduler.log").read_text()
        return any(volume["id"] in line and "@small" in line for line in log.splitlines())

    wait_until(rehearse, "the plugin's own choice in the scheduler's log")


def test_enabled_it_places_by_what_is_promised(site, enabled):
    volume = site.api.create(1)
    assert (volume["status"], backend_of(volume)) == ("available", "small")
    assert_equal_to_ceph(site, site.ceph, POOLS)
    assert [row["complete"] for row in site.ask("show")["backends"]] == [True, True]
    verdicts = site.ask("check")["checks"]
    assert [row["check"] for row in verdicts if row["status"] != "success"] == ["verdict"]
    assert site.listening_addresses() == {LOOPBACK}


def test_the_monitor_s_unit_takes_a_private_capture_and_serves_the_verdict(site, enabled):
    site.type(block_after("docs/monitoring.md", "Then start the monitor"))
    folder = site.machine.path(CAPTURES)
    wait_until((folder / "capacity.html").exists, "the page", 120)
    [capture] = folder.glob("capture-2*.json.gz")
    assert (folder.stat().st_mode & 0o777, capture.stat().st_mode & 0o777) == (0o700, 0o600)
    assert "capacity_reporter_disks_urgency{" in get(9843, "/metrics").text
    assert site.listening_addresses() == {LOOPBACK}
    scan = f"sudo capacity-reporter scan --from {CAPTURES} -f json"
    assert {
        row["name"]: row["committed_bytes"] for row in json.loads(site.type(scan))["pools"]
    } == {pool: sum(images.listed_sizes(site.ceph, pool).values()) for pool in (*POOLS, "vms")}
    site.type(f"sudo systemctl disable --now {UNIT}-monitor")
    unit = site.machine.unit(f"{UNIT}-monitor")
    assert (unit["Result"], unit["NRestarts"]) == ("success", "0")


def assert_a_change_is_reported(site, name):
    images.create(site.ceph, "small", name, 3 * GIB)
    assert_equal_to_ceph(site, site.ceph, POOLS, timeout=90)


@pytest.mark.parametrize("whom", ["main", "all"])
def test_systemd_starts_a_killed_service_again(site, enabled, whom):
    before = site.machine.unit(UNIT)["MainPID"]
    site.type(f"sudo systemctl kill --signal KILL --kill-whom {whom} {UNIT}")
    wait_until(lambda: site.machine.unit(UNIT)["MainPID"] not in (before, "0"), "a new start")
    assert_a_change_is_reported(site, f"after-{whom}")
    # The parent and one worker.
    assert site.machine.run("pgrep --count --full '[c]apacity-reporter'").strip() == "2"


def test_a_wrong_option_fails_once_with_its_cause_and_a_stop_is_clean(site, enabled):
    good = site.machine.path(CONF).read_text()
    site.add_options("[capacity_reporter]\nsweep_interval = soon\n")
    try:
        site.type(f"sudo systemctl stop {UNIT}")
        assert site.machine.unit(UNIT)["Result"] == "success"
        site.type(f"! sudo systemctl start {UNIT}")
        unit = site.machine.unit(UNIT)
        assert (unit["SubState"], unit["ExecMainStatus"]) == ("failed", "2")
        assert "sweep_interval" in site.journal(UNIT)
        assert site.api.create(1)["status"] == "available"
    finally:
        site.machine.write(CONF, good)
        site.type(f"sudo systemctl start {UNIT}")
    assert_a_change_is_reported(site, "after-the-repair")


def test_the_unit_prefers_an_environment_of_its_own_and_all_comes_back_at_boot(site, enabled):
    site.type(block_after(INSTALL, "**In an environment of its own**"))
    site.machine.reboot()
    site.wait_for("virtual_usage_ratio")
    maps = site.machine.run(f"cat /proc/{site.machine.unit(UNIT)['MainPID']}/maps")
    assert "/opt/capacity-reporter/" in maps
    assert_a_change_is_reported(site, "after-the-boot")
