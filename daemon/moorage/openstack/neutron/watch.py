"""Polls Neutron's L3 agents on the leader, and starts failovers.

An agent is dead when Neutron says so. But Neutron calls every agent dead when its broker is down.
So a failover also needs a whole down time in which the API answered and other agents reported.
"""

import datetime
import statistics
from collections.abc import Sequence

from oslo_config import cfg

from moorage.agents.records import L3, Agent, Heartbeat
from moorage.agents.silence import Doubt, Proof
from moorage.db.leadership import Term
from moorage.db.store import retried_on_conflict
from moorage.db.transaction import Transaction
from moorage.openstack.neutron.api import NeutronAgent, NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.openstack.neutron.mover import NeutronMover
from moorage.openstack.neutron.refresh import AgentHint
from moorage.routers.failover import Failover
from moorage_rpc.exceptions import CloudUnreachable

_JITTER = 1.1


class Watch:
    NAME = "Neutron's agents"

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        api: NeutronApi,
        mirror: Mirror,
        mover: NeutronMover,
        failover: Failover,
    ) -> None:
        self._api, self._mirror, self._agents, self._failover = api, mirror, mirror.agents, failover
        self._bindings, self._admin_states = mover.bindings, mover.admin_states
        self._options, self._default_zone = conf.neutron_scheduler, conf.default_availability_zone
        self._down_time: float = conf.agent_down_time
        self._longest_gap: float = max(3 * self._options.poll_interval, self._down_time / 4)
        self._has_failed = True  # since the last reading; the start of a term counts as a failure
        self._refreshed_at = float("-inf")
        self._hints: dict[str, AgentHint] = {}  # by agent

    def run(self, term: Term) -> None:
        self._has_failed = True
        while not term.over.is_set():
            self.check(term)
            term.over.wait(self._options.poll_interval)

    def check(self, term: Term) -> None:
        with term.reading():
            asked_at, unsure = term.store.now, set(self._admin_states.unsent_hosts())
            before = {agent.host: agent for agent in self._agents.of_type(L3)}
        try:
            listed = self._api.agents()
        except CloudUnreachable:
            self._has_failed = True
            raise
        self._apply(term, listed, asked_at, unsure, before)
        self._has_failed = False

    @retried_on_conflict
    def _apply(
        self,
        term: Term,
        listed: Sequence[NeutronAgent],
        asked_at: float,
        unsure: set[str],
        before: dict[str, Agent],
    ) -> None:
        with term.writing() as tx:
            tx.request_id = f"check-{tx.revision}"
            proof = self._agents.proof(self.NAME, self._options.poll_interval)
            # What moorage has itself changed since it asked is newer than the answer.
            changed = {a.host for a in self._agents.of_type(L3) if a is not before.get(a.host)}
            gap = asked_at - proof.checked_at
            is_prompt = gap <= self._longest_gap
            was_outage = self._is_outage(proof.through)
            self._mirror_agents(tx, listed, unsure | changed, proof.through if is_prompt else 0)
            doubt = None
            # A gap of half the down time can hide a whole outage of Neutron's broker.
            if not is_prompt and (self._has_failed or gap > self._down_time / 2):
                doubt = Doubt.STARTING
            elif was_outage and not self._is_outage(asked_at):
                # After an outage the agents come back one by one, and the late ones are not dead.
                doubt = Doubt.NEUTRON_OUTAGE
            # A check that is only slow counts for no more than a prompt one could.
            start = proof.through if is_prompt else asked_at - self._longest_gap
            proof = proof.after_outage(tx.now) if doubt else proof.with_window(start, asked_at)
            proof = tx.put(self._agents.proofs, proof.checked(tx.now, doubt, self._longest_gap))
            self._queue_refreshes(tx, listed, proof)
            self._failover.check(tx, proof)

    def _is_outage(self, as_of: float) -> bool:
        """Whether Neutron has missed reports from all agents, or from enough for the brake."""
        agents = self._agents.of_type(L3)
        overdue = {agent.host for agent in agents if self._is_overdue(agent, as_of)}
        return len(overdue) == len(agents) or self._failover.would_brake(overdue)

    def _is_overdue(self, agent: Agent, as_of: float) -> bool:
        """Whether the agent has missed a report."""
        # With OpenStack-Ansible's timers, a live agent is silent for half the down time.
        heartbeat, half = self._agents.heartbeat(agent), self._down_time / 2
        usual_gap = statistics.median_low(heartbeat.gaps or [half])
        allowed = max(half, usual_gap * _JITTER + self._options.poll_interval)
        return not agent.alive or as_of - heartbeat.received_at > allowed

    def _mirror_agents(
        self, tx: Transaction, listed: Sequence[NeutronAgent], unsure: set[str], last_read: float
    ) -> None:
        ids = {each.id for each in listed}
        for agent in [each for each in self._agents.of_type(L3) if each.id not in ids]:
            self._failover.forget(tx, agent.host)
            self._mirror.drop_agent(tx, agent)
        newest = max(map(_stamp, listed))
        for seen in listed:
            old = self._agents.records.get(seen.id)
            if old is None or self._agents.heartbeat(old).stamp != seen.heartbeat_timestamp:
                # Neutron's clock only says by how much this one is older than the newest.
                heard_at = tx.now - (newest - _stamp(seen)).total_seconds()
                gaps = _gaps(self._agents.heartbeat(old), seen) if old else ()
                heard_at = max(heard_at, last_read) if old else heard_at
                self._agents.hear(tx, Heartbeat(seen.id, heard_at, seen.heartbeat_timestamp, gaps))
            self._agents.keep(tx, self._updated(old, seen, seen.host in unsure))

    def _updated(self, old: Agent | None, seen: NeutronAgent, is_unsure: bool) -> Agent:
        is_open = is_enabled = seen.admin_state_up
        if old and (is_unsure or old.enabled_in_neutron == seen.admin_state_up):
            is_open, is_enabled = old.admin_state_up, bool(old.enabled_in_neutron)
        zone = seen.availability_zone or self._default_zone
        return Agent(seen.id, seen.host, L3, zone, seen.settings, seen.alive, is_open, is_enabled)

    def _queue_refreshes(
        self, tx: Transaction, listed: Sequence[NeutronAgent], proof: Proof
    ) -> None:
        if proof.doubt or tx.now - self._refreshed_at >= self._options.survey_interval:
            self._refreshed_at, self._hints = tx.now, {}
            self._bindings.queue(tx)
        hints = {each.id: (each.alive, each.configurations.routers) for each in listed}
        for seen in listed:
            if hints[seen.id] != (earlier := self._hints.get(seen.id)):
                self._bindings.follow(tx, seen.host, earlier, hints[seen.id])
        self._hints = hints


def _stamp(seen: NeutronAgent) -> datetime.datetime:
    return datetime.datetime.fromisoformat(seen.heartbeat_timestamp)


def _gaps(last: Heartbeat, seen: NeutronAgent) -> tuple[float, ...]:
    if not last.stamp:
        return ()
    gap = _stamp(seen) - datetime.datetime.fromisoformat(last.stamp)
    return (*last.gaps[-4:], gap.total_seconds())
