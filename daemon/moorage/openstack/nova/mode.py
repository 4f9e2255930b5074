"""The mode for Nova: it serves or shadows Nova's requests, moves its servers, or does both."""

import contextlib
import functools
import threading
import time
import uuid
from collections.abc import Callable

from oslo_config import cfg
from oslo_log import log

from moorage.components import Components
from moorage.openstack.mode import Additions, Mode
from moorage.openstack.nova import doctor, placement_api, scheduler, settings
from moorage.openstack.nova.agreement import Recent
from moorage.openstack.nova.moves.backend import NovaMoves
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.openstack.nova.recorder import Recorder
from moorage.openstack.nova.serving import Server
from moorage.openstack.nova.shadow_queue import follow_requests
from moorage.openstack.nova.view.attachment import attach_view
from moorage.placement.policy import Policy
from moorage_rpc.exceptions import CloudUnreachable

LOG = log.getLogger(__name__)

_PLACEMENT_SECONDS = 3.0
_WARM_UP_SECONDS = 15.0
_UNUSED_CONSUMER = str(uuid.UUID(int=0))


class NovaMode(Mode):
    examine = staticmethod(doctor.examine)

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._scheduler = scheduler.NovaScheduler(conf)
        self._placement = PlacementApi(placement_api.connect(conf))
        self._placement_answered_at = float("-inf")
        self._has_hosts, self._is_consuming = False, threading.Event()
        self.agreement = Recent(conf.nova_scheduler.least_agreement)
        self._moves = NovaMoves(conf, self._scheduler) if conf.nova_moves.enabled else None

    def attach(self, components: Components, additions: Additions) -> None:
        for warning in settings.ignored(self._conf):
            LOG.warning("%s", warning)
        if self._conf.nova_scheduler.enabled:
            self._attach_scheduler(components, additions)
        additions.standalone |= {
            "Nova cache": self._scheduler.poll_hosts,
            "Placement cache": self._scheduler.poll_providers,
            "Placement check": self._check_placement,
        }
        additions.health.append(("placement", self._placement_problem))
        additions.reloads.append(self._prepare_reload)
        attach_view(self._conf, self._scheduler, self.agreement, components, additions)
        if self._moves:
            self._moves.attach(components, additions)

    def _attach_scheduler(self, components: Components, additions: Additions) -> None:
        recorder = Recorder(components.store)
        additions.threads["recorder"] = recorder.run
        additions.troubles.append(recorder.backlog.troubles)
        parts = self._conf, self._scheduler, recorder, self._is_consuming
        self._take_requests: Callable[[threading.Event], None]
        if self._conf.nova_scheduler.mode == "shadow":
            self._take_requests = functools.partial(follow_requests, *parts, self.agreement)
        else:
            self._take_requests = Server(*parts, additions).run
            shared = self._scheduler.caches.shared_claims
            shared.attach(components.store)
            additions.threads["exchange of claims"] = shared.run
            additions.troubles.append(shared.troubles)
        additions.standalone["Nova server"] = self.run
        additions.health.append(("broker", self._queue_problem))

    def _prepare_reload(self, conf: cfg.ConfigOpts) -> Callable[[], None]:
        weighers = Policy(settings.as_nova_reads(conf)).weighers

        def apply() -> None:
            self._scheduler.policy.weigh_with(weighers)
            with contextlib.suppress(CloudUnreachable):  # the log and health already say so
                self._scheduler.state.refresh(full=True)

        return apply

    def _queue_problem(self) -> str | None:
        if not self._has_hosts:
            return "the daemon takes no request of Nova's until it has read Nova's databases"
        return None if self._is_consuming.is_set() else "the daemon is not taking Nova's requests"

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
        self._take_requests(stop)

    def _await_providers(self, stop: threading.Event) -> None:
        """Waits briefly for the cache of Placement. Without it, requests are slow."""
        deadline = time.monotonic() + _WARM_UP_SECONDS
        while not self._scheduler.providers.is_current and time.monotonic() < deadline:
            if stop.wait(0.05):
                return
