"""A client that never waits for a reply, and writes all that it learns into the history.

A stock client would not say whether the broker had confirmed a call that then timed out.
"""

import contextlib
import json

import amqp
import kombu

from tests.chaos.history import ACKNOWLEDGED, QUEUED, REFUSED, UNKNOWN
from tests.integration.services import amqp_connection

OUTAGES = (OSError, amqp.exceptions.AMQPError, amqp.exceptions.MessageNacked)

_EXCHANGE = kombu.Exchange("moorage", "topic")
_REQUESTS, _REPLIES, *_NOTIFICATIONS = _QUEUES = [
    kombu.Queue(name, _EXCHANGE, name)
    for name in ("moorage", "replies", "notifications.info", "notifications.error")
]


class Caller:
    """One connection's life."""

    def __init__(self, url, history):
        self._history = history
        self._connection = amqp_connection(url).transport.establish_connection()
        self._channel = self._connection.channel()
        for queue in _QUEUES:
            queue(self._channel).declare()
        self._channel.basic_consume(_REPLIES.name, callback=self._take_reply)
        for queue in _NOTIFICATIONS:
            self._channel.basic_consume(queue.name, callback=self._take_notification)

    def close(self):
        self._connection.collect()

    def send(self, request, arguments, wants_reply):
        self._history.requests[request.id] = request
        fields = {"_unique_id": request.id, "_context_request_id": request.id}
        if wants_reply:
            fields |= {"_msg_id": request.id, "_reply_q": _REPLIES.name}
        self.publish(request.method, arguments, **fields)
        if request.outcome == UNKNOWN:
            request.outcome = QUEUED

    def publish(self, method, arguments, **fields):
        text = json.dumps({"method": method, "args": arguments, **fields})
        body = json.dumps({"oslo.version": "2.0", "oslo.message": text})
        message = amqp.Message(body, content_type="application/json", delivery_mode=2)
        self._channel.basic_publish_confirm(message, _EXCHANGE.name, _REQUESTS.routing_key)

    def listen(self, seconds):
        with contextlib.suppress(TimeoutError):
            self._connection.drain_events(timeout=seconds)

    def _take_reply(self, message):
        reply = _opened(message)
        request = self._history.requests[reply["_msg_id"]]
        failure = reply["failure"] and json.loads(reply["failure"])["class"]
        request.outcome = REFUSED if failure else ACKNOWLEDGED
        request.answers.append(failure or reply["result"])
        self._channel.basic_ack(message.delivery_tag)

    def _take_notification(self, message):
        self._history.notifications.append(_opened(message))
        self._channel.basic_ack(message.delivery_tag)


def backlog(url):
    """How many messages wait in the queues of the run."""
    with amqp_connection(url) as connection:
        channel = connection.default_channel
        return sum(queue(channel).queue_declare(passive=True).message_count for queue in _QUEUES)


def _opened(message):
    return json.loads(json.loads(message.body)["oslo.message"])
