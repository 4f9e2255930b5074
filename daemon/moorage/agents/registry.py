"""The registry of agents."""

import uuid
from collections.abc import Callable, Collection
from typing import Any, Literal

import msgspec
from oslo_config import cfg
from oslo_log import log

from moorage.agents.records import (
    COMPUTE,
    L3,
    Agent,
    AgentState,
    AgentType,
    Configurations,
    Heartbeat,
)
from moorage.agents.silence import Doubt, Proof
from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import Json, plain
from moorage_rpc.exceptions import AgentNotFound, InvalidRequest

LOG = log.getLogger(__name__)

Reaction = Callable[[Transaction, Agent | None, Agent], None]


class Agents:
    """Records agents and their heartbeats, and declares silent agents dead."""

    def __init__(self, store: Store, conf: cfg.ConfigOpts) -> None:
        self.records = store.records(tables.agents, Agent)
        self._heartbeats = store.records(tables.heartbeats, Heartbeat)
        self.proofs = store.records(tables.proofs, Proof)
        self._store = store
        self._by_host = self.records.index(lambda agent: (agent.agent_type, agent.host))
        self._by_type = self.records.index(lambda agent: agent.agent_type)
        self._default_zone: str = conf.default_availability_zone
        self._opens_new_l3_agents: bool = conf.enable_new_agents
        self._refusals: dict[AgentType, str] = {}
        self._reactions: list[Reaction] = []
        self.down_time: dict[AgentType, float] = {
            L3: conf.agent_down_time,
            COMPUTE: conf.service_down_time,
        }

    def on_change(self, reaction: Reaction) -> None:
        """Registers a callback for each new or changed agent. It runs in that transaction."""
        self._reactions.append(reaction)

    def refuse_reports(self, agent_type: AgentType, refusal: str) -> None:
        """Refuses the heartbeats of agents that report to another service."""
        self._refusals[agent_type] = refusal

    def get(self, agent_id: str) -> Agent:
        if agent := self.records.get(agent_id):
            return agent
        raise AgentNotFound(f"No agent has the id {agent_id}")

    def find(self, agent_type: AgentType, host: str) -> Agent | None:
        return self._by_host.one((agent_type, host))

    def is_alive(self, agent_type: AgentType, host: str) -> bool:
        """Says whether the host has such an agent, and that has not been declared dead."""
        return bool((agent := self.find(agent_type, host)) and agent.alive)

    def on_host(self, agent_type: AgentType, host: str) -> Agent:
        if agent := self.find(agent_type, host):
            return agent
        raise AgentNotFound(f"No agent of type '{agent_type}' has reported from {host}")

    def of_type(self, agent_type: AgentType) -> Collection[Agent]:
        return self._by_type[agent_type]

    def heartbeat(self, agent: Agent) -> Heartbeat:
        return self._heartbeats.by_id[agent.id]

    def last_heard(self, agent: Agent) -> float:
        return self._heartbeats.by_id[agent.id].received_at

    def view(self, agent: Agent) -> Json:
        return {**plain(agent), "heartbeat_at": self.last_heard(agent) + self._store.skew}

    def report(
        self, tx: Transaction, state: AgentState, is_held: bool = False
    ) -> Literal["new", "alive", "revived"]:
        """Records a heartbeat. With `is_held`, a new agent is given no routers."""
        if refusal := self._refusals.get(state.agent_type):
            raise InvalidRequest(refusal)
        old = self.find(state.agent_type, state.host)
        zone = state.availability_zone or self._default_zone
        configurations = state.configurations or Configurations()
        agent_id = old.id if old else str(uuid.uuid4())
        self.hear(tx, Heartbeat(agent_id, tx.now))
        if old is None:
            identity = agent_id, state.host, state.agent_type
            is_open = state.agent_type != L3 or self._opens_new_l3_agents
            agent = Agent(
                *identity,
                zone,
                configurations,
                admin_state_up=is_open,
                holds_foreign_routers=is_held,
            )
            self.keep(tx, agent)
            return "new"
        if not old.alive or (old.availability_zone, old.configurations) != (zone, configurations):
            self.change(tx, old, alive=True, availability_zone=zone, configurations=configurations)
        return "alive" if old.alive else "revived"

    def hear(self, tx: Transaction, heartbeat: Heartbeat) -> None:
        tx.put(self._heartbeats, heartbeat)

    def keep(self, tx: Transaction, agent: Agent) -> None:
        if agent != (old := self.records.get(agent.id)):
            self._announce(tx, old, tx.put(self.records, agent))

    def change(self, tx: Transaction, agent: Agent, **fields: Any) -> Agent:
        changed = tx.update(self.records, agent, **fields)
        if changed != agent:
            self._announce(tx, agent, changed)
        return changed

    def delete(self, tx: Transaction, agent: Agent) -> None:
        tx.delete(self.records, agent.id)
        tx.delete(self._heartbeats, agent.id)

    def proof(self, name: str, interval: float) -> Proof:
        """Gives the stored state of a periodic check, with the timers now in force."""
        return msgspec.structs.replace(
            self.proofs.get(name) or Proof(name, 0, 0),
            interval=interval,
            down_time=self.down_time[L3],
            kept_seconds=self.down_time[COMPUTE],
        )

    def obstacle(self, proof: Proof) -> Doubt | None:
        """Gives the reason if the check has kept failover from acting for too long."""
        now = self._store.now
        silences = (now - self.last_heard(each) for each in self.of_type(L3) if each.alive)
        return proof.obstacle(now, max(silences, default=0))

    def declare_deaths(self, tx: Transaction, proof: Proof) -> None:
        if not proof.is_current(tx.now):  # the agent may be back, with its heartbeat still waiting
            return
        for agent_type, down_time in self.down_time.items():
            dead_before = proof.dead_before(down_time)
            for agent in [a for a in self.of_type(agent_type) if self.last_heard(a) <= dead_before]:
                if agent.alive and not agent.is_mirrored:
                    silence = tx.now - self.last_heard(agent)
                    LOG.warning(
                        "%s on %s is dead: silent for %d s", agent_type, agent.host, silence
                    )
                    self.change(tx, agent, alive=False)

    def _announce(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if old is None or old.alive != new.alive:
            event = "agent.up" if new.alive else "agent.down"
            tx.notify(event, {"host": new.host, "agent_type": new.agent_type, "agent_id": new.id})
        for reaction in self._reactions:
            reaction(tx, old, new)
