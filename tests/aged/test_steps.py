"""An operator follows the verdict's steps on the old cloud, as they are printed."""

import json
import os
import re
import subprocess
import time

import pytest

from tests.support.operator import Operator, paste
from tools.sandbox.aged import cluster
from tools.sandbox.ceph import Osd
from tools.sandbox.cloud import BIN
from tools.sandbox.openstack.content import checksum, expected_checksum


def typed(cloud, command, answers=""):
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", **cloud.login}
    done = subprocess.run(
        command, shell=True, env=env, input=answers, capture_output=True, text=True, timeout=900
    )
    print(f"$ {command}\n{done.stdout}{done.stderr}")
    assert done.returncode == 0
    return done.stdout


def free(cloud, action):
    listed = typed(cloud, action["command"]).splitlines()
    paste(line for line in listed if line.startswith("     rbd "))


def move(cloud, action):
    typed(cloud, action["command"], answers="y\n" * 5)


def buy(cloud, action):
    typed(cloud, action["command"])
    count, gigabytes = re.match(r"Add (\d+) SSDs? of ([\d.]+) GB", action["summary"]).groups()
    hosts = int(re.search(r"(\d+) new host", action["detail"])[1])
    size = round(float(gigabytes) * 1e9 / 2**20) * 2**20
    cloud.ceph.add_osds([Osd(size, "ssd", host=f"new{n % hosts}") for n in range(int(count))])
    cloud.ceph.set_balancer(active=True)
    for _ in range(2):
        cloud.ceph.wait_until_clean(600)
        time.sleep(5)


def test_each_step_leaves_the_disks_as_it_said_and_a_plain_rebalance_keeps_them_so(own_aged):
    cloud, operator = own_aged, Operator(own_aged)
    print(operator.run("report").stdout)
    first = operator.json("report")
    checks = json.loads(operator.run("check", "-f", "json").stdout)["checks"]
    [row] = (each for each in checks if each["check"] == "verdict")
    assert (first["urgency"], row["status"]) == (2, "warning")
    assert first["headline"] in row["detail"]
    steps = [action for action in first["actions"] if action["after"]]
    assert [action["kind"] for action in steps][:2] == ["free", "move"]
    for action in steps:
        {"free": free, "move": move, "buy": buy}[action["kind"]](cloud, action)
        for disks in action["after"]:
            real = max(cluster.settled_use(cloud.ceph, disks["name"].partition("~")[2]))
            print(
                f"After {action['kind']}: {real:.1%}, and {disks['fullest_osd_use']:.1%} was said"
            )
            assert real == pytest.approx(disks["fullest_osd_use"], abs=0.03)
        for thing in cloud.record.things():
            if place := cloud.image_of(thing.id) if thing.kind == "volume" else thing.rbd:
                assert checksum(cloud.ceph, *place) == expected_checksum(thing.writes), thing.name
    before = operator.json("report")
    assert before["urgency"] == 1
    typed(cloud, f"capacity-reporter rebalance --apply --yes --live --config-file {cloud.conf}")
    cluster.settled_use(cloud.ceph, "ssd")
    after = operator.json("report")
    print(operator.run("report").stdout)
    assert after["urgency"] == 1
    assert all((disks["recoverable_bytes"] or 0) >= 0 for disks in after["disks"])
