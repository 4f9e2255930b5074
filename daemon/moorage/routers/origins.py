"""Keeps an agent from syncing with a database that its routers did not come from.

A sync removes each router that the answer lacks, so an empty, wrong or restored database would
strip every agent. Such an agent is held: it gets no sync until the operator accepts the database.
"""

from collections.abc import Collection, Sequence
from typing import Literal

from oslo_log import log

from moorage.agents.records import L3, Agent, AgentState
from moorage.agents.registry import Agents
from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import Count, Name, Record
from moorage.routers.queries import Routers

LOG = log.getLogger(__name__)

HELD = (
    "may run routers of another database, or of a newer copy of this one. If this is the right "
    "database, run `moorage db accept`: the agent then removes the routers that the database lacks"
)


class Origin(Record, frozen=True):
    """The database from which an agent last got a router, and its revision at that time."""

    database_id: Name
    revision: Count


class AgentOrigin(Record, frozen=True):
    """The state of a host whose agent has been held or deleted."""

    id: str  # the host
    state: Literal["held", "accepted", "deleted"]
    origin: Origin | None = None  # the origin that the agent sent when it was held


class Origins:
    """Decides which agents are held, and records the operator's acceptance."""

    def __init__(self, store: Store, agents: Agents, routers: Routers) -> None:
        self._store, self._agents, self._routers = store, agents, routers
        self._records = store.records(tables.agent_origins, AgentOrigin)
        self._by_state = self._records.index(lambda each: each.state)
        self._has_predecessor = False

    def current(self) -> Origin:
        return Origin(self._store.database_id, self._store.revision)

    def held_hosts(self) -> list[str]:
        return sorted(each.id for each in self._by_state["held"])

    def check(
        self, tx: Transaction, agent: Agent, origin: Origin | None, held_ids: Sequence[str]
    ) -> bool:
        """Says whether an agent may sync, and holds it if not.

        An agent that knows no origin sends the ids of its routers as `held_ids`. It may sync if
        this database has at least half of them.
        """
        known = self._records.get(agent.host)
        if known and known.state != "deleted" and known.origin == origin and (origin or held_ids):
            may_sync = known.state == "accepted"  # a growing revision must not lift a hold
        elif origin:
            here = self.current()
            may_sync = origin.database_id == here.database_id and origin.revision <= here.revision
        else:
            lacking = sum(self._routers.records.get(each) is None for each in held_ids)
            may_sync = lacking <= len(held_ids) / 2
        self._set_held(tx, agent, not may_sync, origin)
        return may_sync

    def record_neutron_agent(self, tx: Transaction, state: AgentState, running: int) -> str:
        """Records a report of Neutron's own L3 agent, which gives only a count of routers."""
        old, known = self._agents.find(L3, state.host), self._records.get(state.host)
        bound = len(self._routers.bindings.on_host[state.host])
        if old is None:
            # An agent that has just started reports 0 routers, though their namespaces exist.
            may_be_foreign = self._has_predecessor and not self._by_state["accepted"]
            is_held = known is None and (running > 0 or may_be_foreign)
        elif old.holds_foreign_routers:
            is_held = not 0 < running <= bound
        else:
            # An agent that is long silent but still marked alive suggests a restored database.
            silence = tx.now - self._agents.last_heard(old)
            is_held = old.alive and silence > self._agents.down_time[L3] and running > bound
        status = self._agents.report(tx, state, is_held)
        self._set_held(tx, self._agents.on_host(L3, state.host), is_held, None)
        return status

    def note_predecessor(self, has_predecessor: bool) -> None:
        """Records whether another database has served Neutron's agents on this vhost."""
        self._has_predecessor = has_predecessor

    def note_deletion(self, tx: Transaction, agent: Agent) -> None:
        """Remembers a deleted agent, so that it is not held if it returns with old routers."""
        if agent.holds_foreign_routers:
            tx.delete(self._records, agent.host)
        elif not self._records.get(agent.host):
            tx.put(self._records, AgentOrigin(agent.host, "deleted"))

    def accept(self, tx: Transaction, hosts: Collection[str] | None) -> list[str]:
        agents = [self._agents.on_host(L3, host) for host in hosts or self.held_hosts()]
        held = {agent.host: agent for agent in agents if agent.holds_foreign_routers}
        for host, agent in held.items():
            tx.update(self._records, self._records.by_id[host], state="accepted")
            self._agents.change(tx, agent, holds_foreign_routers=False)
        return list(held)

    def _set_held(
        self, tx: Transaction, agent: Agent, is_held: bool, origin: Origin | None
    ) -> None:
        known, held = self._records.get(agent.host), AgentOrigin(agent.host, "held", origin)
        if is_held and known != held:
            LOG.error("The agent on %s %s", agent.host, HELD)
            tx.put(self._records, held)
        elif not is_held and known and known.state == "held":
            tx.delete(self._records, agent.host)
        if agent.holds_foreign_routers != is_held:
            self._agents.change(tx, agent, holds_foreign_routers=is_held)
