"""What each snapshot has written, from the object maps, beside `rbd du`."""

import json
import statistics
import time
from collections import Counter

from tools.benchmarks.capture import _timed
from tools.sandbox import images
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import BIN
from tools.sandbox.processes import Sandbox, SandboxError
from tools.sandbox.processes import run as run_command

_IMAGES, _SNAPSHOTS = 10_000, 3
# `rbd du` opens each image and snapshot in turn, so its time grows with their number.
_SAMPLE = 250
_ROUNDS = 3


def run(sandbox: Sandbox) -> None:
    ceph = Ceph(sandbox, [Osd(TIB)])
    scan = ("scan", f"--ceph-conf={ceph.conf}", "--images", "--written", "--format=json")
    images.populate(ceph, ceph.add_pool("sample", pg_num=32), _SAMPLE, snapshots=_SNAPSHOTS)
    started = time.perf_counter()
    rows = json.loads(ceph.rbd("du", "--pool=sample", "--format=json"))["images"]
    theirs = (time.perf_counter() - started) * _IMAGES / _SAMPLE
    ceph.remove_pool("sample")
    images.populate(ceph, ceph.add_pool("p", pg_num=32), _IMAGES, snapshots=_SNAPSHOTS)
    ceph.client.osd_command(0, json.dumps({"prefix": "compact"}), b"")

    # Both pools have copies of the same five images, in equal parts.
    expected = Counter(
        (row["provisioned_size"], row["snapshot"], row["used_size"])
        for row in rows * (_IMAGES // _SAMPLE)
        if "snapshot" in row
    )
    found = Counter(
        (image["size_bytes"], snapshot["name"], snapshot["written_bytes"])
        for image in json.loads(run_command(BIN / "capacity-reporter", *scan))["images"]
        for snapshot in image["snapshots"]
    )
    if found != expected:
        raise SandboxError("the snapshots' written bytes differ from those of rbd du")
    seconds, memory = zip(*(_timed(*scan) for _ in range(_ROUNDS)), strict=True)
    ours = statistics.median(seconds)
    print(f"{_IMAGES:,} images. All {found.total():,} snapshots equal rbd du.")
    print(f"  rbd du would take {theirs:,.0f} s, by a sample of {_SAMPLE} images.")
    print(f"  scan --images --written: {ours:.1f} s, {theirs / ours:.0f} times as fast")
    print(f"  It took at most {max(memory):.0f} MB.")
