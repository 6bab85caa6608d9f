"""Asking the running scheduler over Cinder's own RPC, which needs no Keystone login."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from capacity_reporter import rpc
from capacity_reporter.exception import BadMessage, BrokerError, ConfigurationError, NoAnswer
from capacity_reporter.model import answer as messages
from capacity_reporter.model.answer import Answer, Question
from capacity_reporter.model.report import TOO_OLD
from capacity_reporter.placement.capabilities import location_of
from capacity_reporter.settings import service_of
from capacity_reporter.text import some_of

T = TypeVar("T")
CALL_TIMEOUT = 8
_PING_TIMEOUT = 5
# A call makes two connections, and each may first wait 5 s for a node that is switched off.
_SILENT_NODE_SECONDS = 15
HOW_TO_ENABLE = (
    "set scheduler_driver = capacity_reporter.scheduler.driver.VirtualUsageScheduler and "
    "scheduler_default_weighers = VirtualUsageWeigher in [DEFAULT], and restart cinder-scheduler"
)
NO_PLUGIN = f"the scheduler runs without the plugin; {HOW_TO_ENABLE}"


def in_time(call: Callable[[], T], spare_nodes: int) -> T:
    """A call's own timeout does not cover connecting, which oslo.messaging may retry for ever."""
    future: futures.Future[T] = futures.Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return future.result(CALL_TIMEOUT + 3 + spare_nodes * _SILENT_NODE_SECONDS)
    except futures.TimeoutError:
        raise BrokerError(rpc.HUNG_BROKER) from None


def _answered(transport: rpc.Transport, call: Callable[[], T]) -> T:
    """Raises `NoAnswer` only if the broker works. One that hangs looks the same to a call."""
    try:
        return in_time(call, rpc.spare_nodes(transport))
    except NoAnswer:
        in_time(lambda: rpc.probe_broker(transport), rpc.spare_nodes(transport))
        raise


def find_reporter(transport: rpc.Transport) -> rpc.ReporterStatus:
    return _answered(transport, lambda: rpc.find_reporter(transport, _PING_TIMEOUT))


def query(transport: rpc.Transport, question: Question) -> Answer:
    """The plugin's answer. From a stock scheduler: its pools, with no `scheduler`."""

    def get_pools(filters: dict[str, Any] | None) -> Any:
        return _answered(transport, lambda: rpc.get_pools(transport, filters, CALL_TIMEOUT))

    payload = get_pools({rpc.INSPECT_FILTER: messages.encode(question)})
    if not isinstance(payload, dict):
        payload = {"backends": get_pools(None)}
    answer = messages.decode(payload, Answer)
    if answer.error:
        raise ConfigurationError(answer.error)
    if answer.scheduler and not answer.version:
        raise BadMessage(f"the plugin on {answer.scheduler} {TOO_OLD}")
    return answer


def problems_of(answer: Answer) -> list[str]:
    """What the scheduler's numbers for the RBD backends lack."""
    if answer.scheduler is None:
        return [NO_PLUGIN]
    stale = [
        service_of(backend.name)
        for backend in answer.backends
        if backend.report != "fresh" and location_of(backend.name, backend.capabilities)
    ]
    remedy = f"no fresh report for {some_of(stale)}; run `capacity-reporter check`"
    own = dict.fromkeys(problem for each in answer.backends for problem in each.problems or ())
    return [*[remedy] * bool(stale), *own]
