"""A queue for the pings of `check` that does not outlive the reporters."""

from typing import Any

import oslo_messaging
from oslo_messaging._drivers import amqpdriver, base, common, impl_rabbit
from oslo_messaging.rpc import dispatcher, server

from capacity_reporter.rpc import QUEUE_EXPIRY_SECONDS


class _Server(server.RPCServer):
    """oslo.messaging gives a server three queues, and has no option that makes them all expire.

    So this declares the only one that is needed. It relies on the driver's inner classes, which
    the tests run on every supported release.
    """

    def _create_listener(self) -> Any:
        driver, topic = self.transport._driver, self._target.topic
        if not isinstance(driver, impl_rabbit.RabbitDriver):
            return super()._create_listener()
        connection = driver._get_connection(common.PURPOSE_LISTEN)
        listener = amqpdriver.RpcAMQPListener(driver, connection)
        consumer = impl_rabbit.Consumer(
            exchange_name=driver._get_exchange(self._target),
            # Not the topic itself: a queue of that name may exist, with other arguments.
            queue_name=f"{topic}_ping",
            routing_key=topic,
            type="topic",
            durable=connection.durable,
            exchange_auto_delete=connection.amqp_auto_delete,
            queue_auto_delete=False,
            callback=listener,
            rabbit_queue_ttl=QUEUE_EXPIRY_SECONDS,
            rabbit_quorum_queue=connection.rabbit_quorum_queue,
            rabbit_quorum_queue_config=connection.rabbit_quorum_queue_config,
        )
        connection.declare_consumer(consumer)
        return base.PollStyleListenerAdapter(listener, 1, None)


def answer(transport: Any, target: oslo_messaging.Target, endpoint: object) -> None:
    calls = dispatcher.RPCDispatcher([endpoint], serializer=None)
    _Server(transport, target, calls, "threading").start()
