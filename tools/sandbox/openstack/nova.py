"""Nova's control plane, with Placement and the stand-in for Neutron."""

from pathlib import Path

from tools.sandbox.cloud import BIN, Sections, write_conf
from tools.sandbox.openstack import neutron
from tools.sandbox.openstack.isolation import PRIVSEP
from tools.sandbox.openstack.shared import ETC, SERVERS_POOL, Endpoint, Shared
from tools.sandbox.processes import LOOPBACK, in_turn

_SOFT_DELETE_SECONDS = 7 * 24 * 3600


def start_neutron(shared: Shared) -> Endpoint:
    checkout = Path(neutron.__file__).parents[3]
    return Endpoint(shared.sandbox, "neutron", neutron.__name__, {"PYTHONPATH": str(checkout)})


def start_placement(shared: Shared) -> Endpoint:
    path = shared.sandbox.directory("placement")
    database = {"connection": shared.database.add_database("placement"), "sync_on_startup": True}
    sections: Sections = {"DEFAULT": {"use_stderr": True}, "placement_database": database}
    write_conf(path / "placement.conf", {**sections, **shared.token_sections})
    env = {"OS_PLACEMENT_CONFIG_DIR": str(path)}
    return Endpoint(shared.sandbox, "placement", "placement.wsgi.api", env)


class Nova:
    """Its databases are made in the background. `start` waits for them, and starts the services."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._path = shared.sandbox.directory("nova")
        self.conf = write_conf(self._path / "nova.conf", self._sections())
        manage = (BIN / "nova-manage", "--config-file", self.conf)
        cell0 = shared.database.add_database("nova_cell0")
        cell0_conf = write_conf(self._path / "cell0.conf", {"database": {"connection": cell0}})
        cells = in_turn(
            (*manage, "api_db", "sync"),
            (*manage, "cell_v2", "map_cell0", "--database_connection", cell0),
            (*manage, "cell_v2", "create_cell", "--name", "cell1"),
        )
        tables = in_turn(
            (*manage, "db", "sync", "--local_cell"),
            (*manage, "--config-file", cell0_conf, "db", "sync", "--local_cell"),
        )
        self._jobs = [shared.sandbox.spawn("nova-manage", *job) for job in (cells, tables)]

    def _sections(self) -> Sections:
        shared = self._shared
        return {
            "DEFAULT": {
                "host": "controller",
                "my_ip": LOOPBACK,
                "use_stderr": True,
                "state_path": self._path,
                "transport_url": shared.rabbitmq.url,
                "compute_driver": "libvirt.LibvirtDriver",
                "periodic_fuzzy_delay": 0,
                # No guest system is there to shut down cleanly.
                "shutdown_timeout": 0,
                "reclaim_instance_interval": _SOFT_DELETE_SECONDS,
                "block_device_allocate_retries_interval": 1,
                **{f"{kind}_allocation_ratio": 1000 for kind in ("cpu", "ram", "disk")},
            },
            "api_database": {"connection": shared.database.add_database("nova_api")},
            "database": {"connection": shared.database.add_database("nova")},
            "oslo_concurrency": {"lock_path": self._path},
            "conductor": {"workers": 1},
            "scheduler": {"workers": 1, "discover_hosts_in_cells_interval": 2},
            "quota": {"driver": "nova.quota.NoopQuotaDriver"},
            "vnc": {"enabled": False},
            "libvirt": {
                "virt_type": "qemu",
                "cpu_mode": "none",
                "images_type": "rbd",
                "images_rbd_pool": SERVERS_POOL,
                "images_rbd_ceph_conf": shared.ceph.conf,
                "rbd_user": "cinder",
                "rbd_secret_uuid": shared.ceph.fsid,
                "disk_cachemodes": "network=writeback",
                "hw_disk_discard": "unmap",
            },
            "cinder": {**shared.login, "catalog_info": "block-storage::publicURL"},
            "neutron": shared.login,
            "placement": shared.login,
            "nova_sys_admin": PRIVSEP,
            "privsep_osbrick": PRIVSEP,
            **shared.token_sections,
        }

    def start(self) -> None:
        """Keystone's catalog must have Placement by now."""
        sandbox = self._shared.sandbox
        for job in self._jobs:
            job.wait_for_success()
        self.conductor, self.scheduler = (
            sandbox.spawn(name, BIN / name, "--config-file", self.conf)
            for name in ("nova-conductor", "nova-scheduler")
        )
        env = {"OS_NOVA_CONFIG_FILES": f"{ETC / 'nova/api-paste.ini'};{self.conf}"}
        self.api = Endpoint(sandbox, "nova-api", "nova.wsgi.osapi_compute", env)
