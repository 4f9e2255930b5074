"""Routers, and the requests that bind them."""

from collections.abc import Collection, Iterable, Sequence

import msgspec
from oslo_config import cfg

from moorage.agents.records import L3, Agent
from moorage.agents.room import Agents
from moorage.conf.plugins import Plugins
from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import Json, parse, plain
from moorage.routers.bindings import Bindings
from moorage.routers.drivers import Driver
from moorage.routers.eligibility import mismatch, objection
from moorage.routers.planner import Planner
from moorage.routers.records import Move, Router, RouterSpec
from moorage_rpc.exceptions import (
    InvalidRequest,
    RouterExists,
    RouterHostedByL3Agent,
    RouterNotFound,
)


def load_driver(conf: cfg.ConfigOpts) -> tuple[str, Driver]:
    option = "[DEFAULT] router_scheduler_driver"
    name, driver = Plugins("moorage.router_drivers").find(conf.router_scheduler_driver, option)
    return name, driver()


class Routers:
    def __init__(self, store: Store, conf: cfg.ConfigOpts, agents: Agents) -> None:
        self._store, self._agents = store, agents
        self._driver = load_driver(conf)[1]
        self._schedules: bool = conf.router_auto_schedule
        self.records = store.records(tables.routers, Router)
        self.bindings = Bindings(store)
        agents.on_change(self._offer_waiting_routers)

    def get(self, router_id: str) -> Router:
        if router := self.records.get(router_id):
            return router
        raise RouterNotFound(f"No router has the id {router_id}")

    def view(self, router: Router) -> Json:
        fields: Json = plain(router)
        return {name: fields[name] for name in RouterSpec.__struct_fields__}

    def planner(self) -> Planner:
        agents = self._agents.of_type(L3)
        loads = {agent.host: len(self.bindings.on_host[agent.host]) for agent in agents}
        heard_after = self._store.now - self._agents.down_time[L3] / 2
        quiet = {agent.host for agent in agents if self._agents.last_heard(agent) < heard_after}
        return Planner(self._driver, agents, loads, quiet)

    def create(self, tx: Transaction, specs: Sequence[RouterSpec]) -> None:
        new = []
        for spec in specs:
            router = self._stored(spec)
            if (old := self.records.get(spec.id)) is None:
                new.append(tx.put(self.records, router))
            elif self.view(old) != self.view(router):
                raise RouterExists(f"A different router already has the id {spec.id}")
        if self._schedules:
            self.schedule(tx, new, "created")

    def update(self, tx: Transaction, router_id: str, fields: Json) -> Router:
        old = self.get(router_id)
        if fields.get("id", router_id) != router_id:
            raise InvalidRequest("router.id cannot be changed")
        spec = parse(self.view(old) | fields, RouterSpec, "router")
        router = tx.update(self.records, self._stored(spec), parked=old.parked)
        planner = self.planner()
        for host in self.bindings.hosts(router_id):
            is_misplaced = mismatch(router, self._agents.on_host(L3, host))
            if is_misplaced and (
                move := planner.move(router, host, self.bindings.hosts(router_id))
            ):
                self.bindings.apply(tx, [move], "updated")
            else:
                self.bindings.tell(tx, host, "routers_updated", routers=[router_id])
        if self._schedules and not router.parked:
            self.schedule(tx, [router], "updated")
        return router

    def delete(self, tx: Transaction, router_id: str) -> None:
        for host in self.bindings.hosts(self.get(router_id).id):
            self.bindings.unbind(tx, router_id, host, "deleted")
            self.bindings.tell(tx, host, "router_deleted", router_id=router_id)
        tx.delete(self.records, router_id)

    def bind_by_hand(self, tx: Transaction, router: Router, agent: Agent) -> None:
        held = self.bindings.hosts(router.id)
        if agent.agent_type == L3 and agent.host in held:
            return
        if found := objection(router, agent):
            error, reason = found
            raise error(f"Router {router.id} cannot go to {agent.host}, which {reason}")
        if held:
            raise RouterHostedByL3Agent(f"Router {router.id} is already on {held[0]}")
        tx.update(self.records, router, parked=False)
        self.bindings.apply(tx, [Move(router.id, None, agent.host)], "manual")

    def unbind_by_hand(self, tx: Transaction, router: Router, agent: Agent) -> None:
        if agent.agent_type == L3 and agent.host in self.bindings.hosts(router.id):
            tx.update(self.records, router, parked=True)
            self.bindings.apply(tx, [Move(router.id, agent.host, None)], "manual")

    def schedule(
        self,
        tx: Transaction,
        routers: Iterable[Router],
        reason: str,
        among: Collection[str] | None = None,
    ) -> list[Move]:
        planner, moves = self.planner(), []
        for router in routers:
            if planned := planner.schedule(router, self.bindings.hosts(router.id), among):
                moves += planned
                if router.parked:
                    tx.update(self.records, router, parked=False)
        self.bindings.apply(tx, moves, reason)
        return moves

    def auto_schedule(
        self, tx: Transaction, host: str, router_ids: Collection[str] | None
    ) -> list[str]:
        """What an agent's sync does: it takes the routers that lack it."""
        self._agents.on_host(L3, host)
        routers = _only(self._lacking_agents(), router_ids)
        return [move.router_id for move in self.schedule(tx, routers, "sync", among=[host])]

    def on_host(self, host: str, router_ids: Collection[str] | None = None) -> list[Router]:
        # An unknown host raises: an empty answer would make its agent delete every router.
        self._agents.on_host(L3, host)
        ids = sorted(binding.router_id for binding in self.bindings.on_host[host])
        return _only([self.records.by_id[each] for each in ids], router_ids)

    def hosting(self, router_id: str) -> list[Json]:
        bindings = sorted(
            self.bindings.of_router[self.get(router_id).id], key=lambda b: b.binding_index
        )
        return [
            self._agents.view(self._agents.on_host(L3, binding.host))
            | {"binding_index": binding.binding_index, "ha_port": None}
            for binding in bindings
        ]

    def _stored(self, spec: RouterSpec) -> Router:
        return Router(**{**msgspec.structs.asdict(spec), "ha": bool(spec.ha)})

    def _lacking_agents(self) -> list[Router]:
        unbound = self.records.by_id.keys() - self.bindings.of_router.keys()
        return [self.records.by_id[each] for each in sorted(unbound)]

    def _offer_waiting_routers(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if self._schedules and new.agent_type == L3 and new.alive and new.admin_state_up:
            waiting = [router for router in self._lacking_agents() if not router.parked]
            if waiting:
                self.schedule(tx, waiting, "agent available")


def _only(routers: list[Router], router_ids: Collection[str] | None) -> list[Router]:
    """As in Neutron, an empty list of ids means all."""
    wanted = set(router_ids or ())
    return [router for router in routers if router.id in wanted] if wanted else routers
