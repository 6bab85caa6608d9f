"""Our commands on a capture, in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path("examples/old-cloud.json.gz").absolute()

# As on a laptop that has none of them.
PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(("rados", "rbd", "openstack", "keystoneauth1")))
from capacity_reporter.cli import main
{}
main.run()
"""


def cli(*arguments, before="", env=(), **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    command = [sys.executable, "-c", PROGRAM.format(before), *map(str, arguments)]
    return subprocess.run(command, env=os.environ | dict(env), timeout=60, **options)


def complaint(done, status):
    """Its only line, besides the one that gives the capture's age."""
    assert done.returncode == status, done.stderr
    [line] = (line for line in done.stderr.splitlines() if not line.startswith("From a capture"))
    return line
