"""Feeds the shadow with copies of Nova's requests, through a queue of its own."""

import contextlib
import threading
import time
from typing import Any

from oslo_config import cfg
from oslo_log import log

from moorage.messaging import wire
from moorage.openstack.nova.agreement import Recent
from moorage.openstack.nova.recorder import Recorder
from moorage.openstack.nova.scheduler import TOPIC, NovaScheduler, exchange_of
from moorage.openstack.nova.shadow import Shadow
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.settings import durable_queue

LOG = log.getLogger(__name__)

_SHADOW_QUEUE = "scheduler.moorage-shadow"
# To spare Nova's broker, the oldest copies are dropped, and so is a queue that nobody reads.
_SHADOW_LIMITS = {"x-max-length": 1000, "x-message-ttl": 10_000, "x-expires": 60_000}
_REBIND_SECONDS = 1.0


def follow_requests(
    conf: cfg.ConfigOpts,
    scheduler: NovaScheduler,
    recorder: Recorder,
    is_consuming: threading.Event,
    recent: Recent,
    stop: threading.Event,
) -> None:
    shadow, exchange = Shadow(scheduler, recorder, recent), exchange_of(conf)
    with contextlib.ExitStack() as undo:
        link = undo.enter_context(contextlib.closing(Broker(conf, conf.transport_url).connect()))
        channel, seen = link.channel, list[Any]()
        # While a classic queue's node is down, the broker refuses whatever is routed to it.
        settings = durable_queue(link.settings.is_replicated, link.connection.major_version)
        settings["arguments"] |= _SHADOW_LIMITS
        link.delete_if_dead(_SHADOW_QUEUE)
        link.declare_queue(_SHADOW_QUEUE, settings)
        link.bind(_SHADOW_QUEUE, exchange, TOPIC)
        bound_at = time.monotonic()
        channel.basic_qos(0, 1, False)  # the rest wait in the queue, where its limits apply
        channel.basic_consume(_SHADOW_QUEUE, callback=seen.append)
        is_consuming.set()
        undo.callback(is_consuming.clear)
        LOG.info("Shadowing nova-scheduler for %d nodes", len(scheduler.state.nodes))
        while not stop.is_set():
            link.receive(0.05)
            link.connection.heartbeat_tick()
            if time.monotonic() - bound_at > _REBIND_SECONDS:  # the exchange may be a new one
                link.bind(_SHADOW_QUEUE, exchange, TOPIC)
                bound_at = time.monotonic()
            if not seen:
                shadow.compare_next()
                continue
            message = seen.pop(0)
            channel.basic_ack(message.delivery_tag)
            request = wire.request_in(message)
            if request.method == "select_destinations" and not request.error:
                # Only real schedulers get the casts about aggregates.
                scheduler.state.read_aggregates(have_changed=False)
                shadow.add_request(request.arguments, request.request_id)
    recorder.finish()
