"""The first walk, beside librbd's `pool_stats_get` and Cinder's own count."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence

import matplotlib.pyplot as pyplot

from tools.benchmarks import running
from tools.benchmarks.delay import run_delayed
from tools.sandbox import processes
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import BIN

_OURS, _LIBRBD, _CINDER = "capacity-reporter", "librbd", "cinder"
_LABELS = {_OURS: "capacity-reporter", _LIBRBD: "pool_stats_get", _CINDER: "_get_usage_info"}
_ROUNDS = 7
# Each takes minutes.
_CINDER_ROUNDS = 3
_CHART = "docs/performance.svg"

Run = Callable[[Sequence[str]], str]


def _directly(command: Sequence[str]) -> str:
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def _scan(ceph: Ceph) -> list[str]:
    return [str(BIN / "capacity-reporter"), "scan", f"--ceph-conf={ceph.conf}", "--format=json"]


def _count(peer: str, ceph: Ceph, run: Run) -> tuple[int, float]:
    if peer == _OURS:
        [pool] = json.loads(run(_scan(ceph)))["pools"]
        return pool["provisioned_bytes"], pool["scan_seconds"]
    command = [sys.executable, "-m", "tools.benchmarks.peers", peer, str(ceph.conf), "p"]
    total, seconds = json.loads(run(command))
    return total, seconds


def _compare(
    case: str, ceph: Ceph, total: int, peers: Sequence[str], run: Run = _directly
) -> dict[str, float]:
    times: dict[str, list[float]] = {peer: [] for peer in peers}
    for round_ in range(_ROUNDS):
        for peer in peers:
            if peer != _CINDER or round_ < _CINDER_ROUNDS:
                counted, seconds = _count(peer, ceph, run)
                if counted != total:
                    sys.exit(f"{peer} counted {counted} bytes, and the pool has {total}")
                times[peer].append(seconds)
    medians = {peer: statistics.median(seconds) for peer, seconds in times.items()}
    for peer, found in times.items():
        print(
            f"{case}: {_LABELS[peer]} {medians[peer]:.3f} s ({min(found):.3f} to "
            f"{max(found):.3f}), {medians[peer] / medians[_OURS]:.2f} times ours"
        )
    return medians


def _whole_command(case: str, ceph: Ceph) -> None:
    report = ceph.path / "time"
    processes.run("time", "--format=%e s and %M kB", f"--output={report}", *_scan(ceph))
    print(f"{case}: the whole command takes {report.read_text().strip()}")


def _draw(results: dict[str, dict[str, float]]) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "walk"})
    heights = [len(medians) for medians in results.values()]
    figure, panels = pyplot.subplots(
        len(results), figsize=(7, 4), sharex=True, height_ratios=heights, layout="constrained"
    )
    for panel, (case, medians) in zip(panels, results.items(), strict=True):
        colours = ["tab:blue" if peer == _OURS else "silver" for peer in medians]
        bars = panel.barh([_LABELS[peer] for peer in medians], medians.values(), color=colours)
        panel.bar_label(bars, fmt="{:.3g} s", padding=3)
        panel.set(xscale="log", xlim=(0.1, 500))
        panel.set_title(case, loc="left", fontsize="medium")
        panel.invert_yaxis()
    figure.supxlabel("Seconds to count a pool (median, log scale)", fontsize="medium")
    figure.savefig(_CHART, metadata={"Date": None})


def run(sandbox: processes.Sandbox) -> None:
    ceph = Ceph(sandbox, [Osd(TIB)])
    ceph.add_pool("p", pg_num=32)
    daemons = (ceph.monitor, ceph.manager, *ceph.osds)
    sockets = (socket for d in daemons for socket in d.family()[0].net_connections())
    ports = [socket.laddr.port for socket in sockets if socket.status == "LISTEN"]
    results = {}

    total = running.populate(ceph, 10_000)
    case = "10,000 images"
    results[case] = _compare(case, ceph, total, (_OURS, _LIBRBD, _CINDER))
    _whole_command(case, ceph)
    case = "10,000 images, 1 ms away"
    results[case] = _compare(
        case, ceph, total, (_OURS, _LIBRBD), lambda command: run_delayed(command, ports, 0.001)
    )
    total += running.populate(ceph, 90_000)
    case = "100,000 images"
    results[case] = _compare(case, ceph, total, (_OURS, _LIBRBD))
    _whole_command(case, ceph)
    _draw(results)
