"""Running servers whose guests keep writing, and `rebalance` on them."""

import base64
import contextlib
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import libvirt

from tests.support.volume_site import Site
from tools.sandbox.api import backend_of
from tools.sandbox.cloud import BIN, rbd_backend, write_conf
from tools.sandbox.openstack.content import MIB, Write, checksum, expected_checksum
from tools.sandbox.openstack.stack import READER
from tools.sandbox.processes import LOOPBACK, SandboxError, run, wait_until

DATA = Write(64 * MIB, 32 * MIB, 1)
LIVE = ("--live", "--apply", "--yes")


class LiveSite(Site):
    """It remembers every write that a disk acknowledged."""

    def __init__(self, openstack, user):
        self.openstack, self.user = openstack, user
        self.cloud, self.api, self.ceph = openstack.cinder, openstack.admin.cinder, openstack.ceph
        self.sql = openstack.database.execute
        # Cinder's own key may not read the backups, which share the disks.
        self.key = f"--id={READER}"
        self.pools, self.checksums = dict(openstack.pools), {}
        self.writes, self.servers, self.longest_pause = {}, {}, 0.0

    def start(self, *arguments, login=None):
        return super().start(self.key, *arguments, login=login or self.openstack.login)

    def volumes(self, count, backend="a", **fields):
        with self.cloud.only(backend):
            ids = [self.user.create_volume(f"data-{n}", **fields) for n in range(count)]
        for id_ in ids:
            self.writes[id_] = [DATA]
            if "imageRef" not in fields:
                with self.image(id_) as image:
                    image.write(bytes([DATA.byte]) * DATA.length, DATA.offset)
        return ids

    def server(self, *volumes, **fields):
        server = self.user.boot_from_volume("server", volumes[0], volumes[1:], **fields)
        self.servers |= dict.fromkeys(volumes, server)
        return server

    def spec(self, id_):
        return "/".join(self.openstack.image_of(id_))

    def show(self, id_):
        return self.openstack.admin.show("volume", id_)

    def where(self, id_):
        return backend_of(self.show(id_))

    def write(self, id_):
        """Within the objects that exist, so that the guest itself adds no written data."""
        number = len(self.writes[id_])
        write = Write(DATA.offset + number * 4096 % DATA.length, 4096, 2 + number % 200)
        guest, started = self.openstack.guest(self.servers[id_]), time.monotonic()
        guest.write(id_, write)
        self.longest_pause = max(self.longest_pause, time.monotonic() - started)
        self.writes[id_].append(write)

    @contextlib.contextmanager
    def guests_writing(self, *ids):
        done = threading.Event()

        def keep_writing():
            while not done.wait(0.05):
                for id_ in ids:
                    self.write(id_)

        with ThreadPoolExecutor(1) as executor:
            writing = executor.submit(keep_writing)
            try:
                yield
            finally:
                done.set()
            writing.result()

    @contextlib.contextmanager
    def slow_copies(self, seconds):
        """QEMU writes a GiB's holes through the limit too."""
        limit = ("b", "rbd_qos_write_bps_limit")
        self.ceph.rbd("config", "pool", "set", *limit, 1024 * MIB // seconds)
        try:
            yield
        finally:
            self.ceph.rbd("config", "pool", "remove", *limit)

    @contextlib.contextmanager
    def backend_on(self, other, name):
        """Run a backend on the pool of that name in another cluster, which QEMU may use too."""
        cloud, conf, backends = self.cloud, self.cloud.conf.read_text(), self.cloud._backends
        user = other.add_user("cinder")
        other.add_user(READER, "profile rbd-read-only")
        keyring = cloud._own_host.root / f"etc/ceph/{name}.client.cinder.keyring"
        shutil.copy(other.path / "client.cinder.keyring", keyring)
        key = base64.b64decode(other.command("auth get-key", entity="client.cinder")["key"])
        usage = f"<usage type='ceph'><name>{name}</name></usage>"
        for host in self.openstack._computes.values():
            host.libvirt.secretDefineXML(
                f"<secret><uuid>{other.fsid}</uuid>{usage}</secret>"
            ).setValue(key)
        own = {"rbd_cluster_name": name, "rbd_secret_uuid": other.fsid}
        cloud._backends = backends | {name: rbd_backend(other, other.add_pool(name), user, **own)}
        sections = {
            "DEFAULT": {"enabled_backends": ",".join(cloud._backends)},
            name: cloud._backends[name],
        }
        added = write_conf(cloud.path / "added.conf", sections).read_text()
        cloud.conf.write_text(conf + added)
        self.openstack.pools[name] = name
        cloud.restart_volume()
        cloud.wait_for_backends()
        try:
            yield
        finally:
            cloud.set_disabled(name, True)
            cloud.conf.write_text(conf)
            cloud._backends = backends
            del self.openstack.pools[name]
            cloud.restart_volume()

    def wait_for_the_copy(self, id_):
        def has_begun():
            with contextlib.suppress(libvirt.libvirtError, SandboxError):
                return self.openstack.guest(self.servers[id_]).copy_progress(id_) is not None

        wait_until(has_begun, "QEMU's copy", 90)

    def refresh_attachment(self, id_):
        """RBD uses only the connector's host, so this does without `get_connector`'s probes."""
        server, connector = self.servers[id_], self.cloud.path / "connector.json"
        connector.write_text(json.dumps({"host": self.openstack.host_of(server).name}))
        manage = (BIN / "nova-manage", "--config-file", self.openstack.nova.conf)
        refresh = ("volume_attachment", "refresh", server, id_, connector)
        run(*manage, *refresh, env={"no_proxy": LOOPBACK})

    def written_bytes(self):
        listings = (self.ceph.rbd("du", "--format=json", f"--pool={pool}") for pool in "ab")
        return sum(json.loads(listing)["total_used_size"] for listing in listings)

    def images(self):
        return {f"{pool}/{name}" for pool in "ab" for name in self.ceph.rbd("ls", pool).split()}

    def clear(self):
        """Also after a failure that left a volume in the middle of a move."""
        admin, servers = self.openstack.admin, self.user.nova.call("GET", "/servers")["servers"]
        for server in servers:
            admin.nova.call("POST", f"/servers/{server['id']}/action", {"forceDelete": None})
        for server in servers:
            admin.wait_for("server", server["id"], "gone")
        super().clear()

    def assert_no_data_is_lost(self):
        for id_, writes in self.writes.items():
            assert checksum(self.ceph, *self.openstack.image_of(id_)) == expected_checksum(writes)

    def assert_nothing_is_left_behind(self):
        assert self.images() == set(map(self.spec, self.writes))
        listed = self.api.call("GET", "/volumes?all_tenants=1")["volumes"]
        assert {volume["id"] for volume in listed} == set(self.writes)


def ended(process, status, timeout=240):
    """What a `rebalance` that was started says on standard error."""
    with process:
        try:
            said = process.communicate(timeout=timeout)[1]
        finally:
            process.kill()
    assert (process.returncode, "as a bug" in said) == (status, False), said
    return said
