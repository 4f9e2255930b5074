"""The leader's periodic check beside Neutron: it reads the agents, and starts failovers.

An agent is dead when Neutron says so. But Neutron says so of all when its broker is away, so a
failover also needs a whole down time of silence in which the API answered and others were heard.
"""

import datetime
from collections.abc import Sequence

from oslo_config import cfg

from moorage.agents.hearing import Hearing
from moorage.agents.records import L3, Agent, Heartbeat
from moorage.db.leadership import Term
from moorage.db.transaction import Transaction
from moorage.openstack.neutron.api import NeutronApi, Sighting
from moorage.openstack.neutron.mirror import Mirror
from moorage.openstack.neutron.moves import NeutronMover
from moorage.routers.failover import Failover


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
        self._survey, self._switch = mover.survey, mover.switch
        self._options, self._default_zone = conf.neutron_scheduler, conf.default_availability_zone
        self.hearing = Hearing(max(3 * self._options.poll_interval, conf.agent_down_time / 4))
        self._surveyed_at = float("-inf")
        self._signs: dict[str, object] = {}  # by agent: what hints at a change of its routers

    def run(self, term: Term) -> None:
        while not term.over.is_set():
            self.check(term)
            term.over.wait(self._options.poll_interval)

    def check(self, term: Term) -> None:
        with term.reading():
            asked_at, unsure = term.store.now, set(self._switch.untold())
            before = {agent.host: agent for agent in self._agents.of_type(L3)}
        sightings = self._api.agents()
        with term.writing() as tx:
            tx.request_id = f"check-{tx.revision}"
            # What moorage has itself changed since it asked is newer than the answer.
            unsure |= {a.host for a in self._agents.of_type(L3) if a is not before.get(a.host)}
            was_deaf = self._is_deaf()
            self._take_in(tx, sightings, unsure)
            # After an outage the agents come back one by one, and the late ones are not dead.
            is_recovering = was_deaf and not self._is_deaf()
            doubt = "Neutron has only just heard most agents again" if is_recovering else None
            self.hearing.witness(tx.now, asked_at, doubt)
            self._queue_surveys(tx, sightings)
            self._failover.check(tx, self.hearing)
            term.note_check(tx, self.NAME, self._options.poll_interval, self.hearing.doubt)

    def _is_deaf(self) -> bool:
        everyone = len(self._agents.of_type(L3))
        return self._failover.is_braking() or len(self._mirror.routers.quiet_hosts()) == everyone

    def _take_in(self, tx: Transaction, sightings: Sequence[Sighting], unsure: set[str]) -> None:
        ids = {each.id for each in sightings}
        for agent in [each for each in self._agents.of_type(L3) if each.id not in ids]:
            self._failover.forget(tx, agent.host)
            self._mirror.drop_agent(tx, agent)
        newest = max(map(_stamp, sightings))
        for seen in sightings:
            old = self._agents.records.get(seen.id)
            if old is None or self._agents.heartbeat(old).stamp != seen.heartbeat_timestamp:
                # Neutron's clock only says by how much this one is older than the newest.
                heard_at = tx.now - (newest - _stamp(seen)).total_seconds()
                if old and self.hearing.is_current(tx.now):
                    heard_at = max(heard_at, self.hearing.through)
                self._agents.hear(tx, Heartbeat(seen.id, heard_at, seen.heartbeat_timestamp))
            self._agents.keep(tx, self._updated(old, seen, seen.host in unsure))

    def _updated(self, old: Agent | None, seen: Sighting, is_unsure: bool) -> Agent:
        is_open = is_enabled = seen.admin_state_up
        if old and (is_unsure or old.enabled_in_neutron == seen.admin_state_up):
            is_open, is_enabled = old.admin_state_up, bool(old.enabled_in_neutron)
        zone = seen.availability_zone or self._default_zone
        return Agent(seen.id, seen.host, L3, zone, seen.settings, seen.alive, is_open, is_enabled)

    def _queue_surveys(self, tx: Transaction, sightings: Sequence[Sighting]) -> None:
        if self.hearing.doubt or tx.now - self._surveyed_at >= self._options.survey_interval:
            self._surveyed_at, self._signs = tx.now, {}
            self._survey.queue(tx)
        signs = {each.id: (each.alive, each.configurations.routers) for each in sightings}
        for seen in sightings:
            if signs[seen.id] != self._signs.get(seen.id):
                self._survey.queue(tx, seen.host)
        self._signs = {**signs}


def _stamp(seen: Sighting) -> datetime.datetime:
    return datetime.datetime.fromisoformat(seen.heartbeat_timestamp)
