"""What an operator would type and look at."""

import json
import subprocess
import time

from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import BIN


def cli(*arguments, program=BIN / "capacity-reporter"):
    words = [program, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    assert "from --debug" not in done.stderr, done.stderr
    return done


def by_name(done, key, status=0):
    assert done.returncode == status, done.stderr + done.stdout
    return {row["name"]: row for row in json.loads(done.stdout)[key]}


def scan(ceph, *arguments, status=0):
    return by_name(cli("scan", "--ceph-conf", ceph.conf, "-f", "json", *arguments), "pools", status)


def show(cloud):
    rows = by_name(cli("show", "--config-file", cloud.conf, "-f", "json"), "backends")
    return {name.split("@")[1].split("#")[0]: row for name, row in rows.items()}


def only_line(done, status):
    assert done.returncode == status, done.stderr
    [line] = done.stderr.splitlines()
    return line


def comes_to(expected, read, timeout=30):
    deadline = time.monotonic() + timeout
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    assert found == expected


def capability(cloud, key):
    return {backend: held.get(key) for backend, held in cloud.api.pools().items()}


def assert_equal_to_ceph(cloud, ceph, pool_by_backend, schedulers=1, timeout=30):
    """With nothing pending, in every scheduler: the broker hands calls to them in turn."""
    expected = {
        backend: (sum(images.listed_sizes(ceph, pool).values()) / GIB, 0)
        for backend, pool in pool_by_backend.items()
    }

    def held():
        pools = cloud.api.pools()
        keys = ("provisioned_capacity_gb", "pending_capacity_gb")
        return {name: tuple(map(pools.get(name, {}).get, keys)) for name in expected}

    comes_to([expected] * schedulers, lambda: [held() for _ in range(schedulers)], timeout)


def statuses(done):
    """Those of `check`, without its verdict on the sandbox's single copies, which is a warning."""
    checks = json.loads(done.stdout)["checks"]
    assert all(row["status"] != "failure" for row in checks if row["check"] == "verdict")
    return {row["status"] for row in checks if row["check"] != "verdict"}
