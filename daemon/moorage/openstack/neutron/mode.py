"""The parts that work beside neutron-server, joined to each other."""

from oslo_config import cfg

from moorage.agents.registry import Agents
from moorage.openstack import sessions
from moorage.openstack.neutron.api import NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.openstack.neutron.mover import NeutronMover
from moorage.openstack.neutron.watch import Watch
from moorage.queues.queues import Queues
from moorage.routers.failover import Failover
from moorage.routers.queries import Routers
from moorage_rpc.exceptions import InvalidConfiguration

_SECTION = "neutron_scheduler"


def connect(conf: cfg.ConfigOpts) -> NeutronApi:
    adapter = sessions.adapter(conf, _SECTION, "network")
    if not (adapter.auth or adapter.endpoint_override):
        raise InvalidConfiguration(f"[{_SECTION}] needs auth_type, or endpoint_override")
    return NeutronApi(adapter)


class Neutron:
    def __init__(
        self, conf: cfg.ConfigOpts, agents: Agents, routers: Routers, queues: Queues
    ) -> None:
        self._conf, self._api, self._mirror = conf, connect(conf), Mirror(agents, routers)
        limit = conf[_SECTION].max_concurrent_moves
        self.mover = NeutronMover(self._api, self._mirror, queues, limit)

    def watch(self, failover: Failover) -> Watch:
        return Watch(self._conf, self._api, self._mirror, self.mover, failover)
