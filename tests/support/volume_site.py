"""Volumes with data in them, on chosen backends, for the tests of `rebalance`."""

import contextlib
import hashlib
import http.client
import http.server
import json
import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import rbd

from tools.sandbox.api import backend_of
from tools.sandbox.cloud import BIN
from tools.sandbox.processes import LOOPBACK, wait_until

MIB = 2**20
_OBJECT = 4 * MIB
_TABLES = ("volumes", "snapshots", "volume_attachment")


def environment(login):
    """Never with a login of whoever runs the tests."""
    return {name: value for name, value in os.environ.items() if name[:3] != "OS_"} | login


class Site:
    """A running cloud, whose backends are named like their pools unless `pools` says otherwise."""

    def __init__(self, cloud, ceph, backends, defaults=()):
        self.cloud, self.api, self.ceph = cloud, cloud.api, ceph
        self.pools = {name: own["rbd_pool"] for name, own in backends.items() if "rbd_pool" in own}
        cloud.configure(backends, dict(defaults))
        self.volume_service = cloud.start_volume()
        cloud.start_scheduler()
        cloud.wait_for_backends()
        self.template = dict(defaults).get("volume_name_template", "volume-%s")
        self.checksums = {}
        self.sql = cloud._database.execute

    @contextlib.contextmanager
    def only(self, *names):
        """Disable the others. Cinder 29's API takes that request, and then does not save it."""
        wanted = "|".join(names)
        self.sql(
            f"UPDATE cinder.services SET disabled = host REGEXP '@(?!({wanted})$)'",
            f"UPDATE cinder.clusters SET disabled = name REGEXP '@(?!({wanted})$)'",
        )
        try:
            yield
        finally:
            self.sql(*(f"UPDATE cinder.{t} SET disabled = 0" for t in ("services", "clusters")))

    def fill(self, backend, *sizes_gb, objects=2, mib_in_each=1, **fields):
        """Make volumes there, each with data of its own."""
        with self.only(backend):
            ids = [self.api.start_create(size_gb, **fields) for size_gb in sizes_gb]
            statuses = {self.api.settled(id_)["status"] for id_ in ids}
        assert statuses == {"available"}, [d.complaints()[-2000:] for d in self.cloud.daemons]
        for id_ in ids:
            assert self.where(id_) == backend
            chance = random.Random(id_)
            with self.image(id_) as image:
                for number in chance.sample(range(image.size() // _OBJECT), objects):
                    image.write(chance.randbytes(2**12) * 2**8 * mib_in_each, number * _OBJECT)
            self.checksums[id_] = self.checksum(id_)
        return ids

    def rewrite(self, id_, mib):
        """Write that much, in whole objects, from the start."""
        chunk = random.Random(id_).randbytes(2**12) * 2**10
        with self.image(id_) as image:
            for offset in range(0, mib * MIB, _OBJECT):
                image.write(chunk, offset)
        self.checksums[id_] = self.checksum(id_)

    def quota_used(self, pool):
        return self.ceph.quota_used_bytes(pool)

    def save_plan(self, path, *arguments):
        path.write_text(self.rebalance("-f", "json", *arguments).stdout)
        return path

    def where(self, id_):
        return backend_of(self.api.call("GET", f"/volumes/{id_}")["volume"])

    def spec(self, id_):
        return f"{self.pools[self.where(id_)]}/{self.template % id_}"

    @contextlib.contextmanager
    def image(self, id_):
        pool, name = self.spec(id_).split("/")
        with self.ceph.client.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name) as image:
            yield image

    def checksum(self, id_):
        """Of all but zeros, which a copy may leave out, and of where it lies."""
        digest, starts = hashlib.sha256(), set()

        def note(offset, length, _exists):
            starts.update(range(offset - offset % _OBJECT, offset + length, _OBJECT))

        with self.image(id_) as image:
            image.diff_iterate(0, image.size(), None, note, whole_object=True)
            assert starts
            for start in sorted(starts):
                if data := image.read(start, _OBJECT).rstrip(b"\0"):
                    digest.update(b"%d %b" % (start, data))
        return digest.hexdigest()

    def assert_no_data_is_lost(self):
        assert {id_: self.checksum(id_) for id_ in self.checksums} == self.checksums

    def start(self, *arguments, login=None):
        """With the cloud's cinder.conf, unless a ceph.conf or another cinder.conf is given."""
        is_given = {"--ceph-conf", "--config-file"} & set(arguments)
        conf = () if is_given else ("--config-file", self.cloud.conf)
        # A shell that runs the tests in the background hands down an ignored Ctrl-C.
        command = ["env", "--default-signal=INT", BIN / "capacity-reporter", "rebalance"]
        return subprocess.Popen(
            [*command, *map(str, (*conf, *arguments))],
            env=environment(self.api.login if login is None else login),
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )

    def rebalance(self, *arguments, status=0, answer="", login=None, timeout=150):
        with self.start(*arguments, login=login) as process:
            try:
                stdout, stderr = process.communicate(answer, timeout=timeout)
            finally:
                process.kill()
        assert process.returncode == status, stdout + stderr
        assert "as a bug" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def plan(self, *arguments, **options):
        return json.loads(self.rebalance("-f", "json", *arguments, **options).stdout)

    def clear(self):
        """Forget every volume, whatever its state, and remove every image."""
        self.checksums.clear()
        self.sql("SET foreign_key_checks = 0", *(f"DELETE FROM cinder.{t}" for t in _TABLES))
        for pool in set(self.pools.values()):
            with self.ceph.client.open_ioctx(pool) as ioctx:
                wait_until(lambda ioctx=ioctx: _remove_images(ioctx), "the images to go")
            wait_until(lambda pool=pool: self.quota_used(pool) < MIB, "Ceph's statistics")


def _remove_images(ioctx):
    """A parent goes only after its clones, so this may need another round."""
    for entry in list(rbd.RBD().trash_list(ioctx)):
        rbd.RBD().trash_restore(ioctx, entry["id"], entry["id"])
    for name in rbd.RBD().list(ioctx):
        with contextlib.suppress(rbd.ImageBusy):
            with rbd.Image(ioctx, name) as image:
                for snapshot in list(image.list_snaps()):
                    if image.is_protected_snap(snapshot["name"]):
                        image.unprotect_snap(snapshot["name"])
                    image.remove_snap(snapshot["name"])
            rbd.RBD().remove(ioctx, name)
    return not rbd.RBD().list(ioctx)


def ratios(plan, when):
    return {pool["name"]: pool[when]["virtual_usage_ratio"] for pool in plan["pools"]}


def reasons(plan):
    return {skipped["volume_id"]: skipped["reason"] for skipped in plan["skipped"]}


def left(plan):
    """By volume id, the whole of what the plan says of each volume that stays."""
    return {s["volume_id"]: f"{s['explanation']} {s['detail']}" for s in plan["skipped"]}


@contextlib.contextmanager
def watching_quota(site, pool):
    """Fails if Ceph ever counts the pool's quota as reached."""
    most, done = [0], threading.Event()

    def watch():
        while not done.wait(0.2):
            most.append(site.quota_used(pool))

    with ThreadPoolExecutor(1) as executor:
        watching = executor.submit(watch)
        try:
            yield most
            # For the last statistics.
            time.sleep(3)
        finally:
            done.set()
        watching.result()
    assert max(most) < site.ceph.command("osd pool get-quota", pool=pool)["quota_max_bytes"]


@contextlib.contextmanager
def between(site, meddle, **settings):
    """A login whose requests go through `meddle(method, path)`.

    That returns a status to answer with, another path to ask Cinder for, or None. As under uWSGI,
    the answers have no `Date`.
    """
    api = urlsplit(site.api.url)

    class Relay(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, answer = meddle(self.command, self.path), (), b"no"
            if not isinstance(status, int):
                with contextlib.closing(http.client.HTTPConnection(api.netloc)) as cinder:
                    cinder.request(self.command, status or self.path, body, dict(self.headers))
                    reply = cinder.getresponse()
                    status, headers, answer = reply.status, reply.getheaders(), reply.read()
            self.send_response_only(status)
            for header in (each for each in headers if each[0].lower() != "date"):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer)

        do_POST = do_GET

    with http.server.ThreadingHTTPServer((LOOPBACK, 0), Relay) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            endpoint = f"http://{LOOPBACK}:{server.server_port}{api.path}"
            yield site.api.login | {"OS_ENDPOINT": endpoint} | settings
        finally:
            server.shutdown()
