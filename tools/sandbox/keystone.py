"""A real Keystone, and a second cinder-api that checks its tokens."""

import getpass
import grp
import os
import secrets
import sys
from pathlib import Path
from typing import Any

import requests
import yaml

from tools.sandbox.cloud import BIN, Cloud, Options, write_conf
from tools.sandbox.processes import LOOPBACK, Sandbox, free_port, is_listening, run

# Keystone has no server of its own. It reads the command line when it is imported.
_SERVER = """
import sys
from wsgiref.simple_server import make_server
host, port = sys.argv.pop(1), int(sys.argv.pop(1))
from keystone.wsgi.api import application
make_server(host, port, application).serve_forever()
"""


class Keystone:
    """The users `admin` and `member` have the roles of those names, on the project `admin`."""

    def __init__(self, sandbox: Sandbox, cloud: Cloud, api_options: Options) -> None:
        self._path = sandbox.directory("keystone")
        self.password = secrets.token_hex(12)
        port, cinder_port = free_port(), free_port()
        self._url = f"http://{LOOPBACK}:{port}/v3"
        env = {"OS_KEYSTONE_CONFIG_FILES": str(self._set_up()), "no_proxy": LOOPBACK}
        server = sandbox.spawn("keystone", sys.executable, "-c", _SERVER, LOOPBACK, port, env=env)
        own = {"auth_strategy": "keystone", "osapi_volume_listen_port": cinder_port, **api_options}
        tokens = {"auth_type": "password", "www_authenticate_uri": self._url, "interface": "public"}
        sections: dict[str, Options] = {
            "DEFAULT": own,
            "keystone_authtoken": tokens | self._auth("admin", self.password),
        }
        overrides = write_conf(self._path / "cinder.conf", sections)
        files = ("--config-file", cloud.conf, "--config-file", overrides)
        api = sandbox.spawn("cinder-api", BIN / "cinder-api", *files, env=env)
        server.wait_until(lambda: is_listening(port))
        self._populate(f"http://{LOOPBACK}:{cinder_port}/v3")
        api.wait_until(lambda: is_listening(cinder_port))

    def clouds_yaml(self) -> Path:
        """With the clouds `admin`, `member` and `wrong-password`."""
        logins = {name: self._auth(name, self.password) for name in ("admin", "member")}
        logins["wrong-password"] = self._auth("admin", f"not-{self.password}")
        path = self._path / "clouds.yaml"
        path.write_text(yaml.safe_dump({"clouds": {n: {"auth": a} for n, a in logins.items()}}))
        return path

    def variables(self) -> dict[str, str]:
        """As an `openrc` file sets them for `admin`."""
        return {f"OS_{k.upper()}": v for k, v in self._auth("admin", self.password).items()}

    def _auth(self, user: str, password: str) -> dict[str, str]:
        return {
            "auth_url": self._url,
            "username": user,
            "password": password,
            "project_name": "admin",
            "user_domain_id": "default",
            "project_domain_id": "default",
        }

    def _set_up(self) -> Path:
        keys = {"key_repository": self._path / "keys"}
        sections: dict[str, Options] = {
            "DEFAULT": {"use_stderr": True},
            "database": {"connection": f"sqlite:///{self._path}/keystone.db"},
            "identity": {"password_hash_rounds": 4},
            **dict.fromkeys(("fernet_tokens", "fernet_receipts", "credential"), keys),
        }
        conf = write_conf(self._path / "keystone.conf", sections)
        manage = (BIN / "keystone-manage", "--config-file", conf)
        owner = (
            "--keystone-user",
            getpass.getuser(),
            "--keystone-group",
            grp.getgrgid(os.getgid())[0],
        )
        run(*manage, "db_sync")
        run(*manage, "fernet_setup", *owner)
        password = {"OS_BOOTSTRAP_PASSWORD": self.password}
        run(*manage, "bootstrap", "--bootstrap-public-url", self._url, env=password)
        return conf

    def _populate(self, cinder_url: str) -> None:
        with requests.Session() as session:
            session.trust_env = False  # A proxy must never see loopback traffic.

            def call(method: str, path: str, **body: object) -> Any:
                reply = session.request(method, self._url + path, json=body or None, timeout=60)
                reply.raise_for_status()
                return reply

            def create(kind: str, **fields: object) -> str:
                return str(call("POST", f"/{kind}s", **{kind: fields}).json()[kind]["id"])

            admin = {"name": "admin", "domain": {"id": "default"}}
            user = {"user": admin | {"password": self.password}}
            auth = {"identity": {"methods": ["password"], "password": user}}
            token = call("POST", "/auth/tokens", auth=auth | {"scope": {"project": admin}})
            session.headers["X-Auth-Token"] = token.headers["X-Subject-Token"]
            project = token.json()["token"]["project"]["id"]
            service = create("service", type="block-storage", name="cinder")
            create("endpoint", service_id=service, interface="public", url=cinder_url)
            member = create("user", name="member", password=self.password)
            [role] = call("GET", "/roles?name=member").json()["roles"]
            call("PUT", f"/projects/{project}/users/{member}/roles/{role['id']}")
