"""What the plugin costs a scheduler, beside the last release, with 200 pools on 2,000 OSDs."""

import json
import os
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

from capacity_reporter import report
from capacity_reporter.count import Change
from capacity_reporter.outbox import Outbox
from capacity_reporter.report import Report
from tools.generated_maps import large_report
from tools.sandbox import processes, released
from tools.sandbox.servers import RabbitMQ

_STORMY_POOLS, _CHANGES = 60, 1000


def _after_a_storm(quiet: Report) -> Report:
    def changes() -> dict[str, Change]:
        now = time.monotonic()
        return {str(uuid.uuid4()): Change(2**34, now + n * 1e-7) for n in range(_CHANGES)}

    stormy = {id_: replace(quiet.counts[id_], changes=changes()) for id_ in range(_STORMY_POOLS)}
    return replace(quiet, counts=quiet.counts | stormy)


def _as_released(found: Report) -> Report:
    return replace(found, layout=replace(found.layout, osd_table=b""))


def run(sandbox: processes.Sandbox) -> None:
    compare(sandbox, RabbitMQ(sandbox))


def compare(sandbox: processes.Sandbox, broker: RabbitMQ) -> None:
    conf = sandbox.path / "cinder.conf"
    conf.write_text(f"[DEFAULT]\ntransport_url = {broker.url}\nlog_file = {sandbox.path}/log\n")
    now, sender = time.monotonic(), report.Sender()
    quiet, many = large_report(now), {n: large_report(now, n, 200, 16 * n) for n in (1000, 2000)}
    storm = _after_a_storm(quiet)
    broker.wait_until_ready()
    versions = {
        "last release": released.python_path(sandbox.directory("released")),
        "this one": f"{Path.cwd()}:{Path.cwd()}/drivers",
    }
    for version, python_path in versions.items():
        is_new = version == "this one"
        reports = {
            "quiet": [quiet],
            "storm": list(Outbox().parts(storm)) if is_new else [storm],
            **{f"{pools} pools": [found] for pools, found in many.items()},
        }
        messages = {
            name: [report.encode(sender.message(r if is_new else _as_released(r))) for r in found]
            for name, found in reports.items()
        }
        (path := sandbox.path / "messages.json").write_text(json.dumps(messages))
        # As a script, or the current directory would come before PYTHONPATH.
        script = Path(__file__).with_name("timed_scheduler.py")
        environment = {"PYTHONPATH": python_path, "PATH": os.environ["PATH"]}
        output = processes.run(sys.executable, script, conf, path, env=environment)
        print(*(f"{version}: {line}" for line in output.splitlines()), sep="\n")
