"""Handles the requests that create, change and bind routers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace
from oslo_config import cfg
from oslo_log import log

from moorage.agents.records import L3, Agent
from moorage.agents.registry import Agents
from moorage.db.transaction import Transaction
from moorage.records import Json, joined, parse
from moorage.routers.eligibility import mismatch, objection
from moorage.routers.queries import Routers
from moorage.routers.records import AgentAllocations, Move, Router, RouterSpec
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
    """Changes routers, and binds them on request or when an agent becomes available."""

    def __init__(self, conf: cfg.ConfigOpts, agents: Agents, routers: Routers) -> None:
        self._agents, self._routers, self._bindings = agents, routers, routers.bindings
        self._records = routers.records
        self._is_automatic: bool = conf.router_auto_schedule
        self._may_bind_to_closed: bool = conf.enable_services_on_agents_with_admin_state_down
        self._reactions: list[Reaction] = []
        agents.on_change(self._on_agent_change)

    def on_change(self, reaction: Reaction) -> None:
        """Registers a callback that gets each old and new router. It may raise to refuse."""
        self._reactions.append(reaction)

    def create(self, tx: Transaction, specs: Sequence[RouterSpec]) -> None:
        self._routers.refuse_if_mirrored()
        new = []
        for router in map(self._routers.from_spec, specs):
            if (old := self._records.get(router.id)) is None:
                new.append(tx.put(self._records, router))
                self._run_reactions(tx, None, router)
            elif self._routers.view(old) != self._routers.view(router):
                raise RouterExists(f"A different router already has the id {router.id}")
        if self._is_automatic:
            self._bind_missing(tx, new, "created")

    def update(self, tx: Transaction, old: Router, fields: Json) -> Router:
        self._routers.refuse_if_mirrored()
        if fields.get("id", old.id) != old.id:
            raise InvalidRequest("router.id cannot be changed")
        spec = parse(self._routers.view(old) | fields, RouterSpec, "router")
        router = tx.put(self._records, _with_internal_fields(old, self._routers.from_spec(spec)))
        self._run_reactions(tx, old, router)
        told_before = self._bindings.hosts_to_notify(old)
        bound_before = self._bindings.hosts(old.id)
        if old.ha and not router.ha:
            self._keep_one_replica(tx, router)
        if (old.ha, old.project_id) != (router.ha, router.project_id):
            self._bindings.renew_ha_ports(tx, old, router)
        bound = self._bindings.hosts(router.id)
        unsuited = [host for host in bound if mismatch(router, self._agents.on_host(L3, host))]
        self._bindings.apply(tx, self._moves_from(router, unsuited), "updated")
        left = {*bound_before}.difference(self._bindings.hosts(router.id))
        for host in sorted({*told_before, *self._bindings.hosts_to_notify(router)} - left):
            self._bindings.tell(tx, host, "routers_updated", routers=[router.id])
        if self._is_automatic and not router.is_manually_unbound:
            self._bind_missing(tx, [router], "updated")
        return router

    def delete(self, tx: Transaction, router: Router) -> None:
        self._routers.refuse_if_mirrored()
        self._bindings.delete_router(tx, router)
        tx.delete(self._records, router.id)
        self._run_reactions(tx, router, None)

    def bind_by_hand(self, tx: Transaction, router: Router, agent: Agent) -> None:
        self._routers.refuse_if_mirrored()
        bound = self._bindings.hosts(router.id)
        if agent.agent_type == L3 and agent.host in bound:
            return
        if found := objection(router, agent, self._may_bind_to_closed):
            error, reason = found
            raise error(f"Router {router.id} cannot go to {agent.host}, which {reason}")
        if bound and not router.ha:
            raise RouterHostedByL3Agent(f"Router {router.id} is already on {bound[0]}")
        self._allow_scheduling(tx, router)
        self._bindings.apply(tx, [Move(router.id, None, agent.host)], "manual")

    def unbind_by_hand(self, tx: Transaction, router: Router, agent: Agent) -> None:
        self._routers.refuse_if_mirrored()
        if agent.agent_type == L3 and agent.host in self._bindings.hosts(router.id):
            tx.update(self._records, router, is_manually_unbound=True)
            self._bindings.apply(tx, [Move(router.id, agent.host, None)], "manual")

    def schedule(self, tx: Transaction, router: Router, candidates: Collection[str] | None) -> None:
        self._routers.refuse_if_mirrored()
        self._allow_scheduling(tx, router)
        self._bind_missing(tx, [router], "requested", self._checked_hosts(candidates))

    def reschedule(
        self, tx: Transaction, router: Router, candidates: Collection[str] | None
    ) -> None:
        self._routers.refuse_if_mirrored()
        bound, among = self._bindings.hosts(router.id), self._checked_hosts(candidates)
        if bound:
            moves = self._moves_from(router, bound, among)
        else:
            moves = self._routers.planner().schedule(router, [], among)
        if not moves:
            raise RouterReschedulingFailed(f"No other agent can take the router {router.id}")
        self._allow_scheduling(tx, router)
        self._bindings.apply(tx, moves, "rescheduled")

    def adopt(
        self,
        tx: Transaction,
        agent: Agent,
        router_ids: Collection[str] | None,
        limit: int | None = None,
    ) -> list[str]:
        """Binds to a syncing agent the routers that lack one, even those unbound by hand."""
        self._routers.refuse_if_mirrored()
        planner, moves = self._routers.planner(), []
        for router in self._routers.lacking_agents(router_ids):
            if planned := planner.adopt(router, self._bindings.hosts(router.id), agent.host):
                moves += planned
                self._allow_scheduling(tx, router)
                if len(moves) == limit:
                    break
        self._bindings.apply(tx, moves, "sync")
        return [move.router_id for move in moves]

    def note_ha_states(self, tx: Transaction, host: str, states: Mapping[str, str]) -> None:
        self._routers.refuse_if_mirrored()
        for router_id, state in states.items():
            binding = self._bindings.records.get(joined(router_id, host))
            if binding and binding.ha_port_id:
                tx.update(self._bindings.records, binding, ha_state=state)

    def empty(self, tx: Transaction, host: str) -> None:
        """Moves all routers off an agent that will be deleted, or else leaves them unbound."""
        self._routers.refuse_if_mirrored()
        planner, routers = self._routers.planner(), self._routers.on_host(host)
        moves = [
            planner.move(router, host, self._bindings.hosts(router.id))
            or Move(router.id, host, None)
            for router in routers
        ]
        self._bindings.apply(tx, moves, "agent deleted")
        # Use a late agent if there is no other: its next heartbeat would not trigger scheduling.
        others = {agent.host for agent in self._agents.of_type(L3)} - {host}
        dropped = (r for r, move in zip(routers, moves, strict=True) if not move.target)
        waiting = [router for router in dropped if not router.is_manually_unbound]
        self._bind_missing(tx, waiting, "agent deleted", others)
        for departure in list(self._bindings.departed_from[host]):
            tx.delete(self._bindings.departures, departure.id)

    def _run_reactions(self, tx: Transaction, old: Router | None, new: Router | None) -> None:
        for reaction in self._reactions:
            reaction(tx, old, new)

    def _keep_one_replica(self, tx: Transaction, router: Router) -> None:
        """Unbinds all replicas but the active one. A dead agent's state is not trusted."""
        suspects = self._routers.suspect_hosts()
        replicas = sorted(
            self._bindings.in_order(router.id),
            key=lambda each: (each.host in suspects, each.ha_state != "active"),
        )
        spare = [Move(router.id, each.host, None) for each in replicas[1:]]
        self._bindings.apply(tx, spare, "updated")

    def _moves_from(
        self, router: Router, sources: list[str], among: Collection[str] | None = None
    ) -> list[Move]:
        if not sources:
            return []
        planner, bound, moves = self._routers.planner(), self._bindings.hosts(router.id), []
        allowed = {a.host for a in self._agents.of_type(L3) if among is None or a.host in among}
        allowed.difference_update(bound)
        for source in sources:
            if (move := planner.move(router, source, bound, allowed)) and move.target:
                bound[bound.index(source)] = move.target
                moves.append(move)
        return moves

    def _bind_missing(
        self, tx: Transaction, routers: Iterable[Router], reason: str, among: set[str] | None = None
    ) -> None:
        planner, hosts = self._routers.planner(), self._bindings.hosts
        moves = [move for r in routers for move in planner.schedule(r, hosts(r.id), among)]
        self._bindings.apply(tx, moves, reason)

    def _checked_hosts(self, candidates: Collection[str] | None) -> set[str] | None:
        """Raises for a host with no L3 agent. As in Neutron, an empty list means any."""
        return {self._agents.on_host(L3, host).host for host in candidates} if candidates else None

    def _allow_scheduling(self, tx: Transaction, router: Router) -> None:
        if router.is_manually_unbound:
            tx.update(self._records, router, is_manually_unbound=False)

    def _on_agent_change(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if new.agent_type != L3 or not new.alive or new.is_mirrored:
            return
        if old and not old.alive:
            self._bindings.tell_missed_removals(tx, new.host)
        waiting = [r for r in self._routers.lacking_agents() if not r.is_manually_unbound]
        if waiting and self._is_automatic and new.admin_state_up:
            # A heartbeat must count even if a full HA network leaves some router waiting.
            for routers in ([r for r in waiting if not r.ha], [r for r in waiting if r.ha]):
                try:
                    with tx.savepoint():
                        self._bind_missing(tx, routers, "agent available")
                except Conflict as error:
                    LOG.error("Some routers stay unbound: %s", error)


def _with_internal_fields(old: Router, new: Router) -> Router:
    """Copies the fields that moorage keeps for itself from the old record to the new one."""
    allocations = old.allocations
    if old.ha_vr_id and (old.ha, old.project_id) != (new.ha, new.project_id):
        allocations = AgentAllocations(0, allocations.floating_ips)  # the id was the old network's
    return replace(new, is_manually_unbound=old.is_manually_unbound, allocations=allocations)
