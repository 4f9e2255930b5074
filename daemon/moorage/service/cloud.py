"""The rooms, joined to one store and to each other."""

from oslo_config import cfg

from moorage.agents.room import Agents
from moorage.db.store import Store
from moorage.modules.contexts import Watched
from moorage.modules.resources import resources
from moorage.modules.room import Modules
from moorage.networks.ports import Ports
from moorage.networks.room import Networks
from moorage.placement.room import Placement
from moorage.queues.room import Queues
from moorage.routers.failover import Failover
from moorage.routers.maintenance import Maintenance
from moorage.routers.room import Routers
from moorage.routers.scheduling import Scheduling
from moorage.servers.backends import Compute
from moorage.servers.room import Servers, summary
from moorage.service.compute import ComputeAgents


class Cloud:
    def __init__(self, store: Store, conf: cfg.ConfigOpts, compute: Compute | None = None) -> None:
        self.store = store
        self.agents = agents = Agents(store, conf)
        self.queues = queues = Queues(store, conf)
        self.placement = placement = Placement(store, conf, agents)
        self.networks = networks = Networks(store)
        self.ports = ports = Ports(networks)
        compute = compute or ComputeAgents(conf)
        self.servers = servers = Servers(
            store, conf, agents, placement, networks, ports, queues, compute
        )
        self.routers = routers = Routers(store, conf, agents, networks, ports)
        self.scheduling = Scheduling(conf, agents, routers)
        self.maintenance = Maintenance(agents, routers, queues)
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
        self.failover = Failover(store, conf, agents, routers, queues, self.modules.global_hooks)
