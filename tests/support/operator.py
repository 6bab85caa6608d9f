"""An operator who runs our commands on a whole OpenStack, and then the commands that they print."""

import json
import os
import subprocess

import pytest

from tests.support.commands import cli


class Operator:
    def __init__(self, openstack):
        self._openstack = openstack

    def run(self, *arguments, conf=None):
        with pytest.MonkeyPatch.context() as patch:
            # Never with a login of whoever runs the tests.
            for name in [name for name in os.environ if name.startswith("OS_")]:
                patch.delenv(name)
            for name, value in self._openstack.login.items():
                patch.setenv(name, value)
            return cli(*arguments, "--config-file", conf or self._openstack.conf)

    def json(self, *arguments):
        done = self.run(*arguments, "-f", "json")
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return json.loads(done.stdout)

    def findings(self, *arguments):
        return self.json("reclaim", *arguments)["findings"]


def path_of(finding):
    return finding["pool"], finding["name"], finding["snapshot"]


def paste(commands, shell="sh"):
    for command in commands:
        done = subprocess.run([shell, "-c", command], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{command}: {done.stderr}"
