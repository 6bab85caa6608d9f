"""Taking a capture of a large cloud beside `rbd du`, and answering from it."""

import compileall
import json
import random
import statistics
import time
import uuid
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from capacity_reporter import api
from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.nova import Compute, Server
from capacity_reporter.survey.value import CinderBackends, Recheck, SecondLook
from tools.benchmarks import history
from tools.benchmarks.timing import timed
from tools.generated_clouds import Described, backend
from tools.sandbox import images, released
from tools.sandbox.ceph import GIB, TIB, Ceph, Osd
from tools.sandbox.cloud import BIN
from tools.sandbox.processes import Sandbox

_SIZES = (10_000, 100_000)
# The pools' parts of the images. Their quotas are equal, so the plan has much to do.
_POOLS = {"a": 0.6, "b": 0.3, "c": 0.1}
_SAMPLE = 300
_ROUNDS = 3
_COMMANDS = (
    "scan",
    "scan --images --written",
    "scan --images --written -f json",
    "scan --by project --written",
    "scan --by namespace --written",
    "what-if",
    "audit",
    "reclaim",
    "forecast",
    "rebalance",
    "report --output /dev/null",
)


def _timed(*words: object, env: tuple[str, ...] = ()) -> tuple[float, float]:
    """The seconds and the peak MB of one of our commands."""
    return timed("env", *env, BIN / "capacity-reporter", *words)


def _seconds_of_du_for_each_image(ceph: Ceph) -> float:
    images.populate(ceph, ceph.add_pool("sample", pg_num=32), _SAMPLE)
    started = time.perf_counter()
    listed = json.loads(ceph.rbd("du", "--pool=sample", "--format=json"))["images"]
    seconds = time.perf_counter() - started
    ceph.remove_pool("sample")
    return seconds / len(listed)


def _server_of(volume: Volume) -> Server:
    id_ = str(uuid.uuid5(uuid.NAMESPACE_OID, volume.id))
    return Server(id_, f"web-{id_[:8]}", volume.project_id, "ACTIVE", created_at=volume.created_at)


def _with_volumes(path: Path) -> None:
    """Give each image a volume, and as much variety as a real one has, which compresses worse."""
    ceph_s = survey = api.load(path)
    chance = random.Random(1)
    [(fsid, report)] = survey.reports.items()
    projects = [f"{chance.getrandbits(128):032x}" for _ in range(500)]
    volumes, descriptions = [], {}
    for image, found in (survey.descriptions or {}).items():
        assert found
        made = survey.taken_at.replace(microsecond=0) - timedelta(seconds=chance.randrange(10**8))
        changed = made + timedelta(seconds=chance.randrange(10**6))
        objects = round(image.size_bytes // found.object_bytes * chance.betavariate(0.6, 20))
        descriptions[image] = replace(
            found,
            written_bytes=objects * found.object_bytes,
            created_at=int(made.timestamp()),
            modified_at=int(changed.timestamp()),
        )
        id_, pool = image.name.removeprefix("volume-"), report.layout.pools_by_id[image.pool_id]
        volume = Volume(id_, id_, chance.choice(projects), image.size_bytes, "available", None)
        volumes.append(
            replace(
                volume,
                backend=backend(pool.name),
                name=f"data-{chance.getrandbits(32):x}",
                volume_type="default",
                availability_zone="nova",
                created_at=made,
                updated_at=changed,
            )
        )
    homes = {f"host@{name}": (fsid, name) for name in _POOLS}
    layout = replace(
        report.layout, pools=tuple(map(report.layout.pools_by_name.__getitem__, _POOLS))
    )
    survey = replace(
        survey,
        descriptions=descriptions,
        volumes=tuple(volumes),
        project_names={id_: f"project-{number}" for number, id_ in enumerate(projects)},
        backends=CinderBackends(Described([layout]).catalog(), homes=homes),
        volume_snapshots=(),
        compute=Compute(tuple(map(_server_of, volumes[::3])), ()),
        glance_images=(),
        backups=(),
        recheck=Recheck(),
    )
    # An old cloud always has an orphan, and so a second look.
    first = replace(survey, volumes=tuple(volumes[1:]))
    only_orphan = dict([next(iter(descriptions.items()))])
    later = replace(ceph_s, descriptions=only_orphan, volumes=first.volumes, mappings=None)
    api.save(replace(first, second_look=SecondLook(later)), path)


def _answer_from(path: Path, last: tuple[str, ...]) -> None:
    _with_volumes(path)
    print(f"  With a volume for each image, the file has {path.stat().st_size / 1e6:.1f} MB.")
    for command in _COMMANDS:
        seconds, memory = _timed(*command.split(), "--from", path)
        before, _ = _timed(*command.split(), "--from", path, env=last)
        print(f"  {command}: {seconds:.1f} s, {memory:.0f} MB; {released.COMMIT}: {before:.1f} s")


def run(sandbox: Sandbox) -> None:
    # So large that the quotas decide the ratios. Only an OSD in memory can claim that size.
    ceph = Ceph(sandbox, [Osd(8192 * TIB, store="memstore")])
    path, made = sandbox.path / "capture.json.gz", 0
    for name in _POOLS:
        ceph.add_pool(name, pg_num=32)
    last = (f"PYTHONPATH={released.python_path(sandbox.directory('released'))}",)
    # As pip does. PYTHONDONTWRITEBYTECODE would have each command compile its modules.
    for directory in ("capacity_reporter", "drivers", sandbox.path):
        compileall.compile_dir(directory, quiet=2)
    for count in _SIZES:
        for name, part in _POOLS.items():
            images.populate(ceph, name, round((count - made) * part))
            ceph.set_quota(name, count * 12 * GIB)
        made, find = count, f"--ceph-conf={ceph.conf}"
        theirs = _seconds_of_du_for_each_image(ceph) * count
        rounds = [
            (
                _timed("capture", find, "-o", path),
                _timed("scan", find),
                _timed("scan", find, env=last),
            )
            for _ in range(_ROUNDS)
        ]
        ours, scan, released_scan = (
            statistics.median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True)
        )
        print(f"{count:,} images. rbd du would take {theirs:,.0f} s, by a sample of {_SAMPLE}.")
        print(
            f"  capture: {ours:.1f} s, {theirs / ours:.0f} times as fast, {rounds[0][0][1]:.0f} MB"
        )
        print(f"  scan: {scan:.2f} s; that of {released.COMMIT}: {released_scan:.2f} s")
        _answer_from(path, last)
    history.measure(path, sandbox.directory("days"))
