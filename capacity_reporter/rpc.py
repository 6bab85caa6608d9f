"""The casts and calls, all over Cinder's own broker and scheduler topic."""

import contextlib
import logging
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

import oslo_messaging
from oslo_config import cfg

from capacity_reporter import report
from capacity_reporter.exception import BrokerError, ConfigurationError, NoAnswer

# The `get_pools` filter that asks the plugin for its details. A stock scheduler finds no match.
INSPECT_FILTER = "capacity_reporter"
_SCHEDULER_TOPIC = "cinder-scheduler"
_REPORTER_TOPIC = "capacity-reporter"
# The scheduler raises on any other format, and a sender never learns of it.
_TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%S.%f"

Transport = Any


def make_transport(conf: cfg.ConfigOpts) -> Transport:
    """Connects only on first use."""
    try:
        transport = oslo_messaging.get_rpc_transport(conf)
    except (oslo_messaging.MessagingException, cfg.Error, ValueError):
        # The error would quote the URL, with its password.
        raise ConfigurationError(
            "transport_url is not a usable broker address; give the cinder.conf that "
            "cinder-volume uses, with rabbit://USER:PASSWORD@HOST:PORT/"
        ) from None
    # The queue manager would give this process the queue names of a Cinder service.
    with contextlib.suppress(cfg.NoSuchOptError, cfg.NoSuchGroupError):
        conf.set_override("use_queue_manager", False, "oslo_messaging_rabbit")
    return transport


def quieten_driver() -> None:
    """It logs every failed attempt. We log an outage once when it starts, and once when it ends."""
    logging.getLogger("oslo.messaging._drivers.impl_rabbit").setLevel(logging.CRITICAL)


@contextlib.contextmanager
def _client(transport: Transport, target: oslo_messaging.Target, **options: Any) -> Iterator[Any]:
    try:
        # No retry: the next report will be newer than this one.
        yield oslo_messaging.get_rpc_client(transport, target, retry=0, **options)
    except oslo_messaging.MessagingTimeout:
        raise NoAnswer(
            f"no {target.topic} answers; start it, and see that it uses this broker"
        ) from None
    except oslo_messaging.RemoteError as error:
        raise BrokerError(f"{target.topic} failed with {error.exc_type}; see its log") from None
    except Exception as error:
        # Depending on the moment, this is from oslo.messaging, kombu, amqp or the socket.
        raise BrokerError(
            f"cannot use the message broker ({error}); check that it is up, and transport_url"
        ) from None


def cast(transport: Transport, host: str, message: report.Message) -> None:
    """To every scheduler."""
    capabilities = report.encode(message)
    target = oslo_messaging.Target(topic=_SCHEDULER_TOPIC, version="3.3", fanout=True)
    with _client(transport, target) as client:
        client.cast(
            {},
            "update_service_capabilities",
            service_name=report.SERVICE_NAME,
            host=host,
            cluster_name=None,
            capabilities=capabilities,
            timestamp=datetime.now(timezone.utc).strftime(_TIMESTAMP_FORMAT),
        )


def get_pools(transport: Transport, filters: dict[str, Any] | None, timeout: float) -> Any:
    """From any one scheduler."""
    target = oslo_messaging.Target(topic=_SCHEDULER_TOPIC, version="3.0")
    with _client(transport, target, timeout=timeout) as client:
        return client.call({"is_admin": True}, "get_pools", filters=filters)


def ping_reporter(transport: Transport, timeout: float) -> str:
    """The host of any one running reporter."""
    with _client(
        transport, oslo_messaging.Target(topic=_REPORTER_TOPIC), timeout=timeout
    ) as client:
        return str(client.call({}, "ping"))


class _PingEndpoint:
    def __init__(self, host: str) -> None:
        self._host = host

    def ping(self, _context: object) -> str:
        return self._host


def answer_pings(transport: Transport, host: str) -> None:
    """Lets `check` find a reporter before any scheduler listens to it. Waits for the broker."""
    target = oslo_messaging.Target(topic=_REPORTER_TOPIC, server=host)
    oslo_messaging.get_rpc_server(transport, target, [_PingEndpoint(host)], "threading").start()
