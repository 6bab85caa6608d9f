"""What all the services have in common: a broker, a database, Keystone, and Ceph's pools."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tools.sandbox import wsgi
from tools.sandbox.ceph import Ceph
from tools.sandbox.cloud import Options, Sections
from tools.sandbox.keystone import REGION, Identity
from tools.sandbox.processes import LOOPBACK, Command, Sandbox, free_port, in_turn, is_listening
from tools.sandbox.servers import MariaDB, RabbitMQ

ETC = Path(sys.prefix, "etc")
IMAGES_POOL, SERVERS_POOL, BACKUPS_POOL = "images", "vms", "backups"
SERVICE_USER = SERVICE_PROJECT = "service"


def add_pools_and_keys(ceph: Ceph, volume_pools: Iterable[str]) -> None:
    """The pools that are missing, and the keys of Ceph's guide "Block Devices and OpenStack"."""

    def profiles(*pools: str) -> str:
        return ", ".join(f"profile rbd pool={pool}" for pool in pools)

    for pool in (IMAGES_POOL, SERVERS_POOL, BACKUPS_POOL):
        if not ceph.client.pool_exists(pool):
            ceph.add_pool(pool)
    cinders = profiles(*dict.fromkeys(volume_pools), SERVERS_POOL)
    ceph.add_user("cinder", f"{cinders}, profile rbd-read-only pool={IMAGES_POOL}", mgr=cinders)
    ceph.add_user("glance", profiles(IMAGES_POOL), mgr=profiles(IMAGES_POOL))
    ceph.add_user("cinder-backup", profiles(BACKUPS_POOL), mgr=profiles(BACKUPS_POOL))


@dataclass(frozen=True)
class Shared:
    sandbox: Sandbox
    ceph: Ceph
    rabbitmq: RabbitMQ
    database: MariaDB
    identity: Identity

    @property
    def login(self) -> Options:
        """With which one service calls another."""
        auth = self.identity.auth(SERVICE_USER, SERVICE_PROJECT)
        return {"auth_type": "password", "region_name": REGION, **auth}

    @property
    def token_sections(self) -> Sections:
        """With which a service checks tokens, and sends its own beside the user's."""
        return {
            "keystone_authtoken": {**self.login, "www_authenticate_uri": self.identity.url},
            "service_user": {**self.login, "send_service_user_token": True},
        }


class Endpoint:
    """A WSGI application that starts in the background, once the `set_up` commands have run."""

    def __init__(
        self, sandbox: Sandbox, name: str, module: str, env: Mapping[str, str], *set_up: Command
    ) -> None:
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        command = in_turn(*set_up, wsgi.server(module, self._port))
        self.daemon = sandbox.spawn(name, *command, env=env)

    def wait_until_ready(self) -> None:
        self.daemon.wait_until(lambda: is_listening(self._port), timeout=300)
