"""An empty OpenStack: Keystone, Glance, Cinder with backups, Placement, and Nova on QEMU."""

from pathlib import Path

from tools.sandbox.api import backend_of
from tools.sandbox.ceph import Ceph
from tools.sandbox.cloud import NO_OPTIONS, Options, Sections
from tools.sandbox.keystone import Identity
from tools.sandbox.openstack.cinder import Cinder
from tools.sandbox.openstack.compute import ComputeHost
from tools.sandbox.openstack.glance import start_glance
from tools.sandbox.openstack.guest import Guest
from tools.sandbox.openstack.nova import Nova, start_neutron, start_placement
from tools.sandbox.openstack.shared import (
    SERVICE_PROJECT,
    SERVICE_USER,
    Shared,
    add_pools_and_keys,
)
from tools.sandbox.openstack.user import FLAVOR, User
from tools.sandbox.processes import LOOPBACK, Sandbox
from tools.sandbox.servers import MariaDB, RabbitMQ

READER = "capacity-reporter"
_NO_PROXY = {"no_proxy": LOOPBACK}


class OpenStack:
    """All is real but Neutron. Servers have no network and run no system; see `Guest`.

        openstack = OpenStack(sandbox, ceph, {"a": {"rbd_pool": ceph.add_pool("a")}})
        user = openstack.add_project("web")
        volume = user.create_volume("data")
        server = user.boot_from_volume("web-1", volume)
        openstack.guest(server).write(volume, Write(offset=0, length=4096, byte=7))

    Our commands take `login` as their environment, and `conf` as their `--config-file`. That is
    `cinder.conf` with a key that reads every pool; Cinder's own key cannot read the backups.
    """

    def __init__(
        self, sandbox: Sandbox, ceph: Ceph, backends: Sections, defaults: Options = NO_OPTIONS
    ) -> None:
        """Start it, with those backends and `[DEFAULT]` options in `cinder.conf`.

        A backend needs only its `rbd_pool`, which must exist. The pools `images`, `vms` and
        `backups` are made with one copy unless they exist. It adds no volume type.
        """
        self.ceph = ceph
        self.pools = {name: str(options["rbd_pool"]) for name, options in backends.items()}
        scratch = str(sandbox.directory("tmp"))
        sandbox.env |= {**_NO_PROXY, "TMPDIR": scratch, "XDG_CACHE_HOME": scratch}
        # Each part starts in the background, and is waited for only once another needs it.
        self.identity = Identity(sandbox)
        rabbitmq, self.database = RabbitMQ(sandbox), MariaDB(sandbox)
        self._shared = shared = Shared(sandbox, ceph, rabbitmq, self.database, self.identity)
        self.nova = Nova(shared)
        add_pools_and_keys(ceph, self.pools.values())
        self.glance, placement = start_glance(shared), start_placement(shared)
        neutron = start_neutron(shared)
        compute = ComputeHost(shared, "compute1")
        self._computes = {compute.name: compute}
        self.cinder = Cinder(shared, defaults)
        self.cinder.start(backends)
        self.conf = self._write_conf_with_reader()

        self.identity.wait_until_ready()
        services = self.identity.create("project", name=SERVICE_PROJECT)
        self.identity.add_user(SERVICE_USER, services, "admin", "service")
        self.identity.add_service("block-storage", "cinder", self.cinder.api.url)
        for kind, name, endpoint in (
            ("image", "glance", self.glance),
            ("network", "neutron", neutron),
            ("placement", "placement", placement),
        ):
            self.identity.add_service(kind, name, endpoint.url)
            endpoint.wait_until_ready()
        self.nova.start()
        compute.start(self.nova.conf)
        nova_url = f"{self.nova.api.url}/v2.1"
        self.identity.add_service("compute", "nova", nova_url)

        self._urls = {"cinder": self.cinder.api.url, "glance": self.glance.url, "nova": nova_url}
        self._logins: dict[str, Options] = {}
        self.admin = self._log_in("admin")
        self.cinder.api = self.admin.cinder
        self.cinder.wait_until_ready()
        self.nova.api.wait_until_ready()
        flavor = {"id": FLAVOR, "name": FLAVOR, "vcpus": 1, "ram": 64, "disk": 1}
        self.admin.nova.call("POST", "/flavors", {"flavor": flavor})
        self._wait_for_hypervisors(compute)

    def _write_conf_with_reader(self) -> Path:
        reader = self.ceph.add_user(READER, "profile rbd-read-only")
        path = self.cinder.path / "with-reader.conf"
        path.write_text(
            f"{self.cinder.conf.read_text()}[capacity_reporter]\nceph_user = {reader}\n"
        )
        return path

    def _log_in(self, name: str) -> User:
        self._logins[name] = self.identity.auth(name, name)
        self.clouds_yaml = self.identity.write_clouds_yaml(self._logins)
        return User(*self.identity.log_in(name, name), self._urls)

    def _wait_for_hypervisors(self, newest: ComputeHost) -> None:
        def all_listed() -> bool:
            listed = self.admin.nova.call("GET", "/os-hypervisors")["hypervisors"]
            return len(listed) == len(self._computes)

        newest.wait_until_ready()
        newest.service.wait_until(all_listed)

    @property
    def login(self) -> dict[str, str]:
        """The environment in which openstacksdk is the admin. A project's name is a cloud too."""
        return {"OS_CLIENT_CONFIG_FILE": str(self.clouds_yaml), "OS_CLOUD": "admin", **_NO_PROXY}

    def add_project(self, name: str) -> User:
        """Return its only member, who has the same name."""
        self.identity.add_user(name, self.identity.create("project", name=name), "member")
        return self._log_in(name)

    def empty_project(self, user: User) -> None:
        """Delete all that it lists, newest first, since the newer can depend on the older."""
        for server in user.nova.call("GET", "/servers")["servers"]:
            self.admin.delete_server(server["id"])
        for backup in user.cinder.call("GET", "/backups")["backups"]:
            user.delete_backup(backup["id"])
        for volume in user.cinder.volumes():
            user.delete_volume(volume["id"])
        # Only the admin sees what is left of a migration that was cut short.
        left = f"/volumes?all_tenants=true&project_id={user.project_id}"
        for volume in self.admin.cinder.call("GET", left)["volumes"]:
            self.admin.force_delete_volume(volume["id"])
        for hidden in ("true", "false"):
            owned = f"/images?owner={user.project_id}&visibility=all&os_hidden={hidden}&limit=1000"
            for image in self.admin.glance.call("GET", owned)["images"]:
                self.admin.delete_image(image["id"])

    def add_compute_host(self) -> ComputeHost:
        host = ComputeHost(self._shared, f"compute{len(self._computes) + 1}")
        self._computes[host.name] = host
        host.start(self.nova.conf)
        self._wait_for_hypervisors(host)
        return host

    def host_of(self, server_id: str) -> ComputeHost:
        return self._computes[self.admin.show("server", server_id)["OS-EXT-SRV-ATTR:host"]]

    def guest(self, server_id: str) -> Guest:
        return Guest(self.host_of(server_id), server_id)

    def destination(self, backend: str) -> str:
        """A backend's `host@backend#pool`, as a migration names it."""
        pools = self.admin.cinder.call("GET", "/scheduler-stats/get_pools")["pools"]
        [name] = (pool["name"] for pool in pools if f"@{backend}#" in pool["name"])
        return str(name)

    def image_of(self, volume_id: str) -> tuple[str, str]:
        """The pool and the name of the RBD image that Cinder's records give that volume now."""
        volume = self.admin.show("volume", volume_id)
        name_id = volume["os-vol-mig-status-attr:name_id"] or volume_id
        return self.pools[backend_of(volume)], f"volume-{name_id}"
