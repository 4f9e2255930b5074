"""Moves the routers of a dead agent, unless there is any reason to doubt that it should."""

import enum
import itertools
from collections.abc import Generator, Iterator, Set
from typing import Any, NamedTuple, Protocol

from oslo_config import cfg
from oslo_log import log

from moorage import deadlines
from moorage.agents.records import L3, Agent
from moorage.agents.registry import Agents
from moorage.agents.silence import Proof
from moorage.conf.explicit import is_set
from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.queues.queues import Queues, Run, Steps, Work
from moorage.queues.records import Done, Job, Keep, Task, Wait
from moorage.records import Json, joined
from moorage.routers.bindings import FAILOVER
from moorage.routers.eligibility import takes_bindings
from moorage.routers.move_order import MoveOrders
from moorage.routers.movers import MOVES_PER_COMMIT as MOVES_PER_COMMIT
from moorage.routers.movers import Mover, StoreMover
from moorage.routers.planner import Planner
from moorage.routers.queries import Routers
from moorage.routers.records import FailoverHold, Move

LOG = log.getLogger(__name__)

_LOOK_SECONDS = 1.0  # for a plug-in driver, while the periodic check waits
_TASK = "Failover"
_PAUSE = "pause"


class Cause(enum.StrEnum):
    UNPROVEN = "unproven"
    PAUSE = "pause"
    BRAKE = "brake"
    OBSERVE = "observe"
    FENCE = "fence"
    NO_TARGET = "no_target"
    OFF = "off"
    SKIPPED = "skipped"
    FAILING = "failing"
    SLOW = "slow"


class Hold(NamedTuple):
    """Why a dead agent's routers stay where they are."""

    cause: Cause
    waiting_for: str


_NOWHERE = Hold(Cause.NO_TARGET, "an agent that can take its routers")
_UNPROVEN = Hold(Cause.UNPROVEN, "one down time in which heartbeats could be heard")
_PAUSED = Hold(Cause.PAUSE, "the end of the pause")
_OBSERVING = Hold(Cause.OBSERVE, "mode = act; it only observes, and would move them now")
_SKIPPED = Hold(Cause.SKIPPED, "a resume, since it was skipped")
_OFF = Hold(Cause.OFF, "allow_automatic_l3agent_failover = true")


class Fence(Protocol):
    def obstacle(self) -> str | None:
        """What failover must wait for before it can tell which hooks are fences."""

    def inspect(self, run: Run) -> Generator[Work, Any, Any]:
        """Looks at the hooks' files, and so brings `obstacle` up to date."""

    def fence(self, run: Run, agent: Json) -> Generator[Work, Any, Any]:
        """Makes sure that the machine is off, or raises."""


def mode_of(conf: cfg.ConfigOpts) -> str:
    """act, observe or off. Beside Neutron, `allow_automatic_l3agent_failover` is Neutron's."""
    if not conf.neutron_scheduler.enabled:
        return str(conf.failover.mode) if conf.allow_automatic_l3agent_failover else "off"
    return str(conf.failover.mode) if is_set(conf, "mode", "failover") else "observe"


class Failover:
    def __init__(
        self,
        store: Store,
        conf: cfg.ConfigOpts,
        agents: Agents,
        routers: Routers,
        queues: Queues,
        fence: Fence,
        mover: Mover | None = None,
    ) -> None:
        self._store, self._agents, self._routers, self._queues = store, agents, routers, queues
        self._fence, self._mover = fence, mover or StoreMover(routers.bindings)
        self._order = MoveOrders(routers, lambda router, _: bool(router.ha))  # HA routers go last
        self._mode = mode_of(conf)
        self._max_down_fraction: float = conf.failover.max_down_fraction
        self._stays = store.records(tables.failover_stays, FailoverHold)
        self._proof: Proof | None = None  # that of this daemon's own last check
        self._announced: dict[Hold, list[str]] = {}
        self._hold: tuple[Transaction | None, Hold | None] = None, None
        queues.register(_TASK, self._fail_over, on_skip=self._call_off)
        agents.on_change(self._stop_if_back)

    def check(self, tx: Transaction, proof: Proof) -> None:
        """The leader's periodic step: starts the tasks, and wakes those whose wait has ended."""
        self._proof = proof
        planner: Planner | None = None
        held: dict[Hold, list[str]] = {}
        for agent in self._dead():
            queue, job = _task_of(agent.host)
            task = self._queues.find(queue, job)
            if not self._is_due(agent.host):  # a drain, say, has emptied it while the task waited
                self._queues.remove(tx, filter(None, [task]))
                continue
            task = task or self._queues.add_last(tx, queue, job)
            planner = planner or self._routers.planner()
            hold = self._reason_to_wait(tx, agent) or self._lack_of_room(planner, agent.host)
            if hold is None or hold != _hold_of(task):
                self._queues.wake(tx, task.id)
            if hold:
                held.setdefault(hold, []).append(agent.host)
        self._announce(tx, held)

    def pause(self, tx: Transaction, seconds: float | None) -> None:
        tx.put(
            self._stays, FailoverHold(_PAUSE, None if seconds is None else tx.now + seconds, tx.now)
        )

    def resume(self, tx: Transaction) -> None:
        """Also lets the failovers go on that were skipped."""
        for stay_id in list(self._stays.by_id):
            tx.delete(self._stays, stay_id)

    def forget(self, tx: Transaction, host: str) -> None:
        self._queues.remove(tx, filter(None, [self._queues.find(*_task_of(host))]))
        tx.delete(self._stays, joined("skipped", host))

    def status(self) -> Json:
        pause, planner, dead = self._pause(), self._routers.planner(), []
        for host in (agent.host for agent in self._dead()):
            task = self._queues.find(*_task_of(host))
            state = task.waiting_for or task.last_error if task else None
            dead.append(
                {
                    "host": host,
                    "routers": len(self._routers.bindings.on_host[host]),
                    "waiting_for": _SKIPPED.waiting_for if self._is_skipped(host) else state,
                    "moves": [move.view() for move in self._moves(planner, host)],
                }
            )
        return {
            "mode": self._mode,
            "paused": pause is not None,
            "paused_for": pause.until - self._store.now if pause and pause.until else None,
            "brake": self.is_braking(),
            "quiet": sorted(self._routers.suspect_hosts()),
            "dead": dead,
        }

    def holds(self) -> dict[str, Hold]:
        """Gives what keeps each dead agent's routers on it, by host. Any daemon can tell."""
        holds = {}
        for host in (a.host for a in self._dead() if self._routers.bindings.on_host[a.host]):
            task = self._queues.find(*_task_of(host))
            if self._mode == "off":
                holds[host] = _OFF
            elif self._is_skipped(host):
                holds[host] = _SKIPPED
            elif task and (hold := _hold_of(task)):
                holds[host] = hold
            elif task and task.last_error:
                holds[host] = Hold(Cause.FAILING, task.last_error)
            elif task and self._store.now - task.created_at > self._agents.down_time[L3]:
                holds[host] = Hold(Cause.SLOW, task.waiting_for or "its fence or its moves to end")
        return holds

    def long_pause(self) -> float | None:
        """Gives for how many seconds failover has been paused, if that is over a down time."""
        seconds = self._store.now - pause.since if (pause := self._pause()) else 0
        return seconds if seconds > self._agents.down_time[L3] else None

    def _announce(self, tx: Transaction, held: dict[Hold, list[str]]) -> None:
        for hold, hosts in held.items():
            if hosts != self._announced.get(hold):
                reason = f"waiting for {hold.waiting_for}"
                LOG.warning("The failover of %s is %s", ", ".join(hosts), reason)
                tx.notify("failover.held", {"hosts": hosts, "reason": reason})
        tx.after_commit(lambda: setattr(self, "_announced", held))

    def _dead(self) -> list[Agent]:
        dead = (agent for agent in self._agents.of_type(L3) if not agent.alive)
        return sorted(dead, key=lambda agent: agent.host)

    def _lack_of_room(self, planner: Planner, host: str) -> Hold | None:
        try:
            with deadlines.limited_to(_LOOK_SECONDS):
                can_go_on = self._has_moves(host) or any(self._moves(planner, host))
            return None if can_go_on else _NOWHERE
        except Exception:  # a driver's error must not end the check; the task meets and shows it
            return None

    def _fail_over(self, run: Run) -> Steps:
        """Everything is looked at afresh after the fence, and before each batch."""
        host, is_fenced = run.task.target, run.task.state.get("is_fenced", False)
        is_inspected = False
        while (agent := self._agents.find(L3, host)) and not agent.alive and self._is_due(host):
            state = {"is_fenced": is_fenced}
            if hold := self._reason_to_wait(run.tx, agent):
                return Wait(hold.waiting_for, state=state | {"cause": hold.cause})
            plan = self._moves(self._routers.planner(), host)
            if not (moves := list(itertools.islice(plan, self._mover.free_slots(run)))):
                # And so no fence: the machine may still be forwarding packets.
                if wait := self._mover.unfinished(run):
                    return Wait(wait.reason, wait.seconds, state, wait.signal)
                return Wait(_NOWHERE.waiting_for, state=state | {"cause": _NOWHERE.cause})
            if is_fenced:
                self._mover.start(run, moves, FAILOVER)
                return Keep(state)
            if not is_inspected:
                yield from self._fence.inspect(run)
                is_inspected = True
                continue
            yield from self._fence.fence(run, self._agents.view(agent))
            is_fenced = True
        return Done()

    def _moves(self, planner: Planner, host: str) -> Iterator[Move]:
        return self._order.moves(host, planner, planner.move, self._mover.is_free)

    def _is_due(self, host: str) -> bool:
        return (
            self._mode != "off"
            and (bool(self._routers.bindings.on_host[host]) or self._has_moves(host))
            and not self._is_skipped(host)
        )

    def _has_moves(self, host: str) -> bool:
        return self._mover.has_moves(_task_of(host)[0])

    def _is_skipped(self, host: str) -> bool:
        return self._stays.get(joined("skipped", host)) is not None

    def _reason_to_wait(self, tx: Transaction, agent: Agent) -> Hold | None:
        proof = self._proof
        if not proof or not proof.is_current(tx.now):
            return _UNPROVEN
        if self._agents.last_heard(agent) > proof.dead_before(self._agents.down_time[L3]):
            return _UNPROVEN
        if self._hold[0] is not tx:  # once for all hosts, since it looks at every agent
            self._hold = tx, self._reason_to_hold_all()
        return self._hold[1]

    def _reason_to_hold_all(self) -> Hold | None:
        if self._pause():
            return _PAUSED
        if self.is_braking():
            share = f"{self._max_down_fraction:.0%}"
            return Hold(
                Cause.BRAKE, f"the brake: more than {share} of the open L3 agents look dead"
            )
        if self._mode == "observe":
            return _OBSERVING
        return Hold(Cause.FENCE, obstacle) if (obstacle := self._fence.obstacle()) else None

    def is_braking(self) -> bool:
        return self.would_brake(self._routers.suspect_hosts())

    def would_brake(self, quiet: Set[str]) -> bool:
        """Agents that take no bindings are left out, or many of them would hide an outage."""
        hosts = {a.host for a in self._agents.of_type(L3) if a.admin_state_up and takes_bindings(a)}
        return len(hosts & quiet) > self._max_down_fraction * len(hosts)

    def _pause(self) -> FailoverHold | None:
        pause = self._stays.get(_PAUSE)
        return pause if pause and (pause.until is None or pause.until > self._store.now) else None

    def _call_off(self, tx: Transaction, task: Task) -> None:
        tx.put(self._stays, FailoverHold(joined("skipped", task.target)))

    def _stop_if_back(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if new.agent_type == L3 and new.alive and old and not old.alive:
            self.forget(tx, new.host)


def _task_of(host: str) -> tuple[str, Job]:
    return f"failover/{host}", Job(_TASK, host)


def _hold_of(task: Task) -> Hold | None:
    cause = task.state.get("cause")
    return Hold(Cause(cause), task.waiting_for) if cause and task.waiting_for else None
