import json

import pytest

from tests.support.commands import cli, comes_to
from tests.support.maintenance import Maintenance, Stop, metric, seeded_stops
from tools.sandbox.cloud import PLUGIN
from tools.sandbox.processes import free_port, is_listening, wait_until


@pytest.mark.parametrize("seed", [1, 2])
def test_the_true_numbers_are_back_soon_after_each_of_30_stops(cloud, ceph, seed):
    Maintenance(cloud, ceph).run(seeded_stops(seed))


@pytest.mark.parametrize("in_volume_driver", [False, True], ids=["service", "volume driver"])
def test_clean_restarts_of_the_only_scheduler(cloud, ceph, in_volume_driver):
    maintenance = Maintenance(cloud, ceph, in_volume_driver)
    maintenance.run(Stop("scheduler", seconds, is_clean=True) for seconds in (12, 0, 20))
    assert "publishing" not in "".join(each.complaints() for each in cloud.daemons)


def test_a_peer_hears_of_the_first_placement_after_the_broker_s_restart(cloud, backend):
    cloud.configure(backend, PLUGIN)
    cloud.start_volume()
    reporter, broker = cloud.start_reporter(), cloud.rabbitmq
    schedulers = [cloud.start_scheduler({"host": f"{cloud.host}-{n}"}) for n in (1, 2)]
    cloud.wait_for_schedulers(2)
    with reporter.frozen():
        for placed in (2, 4, 6):
            # One for each scheduler, so that each has a connection that has cast before.
            assert [cloud.api.create(1)["status"] for _ in schedulers] == ["available"] * 2
            pending = [cloud.api.pools()["p"]["pending_capacity_gb"] for _ in range(4)]
            assert pending == [placed] * 4
            broker.daemon.terminate()
            broker.daemon.start()
            broker.wait_until_ready()
            cloud.wait_for_schedulers(2)
            wait_until(lambda: broker.consumers_of(f"cinder-volume.{cloud.host}@p"), "the backend")
    assert "telling the other schedulers" not in "".join(s.complaints() for s in schedulers)


def test_a_reporter_that_cannot_publish_is_told_from_one_that_is_absent(cloud, backend):
    def checked():
        rows = json.loads(cli("check", "--config-file", cloud.conf, "-f", "json").stdout)["checks"]
        [row] = (row for row in rows if row["check"] == "reporter")
        return f"{row['status']}: {row['detail']}"

    broker, port = cloud.rabbitmq, free_port()
    broker.control("add_user", "muted", broker.password)
    broker.control("set_permissions", "muted", ".*", "^(?!cinder-scheduler_fanout)", ".*")
    cloud.configure(backend, PLUGIN, metrics_port=port)
    cloud.start_volume()
    cloud.start_scheduler()
    cloud.wait_for_backends()
    assert checked().startswith("failure: none is running")

    reporter = cloud.start_reporter({"transport_url": broker.url.replace("cinder:", "muted:")})
    wait_until(lambda: is_listening(port), "the metrics")
    comes_to(True, lambda: "with a new connection" in reporter.output(), 60)
    assert metric(port, "faults") == 1
    assert checked().startswith(f"failure: running on {cloud.host}, but it cannot publish")

    broker.control("set_permissions", "muted", ".*", ".*", ".*")
    cloud.wait_for_reports()
    comes_to(0, lambda: metric(port, "faults"))
    assert checked() == f"success: running on {cloud.host}"
