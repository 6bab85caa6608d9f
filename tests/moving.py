"""Volumes with data in them, on chosen backends, for the tests of `rebalance`."""

import contextlib
import hashlib
import json
import os
import random
import subprocess

import rbd

from tools.sandbox.api import backend_of
from tools.sandbox.cloud import BIN
from tools.sandbox.processes import wait_until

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
        self.pools = {name: options["rbd_pool"] for name, options in backends.items()}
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

    def fill(self, backend, *sizes_gb, objects=2, **fields):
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
                    image.write(chance.randbytes(2**12) * 2**8, number * _OBJECT)
            self.checksums[id_] = self.checksum(id_)
        return ids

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
        """With the cloud's cinder.conf, unless a ceph.conf is given."""
        conf = () if "--ceph-conf" in arguments else ("--config-file", self.cloud.conf)
        # A shell that runs the tests in the background hands down an ignored Ctrl-C.
        command = ["env", "--default-signal=INT", BIN / "capacity-reporter", "rebalance"]
        return subprocess.Popen(
            [*command, *map(str, (*conf, *arguments))],
            env=environment(self.api.login if login is None else login),
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )

    def rebalance(self, *arguments, status=0, answer="", login=None):
        with self.start(*arguments, login=login) as process:
            try:
                stdout, stderr = process.communicate(answer, timeout=150)
            finally:
                process.kill()
        assert process.returncode == status, stdout + stderr
        assert "Traceback" not in stderr, stderr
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


def _remove_images(ioctx):
    """A parent goes only after its clones, so this may need another round."""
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
