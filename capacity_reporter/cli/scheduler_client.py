"""Asking the running scheduler over Cinder's own RPC, which needs no Keystone login."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from oslo_config import cfg

from capacity_reporter import rpc
from capacity_reporter.exception import BrokerError

T = TypeVar("T")
CALL_TIMEOUT = 8
# A call makes two connections, and each may first wait 5 s for a node that is switched off.
_SILENT_NODE_SECONDS = 15
HOW_TO_ENABLE = (
    "set scheduler_driver = capacity_reporter.scheduler.driver.VirtualUsageScheduler and "
    "scheduler_default_weighers = VirtualUsageWeigher in [DEFAULT], and restart cinder-scheduler"
)


def in_time(call: Callable[[], T], spare_nodes: int = 0) -> T:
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
        raise BrokerError(f"the message broker does not answer; {rpc.BROKER_REMEDY}") from None


def inspect(transport: rpc.Transport, size_gb: int = 0) -> dict[str, Any]:
    """The plugin's answer. From a stock scheduler: its pools, with `plugin` false."""

    def get_pools(filters: dict[str, Any] | None) -> Any:
        return in_time(
            lambda: rpc.get_pools(transport, filters, CALL_TIMEOUT), rpc.spare_nodes(transport)
        )

    answer = get_pools({rpc.INSPECT_FILTER: {"size_gb": size_gb}})
    if isinstance(answer, dict):
        return {"plugin": True, **answer}
    return {"plugin": False, "backends": [pool | {"report": "none"} for pool in get_pools(None)]}


def ask(conf: cfg.ConfigOpts, size_gb: int = 0) -> dict[str, Any]:
    return inspect(rpc.make_transport(conf), size_gb)
