"""The requests that create, change and bind routers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import msgspec
from oslo_config import cfg
from oslo_log import log

from moorage.agents.records import L3, Agent
from moorage.agents.room import Agents
from moorage.db.transaction import Transaction
from moorage.records import Json, joined, parse
from moorage.routers.eligibility import mismatch, objection
from moorage.routers.records import Fittings, Move, Router, RouterSpec
from moorage.routers.room import Routers
from moorage_rpc.exceptions import (
    Conflict,
    InvalidRequest,
    RouterExists,
    RouterHostedByL3Agent,
    RouterReschedulingFailed,
)

LOG = log.getLogger(__name__)

Reaction = Callable[[Transaction, Router | None, Router | None], None]


class Scheduling:
    def __init__(self, conf: cfg.ConfigOpts, agents: Agents, routers: Routers) -> None:
        self._agents, self._routers, self._bindings = agents, routers, routers.bindings
        self._records = routers.records
        self._is_automatic: bool = conf.router_auto_schedule
        self._reactions: list[Reaction] = []
        agents.on_change(self._welcome)

    def on_change(self, reaction: Reaction) -> None:
        """It gets the old and new router of each creation, update and deletion, and may refuse."""
        self._reactions.append(reaction)

    def create(self, tx: Transaction, specs: Sequence[RouterSpec]) -> None:
        new = []
        for router in map(self._routers.from_spec, specs):
            if (old := self._records.get(router.id)) is None:
                new.append(tx.put(self._records, router))
                self._announce(tx, None, router)
            elif self._routers.view(old) != self._routers.view(router):
                raise RouterExists(f"A different router already has the id {router.id}")
        if self._is_automatic:
            self._fill(tx, new, "created")

    def update(self, tx: Transaction, old: Router, fields: Json) -> Router:
        if fields.get("id", old.id) != old.id:
            raise InvalidRequest("router.id cannot be changed")
        spec = parse(self._routers.view(old) | fields, RouterSpec, "router")
        router = tx.put(self._records, _succeeding(old, self._routers.from_spec(spec)))
        self._announce(tx, old, router)
        told_before = self._bindings.hosts_to_notify(old)
        bound_before = self._bindings.hosts(old.id)
        if old.ha and not router.ha:
            self._keep_one_replica(tx, router)
        if (old.ha, old.project_id) != (router.ha, router.project_id):
            self._bindings.renew_ha_ports(tx, old, router)
        held = self._bindings.hosts(router.id)
        unsuited = [host for host in held if mismatch(router, self._agents.on_host(L3, host))]
        self._bindings.apply(tx, self._away_from(router, unsuited), "updated")
        left = {*bound_before}.difference(self._bindings.hosts(router.id))
        for host in sorted({*told_before, *self._bindings.hosts_to_notify(router)} - left):
            self._bindings.tell(tx, host, "routers_updated", routers=[router.id])
        if self._is_automatic and not router.parked:
            self._fill(tx, [router], "updated")
        return router

    def delete(self, tx: Transaction, router: Router) -> None:
        self._bindings.delete_router(tx, router)
        tx.delete(self._records, router.id)
        self._announce(tx, router, None)

    def bind_by_hand(self, tx: Transaction, router: Router, agent: Agent) -> None:
        held = self._bindings.hosts(router.id)
        if agent.agent_type == L3 and agent.host in held:
            return
        if found := objection(router, agent):
            error, reason = found
            raise error(f"Router {router.id} cannot go to {agent.host}, which {reason}")
        if held and not router.ha:
            raise RouterHostedByL3Agent(f"Router {router.id} is already on {held[0]}")
        self._unpark(tx, router)
        self._bindings.apply(tx, [Move(router.id, None, agent.host)], "manual")

    def unbind_by_hand(self, tx: Transaction, router: Router, agent: Agent) -> None:
        if agent.agent_type == L3 and agent.host in self._bindings.hosts(router.id):
            tx.update(self._records, router, parked=True)
            self._bindings.apply(tx, [Move(router.id, agent.host, None)], "manual")

    def schedule(self, tx: Transaction, router: Router, candidates: Collection[str] | None) -> None:
        self._unpark(tx, router)
        self._fill(tx, [router], "requested", self._known(candidates))

    def reschedule(
        self, tx: Transaction, router: Router, candidates: Collection[str] | None
    ) -> None:
        held, among = self._bindings.hosts(router.id), self._known(candidates)
        moves = (
            self._away_from(router, held, among)
            if held
            else self._routers.planner().schedule(router, [], among)
        )
        if not moves:
            raise RouterReschedulingFailed(f"No other agent can take the router {router.id}")
        self._unpark(tx, router)
        self._bindings.apply(tx, moves, "rescheduled")

    def adopt(self, tx: Transaction, agent: Agent, router_ids: Collection[str] | None) -> list[str]:
        """What an agent's sync does: it takes the routers that lack it, parked ones too."""
        planner, moves = self._routers.planner(), []
        for router in self._routers.lacking_agents(router_ids):
            if planned := planner.adopt(router, self._bindings.hosts(router.id), agent.host):
                moves += planned
                self._unpark(tx, router)
        self._bindings.apply(tx, moves, "sync")
        return [move.router_id for move in moves]

    def note_ha_states(self, tx: Transaction, host: str, states: Mapping[str, str]) -> None:
        for router_id, state in states.items():
            if (
                binding := self._bindings.records.get(joined(router_id, host))
            ) and binding.ha_port_id:
                tx.update(self._bindings.records, binding, ha_state=state)

    def empty(self, tx: Transaction, host: str) -> None:
        """Before its agent is deleted. A router with nowhere to go waits, unbound."""
        planner, routers = self._routers.planner(), self._routers.on_host(host)
        moves = [
            planner.move(router, host, self._bindings.hosts(router.id))
            or Move(router.id, host, None)
            for router in routers
        ]
        self._bindings.apply(tx, moves, "agent deleted")
        # An agent that is only late is better than none, and its next heartbeat is no event.
        others = {agent.host for agent in self._agents.of_type(L3)} - {host}
        dropped = [r for r, move in zip(routers, moves, strict=True) if not move.target]
        self._fill(tx, [each for each in dropped if not each.parked], "agent deleted", others)
        for departure in list(self._bindings.departed_from[host]):
            tx.delete(self._bindings.departures, departure.id)

    def _announce(self, tx: Transaction, old: Router | None, new: Router | None) -> None:
        for reaction in self._reactions:
            reaction(tx, old, new)

    def _keep_one_replica(self, tx: Transaction, router: Router) -> None:
        """The active one, unless its agent looks dead and so cannot have taken that back."""
        quiet = self._routers.suspect_hosts()
        replicas = sorted(
            self._bindings.in_order(router.id),
            key=lambda each: (each.host in quiet, each.ha_state != "active"),
        )
        spare = [Move(router.id, each.host, None) for each in replicas[1:]]
        self._bindings.apply(tx, spare, "updated")

    def _away_from(
        self, router: Router, sources: list[str], among: Collection[str] | None = None
    ) -> list[Move]:
        if not sources:
            return []
        planner, held, moves = self._routers.planner(), self._bindings.hosts(router.id), []
        allowed = {
            a.host for a in self._agents.of_type(L3) if among is None or a.host in among
        }.difference(held)
        for source in sources:
            if (move := planner.move(router, source, held, allowed)) and move.target:
                held[held.index(source)] = move.target
                moves.append(move)
        return moves

    def _fill(
        self,
        tx: Transaction,
        routers: Iterable[Router],
        reason: str,
        among: Collection[str] | None = None,
    ) -> None:
        planner, hosts = self._routers.planner(), self._bindings.hosts
        moves = [
            move for router in routers for move in planner.schedule(router, hosts(router.id), among)
        ]
        self._bindings.apply(tx, moves, reason)

    def _known(self, candidates: Collection[str] | None) -> set[str] | None:
        """As in Neutron, an empty list means any agent."""
        return {self._agents.on_host(L3, host).host for host in candidates} if candidates else None

    def _unpark(self, tx: Transaction, router: Router) -> None:
        if router.parked:
            tx.update(self._records, router, parked=False)

    def _welcome(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if new.agent_type != L3 or not new.alive:
            return
        if old and not old.alive:
            self._bindings.tell_what_it_lost(tx, new.host)
        waiting = [router for router in self._routers.lacking_agents() if not router.parked]
        if waiting and self._is_automatic and new.admin_state_up:
            # A heartbeat must count even if a full HA network leaves some router waiting.
            for routers in ([r for r in waiting if not r.ha], [r for r in waiting if r.ha]):
                try:
                    with tx.savepoint():
                        self._fill(tx, routers, "agent available")
                except Conflict as error:
                    LOG.error("Routers go on waiting: %s", error)


def _succeeding(old: Router, new: Router) -> Router:
    """The new record, with what moorage itself had noted on the old one."""
    fittings = old.fittings
    if old.ha_vr_id and (old.ha, old.project_id) != (new.ha, new.project_id):
        fittings = Fittings(translations=old.translations)  # the id was of the network it leaves
    return msgspec.structs.replace(new, parked=old.parked, fittings=fittings)
