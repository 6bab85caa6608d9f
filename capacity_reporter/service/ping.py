"""The reporter's answer to `check`."""

from collections.abc import Callable, Mapping

import oslo_messaging

from capacity_reporter import __version__
from capacity_reporter.rpc import REPORTER_TOPIC, Transport
from capacity_reporter.text import one_safe_line


class PingEndpoint:
    def __init__(self, host: str, publishing_error: Callable[[], Exception | None]) -> None:
        self.host, self._publishing_error = host, publishing_error

    def ping(self, context: Mapping[str, object]) -> list[str | None]:
        # A command of 0.3.0 does not ask for the fault, and would fail on a third item.
        error = self._publishing_error()
        fault = [one_safe_line(error) if error else None] if context.get("with_fault") else []
        return [self.host, __version__, *fault]


def answer_pings(transport: Transport, endpoint: PingEndpoint) -> None:
    """Lets `check` find a reporter before any scheduler listens to it. Waits for the broker."""
    target = oslo_messaging.Target(topic=REPORTER_TOPIC, server=endpoint.host)
    try:
        # Only here, as it needs private modules of oslo.messaging, which any release may rename.
        from capacity_reporter.service import ping_queue
    except ImportError:
        # This one's queues stay when the reporter has gone.
        oslo_messaging.get_rpc_server(transport, target, [endpoint], "threading").start()
    else:
        ping_queue.answer(transport, target, endpoint)
