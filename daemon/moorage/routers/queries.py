"""Holds the routers' records, and answers queries about them."""

from collections.abc import Collection

import msgspec
from oslo_config import cfg

from moorage.agents.records import L3
from moorage.agents.registry import Agents
from moorage.conf.explicit import is_set
from moorage.conf.plugins import Plugins
from moorage.db import history, tables
from moorage.db.store import Store
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.records import Json, joined, plain
from moorage.routers.bindings import Bindings
from moorage.routers.defaults import RouterDefaults
from moorage.routers.drivers import BUILT_IN, Plugin
from moorage.routers.ha_ports import HaPorts
from moorage.routers.movers import Mover, StoreMover
from moorage.routers.planner import Planner, Rules
from moorage.routers.records import Binding, Router, RouterSpec
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest, RouterNotFound


def load_rules(conf: cfg.ConfigOpts) -> tuple[str, Rules]:
    """Returns the configured driver's short name, and the scheduling rules."""
    option = "[DEFAULT] router_scheduler_driver"
    name, driver = Plugins("moorage.router_drivers").find(conf.router_scheduler_driver, option)
    _refuse_ovn(conf.service_plugins)
    minimum, maximum = conf.min_l3_agents_per_router, conf.max_l3_agents_per_router
    if maximum and not is_set(conf, "min_l3_agents_per_router"):  # Neutron has dropped that option
        minimum = min(minimum, maximum)
    if maximum and maximum < minimum:
        raise InvalidConfiguration(
            f"[DEFAULT] max_l3_agents_per_router ({maximum}) is below min_l3_agents_per_router"
        )
    instance = driver() if driver in BUILT_IN else Plugin(name, driver())
    zones = tuple(filter(None, conf.default_availability_zones))
    return name, Rules(instance, minimum, maximum, zones)


def _refuse_ovn(plugins: list[str]) -> None:
    for name in plugins:
        if name == "ovn-router" or name.endswith(".OVNL3RouterPlugin"):
            raise InvalidConfiguration(
                f"[DEFAULT] service_plugins: with {name}, OVN places the routers on its chassis, "
                "by [ovn] ovn_l3_scheduler. moorage places routers only on L3 agents"
            )


class Routers:
    """The stored routers and their bindings. `Scheduling` changes them."""

    def __init__(
        self, store: Store, conf: cfg.ConfigOpts, agents: Agents, networks: Networks, ports: Ports
    ) -> None:
        self.store, self._agents = store, agents
        self._rules = load_rules(conf)[1]
        self.defaults = RouterDefaults.of(conf)
        self.records = store.records(tables.routers, Router)
        self.bindings = Bindings(store, self.records, agents, ports, HaPorts(conf, networks, ports))
        self.mover: Mover = StoreMover(self.bindings)
        self._refusal: str | None = None
        self._lacking: set[str] = set()
        self.waiting: set[str] = set()  # ids of the unbound routers, except those unbound by hand
        self.records.observe(lambda old, new: self._update_lacking(old or new))
        self.bindings.records.observe(lambda old, new: self._update_lacking(old or new))

    def hand_over(self, mover: Mover, refusal: str) -> None:
        """Makes another service the owner. `refusal` answers each request to change a router."""
        self.mover, self._refusal = mover, refusal

    @property
    def are_mirrored(self) -> bool:
        """Whether the records are copies of another service's, and so may be out of date."""
        return self._refusal is not None

    def refuse_if_mirrored(self) -> None:
        if self._refusal:
            raise InvalidRequest(self._refusal)

    def get(self, router_id: str) -> Router:
        if router := self.records.get(router_id):
            return router
        raise RouterNotFound(f"No router has the id {router_id}")

    def from_spec(self, spec: RouterSpec) -> Router:
        return self.defaults.applied(spec, self.records.get(spec.id))

    def view(self, router: Router) -> Json:
        fields: Json = plain(router)
        return {name: fields[name] for name in RouterSpec.__struct_fields__}

    def suspect_hosts(self) -> set[str]:
        """Returns the hosts whose agents are dead, or silent for half the down time."""
        heard_after = self.store.now - self._agents.down_time[L3] / 2
        agents = self._agents.of_type(L3)
        return {a.host for a in agents if not a.alive or self._agents.last_heard(a) <= heard_after}

    def planner(self, opened: str | None = None) -> Planner:
        """Returns a planner for the present state, but with the agent on `opened` open."""
        agents = [
            msgspec.structs.replace(agent, admin_state_up=True) if agent.host == opened else agent
            for agent in self._agents.of_type(L3)
        ]
        loads = {agent.host: len(self.bindings.on_host[agent.host]) for agent in agents}
        return Planner(self._rules, agents, loads, self.suspect_hosts())

    def lacking_agents(self, router_ids: Collection[str] | None = None) -> list[Router]:
        """Returns the unbound routers, and the HA routers that may have another replica."""
        return self._sorted(self._lacking, router_ids)

    def on_host(self, host: str, router_ids: Collection[str] | None = None) -> list[Router]:
        # An unknown host raises: an empty answer would make its agent delete every router.
        self._agents.on_host(L3, host)
        if router_ids:
            binding_of = self.bindings.records.get
            return self._sorted({each for each in router_ids if binding_of(joined(each, host))})
        return self._sorted([binding.router_id for binding in self.bindings.on_host[host]])

    def to_run_on(self, host: str, router_ids: Collection[str] | None) -> list[Router]:
        """Returns the host's bound routers, and the distributed ones that its servers need."""
        named = filter(None, map(self.records.get, router_ids or ()))
        asked = named if router_ids else self.bindings.distributed[True]
        needed = [router.id for router in asked if self.bindings.is_needed_on(router, host)]
        return self._sorted({*needed, *(router.id for router in self.on_host(host, router_ids))})

    def sync(self, host: str, router_ids: Collection[str] | None) -> list[Json]:
        """Returns the full records of the routers that the host must run."""
        return [
            self.view(router)
            | self._binding_view(self.bindings.records.get(joined(router.id, host)))
            for router in self.to_run_on(host, router_ids)
            if router.status != "ALLOCATING"
        ]

    def hosting(self, router: Router) -> list[Json]:
        return [
            self._agents.view(self._agents.on_host(L3, binding.host)) | self._binding_view(binding)
            for binding in self.bindings.in_order(router.id)
        ]

    def explain(self, router: Router) -> Json:
        planner, bound = self.planner(), self.bindings.hosts(router.id)
        agents = []
        for host in sorted(agent.host for agent in self._agents.of_type(L3)):
            eligible, reason = planner.explain(router, host, bound)
            load = len(self.bindings.on_host[host])
            agents.append({"host": host, "eligible": eligible, "reason": reason, "routers": load})
        moves = history.notes(self.store.database.connection, "router", router.id)
        summary = {"id": router.id, "hosts": bound, "parked": router.is_manually_unbound}
        return summary | {"agents": agents, "moves": moves}

    def _binding_view(self, binding: Binding | None) -> Json:
        return {
            "binding_index": binding and binding.binding_index,
            "ha_port": binding and self.bindings.ha_ports.view(binding.ha_port_id),
            "ha_state": binding and binding.ha_state,
        }

    def _sorted(self, ids: Collection[str], only: Collection[str] | None = None) -> list[Router]:
        """Returns routers in order of id. As in Neutron, an empty `only` means all."""
        chosen = set(only).intersection(ids) if only else ids
        return [self.records.by_id[each] for each in sorted(chosen)]

    def _update_lacking(self, changed: Router | Binding | None) -> None:
        assert changed is not None
        router_id = changed.router_id if isinstance(changed, Binding) else changed.id
        router = self.records.get(router_id)
        bindings = len(self.bindings.of_router[router_id])
        self._lacking.discard(router_id)
        self.waiting.discard(router_id)
        if router and self._rules.lacks_agents(router, bindings):
            self._lacking.add(router_id)
            if not (bindings or router.is_manually_unbound):
                self.waiting.add(router_id)
