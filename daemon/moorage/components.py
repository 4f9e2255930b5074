"""The rooms, joined to one store and to each other."""

import functools
from typing import TYPE_CHECKING

from oslo_config import cfg

from moorage.agents.registry import Agents
from moorage.db import tables
from moorage.db.kept_notifications import KeptNotifications
from moorage.db.store import Store
from moorage.modules.contexts import Watched
from moorage.modules.resources import resources
from moorage.modules.runtime import Modules
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.openstack.neutron.ownership import LeftToNeutron
from moorage.placement.inventory import Placement
from moorage.queues.queues import Queues
from moorage.routers.failover import Failover
from moorage.routers.maintenance import Maintenance
from moorage.routers.origins import Origins
from moorage.routers.queries import Routers
from moorage.routers.scheduling import Scheduling
from moorage.servers.backend import Backend
from moorage.servers.builtin import BuiltinBackend, Compute, NovaNetworkBackend
from moorage.servers.compute_agents import ComputeAgents
from moorage.servers.records import Server
from moorage.servers.requests import Servers, summary
from moorage.servers.stacks import Stacks

if TYPE_CHECKING:
    from moorage.openstack.neutron.mode import Neutron


class Components:
    def __init__(self, store: Store, conf: cfg.ConfigOpts, compute: Compute | None = None) -> None:
        self.store = store
        self.kept_notifications = KeptNotifications(store)
        self.agents = agents = Agents(store, conf)
        self.queues = queues = Queues(store, conf)
        self.placement = placement = Placement(store, conf, agents)
        self.networks = networks = Networks(store)
        self.ports = ports = Ports(networks)
        records = store.records(tables.servers, Server)
        kind = NovaNetworkBackend if conf.servers.backend == "nova_network" else BuiltinBackend
        compute = compute or ComputeAgents(conf)
        builtin = kind(records, queues, agents, placement, networks, ports, compute)
        backends = [*_external_backends(conf, networks), builtin]
        self.servers = servers = Servers(records, networks, ports, queues, backends)
        self.routers = routers = Routers(store, conf, agents, networks, ports)
        self.origins = Origins(store, agents, routers)
        neutron = _neutron(conf, agents, routers, queues)
        mover = neutron.mover if neutron else None
        self.scheduling = LeftToNeutron() if neutron else Scheduling(conf, agents, routers)
        self.maintenance = Maintenance(agents, routers, queues, mover)
        watched = [
            Watched("Agent", agents.records, lambda agent: agent.host),
            Watched("Host", placement.hosts, lambda host: host.host),
            Watched("Router", routers.records, lambda router: router.id, routers.view),
            Watched("Server", servers.records, lambda server: server.id, summary),
        ]
        self.modules = Modules(
            store,
            conf,
            queues,
            resources(placement, networks, routers, self.scheduling, servers),
            watched,
        )
        module_of = functools.partial(self.modules.releases.owner_of, "servers")
        self.stacks = Stacks(networks, ports, servers, module_of)
        fence = self.modules.global_hooks
        self.failover = Failover(store, conf, agents, routers, queues, fence, mover)
        self.neutron_watch = neutron.watch(self.failover) if neutron else None


def _neutron(
    conf: cfg.ConfigOpts, agents: Agents, routers: Routers, queues: Queues
) -> "Neutron | None":
    if not conf.neutron_scheduler.enabled:
        return None
    from moorage.openstack.neutron.mode import Neutron  # keystoneauth is slow to import

    return Neutron(conf, agents, routers, queues)


def _external_backends(conf: cfg.ConfigOpts, networks: Networks) -> list[Backend]:
    if conf.servers.backend != "openstack":
        return []
    from moorage.openstack.servers.connection import connect

    connection = connect(conf)  # first, since it says what to install if openstacksdk is missing
    from moorage.openstack.servers.api import Api
    from moorage.openstack.servers.backend import OpenStackBackend

    return [OpenStackBackend(Api(connection), conf, networks)]
