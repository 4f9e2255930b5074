"""Runs the leader's periodic check: it sends probes, declares agents dead and starts failovers."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Sequence

import amqp
from oslo_config import cfg
from oslo_log import log

from moorage import threads
from moorage.agents import probes
from moorage.agents.probes import ConsumerState, Round, Rounds
from moorage.agents.silence import Proof
from moorage.components import Components
from moorage.db.collection import Change
from moorage.db.leadership import Membership, Term
from moorage.db.store import retried_on_conflict
from moorage.messaging import wire
from moorage.messaging.amqp.publisher import Refused
from moorage.messaging.amqp.topology import QueueTopology
from moorage.messaging.transports import MessageSink
from moorage_rpc.rabbit import link

LOG = log.getLogger(__name__)

_ARRIVAL_SECONDS = 0.04  # a probe usually needs less; one that needs more counts in the next check
_LONGEST_PROBE_INTERVAL = 1.0


class LivenessCheck:
    NAME = "heartbeats"

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        components: Components,
        membership: Membership,
        new_sink: Callable[[], MessageSink],
        topology: QueueTopology,
    ) -> None:
        self._interval: float = conf.failover.check_interval
        self._components, self._membership = components, membership
        self._new_sink, self._route = new_sink, topology.probe_route

    def run(self, term: Term) -> None:
        """Checks until the term ends. Probes have their own thread, so the store delays none."""
        interval = min(self._interval, _LONGEST_PROBE_INTERVAL)
        prober = _Prober(term, self._membership, self._new_sink(), self._route, interval)
        stop = threading.Event()
        with term.store.listening(prober.note_changes), contextlib.ExitStack() as cleanups:
            cleanups.callback(stop.set)
            threads.start("prober", lambda: prober.run(stop), stop)
            while not term.over.is_set():
                prober.has_sent.clear()
                prober.has_sent.wait(interval + _ARRIVAL_SECONDS)
                term.over.wait(_ARRIVAL_SECONDS)
                self._check(term, prober)
                term.over.wait(self._interval - interval)

    @retried_on_conflict
    def _check(self, term: Term, prober: "_Prober") -> None:
        agents = self._components.agents
        with term.writing() as tx:
            tx.request_id = f"check-{tx.revision}"
            daemons = {
                each.id: ConsumerState(each.listening_since, each.settled_at)
                for each in self._membership.records.all()
                if each.listening_since is not None
            }
            stored = agents.proof(self.NAME, self._interval)
            with prober.lock:
                if prober.sink.has_blocked_senders():
                    prober.rounds.note_refusal(tx.now)
                # The copy in memory comes first, since it survives a failed commit.
                prober.proof = proof = prober.rounds.judge(prober.proof or stored, tx.now, daemons)
            tx.put(agents.proofs, proof)
            agents.declare_deaths(tx, proof)
            if not self._components.routers.are_mirrored:  # their owner's mode has its own check
                self._components.failover.check(tx, proof)
            self._components.agent_watch.note_proof(proof)
            self._components.evacuation.check(tx)
        if proof.doubt and proof.doubt != stored.doubt:
            LOG.info("Heartbeats are in doubt: %s", proof.doubt.describe())
        elif stored.doubt and not proof.doubt:
            LOG.info("Heartbeats are heard")


class _Prober:
    def __init__(
        self,
        term: Term,
        membership: Membership,
        sink: MessageSink,
        route: tuple[str, str],
        interval: float,
    ) -> None:
        self._store, self._membership, self.sink = term.store, membership, sink
        self._route, self._interval = route, interval
        self.rounds = Rounds(secrets.randbits(48))
        self.proof: Proof | None = None
        self._timeouts = 0
        self.lock, self.has_sent = threading.Lock(), threading.Event()

    def note_changes(self, changes: Sequence[Change]) -> None:
        for records, key, _, new in changes:
            if new and records is self._membership.records:
                with self.lock:
                    self.rounds.note_applied(self._store.clock(), key, new.probes)

    def run(self, stop: threading.Event) -> None:
        with contextlib.closing(self.sink):
            while not stop.is_set():
                began = time.monotonic()
                self._send_round()
                self.has_sent.set()
                stop.wait(began + self._interval - time.monotonic())

    def _send_round(self) -> None:
        sent: Round | None = None
        began = self._store.clock()
        try:
            consumers = self.sink.consumers()
            with self.lock:
                sent = self.rounds.begin(self._store.clock(), consumers)
                messages = [self._probe(number, False) for number in sent.lasting]
                messages += [self._probe(number, True) for number in sent.expiring]
            self.sink.publish(messages)
            self._timeouts = 0
        except link.ERRORS as error:
            LOG.debug("The probes were not sent: %s", error)
            self._timeouts = self._timeouts + 1 if isinstance(error, TimeoutError) else 0
            # One timeout may be a silent connection. Two, while consuming works, are a refusal.
            is_refused = self._timeouts > 1 and self._membership.is_consuming_since(began)
            is_refused |= isinstance(error, Refused | link.QueueOutOfReach | amqp.NotFound)
            with self.lock:
                self.rounds.note_disconnection(sent)
                if is_refused:
                    self.rounds.note_refusal(self._store.clock())

    def _probe(self, number: int, expires: bool) -> wire.Outgoing:
        text = wire.request_text("probe", {"number": number})
        seconds = probes.EXPIRING_SECONDS if expires else probes.LASTING_SECONDS
        return wire.Outgoing(*self._route, text, needs_queue=True, expires_in=seconds)
