from unittest import mock

import oslo_messaging
from oslo_config import cfg

from capacity_reporter import rpc
from capacity_reporter.model import report


def test_casts_share_one_client():
    # The global one, as in the product: oslo.messaging 18.1 registers some options only there.
    transport = oslo_messaging.get_rpc_transport(cfg.CONF, "fake://")
    withdrawal = report.Sender().message(placement=report.Placement("volume", "request", 2, None))
    with mock.patch("oslo_messaging.get_rpc_client", wraps=oslo_messaging.get_rpc_client) as made:
        for _ in range(3):
            rpc.cast(transport, "host", withdrawal)
    assert made.call_count == 1
