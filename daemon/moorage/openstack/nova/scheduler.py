"""Holds what Nova's requests are decided with, and keeps its caches up to date."""

import threading
from typing import Any

from oslo_config import cfg

from moorage.conf.explicit import is_set
from moorage.openstack import sessions
from moorage.openstack.nova import placement_api, settings
from moorage.openstack.nova.caches import Caches
from moorage.openstack.nova.segments import Segments
from moorage.openstack.nova.selection import Selection
from moorage.openstack.nova.spec import NovaSpec
from moorage.placement.policy import Policy
from moorage.placement.scheduler import Scheduler

TOPIC = "scheduler"

_DEFAULT_FILTERS = (
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
)
_REFRESH_SECONDS = 1.0


def exchange_of(conf: cfg.ConfigOpts) -> str:
    place = conf.get_location("control_exchange")
    return conf.control_exchange if place and place.location.is_user_controlled else "nova"


class NovaScheduler:
    """Holds the cache, the policy and the Placement client, for serving and for shadow mode."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        settings.refuse_unsupported(conf)
        conf = settings.as_nova_reads(conf)
        self.conf, self._adapter = conf, placement_api.connect(conf)
        self.caches, self.policy = Caches(conf, self.api()), Policy(conf)
        self.state, self.providers = self.caches.hosts, self.caches.providers
        is_stated = is_set(conf, "enabled_filters", "filter_scheduler")
        self.filters = self.policy.enabled if is_stated else self.policy.named(_DEFAULT_FILTERS)
        self._scheduler = Scheduler(self.policy, self.filters)
        is_routed = conf.scheduler.query_placement_for_routed_network_aggregates
        self.segments = (
            Segments(sessions.adapter(conf, "neutron", "network")) if is_routed else None
        )

    def api(self, request_id: str | None = None) -> placement_api.PlacementApi:
        return placement_api.PlacementApi(self._adapter, request_id)

    def selection(
        self, spec: NovaSpec, request_id: str | None = None, user_id: str | None = None
    ) -> Selection:
        """Prepares a request. `user_id` is the caller's, for a spec that has none."""
        api = self.api(request_id)
        return Selection(self.conf, self.caches, self._scheduler, api, spec, user_id, self.segments)

    def refresh(self) -> None:
        """Rereads everything now."""
        self.caches.refresh_hosts(full=True)
        self.providers.refresh(full=True)

    def note_deletion(self, host: str) -> None:
        """Has the use of a host reread, since one of its instances has gone."""
        with self.state.lock:
            nodes: list[Any] = self.state.cluster.nodes(host)
            for node in nodes:
                self.providers.note_freed(node.uuid)

    def poll_hosts(self, stop: threading.Event) -> None:
        while not stop.wait(_REFRESH_SECONDS):
            self.caches.refresh_hosts()

    def poll_providers(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.providers.refresh()
            stop.wait(self.providers.poll_seconds if self.providers.is_current else 0)
