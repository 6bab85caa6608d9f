"""OpenStack's message broker and database."""

import getpass
import json
import secrets
from pathlib import Path

import pymysql

from tools.sandbox.processes import LOOPBACK, Sandbox, free_port, is_listening, run

# The wrappers on PATH switch to the rabbitmq user and the system's directories.
_RABBITMQ = Path("/usr/lib/rabbitmq/bin")


def _start_erlang(sandbox: Sandbox, home: Path) -> dict[str, str]:
    """The environment that a cluster's nodes share: a name server, and a home for the cookie."""
    port = free_port()
    epmd = sandbox.spawn("epmd", "epmd", "-address", LOOPBACK, "-port", port)
    epmd.wait_until(lambda: is_listening(port))
    return {"HOME": str(home), "ERL_EPMD_ADDRESS": LOOPBACK, "ERL_EPMD_PORT": str(port)}


class RabbitMQ:
    def __init__(self, sandbox: Sandbox, joins: "RabbitMQ | None" = None) -> None:
        """One node, alone or in the cluster of the node that it `joins`."""
        path = sandbox.directory("rabbitmq")
        self.name = f"{path.name}@localhost"
        self.port, self.tls_port = free_port(), free_port()
        self.certificate, key = path / "certificate.pem", path / "key.pem"
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=sandbox"),
            *("-addext", f"subjectAltName=IP:{LOOPBACK}", "-keyout", key, "-out", self.certificate),
        )
        self.password: str = joins.password if joins else secrets.token_hex(12)
        self.url = self.url_of(self.port)
        (path / "plugins").write_text("[].\n")
        (path / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {LOOPBACK}:{self.port}\n"
            f"listeners.ssl.1 = {LOOPBACK}:{self.tls_port}\n"
            f"ssl_options.certfile = {self.certificate}\nssl_options.keyfile = {key}\n"
            f"default_user = cinder\ndefault_pass = {self.password}\n"
            + (f"cluster_formation.classic_config.nodes.1 = {joins.name}\n" if joins else "")
        )
        if joins:
            joins.wait_until_ready()
        self._erlang: dict[str, str] = joins._erlang if joins else _start_erlang(sandbox, path)
        self._environment = {
            **self._erlang,
            # Makes the script become the server, so that one process id stands for it.
            "RUNNING_UNDER_SYSTEMD": "true",
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(path / "no-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(path / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(path / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(path),
            "RABBITMQ_LOG_BASE": str(path),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
                "+sbwt none +sbwtdcpu none +sbwtdio none"
            ),
        }
        self.daemon = sandbox.spawn(
            "rabbitmq", _RABBITMQ / "rabbitmq-server", env=self._environment
        )

    def url_of(self, *ports: int) -> str:
        return f"rabbit://{','.join(f'cinder:{self.password}@{LOOPBACK}:{p}' for p in ports)}/"

    def control(self, *arguments: str) -> str:
        loopback = {"RABBITMQ_CTL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}"}
        return run(_RABBITMQ / "rabbitmqctl", "-q", *arguments, env=self._environment | loopback)

    def queues(self) -> dict[str, dict[str, object]]:
        """Each queue's arguments."""
        listing = json.loads(self.control("list_queues", "name", "arguments", "--formatter=json"))
        return {queue["name"]: {a[0]: a[2] for a in queue["arguments"]} for queue in listing}

    def consumers_of(self, queue: str) -> int:
        return self.control("list_consumers", "queue_name").split().count(queue)

    def wait_until_ready(self) -> None:
        self.daemon.wait_until(lambda: is_listening(self.port))


class MariaDB:
    def __init__(self, sandbox: Sandbox) -> None:
        path = sandbox.directory("mariadb")
        self.socket = path / "socket"
        common = ("--no-defaults", f"--datadir={path}/data", f"--user={getpass.getuser()}")
        run("mariadb-install-db", *common, "--auth-root-authentication-method=normal")
        daemon = sandbox.spawn(
            "mariadb",
            "/usr/sbin/mariadbd",
            *common,
            f"--socket={self.socket}",
            "--skip-networking",
            "--max-connections=500",
            "--innodb-flush-log-at-trx-commit=0",
        )
        daemon.wait_until(lambda: "ready for connections" in daemon.output())
        self.url = self.add_database("cinder")

    def add_database(self, name: str) -> str:
        """Return its URL."""
        self.execute(f"CREATE DATABASE {name} CHARACTER SET utf8")
        return f"mysql+pymysql://root@localhost/{name}?unix_socket={self.socket}"

    def execute(self, *statements: str) -> None:
        connection = pymysql.connect(unix_socket=str(self.socket), user="root", autocommit=True)
        with connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
