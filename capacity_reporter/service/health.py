"""The service's HTTP port: two health checks for a container's probes, and the metrics."""

import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple
from wsgiref import simple_server

from capacity_reporter.exception import ConfigurationError

if TYPE_CHECKING:
    from capacity_reporter.service.manager import ReporterManager

Application = Callable[[Any, Any], Iterable[bytes]]

_LATE_SECONDS = 30


def _why_not_alive(manager: "ReporterManager") -> str | None:
    """Only what a restart can repair. An outage of Ceph or the broker is not that."""
    late = time.monotonic() - manager.polled_at
    return f"the periodic tasks have not run for {late:.0f} s" if late > _LATE_SECONDS else None


def _why_not_reporting(manager: "ReporterManager") -> str | None:
    if manager.published_at is None:
        return "no report has reached the broker yet"
    now = time.monotonic()
    if (late := now - manager.published_at) > _LATE_SECONDS:
        return f"no report has reached the broker for {late:.0f} s"
    counts = (c for report in manager.last_capabilities.values() for c in report.counts.values())
    if not any(now - c.checked_at <= manager.watcher.settings.max_report_age for c in counts):
        return "no pool has a fresh count"
    return None


class Checks(NamedTuple):
    """Each says what is wrong, if anything is."""

    working: Callable[[], str | None]
    alive: Callable[[], str | None]

    @classmethod
    def of(cls, manager: "ReporterManager") -> "Checks":
        return cls(lambda: _why_not_reporting(manager), lambda: _why_not_alive(manager))


class _QuietHandler(simple_server.WSGIRequestHandler):
    # A client that connects and says nothing must not keep a thread for ever.
    timeout = 30

    def log_message(self, *_arguments: Any) -> None:
        """A probe every few seconds is not news."""


def serve(checks: Checks, host: str, port: int, other_paths: Application, remedy: str) -> None:
    by_path = {"/healthcheck": checks.working, "/healthcheck/live": checks.alive}

    def application(environ: Any, start_response: Any) -> Iterable[bytes]:
        if (check := by_path.get(environ["PATH_INFO"].rstrip("/"))) is None:
            return other_paths(environ, start_response)
        reason = check()
        status = "503 Service Unavailable" if reason else "200 OK"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{reason or 'OK'}\n".encode()]

    class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
        daemon_threads = True

        def handle_error(self, *_arguments: Any) -> None:
            """Only a client that hangs up or falls silent gets here."""

    try:
        Server.address_family = socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE)[0][
            0
        ]
        server = simple_server.make_server(host, port, application, Server, _QuietHandler)
    except OSError as error:
        raise ConfigurationError(
            f"cannot listen on {host}:{port} ({error.strerror}); {remedy}"
        ) from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
