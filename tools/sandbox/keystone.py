"""A real Keystone, and a second cinder-api that checks its tokens."""

import getpass
import grp
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

import yaml

from tools.sandbox import wsgi
from tools.sandbox.api import Api
from tools.sandbox.cloud import BIN, Cloud, Options, write_conf
from tools.sandbox.processes import (
    LOOPBACK,
    Sandbox,
    SandboxError,
    free_port,
    in_turn,
    is_listening,
)

REGION = "RegionOne"
# The sandbox's clients log in once.
_TOKEN_SECONDS = 24 * 3600


class Identity:
    """Keystone, starting in the background. All its users have the same password."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.path = sandbox.directory("keystone")
        self.password = secrets.token_hex(12)
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}/v3"
        conf = self._write_conf()
        manage = (BIN / "keystone-manage", "--config-file", conf)
        user, group = getpass.getuser(), grp.getgrgid(os.getgid()).gr_name
        urls = ("--bootstrap-public-url", self.url, "--bootstrap-internal-url", self.url)
        command = in_turn(
            (*manage, "db_sync"),
            (*manage, "fernet_setup", "--keystone-user", user, "--keystone-group", group),
            (*manage, "bootstrap", "--bootstrap-region-id", REGION, *urls),
            wsgi.server("keystone.wsgi.api", self._port),
        )
        env = {"OS_KEYSTONE_CONFIG_FILES": str(conf), "OS_BOOTSTRAP_PASSWORD": self.password}
        self._daemon = sandbox.spawn("keystone", *command, env=env)

    def _write_conf(self) -> Path:
        keys = {"key_repository": self.path / "keys"}
        sections: dict[str, Options] = {
            "DEFAULT": {"use_stderr": True},
            "database": {"connection": f"sqlite:///{self.path}/keystone.db"},
            "cache": {"enabled": True, "backend": "oslo_cache.dict"},
            "identity": {"password_hash_rounds": 4},
            "token": {"expiration": _TOKEN_SECONDS},
            **dict.fromkeys(("fernet_tokens", "fernet_receipts", "credential"), keys),
        }
        return write_conf(self.path / "keystone.conf", sections)

    def wait_until_ready(self) -> None:
        self._daemon.wait_until(lambda: is_listening(self._port), timeout=300)
        token, self.admin_project_id = self.log_in("admin", "admin")
        self.api = Api(self.url, {"X-Auth-Token": token})

    def log_in(self, user: str, project: str) -> tuple[str, str]:
        """Return a token, and the project's id."""
        domain = {"domain": {"id": "default"}}
        password = {"user": {"name": user, "password": self.password, **domain}}
        auth = {
            "identity": {"methods": ["password"], "password": password},
            "scope": {"project": {"name": project, **domain}},
        }
        reply = Api(self.url, {}).request("POST", "/auth/tokens", json={"auth": auth})
        if not reply.ok:
            raise SandboxError(f"{user} could not log in to {project}: {reply.text}")
        return reply.headers["X-Subject-Token"], reply.json()["token"]["project"]["id"]

    def auth(self, user: str, project: str) -> dict[str, str]:
        """The options with which keystoneauth logs in."""
        return {
            "auth_url": self.url,
            "username": user,
            "password": self.password,
            "project_name": project,
            "user_domain_id": "default",
            "project_domain_id": "default",
        }

    def create(self, kind: str, **fields: object) -> str:
        return str(self.api.call("POST", f"/{kind}s", {kind: fields})[kind]["id"])

    def add_service(self, kind: str, name: str, url: str) -> str:
        service = self.create("service", type=kind, name=name)
        for interface in ("public", "internal"):
            self.create(
                "endpoint", service_id=service, interface=interface, url=url, region_id=REGION
            )
        return service

    def add_user(self, name: str, project_id: str, *roles: str) -> None:
        user = self.create("user", name=name, password=self.password)
        for wanted in roles:
            [role] = self.api.call("GET", f"/roles?name={wanted}")["roles"]
            self.api.call("PUT", f"/projects/{project_id}/users/{user}/roles/{role['id']}")

    def write_clouds_yaml(self, logins: Mapping[str, Options]) -> Path:
        path = self.path / "clouds.yaml"
        path.write_text(yaml.safe_dump({"clouds": {n: {"auth": a} for n, a in logins.items()}}))
        return path


class Keystone:
    """The users `admin` and `member` have the roles of those names, on the project `admin`."""

    def __init__(self, sandbox: Sandbox, cloud: Cloud, api_options: Options) -> None:
        self.identity = identity = Identity(sandbox)
        self.password = identity.password
        self._admin = identity.auth("admin", "admin")
        port = free_port()
        own = {"auth_strategy": "keystone", "osapi_volume_listen_port": port, **api_options}
        tokens = {"auth_type": "password", "www_authenticate_uri": identity.url}
        sections: dict[str, Options] = {"DEFAULT": own, "keystone_authtoken": tokens | self._admin}
        overrides = write_conf(identity.path / "cinder.conf", sections)
        files = ("--config-file", cloud.conf, "--config-file", overrides)
        api = sandbox.spawn("cinder-api", BIN / "cinder-api", *files, env={"no_proxy": LOOPBACK})
        identity.wait_until_ready()
        identity.add_service("block-storage", "cinder", f"http://{LOOPBACK}:{port}/v3")
        identity.add_user("member", identity.admin_project_id, "member")
        api.wait_until(lambda: is_listening(port))

    def clouds_yaml(self) -> Path:
        """With the clouds `admin`, `member` and `wrong-password`."""
        logins = {
            "admin": self._admin,
            "member": self.identity.auth("member", "admin"),
            "wrong-password": self._admin | {"password": f"not-{self.password}"},
        }
        return self.identity.write_clouds_yaml(logins)

    def variables(self) -> dict[str, str]:
        """As an `openrc` file sets them for `admin`."""
        return {f"OS_{name.upper()}": value for name, value in self._admin.items()}
