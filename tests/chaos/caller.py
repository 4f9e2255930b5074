"""Clients that never wait for a reply. The caller writes all that it learns into the history.

A stock client would not say whether the broker had confirmed a call that then timed out.
"""

import contextlib
import json
import time

from oslo_config import cfg

from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.settings import durable_queue
from moorage_rpc.targets import EXCHANGE, TOPIC
from tests.chaos.history import ACKNOWLEDGED, QUEUED, REFUSED, UNKNOWN

NOTIFICATIONS = ("notifications.info", "notifications.error")

_REPLIES = "replies"


class Sender:
    """One connection's life, to any node of the broker, with the default options."""

    def __init__(self, url):
        conf = cfg.ConfigOpts()
        conf([], default_config_files=[])
        self.link = Broker(conf, url).connect()

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.callback(self.link.close)
            self.link.ask_for_confirms()
            self.prepare()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        self.link.close()

    def prepare(self):
        self.link.declare(EXCHANGE)

    def publish(self, method, arguments, fields=None, **properties):
        """Says whether a queue has taken the request."""
        text = json.dumps({"method": method, "args": arguments, **(fields or {})})
        body = json.dumps({"oslo.version": "2.0", "oslo.message": text}).encode()
        self.link.forget_failures()
        self.link.publish(EXCHANGE, TOPIC, body, mandatory=True, **properties)
        self.link.await_settled()
        return not (self.link.returned or self.link.refused)


class Caller(Sender):
    def __init__(self, url, history):
        super().__init__(url)
        self._history = history

    def prepare(self):
        super().prepare()
        link = self.link
        settings = durable_queue(link.settings.is_replicated, link.connection.major_version)
        link.declare_queue(_REPLIES, settings)
        link.channel.basic_consume(_REPLIES, callback=self._take_reply)
        for queue in NOTIFICATIONS:
            link.delete_if_dead(queue)
            link.declare_queue(queue)
            link.bind(queue, EXCHANGE)
            link.channel.basic_consume(queue, callback=self._take_notification)

    def send(self, request, arguments, wants_reply):
        self._history.requests[request.id] = request
        fields = {"_unique_id": request.id, "_context_request_id": request.id}
        if wants_reply:
            fields |= {"_msg_id": request.id, "_reply_q": _REPLIES}
        if self.publish(request.method, arguments, fields) and request.outcome == UNKNOWN:
            request.outcome = QUEUED

    def _take_reply(self, message):
        reply = _opened(message)
        request = self._history.requests[reply["_msg_id"]]
        failure = reply["failure"] and json.loads(reply["failure"])["class"]
        request.outcome = REFUSED if failure else ACKNOWLEDGED
        request.answers.append(failure or reply["result"])
        self.link.channel.basic_ack(message.delivery_tag)

    def _take_notification(self, message):
        self._history.notifications.append(_opened(message) | {"received_at": time.time()})
        self.link.channel.basic_ack(message.delivery_tag)


def backlog(url):
    """How many messages wait in the queues of the run."""
    with Sender(url) as sender:
        queues = (TOPIC, f"{TOPIC}.standby", _REPLIES, *NOTIFICATIONS)
        return sum(sender.link.queue_state(queue).ready for queue in queues)


def _opened(message):
    return json.loads(json.loads(message.body)["oslo.message"])
