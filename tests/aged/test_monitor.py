"""`top`, `monitor` and the alerts on a whole OpenStack, among 10,000 idle images."""

import contextlib
import itertools
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import rbd

from capacity_reporter import api
from tests.support.operator import Operator, paste
from tools.sandbox import images
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.monitor import Monitor, Prometheus
from tools.sandbox.openstack.content import MIB, Write
from tools.sandbox.openstack.stack import OpenStack
from tools.sandbox.processes import Sandbox, is_listening, run, wait_until

RATE = 12 * MIB


def start(sandbox):
    ceph = Ceph(sandbox, [Osd(16 * GIB)])
    images.populate(ceph, ceph.add_pool("idle", pg_num=16), 10_000)
    return OpenStack(sandbox, ceph, {"a": {"rbd_pool": ceph.add_pool("a")}})


@pytest.fixture(scope="module")
def cloud(clouds):
    with clouds.use(start) as cloud:
        yield cloud


@pytest.fixture
def start_monitor(cloud):
    with Sandbox() as sandbox:

        def start_monitor(**more):
            flags = "--config-file", cloud.conf, "--interval", 8
            monitor = Monitor(sandbox, *flags, env=cloud.login, **more)
            monitor.wait_for_surveys(0)
            return monitor, sandbox

        yield start_monitor


@contextlib.contextmanager
def repeating(write, seconds):
    """Gives the times at which the writes ended."""
    done, ends = threading.Event(), []

    def repeat():
        for number in itertools.count():
            started = time.monotonic()
            write(number)
            ends.append(time.monotonic())
            if done.wait(max(0, started + seconds - ends[-1])):
                return

    with ThreadPoolExecutor(1) as executor:
        writing = executor.submit(repeat)
        try:
            yield ends
        finally:
            done.set()
        writing.result()


def test_the_writer_is_named_before_ceph_warns_and_the_printed_command_slows_it(
    cloud, start_monitor
):
    ceph, (monitor, sandbox) = cloud.ceph, start_monitor()
    prometheus = Prometheus(sandbox, {"monitor": monitor.port})
    monitor.wait_for_surveys()
    assert prometheus.alert("DisksFillingFast") is None
    # All of these are newer than the monitor's listing.
    user = cloud.add_project('web "<b>')
    steady, scattered = user.create_volume("logs {{ 7 }}", 8), user.create_volume("index", 200)
    guest, chance = cloud.guest(user.boot_from_volume("db-1", steady)), random.Random(1)

    def rate_in(seconds):
        count = len(ends)
        time.sleep(seconds)
        return (len(ends) - count) * 4 * MIB / seconds

    with (
        ceph.client.open_ioctx("a") as ioctx,
        rbd.Image(ioctx, f"volume-{scattered}") as index,
        repeating(lambda _: index.write(b"x" * 4096, chance.randrange(200 * 2**18) * 4096), 0.03),
        repeating(
            lambda n: guest.write(steady, Write(n * 4 * MIB, 4 * MIB, 7)), 4 * MIB / RATE
        ) as ends,
    ):
        time.sleep(5)
        count, started = len(ends), time.monotonic()
        top = Operator(cloud).json("top", "--for=20")
        real = (len(ends) - count) * 4 * MIB / (time.monotonic() - started)
        first, second = top["images"]
        print(f"Real {real / MIB:.1f} MiB/s. top: {top['disks']}", first, second, sep="\n")
        assert (first["owner_id"], first["server_name"], second["owner_id"]) == (
            steady,
            "db-1",
            scattered,
        )
        assert first["growth_bytes_per_second"] == pytest.approx(real, rel=0.2)
        assert second["mapped_bytes"] > 3 * first["grown_bytes"] > 10 * second["grown_bytes"]
        print(Operator(cloud).run("top", "--for=5").stdout)

        alert = wait_until(lambda: prometheus.alert("DisksFillingFast"), "the alert")
        print(summary := alert["annotations"]["summary"])
        assert 'The fastest is logs {{ 7 }}, on server db-1, of project web "<b>, at' in summary
        assert (alert["state"], "FULL" in str(ceph.command("health"))) == ("firing", False)

        slow, undo = first["commands"]
        paste([slow])
        slowed = rate_in(16)
        paste([undo])
        time.sleep(4)
        restored = rate_in(8)
    print(f"Slowed to {slowed / MIB:.1f} MiB/s, and restored to {restored / MIB:.1f}")
    assert (slowed < real / 4, restored > 0.7 * real) == (True, True)
    assert monitor.value("project_written_bytes", project='web "<b>') > 100 * MIB
    assert monitor.warnings() == []


def test_a_new_volume_gets_its_project_with_no_new_listing(cloud, start_monitor):
    def listings():
        asked = re.findall(r"GET \S*/volumes/detail\S*", cloud.cinder.api_daemon.output())
        return sum("updated_at" not in each for each in asked)

    (monitor, _), before = start_monitor(), listings()
    cloud.add_project("late").create_volume("new")
    monitor.wait_for_surveys(2)
    assert monitor.value("project_provisioned_bytes", project="late") == GIB
    assert listings() == before > 0


def test_it_outlasts_a_full_state_directory_and_then_writes_the_capture(start_monitor, tmp_path):
    run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path)
    try:
        (tmp_path / "filler").write_bytes(bytes(4 * MIB))
        monitor, _ = start_monitor(state=tmp_path)
        monitor.wait_for_surveys()
        assert (
            monitor.value("monitor_fault", source="state_dir"),
            monitor.value("disks_urgency"),
        ) == (1, 2)
        (tmp_path / "filler").unlink()
        monitor.wait_for_fault("state_dir", 0)
        [line], [path] = monitor.warnings(), tmp_path.glob("*.gz")
        assert ("No space left" in line, len(api.load(path).images) >= 10_000) == (True, True)
    finally:
        run("umount", "--lazy", tmp_path)


# Last, as it changes the admin's password.
def test_it_outlasts_an_api_that_is_down_and_a_changed_password(cloud, start_monitor):
    monitor, _ = start_monitor()
    projects = len(monitor.samples("project_provisioned_bytes"))
    with cloud.cinder.api_daemon.stopped():
        monitor.wait_for_fault("openstack", 1)
        monitor.wait_for_surveys()
        assert (monitor.value("survey_complete"), monitor.value("survey_age_seconds") < 60) == (
            0,
            True,
        )
        assert len(monitor.samples("project_provisioned_bytes")) == projects
        assert "the owners are those of" in (monitor.state / "capacity.html").read_text()
    monitor.wait_for_fault("openstack", 0)
    assert len(monitor.warnings()) == 1, monitor.warnings()

    [admin] = cloud.identity.api.call("GET", "/users?name=admin")["users"]
    old, new = cloud.identity.password, "a-new-password"
    # Cinder would go on for five minutes with the tokens that it has checked.
    with monitor.daemon.frozen():
        with cloud.cinder.api_daemon.stopped():
            cloud.identity.api.call("PATCH", f"/users/{admin['id']}", {"user": {"password": new}})
        wait_until(lambda: is_listening(urlsplit(cloud.cinder.api.url).port), "Cinder's API")
    monitor.wait_for_fault("openstack", 1)
    monitor.wait_for_surveys()
    cloud.clouds_yaml.write_text(cloud.clouds_yaml.read_text().replace(old, new))
    monitor.wait_for_fault("openstack", 0)
    print(monitor.daemon.output())
    assert len(monitor.warnings()) == 2
    assert not any(secret in monitor.daemon.output() for secret in (old, new))
    [path] = monitor.state.glob("*.gz")
    assert api.load(path).volumes is not None
