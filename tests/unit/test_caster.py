import oslo_messaging
import pytest
from oslo_config import cfg

from capacity_reporter import rpc
from capacity_reporter.exception import BrokerError
from capacity_reporter.model import report


def test_a_connection_that_keeps_failing_is_closed_and_replaced(monkeypatch):
    made, closed = [], []

    class Transport:
        def __init__(self, _conf):
            made.append(self)

        def cleanup(self):
            closed.append(self)

    def cast(transport, _host, _message):
        if transport is made[0]:
            raise BrokerError("it is broken for good")

    monkeypatch.setattr(oslo_messaging, "get_rpc_transport", Transport)
    monkeypatch.setattr(rpc, "cast", cast)
    caster = rpc.Caster(cfg.CONF, "host")
    message = report.Sender().message(placement=report.Placement("volume", "request", 2, None))
    for _ in range(3):
        with pytest.raises(BrokerError):
            caster(message)
    caster(message)
    assert (len(made), closed) == (2, made[:1])
