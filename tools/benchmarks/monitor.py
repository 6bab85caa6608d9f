"""What `monitor` and `top` cost on 100,000 images.

The images are real. OpenStack is a server of this benchmark's, with a volume for each of them.
"""

import json
import random
import statistics
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import psutil

from capacity_reporter import api
from capacity_reporter.survey import capture
from tools.benchmarks.timing import timed
from tools.generated_clouds import Described, backend
from tools.sandbox import images
from tools.sandbox.ceph import GIB, TIB, Ceph, Osd
from tools.sandbox.cloud import BIN
from tools.sandbox.monitor import Monitor, get
from tools.sandbox.processes import LOOPBACK, Sandbox

_POOLS = {"a": 60_000, "b": 30_000, "c": 10_000}
_SURVEYS, _INTERVAL, _PAGE = 50, 300, 1000
_MEMORY_CAP = 8 * 2**30
_MIB = 2**20


def _volume(image: api.ImageRow, project: str) -> dict[str, Any]:
    unset = "migration_status os-vol-mig-status-attr:name_id cluster_name group_id snapshot_id"
    unset += " consistencygroup_id replication_status source_volid"
    return dict.fromkeys(unset.split()) | {
        "id": image.name.removeprefix("volume-"),
        "os-vol-tenant-attr:tenant_id": project,
        "os-vol-host-attr:host": backend(image.pool),
        "size": image.size_bytes // GIB,
        "name": f"data-{image.name[-8:]}",
        "status": "available",
        "volume_type": "default",
        "availability_zone": "nova",
        "attachments": [],
        "encrypted": False,
        "multiattach": False,
        "created_at": "2020-01-01T00:00:00",
        "updated_at": time.strftime("%Y-%m-%dT00:00:00"),
    }


@contextmanager
def _cinder(survey: api.Survey) -> Iterator[dict[str, str]]:
    """Gives the login. Filling a real Cinder with so many volumes would take a day."""
    chance, projects = random.Random(1), [uuid.uuid4().hex for _ in range(500)]
    volumes = [_volume(image, chance.choice(projects)) for image in api.images(survey)]
    position = {volume["id"]: at + 1 for at, volume in enumerate(volumes)}
    [layout] = (report.layout for report in survey.reports.values())
    own = replace(layout, pools=tuple(map(layout.pools_by_name.__getitem__, _POOLS)))
    catalog = Described([own]).catalog()
    service = {"cluster": None, "zone": "nova", "state": "up", "status": "enabled"}
    kind = {"id": "1", "name": "default", "extra_specs": {}, "is_public": True}
    answers: dict[str, Any] = {
        "os-services": {
            "services": [service | {"host": s.host, "updated_at": None} for s in catalog.services]
        },
        "scheduler-stats": {
            "pools": [{"name": n, "capabilities": c} for n, c in catalog.capabilities.items()]
        },
        "types": {"volume_types": [kind | {"qos_specs_id": None}]},
        "snapshots": {"snapshots": []},
        "backups": {"backups": []},
        "projects": {"projects": [{"id": id_, "name": f"team-{id_[:6]}"} for id_ in projects]},
        "os-quota-sets": {"quota_set": {"gigabytes": {"limit": 9999, "in_use": 1, "reserved": 0}}},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            words, query = url.path.strip("/").split("/"), parse_qs(url.query)
            answer = (
                {} if words[-1] == "encryption" else answers.get(words[1]) if words[1:] else None
            )
            if words[1:2] == ["volumes"]:
                start = position[query["marker"][0]] if "marker" in query else 0
                page = [] if "updated_at" in query else volumes[start : start + _PAGE]
                answer = {"volumes": page, "volumes_links": []}
            if answer is None:
                link = {"rel": "self", "href": login["OS_ENDPOINT"]}
                version = {
                    "id": "v3.0",
                    "status": "CURRENT",
                    "version": "3.71",
                    "min_version": "3.0",
                }
                answer = {"versions": [version | {"links": [link]}]}
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        endpoint = f"http://{LOOPBACK}:{server.server_port}/v3"
        login = {"OS_AUTH_TYPE": "admin_token", "OS_TOKEN": "x", "OS_ENDPOINT": endpoint}
        threading.Thread(target=server.serve_forever).start()
        try:
            yield login | {"no_proxy": LOOPBACK}
        finally:
            server.shutdown()


def _top(ceph: Ceph) -> None:
    def cost(*words: object) -> tuple[int, float]:
        before = ceph.osd_traffic()["requests"]
        seconds, _ = timed(BIN / "capacity-reporter", *words, "--ceph-conf", ceph.conf)
        return ceph.osd_traffic()["requests"] - before, seconds

    top = cost("top", "--for=1")
    print(f"top: {top[0]:,} requests in {top[1]:.0f} s")
    for form, which in (("json", "every image"), ("table", "only the 100 that it shows")):
        scan = cost("scan", "--images", "--written", "-f", form)
        print(
            f"  {top[0] / scan[0] / 2:.2f} times the requests, and {top[1] / scan[1] / 2:.2f} "
            f"times the time, of two scans that read the maps of {which}"
        )


def _watch(ceph: Ceph, monitor: Monitor) -> None:
    """The surveys follow each other at once. What each costs is spread over the usual interval."""
    process, scrapes, rows = psutil.Process(monitor.daemon.process.pid), [], [(0.0, 0, 0.0)]
    start = ceph.osd_traffic()["requests"]
    monitor.daemon.wait_until(lambda: monitor.samples("surveys_total"))
    while len(rows) <= _SURVEYS:
        started = time.perf_counter()
        text = get(monitor.port, "/metrics").text
        scrapes.append(time.perf_counter() - started)
        if f"surveys_total {len(rows)}.0" in text:
            requests, memory = ceph.osd_traffic()["requests"] - start, process.memory_info().rss
            assert not monitor.value("monitor_fault", source="survey"), monitor.daemon.output()
            assert "project_written_bytes{" in text
            rows.append((sum(process.cpu_times()[:4]), requests, memory / 1e6))
            print(len(rows) - 1, *(f"{n:,.0f}" for n in rows[-1]), flush=True)
            images.write(ceph, "a", "busy", len(rows) * 4 * _MIB)
        time.sleep(0.3)
    with open(f"/proc/{process.pid}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    peak = round(peak * 1024 / 1e6)
    first, later = rows[1], [(rows[-1][n] - rows[1][n]) / (_SURVEYS - 1) for n in (0, 1)]
    # The first survey lists OpenStack, and reads every header. Only the former is done each hour.
    cpu, a_second = ((first[n] + 11 * later[n]) / 12 / _INTERVAL for n in (0, 1))
    print(f"monitor: {cpu:.1%} of a core, and {a_second:.0f} requests a second, in the first hour")
    print(f"  A later survey: {later[0]:.1f} s of CPU, {later[1]:,.0f} requests")
    tenth = [statistics.median(row[2] for row in rows[at : at + 10]) for at in (2, _SURVEYS - 9)]
    print(f"  Memory: {tenth[0]:.0f} MB early on, {tenth[1]:.0f} MB at the end, peak {peak:.0f} MB")
    print(f"  Scrapes: median {statistics.median(scrapes):.3f} s, worst {max(scrapes):.2f} s")
    print(*monitor.warnings(), sep="\n")


def run(sandbox: Sandbox) -> None:
    ceph = Ceph(sandbox, [Osd(8192 * TIB, store="memstore")])
    for name, count in _POOLS.items():
        images.populate(ceph, ceph.add_pool(name, pg_num=32), count)
    _top(ceph)
    survey, state = api.read(ceph_conf=ceph.conf), sandbox.directory("state")
    images.create(ceph, "a", "busy", GIB)
    earlier = replace(survey, taken_at=survey.taken_at - timedelta(days=30))
    api.save(earlier, state / capture.file_name(earlier))
    with _cinder(survey) as login:
        del survey, earlier
        program = "prlimit", f"--as={_MEMORY_CAP}", BIN / "capacity-reporter"
        flags = "--ceph-conf", ceph.conf, "--interval=1"
        _watch(ceph, Monitor(sandbox, *flags, env=login, state=state, program=program))
