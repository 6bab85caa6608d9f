"""The sandbox's Cinder, with Keystone, Glance and Nova around it, and cinder-backup."""

import contextlib
import shutil
from collections.abc import Iterator

from tools.sandbox.cloud import NO_SECTIONS, Cloud, Options, Sections, rbd_backend
from tools.sandbox.openstack.isolation import PRIVSEP, Host
from tools.sandbox.openstack.shared import BACKUPS_POOL, Shared
from tools.sandbox.processes import Command

_BACKEND_IS_UP = "Driver post RPC initialization completed successfully"


class Cinder(Cloud):
    """The API is up once this is made. `start` starts the rest."""

    def __init__(self, shared: Shared, defaults: Options) -> None:
        self._ceph = shared.ceph
        self._own_host = Host(shared.sandbox.directory("storage"), "storage")
        # Where os-brick looks for it, when a backup or the generic copy opens a volume.
        keyring = self._own_host.root / "etc/ceph/ceph.client.cinder.keyring"
        shutil.copy(shared.ceph.path / "client.cinder.keyring", keyring)
        own = {
            "auth_strategy": "keystone",
            "backup_driver": "cinder.backup.drivers.ceph.CephBackupDriver",
            "backup_ceph_conf": shared.ceph.conf,
            "backup_ceph_user": "cinder-backup",
            "backup_ceph_pool": BACKUPS_POOL,
            "quota_backups": -1,
            "quota_backup_gigabytes": -1,
            # Services that start together can miss each other's first cast.
            "backend_stats_polling_interval": 8,
            "backup_driver_stats_polling_interval": 10,
            "periodic_interval": 8,
        }
        sections = {
            **shared.token_sections,
            "glance": shared.login,
            "nova": shared.login,
            "cinder_sys_admin": PRIVSEP,
            "privsep_osbrick": PRIVSEP,
        }
        super().__init__(
            shared.sandbox,
            defaults={**own, **defaults},
            sections=sections,
            rabbitmq=shared.rabbitmq,
            database=shared.database,
        )

    def _program(self, name: str) -> Command:
        if name in ("cinder-volume", "cinder-backup"):
            return self._own_host.service(name)
        return super()._program(name)

    def start(self, backends: Sections) -> None:
        key = {"rbd_user": "cinder", "rbd_secret_uuid": self._ceph.fsid}
        self.configure(
            {
                name: {**rbd_backend(self._ceph, str(options["rbd_pool"])), **options, **key}
                for name, options in backends.items()
            }
        )
        self.scheduler = self.start_scheduler()
        self.volume = self._start("cinder-volume", overrides={})
        self.backup = self._start("cinder-backup", overrides={})

    def wait_until_ready(self) -> None:
        self._wait_for_volume_service()
        self.backup.wait_until(lambda: self.services("cinder-backup"))
        self.wait_for_backends()

    def _wait_for_volume_service(self) -> None:
        volume = self.volume
        volume.wait_until(lambda: volume.output().count(_BACKEND_IS_UP) == len(self._backends))

    def restart_volume(self, overrides: Sections = NO_SECTIONS) -> None:
        """Kill cinder-volume if it runs, and start it with those options over `cinder.conf`'s.

        For example, `{"nova": {"password": "wrong"}, "a": {"rbd_max_clone_depth": 0}}`.
        """
        self.volume.kill()
        self.volume = self._start("cinder-volume", overrides=overrides)
        self._wait_for_volume_service()

    @contextlib.contextmanager
    def only(self, backend: str) -> Iterator[None]:
        """Have the scheduler put new volumes there, by disabling the others."""
        others = [name for name in self._backends if name != backend]
        for name in others:
            self.set_disabled(name, True)
        try:
            yield
        finally:
            for name in others:
                self.set_disabled(name, False)
