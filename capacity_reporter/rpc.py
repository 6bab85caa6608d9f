"""The casts and calls, all over Cinder's own broker and scheduler topic."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any, NamedTuple

import msgspec
import oslo_messaging
import oslo_messaging.opts
from oslo_config import cfg

from capacity_reporter.conf import files
from capacity_reporter.exception import BadMessage, BrokerError, ConfigurationError, NoAnswer
from capacity_reporter.model import answer, report

LOG = logging.getLogger(__name__)
# The `get_pools` filter that asks the plugin for its details. A stock scheduler finds no match.
INSPECT_FILTER = "capacity_reporter"
BROKER_REMEDY = "check that the broker is running and that transport_url is correct"
HUNG_BROKER = (
    f"the message broker does not answer; {BROKER_REMEDY}, and look for a memory or disk alarm"
)
QUEUE_EXPIRY_SECONDS = 60
_FAILURES_FOR_A_NEW_CONNECTION = 3
_RABBIT = "oslo_messaging_rabbit"
_OVERRIDES = {
    # With the queue manager, commands that run at once would share the name of a reply queue.
    "use_queue_manager": False,
    # At 0, a reply queue never expires.
    "rabbit_transient_queues_ttl": QUEUE_EXPIRY_SECONDS,
}
_SCHEDULER_TOPIC = "cinder-scheduler"
REPORTER_TOPIC = "capacity-reporter"
# Made once, since a target hashes by its identity, and clients are kept by target.
_EVERY_SCHEDULER = oslo_messaging.Target(topic=_SCHEDULER_TOPIC, version="3.3", fanout=True)
_ANY_SCHEDULER = oslo_messaging.Target(topic=_SCHEDULER_TOPIC, version="3.0")
_ANY_REPORTER = oslo_messaging.Target(topic=REPORTER_TOPIC)
_NOBODY = oslo_messaging.Target(topic=f"{REPORTER_TOPIC}-probe")
# The scheduler raises on any other format, and a sender never learns of it.
_TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%S.%f"

Transport = Any


def make_transport(conf: cfg.ConfigOpts) -> Transport:
    """Connects only on first use. Pass the global `CONF`, which parts of oslo.messaging read."""
    # The driver reads these when it is made, so they must be known and overridden before that.
    for option in dict(oslo_messaging.opts.list_opts())[_RABBIT]:
        if option.dest in _OVERRIDES:
            conf.register_opt(option, _RABBIT)
            conf.set_override(option.dest, _OVERRIDES[option.dest], _RABBIT)
    try:
        # This registers transport_url, and fails on a `$variable` that is not known yet.
        with contextlib.suppress(cfg.Error):
            oslo_messaging.TransportURL.parse(conf)
        files.resolve(conf, list(conf))
        url = oslo_messaging.TransportURL.parse(conf)
        if url.transport == "rabbit" and not url.hosts:
            raise files.missing(conf, "transport_url names no broker")
        transport = oslo_messaging.get_rpc_transport(conf)
    except (oslo_messaging.MessagingException, cfg.Error, ValueError):
        # The error would quote the URL, with its password.
        raise ConfigurationError(
            "transport_url is not a usable broker address; give the cinder.conf that "
            "cinder-volume uses, with rabbit://USER:PASSWORD@HOST:PORT/"
        ) from None
    files.resolve(conf, list(conf[_RABBIT]), _RABBIT)
    return transport


def spare_nodes(transport: Transport) -> int:
    """How many of the broker's nodes may be down."""
    return max(0, len(oslo_messaging.TransportURL.parse(transport.conf).hosts) - 1)


def quieten_driver() -> None:
    """It logs every failed attempt. We log an outage once when it starts, and once when it ends."""
    logging.getLogger("oslo.messaging._drivers.impl_rabbit").setLevel(logging.CRITICAL)


@functools.lru_cache(maxsize=8)
def _kept_client(transport: Transport, target: oslo_messaging.Target, timeout: float | None) -> Any:
    """Making a client registers options, which empties oslo.config's cache for all of Cinder."""
    # Only a retry makes oslo.messaging reconnect. With none, a connection whose channel it has
    # closed twice stays in the pool and fails for ever. Each retry also goes to the next node.
    # No more than that: the next report will be newer.
    # A ping comes from a command, whose connection is new. Sent twice, it is logged as an error.
    retry = max(int(target is not _ANY_REPORTER), 2 * spare_nodes(transport))
    return oslo_messaging.get_rpc_client(transport, target, retry=retry, timeout=timeout)


@contextlib.contextmanager
def _client(
    transport: Transport, target: oslo_messaging.Target, timeout: float | None = None
) -> Iterator[Any]:
    try:
        yield _kept_client(transport, target, timeout)
    except oslo_messaging.MessagingTimeout:
        raise NoAnswer(
            f"no {target.topic} answers; start it, and check that it uses this broker"
        ) from None
    except oslo_messaging.RemoteError as error:
        raise BrokerError(f"{target.topic} failed with {error.exc_type}; see its log") from None
    except Exception as error:
        # oslo.messaging raises the other side's built-in exceptions here, with their tracebacks.
        if "\nTraceback" in str(error):
            kind = type(error).__name__.removesuffix("_Remote")
            raise BrokerError(f"{target.topic} failed with {kind}; see its log") from None
        # Depending on the moment, this is from oslo.messaging, kombu, amqp or the socket.
        raise BrokerError(f"cannot use the message broker ({error}); {BROKER_REMEDY}") from None


def cast(transport: Transport, host: str, message: report.Message) -> None:
    """To every scheduler."""
    capabilities = report.encode(message)
    if (size := len(msgspec.json.encode(capabilities))) > report.MAX_MESSAGE_BYTES:
        about = f" of cluster {message.report.layout.fsid}" if message.report else ""
        raise BadMessage(
            f"the report{about} has {size} bytes, and a scheduler takes "
            f"{report.MAX_MESSAGE_BYTES} at most; the cluster has too many pools, so please "
            "report this as a bug"
        )
    with _client(transport, _EVERY_SCHEDULER) as client:
        send = functools.partial(
            client.cast,
            # Unless it is told this, the scheduler asks its policy, which may not even parse.
            {"is_admin": False},
            "update_service_capabilities",
            service_name=report.SERVICE_NAME,
            host=host,
            cluster_name=None,
            capabilities=capabilities,
            timestamp=datetime.now(timezone.utc).strftime(_TIMESTAMP_FORMAT),
        )
        try:
            send()
        except oslo_messaging.MessageDeliveryFailure as error:
            if "NOT_FOUND" not in str(error):
                raise
            # The broker deletes the exchange when the last scheduler stops cleanly.
            # oslo.messaging does not retry that, but declares it again for the next cast.
            send()


class Caster:
    """Casts reports on connections of its own, and replaces those if the casts keep failing."""

    def __init__(self, conf: cfg.ConfigOpts, host: str) -> None:
        self._conf, self._host = conf, host
        self._transport = oslo_messaging.get_rpc_transport(conf)
        self._failures = 0

    def __call__(self, message: report.Message) -> None:
        try:
            cast(self._transport, self._host, message)
        except (BrokerError, NoAnswer):
            self._failures += 1
            if self._failures == _FAILURES_FOR_A_NEW_CONNECTION:
                LOG.info("Reports keep failing, and are tried with a new connection")
            if self._failures % _FAILURES_FOR_A_NEW_CONNECTION == 0:
                self._reconnect()
            raise
        self._failures = 0

    def _reconnect(self) -> None:
        old, self._transport = self._transport, oslo_messaging.get_rpc_transport(self._conf)
        # Closing a connection that is broken may fail too.
        with contextlib.suppress(Exception):
            old.cleanup()


def get_pools(transport: Transport, filters: dict[str, Any] | None, timeout: float) -> Any:
    """From any one scheduler."""
    with _client(transport, _ANY_SCHEDULER, timeout=timeout) as client:
        return client.call({"is_admin": True}, "get_pools", filters=filters)


def ask_plugin(transport: Transport, timeout: float) -> answer.Answer | None:
    """What any one scheduler holds. None if it runs without the plugin."""
    payload = get_pools(transport, {INSPECT_FILTER: answer.encode(answer.Question())}, timeout)
    return answer.decode(payload, answer.Answer) if isinstance(payload, dict) else None


class ReporterStatus(NamedTuple):
    host: str
    version: str
    # Why its reports do not reach the broker, if they do not.
    publishing_fault: str | None = None


def find_reporter(transport: Transport, timeout: float) -> ReporterStatus:
    """Ask any one running reporter."""
    with _client(transport, _ANY_REPORTER, timeout=timeout) as client:
        # In the context, since a reporter would fail on an argument that it does not know.
        found = client.call({"with_version": True, "with_fault": True}, "ping")
    if not isinstance(found, list):
        raise BadMessage(f"the reporter on {found} {report.TOO_OLD}")
    return ReporterStatus(*found)


def probe_broker(transport: Transport) -> None:
    """Returns once the broker has confirmed a message, which nobody gets."""
    try:
        with _client(transport, _NOBODY) as client:
            client.cast({}, "probe")
    except NoAnswer:
        raise BrokerError(HUNG_BROKER) from None
