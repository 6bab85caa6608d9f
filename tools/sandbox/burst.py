"""A burst of volumes over three pools with quotas, through Cinder's API."""

import random
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tools.sandbox import images
from tools.sandbox.api import CinderApi
from tools.sandbox.ceph import GIB, TIB, Ceph
from tools.sandbox.cloud import Sections, rbd_backend
from tools.sandbox.processes import wait_until

QUOTAS = {"small": 1 * TIB, "medium": 2 * TIB, "large": 4 * TIB}
# Even a perfect scheduler ends above a spread of 0.10 on about one draw in twenty.
SEED = 1
VOLUMES = 100
# The demo has everything at a tenth of the size. Cinder's copy takes a second for every 10 GiB of a
# volume, even of an empty one.
DEMO_DIVISOR = 10
_SIZES_GB = (10, 10, 20, 20, 40, 50, 100, 200)
_CLIENTS = 8


def quota_pools(ceph: Ceph, *, divisor: int = 1, **backend_options: object) -> Sections:
    """Make the pools, the largest already half provisioned by images that Cinder did not make."""
    for name, quota_bytes in QUOTAS.items():
        ceph.add_pool(name, quota_bytes=quota_bytes // divisor)
    for number in range(8):
        images.create(ceph, "large", f"outside-{number}", 256 * GIB // divisor)
    user = ceph.add_user("cinder")
    return {name: rbd_backend(ceph, name, user, **backend_options) for name in QUOTAS}


def run(api: CinderApi, seed: int = SEED, divisor: int = 1) -> list[Any]:
    """Ask for every volume without waiting, then return those that failed."""
    with ThreadPoolExecutor(_CLIENTS) as clients:
        list(clients.map(api.start_create, (size // divisor for size in _sizes(seed))))
    return _failed(api)


def run_in_order(api: CinderApi, seed: int = SEED) -> list[Any]:
    """Ask for each volume as soon as the last is placed, so that none can overtake another."""
    for size_gb in _sizes(seed):
        path = f"/volumes/{api.start_create(size_gb)}"
        while (volume := api.call("GET", path)["volume"])["status"] == "creating":
            if volume["os-vol-host-attr:host"]:
                break
    return _failed(api)


def _sizes(seed: int) -> list[int]:
    return random.Random(seed).choices(_SIZES_GB, k=VOLUMES)


def _failed(api: CinderApi) -> list[Any]:
    wait_until(lambda: not api.call("GET", "/volumes?status=creating")["volumes"], "the burst", 300)
    return [volume for volume in api.volumes() if volume["status"] != "available"]


def promised_over_quota(ceph: Ceph, divisor: int = 1) -> dict[str, float]:
    return {
        name: images.provisioned_bytes(ceph, name) * divisor / quota
        for name, quota in QUOTAS.items()
    }


def spread(ratios: Mapping[str, float]) -> float:
    return max(ratios.values()) - min(ratios.values())
