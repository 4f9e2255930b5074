"""The rooms, joined to one store and to each other."""

from oslo_config import cfg

from moorage.agents.room import Agents
from moorage.db.store import Store
from moorage.modules.contexts import Watched
from moorage.modules.resources import resources
from moorage.modules.room import Modules
from moorage.placement.room import Placement
from moorage.queues.room import Queues
from moorage.routers.failover import Failover
from moorage.routers.room import Routers


class Cloud:
    def __init__(self, store: Store, conf: cfg.ConfigOpts) -> None:
        self.store = store
        self.agents = Agents(store, conf)
        self.placement = Placement(store, conf, self.agents)
        self.routers = Routers(store, conf, self.agents)
        self.queues = Queues(store, conf)
        watched = [
            Watched("Agent", self.agents.records, lambda agent: agent.host),
            Watched("Host", self.placement.hosts, lambda host: host.host),
            Watched("Router", self.routers.records, lambda router: router.id, self.routers.view),
        ]
        self.modules = Modules(
            store, conf, self.queues, resources(self.placement, self.routers), watched
        )
        self.failover = Failover(conf, self.agents, self.routers)
