"""Written bytes from the object maps, beside `rbd du`."""

import json
import random
import statistics
import time

import rbd

from capacity_reporter.settings import Login, Settings
from capacity_reporter.watch.details import read_descriptions
from capacity_reporter.watch.watcher import Watcher
from tools.sandbox import images
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import BIN
from tools.sandbox.processes import Sandbox, SandboxError
from tools.sandbox.processes import run as run_command

_IMAGES = 1000
_ROUNDS = 5


def _scribble(ceph: Ceph) -> None:
    chance = random.Random(1)
    with ceph.client.open_ioctx("p") as ioctx:
        for name in chance.sample(sorted(rbd.RBD().list(ioctx)), _IMAGES // 4):
            with rbd.Image(ioctx, name) as image:
                for _ in range(chance.randint(1, 8)):
                    image.write(b"x", chance.randrange(image.size()))


def _count(ceph: Ceph) -> tuple[dict[str, int | None], float, float]:
    """Also the seconds that the written bytes took, alone and with the login and the listing."""
    started = time.perf_counter()
    watcher = Watcher(Settings(), logins=[Login(str(ceph.conf))])
    watcher.walk_once()
    listed, listed_at = watcher.census(with_images=True).images, time.perf_counter()
    found = read_descriptions(watcher.sessions, listed)
    ended = time.perf_counter()
    sizes = {image.name: each.written_bytes if each else None for image, each in found.items()}
    return sizes, ended - listed_at, ended - started


def _timed(*command: object) -> tuple[str, float]:
    started = time.perf_counter()
    return run_command(*command), time.perf_counter() - started


def run(sandbox: Sandbox) -> None:
    ceph = Ceph(sandbox, [Osd(TIB)])
    images.populate(ceph, ceph.add_pool("p", pg_num=32), _IMAGES)
    _scribble(ceph)
    listing, theirs = _timed("rbd", "-c", ceph.conf, "du", "--pool=p", "--format=json")
    expected = {row["name"]: row["used_size"] for row in json.loads(listing)["images"]}
    results, alone, with_listing = zip(*(_count(ceph) for _ in range(_ROUNDS)), strict=True)
    if any(found != expected for found in results):
        raise SandboxError("the written bytes differ from those of rbd du")
    scan = ("scan", f"--ceph-conf={ceph.conf}", "--images", "--written", "--format=json")
    whole = [_timed(BIN / "capacity-reporter", *scan)[1] for _ in range(_ROUNDS)]
    print(f"All {len(expected):,} images equal rbd du, which took {theirs:.1f} s.")
    for what, times in (
        ("the written bytes", alone),
        ("with the login and the listing", with_listing),
        ("the whole of scan --images --written", whole),
    ):
        ours = statistics.median(times)
        print(f"  {what}: {ours:.2f} s, {theirs / ours:.0f} times as fast")
