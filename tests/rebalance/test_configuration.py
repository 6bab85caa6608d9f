"""What only cinder.conf tells, and the types that Cinder would retype between with no copy."""

import itertools
import json
import os

import pytest

from capacity_reporter import api
from tests.support.commands import cli, only_line
from tests.support.planted import MISREAD, OTHER
from tests.support.volume_site import MIB, Site, left, reasons
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import rbd_backend, write_conf
from tools.sandbox.processes import wait_until

APPLY = ("--apply", "--yes")
FILTERS = "AvailabilityZoneFilter,CapacityFilter,CapabilitiesFilter,DifferentBackendFilter"
_names = (f"name-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def running_site(running_cloud, running_ceph):
    """`far` is another host's. Only its own Ceph user knows that its data goes to a small pool."""
    ceph = running_ceph
    for pool in ("a", "b", "4k", "far"):
        ceph.add_pool(pool, quota_bytes=100 * GIB)
    ceph.add_pool("small", quota_bytes=20 * MIB)
    user = ceph.add_user("with-small-data-pool")
    ceph.command("config set", who=f"client.{user}", name="rbd_default_data_pool", value="small")
    far = {"backend_host": "far", "max_over_subscription_ratio": 100_000}
    backends = {
        "a": rbd_backend(ceph, "a"),
        "b": rbd_backend(ceph, "b"),
        "4k": rbd_backend(ceph, "4k", disk_geometry="4k", backend_host="far"),
        "far": rbd_backend(ceph, "far", user, **far),
        "other": OTHER,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.getcwd(), prepend=":")
        site = Site(running_cloud, ceph, backends, {"scheduler_default_filters": FILTERS})
    site.backends = backends
    yield site
    running_cloud.reset()
    ceph.remove_pools()


@pytest.fixture
def conf(site, tmp_path):
    """Gives a file with only those backends. It has no filters, and no `backend_host`."""

    def conf(*names, **defaults):
        own = {n: {k: v for k, v in site.backends[n].items() if k != "backend_host"} for n in names}
        defaults = {"enabled_backends": ",".join(names), **defaults}
        return write_conf(tmp_path / next(_names), {"DEFAULT": defaults, **own})

    return conf


@pytest.fixture
def here(site, conf):
    return "--config-file", conf("a", "b", host=site.cloud.host)


def test_with_no_file_nothing_moves_and_cinder_s_own_is_found(site, here, tmp_path):
    [volume] = site.fill("a", 1)
    login, flags = (
        site.api.login | {"HOME": str(tmp_path)},
        ("--ceph-conf", site.ceph.conf, "--drain=a"),
    )
    with site.only("b"):
        shown = site.rebalance(*flags, login=login).stdout
        assert shown.startswith("INCOMPLETE: no cinder.conf that was read describes")
        assert "The plan moves 1 volume" in shown
        done = site.rebalance(*flags, *APPLY, login=login, status=2)
        assert ("give --config-file" in only_line(done, 2), site.where(volume)) == (True, "a")
        here[1].rename(tmp_path / "cinder.conf")
        site.rebalance(*flags, *APPLY, login=login)
    assert site.where(volume) == "b"


@pytest.mark.parametrize(("name", "reason"), [("4k", "other_geometry"), ("far", "does_not_fit")])
def test_another_host_s_backend_takes_nothing_that_its_file_would_rule_out(
    site, conf, here, tmp_path, name, reason
):
    [volume] = site.fill("a", 1, objects=8, mib_in_each=4)
    flags, theirs = (*here, "--drain=a"), f"--host-config=far={conf('4k', 'far')}"
    with site.only(name):
        saved = site.save_plan(tmp_path / "plan", *flags)
        assert len(json.loads(saved.read_text())["moves"]) == 1
        done = site.rebalance(*here, *APPLY, "--plan", saved, status=2)
        assert "add --host-config far=PATH" in only_line(done, 2)
        assert reasons(site.plan(*flags, *APPLY, status=1)) == {volume: "not_configured"}
        assert reasons(site.plan(*flags, theirs, *APPLY, status=1)) == {volume: reason}
        said = site.rebalance(*here, theirs, *APPLY, "--plan", saved, status=1).stderr
    assert (f"Skipped {volume}." in said, site.where(volume)) == (True, "a")


def test_with_its_file_another_host_s_backend_takes_what_fits(site, conf, here):
    [volume] = site.fill("a", 1, objects=1)
    with site.only("far"):
        site.rebalance(*here, f"--host-config=far={conf('4k', 'far')}", "--drain=a", *APPLY)
    assert "data_pool: small" in site.ceph.rbd("info", site.spec(volume))
    assert site.where(volume) == "far"


def test_volumes_that_were_asked_apart_stay_apart_unless_hints_are_ignored(site):
    [first] = site.fill("a", 1)
    with site.only("a", "b"):
        request = {"volume": {"size": 1}, "OS-SCH-HNT:scheduler_hints": {"different_host": [first]}}
        second = site.api.settled(site.api.call("POST", "/volumes", request)["volume"]["id"])["id"]
        assert reasons(site.plan("--drain=a", *APPLY, status=1)) == {first: "hints"}
        assert (site.where(first), site.where(second)) == ("a", "b")
        site.rebalance("--drain=a", "--ignore-hints", *APPLY)
    assert site.where(first) == "b"


def add_type(site, qos=None):
    name = site.api.add_type(next(_names), "RBD")
    if qos:
        [id_] = (
            t["id"] for t in site.api.call("GET", "/types")["volume_types"] if t["name"] == name
        )
        made = site.api.call("POST", "/qos-specs", {"qos_specs": {"name": next(_names), **qos}})
        site.api.call("GET", f"/qos-specs/{made['qos_specs']['id']}/associate?vol_type_id={id_}")
    return name


@pytest.mark.parametrize("qos", [None, {"total_iops_sec": "500"}], ids=["equal", "qos by name"])
def test_a_retype_that_would_leave_the_data_behind_is_never_sent(site, here, qos):
    old, new, faster = (
        add_type(site, qos),
        add_type(site, qos),
        add_type(site, {"total_iops_sec": "9"}),
    )
    [volume] = site.fill("a", 1, volume_type=old)
    flags = (*here, "--drain=a", "--allow-full-copies")
    with site.only("b"):
        assert site.plan(*flags, f"--retype={old}={faster}")["moves"]
        plan = site.plan(*flags, f"--retype={old}={new}", *APPLY, status=1)
        assert "A plain drain moves it." in left(plan)[volume]
        assert site.api.settled(volume)["volume_type"] == old
        site.rebalance(*here, "--drain=a", *APPLY)
    assert site.where(volume) == "b"


def test_a_volume_of_another_driver_is_not_on_rbd(site):
    with site.only("other"):
        volume = site.api.create(1)["id"]
    for enabled in ("other", "b"):
        with site.only(enabled, "a"):
            assert reasons(site.plan("--drain=other")) == {volume: "not_rbd"}


def test_a_script_s_names_are_understood_or_refused(site, here, monkeypatch):
    kept, moved = site.fill("a", 1, 1)
    for name, value in site.api.login.items():
        monkeypatch.setenv(name, value)
    survey = api.read(config_files=[here[1]])
    plan = api.plan(survey, api.Limits(drained={"a"}, excluded_volumes={kept.upper()}))
    assert [move.volume_id for move in plan.moves] == [moved]
    with pytest.raises(api.CapacityReporterError, match="not a name"):
        api.plan(survey, api.Limits(excluded_projects={"Admins"}))


@pytest.mark.parametrize("command", [["rebalance", "--drain=a", *APPLY], ["reclaim"]])
def test_nothing_is_done_or_advised_if_librbd_reads_otherwise(
    site, here, plant, monkeypatch, command
):
    [volume] = site.fill("a", 1)
    plant(MISREAD.format("written_bytes=1"))
    for name, value in site.api.login.items():
        monkeypatch.setenv(name, value)
    done = cli(*command, *here)
    assert ("we read ceph version" in only_line(done, 1), done.stdout) == (True, "")
    assert site.where(volume) == "a"


def test_the_manual_s_way_back_from_a_disabled_backend(site):
    name = f"{site.cloud.host}@b"

    def status():
        return next(s["status"] for s in site.cloud.services("cinder-volume") if s["host"] == name)

    service = {"host": name, "binary": "cinder-volume"}
    site.api.call("PUT", "/os-services/disable-log-reason", service | {"disabled_reason": "drain"})
    assert status() == "disabled"
    for action in ("freeze", "thaw"):
        site.api.call("PUT", f"/os-services/{action}", {"host": name})
    wait_until(lambda: status() == "enabled" and "b" in site.api.pools(), "the backend to be back")
