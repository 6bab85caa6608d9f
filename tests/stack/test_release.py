"""What depends on the release of oslo's libraries, and on how the broker is set up."""

import json
import signal
import socket
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest

from tests.support.commands import (
    assert_equal_to_ceph,
    capability,
    cli,
    comes_to,
    only_line,
    show,
    statuses,
)
from tools.sandbox import images
from tools.sandbox.ceph import GIB, TIB
from tools.sandbox.cloud import PLUGIN, rbd_backend, write_conf
from tools.sandbox.processes import LOOPBACK, free_port, is_listening, wait_until

pytestmark = pytest.mark.every_release
HTTP_PORT = free_port()


def probe(path, port=HTTP_PORT):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(f"http://{LOOPBACK}:{port}{path}").status
    except urllib.error.HTTPError as error:
        return error.code


class TestOneOfTwoBrokerNodesDown:
    @pytest.fixture(scope="class")
    @classmethod
    def cloud(cls, running_cloud, running_ceph):
        cloud, ceph = running_cloud, running_ceph
        images.create(ceph, ceph.add_pool("p", quota_bytes=TIB), "outside", 100 * GIB)
        nodes = {"transport_url": cloud.rabbitmq.url_of(free_port(), cloud.broker_port)}
        cloud.configure(
            {"p": rbd_backend(ceph, "p")},
            PLUGIN | nodes,
            metrics_host="$my_ip",
            metrics_port=HTTP_PORT,
        )
        cloud.start_volume()
        cloud.reporter = cloud.start_reporter()
        cloud.schedulers = [cloud.start_scheduler({"host": f"{cloud.host}-{n}"}) for n in (1, 2)]
        cloud.wait_for_schedulers(2)
        yield cloud
        cloud.reset()
        ceph.remove_pools()

    def test_commands_that_run_at_once_each_get_their_own_answer(self, cloud, tmp_path):
        sections = {"oslo_messaging_rabbit": {"use_queue_manager": True}}
        files = ("--config-file", cloud.conf, "--config-file", write_conf(tmp_path / "c", sections))

        def asked_for(size):
            done = cli(*files, "explain", "--size", size, "-f", "json")
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)["backends"][0]["own_ratio_after"] * 1024 - 100

        with ThreadPoolExecutor(3) as commands:
            assert list(commands.map(asked_for, range(1, 10))) == list(range(1, 10))

    def test_a_node_that_takes_connections_and_says_nothing_is_passed_over(self, cloud, tmp_path):
        with socket.create_server((LOOPBACK, 0)) as silent:
            port = silent.getsockname()[1]
            sections = {
                "DEFAULT": {"transport_url": cloud.rabbitmq.url_of(port, cloud.broker_port)}
            }
            files = (
                f"--config-file={p}" for p in (cloud.conf, write_conf(tmp_path / "c", sections))
            )
            show = ("show", *files)
            with ThreadPoolExecutor(3) as commands:
                results = list(commands.map(lambda _: cli(*show), range(3)))
        assert [(done.stderr, "100.0 GiB" in done.stdout) for done in results] == [("", True)] * 3

    def test_check_finds_all_well_and_no_queue_of_ours_lasts_for_ever(self, cloud):
        before = cloud.rabbitmq.queues()
        done = cli("check", "--config-file", cloud.conf, "-f", "json")
        assert statuses(done) == {"success"}, done
        queues = cloud.rabbitmq.queues()
        ours = [name for name in queues if name not in before or "capacity-reporter" in name]
        assert len(ours) == 2
        assert [queues[name].get("x-expires") for name in ours] == [60_000] * 2
        kinds = {arguments.get("x-queue-type") for arguments in queues.values()}
        assert (kinds >= {"quorum", "stream"}) == cloud.deployed_broker

    def test_placements_and_reports_reach_every_scheduler(self, cloud, running_ceph):
        with cloud.reporter.frozen():
            for _ in range(4):
                cloud.api.create(5)
            assert [capability(cloud, "pending_capacity_gb") for _ in range(4)] == [{"p": 20}] * 4
        assert_equal_to_ceph(cloud, running_ceph, {"p": "p"}, schedulers=4)
        assert "capacity_reporter" not in "".join(s.complaints() for s in cloud.schedulers)
        assert "capacity_reporter" not in cloud.reporter.complaints()

    def test_the_health_checks_pass(self, cloud):
        assert [probe(path) for path in ("/healthcheck", "/healthcheck/live")] == [200, 200]

    def test_sighup_takes_a_good_configuration_and_keeps_the_old_for_a_broken_one(
        self, cloud, running_ceph
    ):
        good, reporter = cloud.conf.read_text(), cloud.reporter
        worker = reporter.family()[-1]
        cloud.conf.write_text(f"{good}[capacity_reporter]\nsweep_interval = often\n")
        reporter.process.send_signal(signal.SIGHUP)
        comes_to(1, lambda: reporter.complaints().count("The old configuration stays in use"))
        images.create(running_ceph, "p", "after-the-broken-one", GIB)
        assert_equal_to_ceph(cloud, running_ceph, {"p": "p"})
        assert worker.is_running()

        added = {"DEFAULT": {"enabled_backends": "p,q"}, "q": rbd_backend(running_ceph, "p")}
        cloud.conf.write_text(good + write_conf(cloud.path / "added", added).read_text())
        reporter.process.send_signal(signal.SIGHUP)
        comes_to(True, lambda: f"on {cloud.host}@p, {cloud.host}@q" in reporter.output())
        images.create(running_ceph, "p", "after-the-good-one", GIB)
        assert_equal_to_ceph(cloud, running_ceph, {"p": "p"})
        reporter.process.terminate()
        assert reporter.process.wait(timeout=10) == 0
        assert "Traceback" not in reporter.output()
        assert "Backend module" not in reporter.output()


def test_with_no_broker_the_reporter_is_alive_and_not_healthy(cloud, ceph):
    port, nowhere = free_port(), {"transport_url": cloud.rabbitmq.url_of(free_port())}
    cloud.configure({"p": rbd_backend(ceph, ceph.add_pool("p"))}, nowhere, metrics_port=port)
    reporter = cloud.start_reporter()
    wait_until(lambda: is_listening(port) and "cannot use" in reporter.complaints(), "a fault")
    assert [probe(path, port) for path in ("/healthcheck", "/healthcheck/live")] == [503, 200]


def test_reports_are_taken_by_a_scheduler_whose_policy_does_not_parse(cloud, ceph, tmp_path):
    images.create(ceph, ceph.add_pool("p"), "outside", 5 * GIB)
    (tmp_path / "policy.yaml").write_text('"context_is_admin": [unclosed\n')
    cloud.configure({"p": rbd_backend(ceph, "p")}, PLUGIN)
    with cloud.conf.open("a") as conf:
        print("[oslo_policy]", f"policy_file = {tmp_path}/policy.yaml", sep="\n", file=conf)
    cloud.start_scheduler()
    cloud.start_volume()
    cloud.start_reporter()
    cloud.wait_for_reports()
    assert capability(cloud, "provisioned_capacity_gb") == {"p": 5}


def test_the_journal_without_its_bindings_is_refused_in_one_line(cloud, ceph):
    cloud.configure({"p": rbd_backend(ceph, "p")}, {"use_journal": True})
    assert "install systemd-python" in only_line(cli("serve", "--config-file", cloud.conf), 2)


@pytest.mark.parametrize("command", [["serve"], ["show"], ["explain", "--size", 1]])
def test_a_missing_file_or_broker_address_is_named_before_any_connection(command, tmp_path):
    assert "no configuration file was given" in only_line(cli(*command), 2)
    sections = {"DEFAULT": {"enabled_backends": "b"}, "b": {"volume_driver": "rbd"}}
    done = cli(*command, "--config-file", write_conf(tmp_path / "c", sections))
    assert "transport_url names no broker" in only_line(done, 2)


def replace_the_scheduler_after_a_last_report(cloud, ceph, seconds_between, **options):
    """Returns whether the broker replays that report, of 1 GiB."""
    cloud.start_all({"p": rbd_backend(ceph, ceph.add_pool("p"))}, **options)
    # So that the last message in the stream is the reporter's.
    with cloud.volume.frozen():
        images.create(ceph, "p", "last", GIB)
        comes_to({"p": 1}, lambda: capability(cloud, "provisioned_capacity_gb"))
        cloud.reporter.kill()
        cloud.scheduler.kill()
        time.sleep(seconds_between)
        cloud.start_scheduler()
        comes_to(2, lambda: len(cloud.daemons[-1].output().split("Starting cinder-scheduler")))
        time.sleep(4)
    cloud.wait_for_backends()
    # The oslo.messaging of 2024.1 starts at the end of a stream.
    return cloud.deployed_broker and not version("oslo.messaging").startswith("14.")


def test_a_report_that_a_stream_replays_to_a_new_scheduler_keeps_its_age(cloud, ceph):
    replays = replace_the_scheduler_after_a_last_report(cloud, ceph, 6, max_report_age=10)
    assert show(cloud)["p"]["report"] == ("expired" if replays else "none")


def test_a_new_reporter_s_numbers_replace_those_that_a_stream_replays(cloud, ceph):
    replays = replace_the_scheduler_after_a_last_report(cloud, ceph, 0, max_report_age=300)
    assert capability(cloud, "provisioned_capacity_gb") == {"p": 1 if replays else None}
    ceph.remove_pools()
    images.create(ceph, ceph.add_pool("p"), "new", 5 * GIB)
    cloud.start_reporter()
    comes_to({"p": 5}, lambda: capability(cloud, "provisioned_capacity_gb"))
