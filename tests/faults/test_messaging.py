import contextlib
import copy
import json
import time

import oslo_messaging
import pytest
from oslo_config import cfg

from capacity_reporter.model import report
from tests.support.broker_tap import tap
from tests.support.commands import assert_equal_to_ceph, capability, cli, comes_to, only_line
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.processes import wait_until


def provisioned(cloud):
    return capability(cloud, "provisioned_capacity_gb")


@contextlib.contextmanager
def memory_alarm(broker):
    """The broker keeps its connections, and stops reading from publishers."""
    broker.control("set_vm_memory_high_watermark", "0")
    try:
        yield
    finally:
        broker.control("set_vm_memory_high_watermark", "0.4")


def committed_gib(message):
    return sum(count.provisioned_bytes for count in message.report.counts.values()) / GIB


def test_after_a_minute_with_no_broker_current_numbers_arrive_and_no_backlog(cloud, ceph, backend):
    cloud.start_all(backend)
    worker, broker = cloud.reporter.family()[-1], cloud.rabbitmq
    broker.daemon.kill()
    memory = []
    for number in range(30):
        images.create(ceph, "p", f"meanwhile-{number}", GIB)
        time.sleep(2)
        memory.append(worker.memory_info().rss)
    time.sleep(3)
    with contextlib.ExitStack() as listening:
        # Held until the tap is in place, so that the tap misses nothing.
        with cloud.reporter.frozen():
            broker.daemon.start()
            broker.wait_until_ready()
            reports = listening.enter_context(tap(cloud))
        time.sleep(12)
        arrived = [committed_gib(message) for message in reports()]
    assert max(memory) - memory[5] < 3 * 2**20
    assert 1 <= len(arrived) <= 5
    assert set(arrived[1:]) == {130}
    assert_equal_to_ceph(cloud, ceph, {"p": "p"}, timeout=90)
    assert cloud.api.create(1)["status"] == "available"
    assert cloud.reporter.complaints().count("publishing to the schedulers") == 1
    assert cloud.reporter.output().count("publishing to the schedulers: recovered") == 1
    assert len(cloud.reporter.complaints().splitlines()) <= 3, cloud.reporter.complaints()


def test_a_restarted_scheduler_soon_has_true_numbers(cloud, backend):
    cloud.start_all(backend)
    cloud.scheduler.kill()
    cloud.scheduler.start()
    wait_until(cloud.api.pools, "the scheduler")
    comes_to({"p": 100}, lambda: provisioned(cloud), 10)


def test_the_reports_of_a_reporter_that_is_gone_expire_with_one_warning(cloud, backend):
    cloud.start_all(backend, max_report_age=10)
    cloud.reporter.kill()
    comes_to({"p": None}, lambda: capability(cloud, "virtual_usage_ratio"))
    assert provisioned(cloud) == {"p": None}
    assert [cloud.api.create(1)["status"] for _ in range(3)] == ["available"] * 3
    assert cloud.scheduler.complaints().count("expired") == 1


def test_no_bad_report_replaces_good_data_or_stops_scheduling(cloud, ceph, backend):
    with tap(cloud) as reports:
        cloud.start_all(backend)
        old = report.encode(wait_until(reports, "a report")[-1])
        images.create(ceph, "p", "newer", 11 * GIB)
        comes_to({"p": 111}, lambda: provisioned(cloud))
        current = report.encode(reports()[-1])
    cloud.reporter.kill()

    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), cloud.rabbitmq.url)
    target = oslo_messaging.Target(topic="cinder-scheduler", version="3.3", fanout=True)

    def cast(payload, year=2030):
        oslo_messaging.get_rpc_client(transport, target).cast(
            {},
            "update_service_capabilities",
            service_name=report.SERVICE_NAME,
            host="elsewhere",
            cluster_name=None,
            capabilities=payload,
            timestamp=f"{year}-01-01T00:00:00.000000",
        )

    def next_report(size_gib, **changes):
        payload = copy.deepcopy(current) | {"sequence": current["sequence"] + 1} | changes
        [(pool_id, count)] = payload["report"]["counts"].items()
        count["committed_bytes"] = {pool_id: size_gib * GIB}
        return payload

    for payload in (
        old,
        old,
        None,
        "text",
        {"version": 1, "report": []},
        next_report(-1),
        next_report(1, version=2),
        next_report(1, padding="x" * report.MAX_MESSAGE_BYTES),
    ):
        cast(payload, year=2999)
    assert cloud.api.create(1)["status"] == "available"
    assert provisioned(cloud) == {"p": 112}
    assert "capacity reports from elsewhere" in cloud.scheduler.complaints()
    assert "Traceback" not in cloud.scheduler.output()

    cast(next_report(500), year=1999)
    comes_to({"p": 501}, lambda: provisioned(cloud))
    transport.cleanup()


def test_a_cast_that_hangs_is_logged_and_publishing_resumes(cloud, ceph, backend):
    cloud.start_all(backend)
    with memory_alarm(cloud.rabbitmq):
        comes_to(1, lambda: cloud.reporter.complaints().count("the broker took no report"), 40)
        images.create(ceph, "p", "meanwhile", GIB)
    comes_to({"p": 101}, lambda: provisioned(cloud), 60)
    comes_to(1, lambda: cloud.reporter.output().count("publishing to the schedulers: recovered"))


@pytest.mark.parametrize("hang", [memory_alarm, lambda broker: broker.daemon.frozen()])
def test_the_commands_blame_a_broker_that_hangs(cloud, backend, hang):
    cloud.start_all(backend)
    with hang(cloud.rabbitmq):
        done = cli("check", "--config-file", cloud.conf, "-f", "json")
        assert "message broker" in only_line(cli("show", "--config-file", cloud.conf), 1)
    checks = json.loads(done.stdout)["checks"]
    assert [row["check"] for row in checks if row["status"] != "success"] == ["verdict", "broker"]
