"""What the plugin costs a scheduler, beside the stock one, with 200 pools on 2,000 OSDs."""

import json
import sys
import time
import uuid
from dataclasses import replace

from capacity_reporter.model import report
from capacity_reporter.model.count import Change
from capacity_reporter.model.report import Report
from capacity_reporter.service.outbox import Outbox
from tools.generated_maps import large_report
from tools.sandbox import processes
from tools.sandbox.cloud import Cloud
from tools.sandbox.servers import RabbitMQ

# No cinder-volume runs, so none sends a heartbeat.
_ALWAYS_UP = {"service_down_time": 86_400}
_STORMY_POOLS, _CHANGES = 60, 1000


def _after_a_storm(quiet: Report) -> Report:
    def changes() -> dict[str, Change]:
        now = time.monotonic()
        return {str(uuid.uuid4()): Change(2**34, now + n * 1e-7) for n in range(_CHANGES)}

    stormy = {id_: replace(quiet.counts[id_], changes=changes()) for id_ in range(_STORMY_POOLS)}
    return replace(quiet, counts=quiet.counts | stormy)


def run(sandbox: processes.Sandbox) -> None:
    compare(sandbox, RabbitMQ(sandbox))


def compare(sandbox: processes.Sandbox, broker: RabbitMQ) -> None:
    cloud = Cloud(sandbox, rabbitmq=broker)
    cloud.configure({}, {"log_file": sandbox.path / "log", "use_stderr": False, **_ALWAYS_UP})
    now, sender = time.monotonic(), report.Sender()
    quiet, many = large_report(now), {n: large_report(now, n, 200, 16 * n) for n in (1000, 2000)}
    reports = {
        "quiet": [quiet],
        "storm": list(Outbox().parts(_after_a_storm(quiet))),
        **{f"{pools} pools": [found] for pools, found in many.items()},
    }
    messages = {
        name: [report.encode(sender.message(each)) for each in found]
        for name, found in reports.items()
    }
    (path := sandbox.path / "messages.json").write_text(json.dumps(messages))
    timed = (sys.executable, "-m", f"{__package__}.timed_scheduler")
    print(processes.run(*timed, cloud.conf, path), end="")
