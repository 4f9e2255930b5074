"""Declares the daemons' queue, which is durable so that casts outlast a restart of the broker."""

import contextlib

import amqp
from oslo_log import log

from moorage_rpc.rabbit.link import Link, QueueState
from moorage_rpc.targets import EXCHANGE, TOPIC

LOG = log.getLogger(__name__)


def declare(link: Link) -> bool:
    """Says whether the queue is durable. A transient one is replaced while it is idle."""
    is_durable = _declare_durable(link)
    if not is_durable and link.queue_state(TOPIC) == QueueState(0, 0):
        is_durable = _replace(link)
    link.bind(TOPIC, EXCHANGE)
    if not is_durable:
        LOG.warning("The queue %s becomes durable when the last daemon next stops", TOPIC)
    return is_durable


def _declare_durable(link: Link) -> bool:
    refusal = link.declare_queue(TOPIC, link.settings.lasting_queue())
    return not refusal or "'durable'" not in refusal


def _replace(link: Link) -> bool:
    # A second queue catches what is sent in between. A message that reaches both acts once.
    spare = link.channel.queue_declare(exclusive=True).queue
    link.bind(spare, EXCHANGE, TOPIC)
    with (
        contextlib.suppress(amqp.PreconditionFailed),  # it is in use after all
        link.connection.channel() as channel,
    ):
        channel.queue_delete(TOPIC, if_unused=True, if_empty=True)
    is_durable = _declare_durable(link)
    link.bind(TOPIC, EXCHANGE)
    link.channel.queue_unbind(spare, EXCHANGE, TOPIC)
    with link.connection.channel() as channel:
        while message := link.channel.basic_get(spare, no_ack=True):
            channel.basic_publish_confirm(message, "", TOPIC)
    link.channel.queue_delete(spare)
    return is_durable
