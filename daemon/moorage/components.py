"""Builds the daemon's components on one store, and joins them to each other."""

import functools
from collections.abc import Callable

from oslo_config import cfg

from moorage.agents.compute import Compute, ComputeAgents
from moorage.agents.registry import Agents
from moorage.db import tables
from moorage.db.kept_notifications import KeptNotifications
from moorage.db.store import Store
from moorage.evacuation.evacuation import Evacuation
from moorage.evacuation.own import AgentWatch
from moorage.failover.grace import Grace
from moorage.failover.pause import Pause
from moorage.instances.claims import Claims
from moorage.instances.forgetting import Forgetting
from moorage.instances.migration import Migrations
from moorage.instances.moves import Moves
from moorage.instances.overview import Overview, own_overview
from moorage.instances.rebuilding import Rebuilding
from moorage.instances.registry import Instances
from moorage.instances.reports import Reports
from moorage.modules.contexts import Watched
from moorage.modules.resources import resources
from moorage.modules.runtime import Modules
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.placement.inventory import Placement
from moorage.plans.own import OwnInstances
from moorage.plans.registry import Plans
from moorage.plans.runner import Runner
from moorage.plans.steps import Steps
from moorage.queues.queues import Queues
from moorage.routers.failover import Failover
from moorage.routers.maintenance import Maintenance
from moorage.routers.origins import Origins
from moorage.routers.queries import Routers
from moorage.routers.scheduling import Scheduling
from moorage.servers.builtin import BuiltinBackend, NovaNetworkBackend
from moorage.servers.ownership import Ownership
from moorage.servers.records import Server
from moorage.servers.requests import Servers, summary
from moorage.servers.stacks.records import Stack
from moorage.servers.stacks.requests import Stacks


class Components:
    def __init__(self, store: Store, conf: cfg.ConfigOpts, compute: Compute | None = None) -> None:
        self.store, self.conf = store, conf
        self.kept_notifications = KeptNotifications(store)
        self.agents = agents = Agents(store, conf)
        self.queues = queues = Queues(store, conf)
        self.placement = placement = Placement(store, conf, agents)
        self.networks = networks = Networks(store)
        self.ports = ports = Ports(networks)
        records = store.records(tables.servers, Server)
        owner = Ownership(records, ports, queues)
        compute = compute or ComputeAgents(conf)
        self.instances = instances = Instances(store, placement, owner)
        # A mode that shows another service's hosts replaces this.
        self.overview: Callable[[], Overview] = functools.partial(
            own_overview, store, instances, conf.default_availability_zone
        )
        self.moves = moves = Moves(instances, placement.scheduler, agents, queues)
        rebuilding, grace = Rebuilding(instances, moves, agents, queues), Grace(agents)
        self.claims = claims = Claims(instances, placement.scheduler, moves)
        self.reports = Reports(store, conf, placement, instances, moves)
        kind = NovaNetworkBackend if conf.servers.backend == "nova_network" else BuiltinBackend
        builtin = kind(records, queues, agents, placement, claims, moves, networks, ports, compute)
        self.servers = servers = Servers(records, networks, ports, queues, builtin)
        self.routers = routers = Routers(store, conf, agents, networks, ports)
        self.origins = Origins(store, agents, routers)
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
            resources(placement, self.reports, networks, routers, self.scheduling, servers),
            watched,
        )
        module_of = functools.partial(self.modules.releases.owner_of, "servers")
        stacks = store.records(tables.stacks, Stack)
        self.stacks = Stacks(stacks, networks, ports, servers, placement, queues, module_of)
        self.pause, fence = Pause(store), self.modules.global_hooks
        self.failover = Failover(conf, agents, routers, queues, self.pause, fence)
        self.steps = steps = Steps(store)
        steps.backend = OwnInstances(store, conf, placement, instances, moves, agents, steps)
        self.plans = Plans(store, steps, queues)
        self.plan_runner = Runner(conf, self.plans, steps, queues)
        moves.on_end(lambda tx, *_: self.plans.wake_all(tx))  # a caller's move frees its hosts too
        self.forgetting = forgetting = Forgetting(
            placement, moves, rebuilding, agents, queues, compute
        )
        self.migrations = Migrations(instances, moves, forgetting, agents, grace, queues, compute)
        self.agent_watch = watch = AgentWatch(store, agents, placement, grace)
        self.evacuation = Evacuation(store, conf, watch, steps, queues, self.pause, fence)
