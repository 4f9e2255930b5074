"""Tells a dead agent from daemons that cannot receive its heartbeats. Nothing here does I/O.

The leader sends rounds of numbered probes through the heartbeats' queue. Half of a round expires
quickly, as a heartbeat that is a call does, and half lasts.

| What becomes of a round                          | So heartbeats      | The count of silence |
|--------------------------------------------------|--------------------|----------------------|
| All of it is applied, and no daemon lags behind  | have been recorded | goes on              |
| Only its lasting probes are                      | may be late        | pauses               |
| A lasting probe never comes, or nobody listened  | may be lost        | begins again         |
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.agents.silence import Doubt, Proof

EXPIRING_SECONDS = 2.0  # no agent gives up on a heartbeat sooner
LASTING_SECONDS = 60.0

_RETURN_SECONDS = 13.0  # by then a frozen or stalled daemon has given its messages back
_SURPLUS_SECONDS = 10.0  # by then the broker has dropped a frozen daemon
_LONGEST_GAP_SECONDS = 3.0
# The newest counted round may be this many checks old, and the proof then serves for a few more.
# Their sum bounds for how long an agent can have been back unnoticed when its routers move.
_LAG_CHECKS, _VALID_CHECKS = 4, 2
_SLOWEST_PACE_SECONDS = 4.0
_MOST_CONSUMERS = 50


class ConsumerState(NamedTuple):
    """What a daemon that consumes the queue last reported about itself."""

    listening_since: float
    settled_at: float  # it has committed every message that the broker gave it before this


@dataclasses.dataclass
class Round:
    sent_at: float
    covers_from: float
    consumers: int  # as the broker counted them
    surplus_since: float | None  # since when it has counted more than the daemons
    lasting: set[int]  # this and the next have the numbers that have yet to be applied
    expiring: set[int]
    appliers: set[str] = dataclasses.field(default_factory=set)
    arrived_at: float | None = None  # when its last probe so far was seen applied
    is_void: bool = False

    @property
    def is_whole(self) -> bool:
        return self.arrived_at is not None and not (self.lasting or self.expiring)


class Rounds:
    """Tracks the rounds of probes that the leader has sent, and updates the proof from them."""

    def __init__(self, first_number: int) -> None:
        self._numbers = itertools.count(first_number)
        self._rounds = collections.deque[Round]()
        self._round_of: dict[int, Round] = {}
        self._daemons: dict[str, ConsumerState] | None = None
        self._connected_since: float | None = None  # the prober's own connection
        self._refused_at: float | None = None
        self._last: Round | None = None
        self._was_counted = False
        self._check_gaps = collections.deque([0.0], 3)

    def begin(self, now: float, consumers: int) -> Round:
        """Returns the next round to send, with enough probes for each consumer to get some."""
        last, has_surplus = self._last, consumers > max(1, len(self._daemons or ()))
        surplus_since = (last and last.surplus_since) or now if has_surplus else None
        size = min(max(1, consumers), _MOST_CONSUMERS) * (4 if has_surplus else 1)
        lasting, expiring = (set(itertools.islice(self._numbers, size)) for _ in range(2))
        is_regular = last and now - last.sent_at <= _LONGEST_GAP_SECONDS
        covers_from = last.sent_at if last and is_regular else now - 1
        self._last = new = Round(now, covers_from, consumers, surplus_since, lasting, expiring)
        self._round_of |= dict.fromkeys(lasting | expiring, new)
        self._rounds.append(new)
        self._connected_since = self._connected_since or now
        return new

    def note_refusal(self, now: float) -> None:
        """Records that the broker refuses messages, and therefore heartbeats too."""
        self._refused_at = now

    def note_disconnection(self, unsent: Round | None) -> None:
        """Records that the prober's connection has failed. The consumers' may still work."""
        self._connected_since = None
        if unsent:
            unsent.is_void = True
            self._forget_numbers(unsent)

    def note_applied(self, now: float, daemon: str, numbers: Iterable[int]) -> None:
        for number in numbers:
            if owner := self._round_of.pop(number, None):
                owner.lasting.discard(number)
                owner.expiring.discard(number)
                owner.appliers.add(daemon)
                owner.arrived_at = now

    def judge(self, proof: Proof, now: float, daemons: Mapping[str, ConsumerState]) -> Proof:
        """Returns the proof, updated with what the rounds have shown since the last check."""
        self._void_if_a_daemon_left(daemons)
        proof = self._check_connections(proof, now, daemons)
        if self._refused_at and self._refused_at > proof.through:
            proof = proof.after_outage(self._refused_at)
        while not proof.windows and self._rounds and self._rounds[0].sent_at < proof.through:
            self._forget_numbers(self._rounds.popleft())  # it was sent before the outage ended
        doubt: Doubt | None = None
        while self._rounds and not (doubt := self._reason_to_wait(now, daemons)):
            oldest = self._rounds.popleft()
            is_counted = self._counts(oldest, daemons)
            if oldest.lasting:
                proof = proof.after_outage(oldest.sent_at)
            elif is_counted and self._was_counted:
                proof = proof.with_window(oldest.covers_from, oldest.sent_at)
            self._was_counted = is_counted
            self._forget_numbers(oldest)
        pace = self._pace(proof, now)
        is_heard = proof.windows and now - proof.through <= _LAG_CHECKS * pace
        doubt = None if is_heard else self._cause(daemons, doubt)
        return proof.checked(now, doubt, valid_for=_VALID_CHECKS * pace)

    def _pace(self, proof: Proof, now: float) -> float:
        """Returns the usual gap between checks, ignoring a single stall."""
        self._check_gaps.append(now - proof.checked_at)
        return max(1.0, proof.interval, min(*self._check_gaps, _SLOWEST_PACE_SECONDS))

    def _cause(self, daemons: Mapping[str, ConsumerState], pending: Doubt | None) -> Doubt:
        last = self._last
        if not (last and self._connected_since) or (self._refused_at or 0) > last.sent_at:
            return Doubt.BROKER_AWAY
        if not daemons:
            return Doubt.NO_CONSUMER
        if self._was_counted and not pending:
            return Doubt.STARTING
        return Doubt.STRANGER if last.surplus_since else pending or Doubt.PROBES_LATE

    def _check_connections(
        self, proof: Proof, now: float, daemons: Mapping[str, ConsumerState]
    ) -> Proof:
        """Records an outage if no connection to the broker has lasted since the last check."""
        links = [(each.listening_since, each.settled_at) for each in daemons.values()]
        if self._connected_since and self._last:
            links.append((self._connected_since, self._last.sent_at))
        if lasted := [until for since, until in links if since <= proof.linked_through]:
            return proof.linked(max(lasted))
        back_at = min((since for since, _ in links), default=now)
        return proof.after_outage(back_at).linked(back_at)

    def _void_if_a_daemon_left(self, daemons: Mapping[str, ConsumerState]) -> None:
        """Voids the open rounds, since heartbeats that the daemon held may have expired."""
        before, self._daemons = self._daemons or {}, dict(daemons)
        if any(
            name not in daemons or daemons[name].listening_since != state.listening_since
            for name, state in before.items()
        ):
            for each in self._rounds:
                each.is_void = True

    def _reason_to_wait(self, now: float, daemons: Mapping[str, ConsumerState]) -> Doubt | None:
        """Returns what the oldest round must wait for before it can be judged."""
        oldest = self._rounds[0]
        if now - oldest.sent_at > LASTING_SECONDS:
            return None
        overtaken_at = next((each.arrived_at for each in self._rounds if each.is_whole), None)
        if oldest.lasting:
            is_lost = overtaken_at is not None and now - overtaken_at > _RETURN_SECONDS
            return None if is_lost else Doubt.PROBES_LATE
        if oldest.is_void:
            return None
        if oldest.expiring:
            return Doubt.PROBES_LATE if overtaken_at is None else None
        if not self._is_settled(oldest, daemons):
            return Doubt.DAEMON_STALLED
        is_surplus_young = self._has_lasting_surplus(oldest) is None
        return Doubt.STRANGER if oldest.consumers > len(daemons) and is_surplus_young else None

    def _counts(self, oldest: Round, daemons: Mapping[str, ConsumerState]) -> bool:
        if oldest.is_void or not (oldest.is_whole and self._is_settled(oldest, daemons)):
            return False
        return oldest.consumers <= len(daemons) or bool(self._has_lasting_surplus(oldest))

    def _is_settled(self, oldest: Round, daemons: Mapping[str, ConsumerState]) -> bool:
        """Whether each daemon has applied all that was ahead of the round in the queue."""
        appliers = oldest.appliers.union(*(each.appliers for each in self._rounds))
        return all(
            name in appliers or state.settled_at >= (oldest.arrived_at or 0)
            for name, state in daemons.items()
        )

    def _has_lasting_surplus(self, oldest: Round) -> bool | None:
        """Whether the surplus consumers have stayed, and taken nothing. None if it is too soon.

        A quorum queue goes on counting the consumers of a dead node, which get no message.
        """
        last = self._last
        if not (last and oldest.surplus_since and last.surplus_since == oldest.surplus_since):
            return False
        is_old = last.sent_at - oldest.surplus_since >= _SURPLUS_SECONDS
        return oldest.consumers <= _MOST_CONSUMERS if is_old else None

    def _forget_numbers(self, done: Round) -> None:
        for number in done.lasting | done.expiring:
            del self._round_of[number]
        done.lasting.clear()
        done.expiring.clear()
        done.is_void = True
