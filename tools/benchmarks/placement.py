"""The spread after a burst, under stock Cinder, its best goodness formula, and our plugin."""

import statistics
from collections.abc import Callable
from typing import Any

from tools.sandbox import burst, images
from tools.sandbox.api import CinderApi
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import PLUGIN, Cloud, Options, Sections, rbd_backend
from tools.sandbox.processes import Sandbox

_SEEDS = (1, 2, 3)
_DISK_BYTES = 4 * TIB
_FORMULA = (
    "100 - 5 * (capabilities.provisioned_capacity_gb - capabilities.allocated_capacity_gb"
    " + stats.allocated_capacity_gb + volume.size) / stats.total_capacity_gb"
)
# For each: the scheduler's options, and every backend's.
_SCHEDULERS: dict[str, tuple[Options, Options]] = {
    "stock": ({}, {}),
    "goodness formula": (
        {"scheduler_default_weighers": "GoodnessWeigher"},
        {
            "goodness_function": _FORMULA,
            "rbd_exclusive_cinder_pool": False,
            "report_dynamic_total_capacity": False,
        },
    ),
    "capacity-reporter": (PLUGIN, {}),
}
_DISKS = {"shared": ("left", "right", "neighbour"), "apart": ("alone",)}


def _neighbour_pools(ceph: Ceph, **options: object) -> Sections:
    for root, pools in _DISKS.items():
        for pool in pools:
            ceph.add_pool(pool, rule=root)
    images.create(ceph, "neighbour", "outside", _DISK_BYTES)
    return {
        name: rbd_backend(ceph, name, "admin", **options) for name in ("left", "right", "alone")
    }


def _promised_over_disk(ceph: Ceph) -> dict[str, float]:
    return {
        root: sum(images.provisioned_bytes(ceph, pool) for pool in pools) / (0.95 * _DISK_BYTES)
        for root, pools in _DISKS.items()
    }


def _compare(
    layout: str,
    ceph: Ceph,
    cloud: Cloud,
    make_pools: Callable[..., Sections],
    ratios: Callable[[Ceph], dict[str, float]],
    run_burst: Callable[[CinderApi, int], list[Any]] = burst.run,
) -> None:
    spreads: dict[str, list[float]] = {name: [] for name in _SCHEDULERS}
    for seed in _SEEDS:
        for name, (scheduler_options, backend_options) in _SCHEDULERS.items():
            cloud.reset()
            ceph.remove_pools()
            cloud.start_all(make_pools(ceph, **backend_options), scheduler_options)
            failed = run_burst(cloud.api, seed)
            spreads[name].append(burst.spread(ratios(ceph)))
            print(f"{layout}, seed {seed}, {name}: {spreads[name][-1]:.3f}, {len(failed)} failed")
    for name, found in spreads.items():
        extremes = f"{min(found):.3f} to {max(found):.3f}"
        print(f"{layout}, {name}: {statistics.median(found):.3f} ({extremes})")


def run(sandbox: Sandbox) -> None:
    small_disks = [Osd(_DISK_BYTES, root=root, store="memstore") for root in _DISKS]
    ceph, cloud = Ceph(sandbox, [Osd(16 * TIB, store="memstore"), *small_disks]), Cloud(sandbox)
    for root in _DISKS:
        ceph.add_rule(root, root=root)
    # Here the order of arrival alone moves a perfect scheduler's spread between 0.01 and 0.11,
    # which is more than the schedulers differ, so each gets the same order.
    _compare(
        "quotas", ceph, cloud, burst.quota_pools, burst.promised_over_quota, burst.run_in_order
    )
    _compare("neighbours", ceph, cloud, _neighbour_pools, _promised_over_disk)
