"""The mode in nova-scheduler's place: it serves Nova's requests, or shadows them."""

import contextlib
import functools
import threading
import time
import uuid
from collections.abc import Callable

import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from moorage.components import Components
from moorage.messaging import wire
from moorage.openstack.mode import Additions, Mode
from moorage.openstack.nova import doctor, endpoint, placement_api, scheduler, settings
from moorage.openstack.nova.agreement import Recent
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.openstack.nova.recorder import Recorder
from moorage.openstack.nova.shadow import Shadow
from moorage.openstack.nova.view.attachment import attach_view
from moorage.placement.policy import Policy
from moorage_rpc.exceptions import CloudUnreachable
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.settings import durable_queue
from moorage_rpc.transport import get_rpc_transport

LOG = log.getLogger(__name__)

_PLACEMENT_SECONDS = 3.0
_WARM_UP_SECONDS = 15.0
_UNUSED_CONSUMER = str(uuid.UUID(int=0))
_SHADOW_QUEUE = "scheduler.moorage-shadow"
# To spare Nova's broker, the oldest copies are dropped, and so is a queue that nobody reads.
_SHADOW_LIMITS = {"x-max-length": 1000, "x-message-ttl": 10_000, "x-expires": 60_000}
_REBIND_SECONDS = 1.0


class NovaMode(Mode):
    examine = staticmethod(doctor.examine)

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf, self._exchange = conf, scheduler.exchange_of(conf)
        self._scheduler = scheduler.NovaScheduler(conf)
        self._placement = PlacementApi(placement_api.connect(conf))
        self._placement_answered_at = float("-inf")
        self._has_hosts = False
        self.agreement = Recent(conf.nova_scheduler.least_agreement)

    def attach(self, components: Components, additions: Additions) -> None:
        for warning in settings.ignored(self._conf):
            LOG.warning("%s", warning)
        self._recorder, self._additions = Recorder(components.store), additions
        additions.threads["recorder"] = self._recorder.run
        additions.troubles.append(self._recorder.backlog.troubles)
        additions.standalone |= {
            "Nova server": self.run,
            "Nova cache": self._scheduler.poll_hosts,
            "Placement cache": self._scheduler.poll_providers,
            "Placement check": self._check_placement,
        }
        additions.health += [
            ("broker", self._cache_problem),
            ("placement", self._placement_problem),
        ]
        additions.reloads.append(self._prepare_reload)
        attach_view(self._conf, self._scheduler, self.agreement, components, additions)

    def _prepare_reload(self, conf: cfg.ConfigOpts) -> Callable[[], None]:
        weighers = Policy(settings.as_nova_reads(conf)).weighers

        def apply() -> None:
            self._scheduler.policy.weigh_with(weighers)
            with contextlib.suppress(CloudUnreachable):  # the log and health already say so
                self._scheduler.state.refresh(full=True)

        return apply

    def _cache_problem(self) -> str | None:
        if self._has_hosts:
            return None
        return "the daemon takes no request of Nova's until it has read Nova's databases"

    def _check_placement(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._placement.allocations(_UNUSED_CONSUMER)
            self._placement_answered_at = time.monotonic()
            stop.wait(_PLACEMENT_SECONDS)

    def _placement_problem(self) -> str | None:
        is_away = time.monotonic() - self._placement_answered_at > 3 * _PLACEMENT_SECONDS
        return "Placement does not answer; see the log" if is_away else None

    def run(self, stop: threading.Event) -> None:
        self._has_hosts = False
        self._scheduler.state.refresh(full=True)  # no request is taken before the hosts are known
        self._has_hosts = True
        self._await_providers(stop)
        if self._conf.nova_scheduler.mode == "shadow":
            self._shadow(stop)
        else:
            self._serve(stop)
        self._recorder.finish()

    def _await_providers(self, stop: threading.Event) -> None:
        """Waits briefly for the cache of Placement. Without it, requests are slow."""
        deadline = time.monotonic() + _WARM_UP_SECONDS
        while not self._scheduler.providers.is_current and time.monotonic() < deadline:
            if stop.wait(0.05):
                return

    def _serve(self, stop: threading.Event) -> None:
        """Serves Nova's requests with oslo.messaging's own server."""
        # It acknowledges first, which is safe: each caller waits, and Placement holds the claims.
        transport = get_rpc_transport(self._conf)
        target = oslo_messaging.Target(self._exchange, scheduler.TOPIC, server=self._conf.host)
        count = functools.partial(self._additions.count_request, "nova")
        endpoints = [
            endpoint.SchedulerEndpoint(self._scheduler, self._recorder, count),
            endpoint.BaseEndpoint(),
        ]
        server = oslo_messaging.get_rpc_server(transport, target, endpoints, "threading")
        server.start()
        LOG.info("Serving as nova-scheduler for %d nodes", len(self._scheduler.state.nodes))
        stop.wait()
        server.stop()
        server.wait()
        transport.cleanup()

    def _shadow(self, stop: threading.Event) -> None:
        shadow = Shadow(self._scheduler, self._recorder, self.agreement)
        with contextlib.closing(Broker(self._conf, self._conf.transport_url).connect()) as link:
            channel, seen = link.channel, list[wire.Incoming]()
            # While a classic queue's node is down, the broker refuses whatever is routed to it.
            settings = durable_queue(link.settings.is_replicated, link.connection.major_version)
            settings["arguments"] |= _SHADOW_LIMITS
            link.delete_if_dead(_SHADOW_QUEUE)
            link.declare_queue(_SHADOW_QUEUE, settings)
            link.bind(_SHADOW_QUEUE, self._exchange, scheduler.TOPIC)
            bound_at = time.monotonic()
            channel.basic_consume(
                _SHADOW_QUEUE, no_ack=True, callback=lambda m: seen.append(wire.request_in(m))
            )
            LOG.info("Shadowing nova-scheduler for %d nodes", len(self._scheduler.state.nodes))
            while not stop.is_set():
                link.receive(0.05)
                link.connection.heartbeat_tick()
                if time.monotonic() - bound_at > _REBIND_SECONDS:  # the exchange may be a new one
                    link.bind(_SHADOW_QUEUE, self._exchange, scheduler.TOPIC)
                    bound_at = time.monotonic()
                if not seen:
                    shadow.compare_next()
                elif (request := seen.pop(0)).method == "select_destinations" and not request.error:
                    # Only real schedulers get the casts about aggregates.
                    self._scheduler.state.read_aggregates()
                    shadow.add_request(request.arguments, request.request_id)
