"""The rooms, joined to one store and to each other."""

from oslo_config import cfg

from moorage.agents.room import Agents
from moorage.db.store import Store
from moorage.placement.room import Placement
from moorage.routers.failover import Failover
from moorage.routers.room import Routers


class Cloud:
    def __init__(self, store: Store, conf: cfg.ConfigOpts) -> None:
        self.store = store
        self.agents = Agents(store, conf)
        self.placement = Placement(store, conf, self.agents)
        self.routers = Routers(store, conf, self.agents)
        self.failover = Failover(conf, self.agents, self.routers)
