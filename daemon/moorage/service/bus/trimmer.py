"""The leader's duty of bounding a notification queue that nobody reads."""

import contextlib

from oslo_config import cfg
from oslo_log import log

from moorage.db.leadership import Term
from moorage_rpc.rabbit.broker import Broker, is_rabbit
from moorage_rpc.rabbit.link import Link

LOG = log.getLogger(__name__)

_LOOK_SECONDS = 2.0
_DROPPED_AT_ONCE = 10_000


class Trimmer:
    """`x-max-length` would do, but a stock listener cannot declare a queue that has it."""

    def __init__(self, conf: cfg.ConfigOpts, broker: Broker) -> None:
        topics = conf.oslo_messaging_notifications.topics
        self._queues = [f"{topic}.{priority}" for topic in topics for priority in ("info", "error")]
        self._exchange: str = conf.control_exchange
        self._limit: int = conf.limits.unread_notifications
        self._broker = broker

    def run(self, term: Term) -> None:
        with contextlib.closing(self._broker.connect()) as link:
            dropped = 0
            while not term.over.wait(0 if dropped >= _DROPPED_AT_ONCE else _LOOK_SECONDS):
                dropped = sum(self._trim(link, queue) for queue in self._queues)

    def _trim(self, link: Link, queue: str) -> int:
        link.declare(self._exchange, queue)
        _, waiting, listeners = link.channel.queue_declare(queue, passive=True)
        excess = 0 if listeners else min(max(0, int(waiting) - self._limit), _DROPPED_AT_ONCE)
        if excess:
            LOG.warning("Nobody reads %s; dropping its %d oldest notifications", queue, excess)
        for _ in range(excess):
            link.channel.basic_get(queue, no_ack=True)
        return excess


def trimmer_for(conf: cfg.ConfigOpts) -> Trimmer | None:
    """None if there is no limit, or no notification goes to RabbitMQ."""
    options = conf.oslo_messaging_notifications
    url = options.transport_url or conf.transport_url or ""
    is_sent = not options.driver or any(name.startswith("messaging") for name in options.driver)
    is_needed = conf.limits.unread_notifications and is_sent and is_rabbit(url)
    return Trimmer(conf, Broker(conf, url)) if is_needed else None
