"""Logging as openstack-helm sets it up, and an oslo.messaging whose private modules have moved."""

import pytest

from tests.support.commands import cli, comes_to, statuses
from tools.sandbox.cloud import PLUGIN, rbd_backend

pytestmark = pytest.mark.slow
ONLY_CINDER_LOGS = """
[loggers]
keys = root,cinder
[handlers]
keys = stdout,null
[formatters]
keys = context
[logger_root]
level = WARNING
handlers = null
[logger_cinder]
level = INFO
handlers = stdout
qualname = cinder
[handler_null]
class = logging.NullHandler
args = ()
[handler_stdout]
class = StreamHandler
args = (sys.stdout,)
formatter = context
[formatter_context]
class = oslo_log.formatters.ContextFormatter
"""
NO_PRIVATE_MODULES = """
import builtins
plain = builtins.__import__
def guarded(name, globals=None, *more, **named):
    if name.startswith("oslo_messaging._") and "capacity_reporter" in globals["__name__"]:
        raise ModuleNotFoundError(name)
    return plain(name, globals, *more, **named)
builtins.__import__ = guarded
"""


def test_our_lines_appear_where_only_cinder_s_logger_has_a_handler(cloud, ceph, tmp_path):
    (logging := tmp_path / "logging.conf").write_text(ONLY_CINDER_LOGS)
    backends = {"p": rbd_backend(ceph, ceph.add_pool("p"))}
    cloud.configure(backends, PLUGIN | {"log_config_append": logging}, observe_only=True)
    cloud.start_volume()
    scheduler, reporter = cloud.start_scheduler(), cloud.start_reporter()
    cloud.wait_for_backends()
    comes_to(1, lambda: reporter.output().count("Published the first report"))
    volume = cloud.api.create(1)["id"]
    ours = [line for line in scheduler.output().splitlines() if " capacity_reporter." in line]
    assert sum(volume in line for line in ours) == 1


def test_all_works_without_oslo_messaging_s_private_modules(cloud, ceph, plant):
    before = set(cloud.rabbitmq.queues())
    plant(NO_PRIVATE_MODULES)
    cloud.start_all({"p": rbd_backend(ceph, ceph.add_pool("p"))})
    assert cloud.api.create(1)["status"] == "available"
    checked = cli("check", "--config-file", cloud.conf, "-f", "json")
    assert statuses(checked) == {"success"}
    cloud.reporter.kill()
    lasting = set(cloud.rabbitmq.queues()) - before
    # The topic's shared queue may be left from an earlier test; the host's own is new.
    assert f"capacity-reporter.{cloud.host}" in lasting
    for queue in (name for name in lasting if name.startswith("capacity-reporter")):
        cloud.rabbitmq.control("delete_queue", queue)
