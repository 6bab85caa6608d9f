"""The few calls of Cinder's REST API that the demo, the tests and the benchmarks make."""

from collections.abc import Mapping
from typing import Any

import requests

from tools.sandbox.processes import LOOPBACK, SandboxError, wait_until

HEADERS = {"X-Auth-Token": "admin:admin", "OpenStack-API-Version": "volume 3.50"}


class Api:
    """A REST API, called with the same token and microversion each time."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.url, self.headers = url, headers

    def request(self, method: str, path: str, timeout: float = 90, **options: Any) -> Any:
        """The whole reply, whatever its status. The options are those of `requests`."""
        options["headers"] = {**self.headers, **options.get("headers", {})}
        with requests.Session() as session:
            session.trust_env = False  # A proxy must never see loopback traffic.
            return session.request(method, self.url + path, timeout=timeout, **options)

    def call(
        self, method: str, path: str, body: object = None, timeout: float = 90, **options: Any
    ) -> Any:
        reply = self.request(method, path, timeout, json=body, **options)
        if not reply.ok:
            raise SandboxError(f"{method} {path} gave {reply.status_code}: {reply.text}")
        return reply.json() if reply.content else None


class CinderApi(Api):
    def __init__(self, url: str, headers: Mapping[str, str] = HEADERS) -> None:
        super().__init__(url, headers)

    @property
    def login(self) -> dict[str, str]:
        """The environment in which openstacksdk reaches this API with its token and no catalog."""
        return {
            "OS_AUTH_TYPE": "admin_token",
            "OS_TOKEN": self.headers["X-Auth-Token"],
            "OS_ENDPOINT": self.url,
            "no_proxy": LOOPBACK,
        }

    def pools(self, timeout: float = 90) -> dict[str, dict[str, Any]]:
        """`get-pools --detail`, by the name of each backend's section."""
        pools = self.call("GET", "/scheduler-stats/get_pools?detail=true", timeout=timeout)["pools"]
        return {p["name"].split("@")[1].split("#")[0]: p["capabilities"] for p in pools}

    def add_type(self, name: str, volume_backend_name: str) -> str:
        specs = {"volume_backend_name": volume_backend_name}
        self.call("POST", "/types", {"volume_type": {"name": name, "extra_specs": specs}})
        return name

    def start_create(self, size_gb: int, **fields: object) -> str:
        created = self.call("POST", "/volumes", {"volume": {"size": size_gb, **fields}})
        return str(created["volume"]["id"])

    def create(self, size_gb: int, **fields: object) -> Any:
        return self.settled(self.start_create(size_gb, **fields))

    def volumes(self) -> Any:
        return self.call("GET", "/volumes/detail")["volumes"]

    def settled(self, volume_id: str, *, after_migration: bool = False) -> Any:
        """The volume, once no operation on it is under way."""
        # Between swapping two volumes' records and saying "success", Cinder shows no status.
        ends = ("success", "error") if after_migration else (None, "success", "error")

        def at_rest() -> Any:
            volume = self.call("GET", f"/volumes/{volume_id}")["volume"]
            migrating = volume["migration_status"] not in ends
            return None if migrating or volume["status"].endswith("ing") else volume

        return wait_until(at_rest, f"volume {volume_id}", 120)

    def act(self, volume_id: str, action: str, **arguments: object) -> Any:
        self.call("POST", f"/volumes/{volume_id}/action", {action: arguments})
        return self.settled(volume_id, after_migration=action == "os-migrate_volume")

    def snapshot(self, volume_id: str) -> Any:
        started = self.call("POST", "/snapshots", {"snapshot": {"volume_id": volume_id}})

        def finished() -> Any:
            snapshot = self.call("GET", f"/snapshots/{started['snapshot']['id']}")["snapshot"]
            return None if snapshot["status"] == "creating" else snapshot

        return wait_until(finished, "a snapshot")

    def delete(self, volume_id: str) -> None:
        self.call("DELETE", f"/volumes/{volume_id}?cascade=true")
        # The detailed list can fail on a volume that goes while it is being made.
        wait_until(lambda: volume_id not in str(self.call("GET", "/volumes")), "a delete")


def backend_of(volume: Any) -> str:
    return str(volume["os-vol-host-attr:host"].split("@")[1].split("#")[0])
