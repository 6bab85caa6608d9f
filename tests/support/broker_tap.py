"""A queue of our own on the schedulers' fanout, to see exactly what is cast."""

import contextlib
import json
import uuid

import kombu

from capacity_reporter.model import report


@contextlib.contextmanager
def tap(cloud):
    """Gives a function that returns the reports cast since it was last called."""
    with kombu.Connection(cloud.rabbitmq.url.replace("rabbit:", "amqp:")) as connection:
        exchange = kombu.Exchange(
            "cinder-scheduler_fanout", "fanout", durable=False, auto_delete=True
        )
        queue = kombu.Queue(uuid.uuid4().hex, exchange, exclusive=True)(connection)
        queue.declare()

        def reports():
            messages = []
            while delivery := queue.get(no_ack=True):
                call = json.loads(delivery.decode()["oslo.message"])["args"]
                if call.get("service_name") == report.SERVICE_NAME:
                    assert cloud.rabbitmq.password not in str(call)
                    messages.append(report.decode(call["capabilities"]))
            return [message for message in messages if message.report]

        yield reports
