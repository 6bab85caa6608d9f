"""Counts a pool in one way, in a process of its own, and prints the total and the seconds.

Connecting is left out of the time, as it is from `scan_seconds`.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import rados
import rbd


def librbd(ceph_conf: str, pool: str) -> Callable[[], int]:
    client = rados.Rados(conffile=ceph_conf)
    client.connect()
    ioctx = client.open_ioctx(pool)
    return lambda: int(rbd.RBD().pool_stats_get(ioctx)["image_provisioned_bytes"])


def cinder(ceph_conf: str, pool: str) -> Callable[[], int]:
    driver = stock_driver(ceph_conf, pool)
    return lambda: int(driver._get_usage_info()) * 2**30


def stock_driver(ceph_conf: str, pool: str) -> Any:
    from cinder import objects

    objects.register_all()
    from cinder.volume import configuration
    from cinder.volume.drivers.rbd import RBD_OPTS, RBDDriver
    from oslo_config import cfg

    options = configuration.Configuration(RBD_OPTS, "backend")
    for name, value in {"rbd_ceph_conf": ceph_conf, "rbd_user": "admin", "rbd_pool": pool}.items():
        cfg.CONF.set_override(name, value, "backend")
    driver = RBDDriver(configuration=options)
    driver.do_setup(None)
    return driver


if __name__ == "__main__":
    count = {"librbd": librbd, "cinder": cinder}[sys.argv[1]](*sys.argv[2:])
    started = time.perf_counter()
    print(json.dumps([count(), time.perf_counter() - started]))
