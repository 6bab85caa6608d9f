"""A running `capacity-reporter monitor`, and a Prometheus that scrapes it with our rules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tools.sandbox.cloud import BIN
from tools.sandbox.processes import LOOPBACK, Sandbox, free_port, is_listening, wait_until

_ETC = Path(__file__).parents[2] / "etc"


def get(port: int, path: str, **parameters: str) -> Any:
    with requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://{LOOPBACK}:{port}{path}", params=parameters, timeout=10)


class Monitor:
    def __init__(
        self,
        sandbox: Sandbox,
        *flags: object,
        env: Mapping[str, str] | None = None,
        state: Path | None = None,
        program: tuple[object, ...] = (BIN / "capacity-reporter",),
    ) -> None:
        self.port, self.state = free_port(), state or sandbox.directory("monitor") / "state"
        own = ("monitor", "--state-dir", self.state, "--port", self.port, *flags)
        self.daemon = sandbox.spawn("monitor", *program, *own, env=env)

    def samples(self, name: str) -> list[Any]:
        if not is_listening(self.port):
            return []
        families = text_string_to_metric_families(get(self.port, "/metrics").text)
        wanted = name, f"capacity_reporter_{name}"
        return [each for family in families for each in family.samples if each.name in wanted]

    def value(self, name: str, **labels: str) -> float | None:
        found = (each for each in self.samples(name) if labels.items() <= each.labels.items())
        return next((each.value for each in found), None)

    def wait_for_surveys(self, count: int = 1, timeout: float = 120) -> None:
        """Until that many more have begun and ended."""
        self.daemon.wait_until(lambda: self.samples("surveys_total"))
        wanted = (self.value("surveys_total") or 0) + count + 1
        self.daemon.wait_until(lambda: (self.value("surveys_total") or 0) >= wanted, timeout)

    def wait_for_fault(self, source: str, value: int) -> None:
        wait_until(lambda: self.value("monitor_fault", source=source) == value, source, 120)

    def warnings(self) -> list[str]:
        return [line for line in self.daemon.output().splitlines() if " INFO " not in line]


class Prometheus:
    def __init__(
        self, sandbox: Sandbox, ports: Mapping[str, int], data: Path | None = None
    ) -> None:
        """`ports` are by the name of a job."""
        path, self._port = sandbox.directory("prometheus"), free_port()
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(_ETC / name) for name in ("alerts.yml", "recording-rules.yml")],
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": [f"{LOOPBACK}:{port}"]}]}
                for job, port in ports.items()
            ],
        }
        (path / "prometheus.yml").write_text(yaml.safe_dump(settings))
        sandbox.spawn(
            "prometheus",
            "prometheus",
            f"--config.file={path}/prometheus.yml",
            f"--storage.tsdb.path={data or path / 'data'}",
            f"--web.listen-address={LOOPBACK}:{self._port}",
        ).wait_until(lambda: is_listening(self._port) and get(self._port, "/-/ready").ok)

    def query(self, expression: str) -> Any:
        answer = get(self._port, "/api/v1/query", query=expression).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]

    def alert(self, name: str) -> Any:
        """It may be pending. None if there is none."""
        alerts = get(self._port, "/api/v1/alerts").json()["data"]["alerts"]
        return next((each for each in alerts if each["labels"]["alertname"] == name), None)
