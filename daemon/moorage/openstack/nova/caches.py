"""All that one daemon remembers of Nova and Placement between requests."""

from oslo_config import cfg

from moorage.openstack.nova.host_state import HostState
from moorage.openstack.nova.neighbours import RecentChoices
from moorage.openstack.nova.offers import CandidateCache
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.openstack.nova.providers import Providers
from moorage.openstack.nova.topology.claims import TopologyClaims
from moorage.openstack.nova.topology.sharing import SharedClaims


class Caches:
    """The caches share one lock, `hosts.lock`."""

    def __init__(self, conf: cfg.ConfigOpts, api: PlacementApi) -> None:
        self.hosts = HostState(conf)
        self.providers = Providers(api, self.hosts.lock)
        self.candidates, self.recent = CandidateCache(self.providers), RecentChoices()
        self.hosts.on_freed = self.providers.note_freed
        self.claims = TopologyClaims(self.hosts)
        self.shared_claims = SharedClaims(self.claims, self.hosts.lock)

    def refresh_hosts(self, full: bool = False, api: PlacementApi | None = None) -> None:
        """Rereads the hosts, and drops the claims on cells and devices that their rows now show."""
        with self.claims.releasing(api):
            self.hosts.refresh(full)
