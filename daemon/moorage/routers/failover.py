"""Moves the routers of a dead agent, unless there is any reason to doubt that it should."""

import itertools
from collections.abc import Iterator, Set

from oslo_config import cfg

from moorage import deadlines
from moorage.agents.records import L3, Agent
from moorage.agents.registry import Agents
from moorage.agents.silence import Proof
from moorage.db.transaction import Transaction
from moorage.failover.fence import BEFORE_FAILOVER, Fence
from moorage.failover.grace import Grace
from moorage.failover.holds import Announcer, Cause, Hold
from moorage.failover.pause import PAUSED, SKIPPED, Pause
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Keep, Wait
from moorage.records import Json
from moorage.routers.bindings import FAILOVER
from moorage.routers.eligibility import takes_bindings
from moorage.routers.move_order import MoveOrders
from moorage.routers.planner import Planner
from moorage.routers.queries import Routers
from moorage.routers.records import Move

_PLAN_SECONDS = 1.0  # for a plug-in driver, while the periodic check waits
_TASK = "Failover"

_NO_TARGET = Hold(Cause.NO_TARGET, "an agent that can take its routers")
_OBSERVING = Hold(Cause.OBSERVE, "mode = act; it only observes, and would move them now")
_OFF = Hold(Cause.OFF, "allow_automatic_l3agent_failover = true")


class Failover:
    """Runs one task for each dead L3 agent. `mode` is `act`, `observe` or `off`."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        agents: Agents,
        routers: Routers,
        queues: Queues,
        pause: Pause,
        fence: Fence,
    ) -> None:
        self._store, self._agents, self._routers = routers.store, agents, routers
        self._queues, self._grace, self._pause, self._fence = queues, Grace(agents), pause, fence
        self._order = MoveOrders(routers, lambda router, _: bool(router.ha))  # HA routers go last
        self.mode: str = conf.failover.mode if conf.allow_automatic_l3agent_failover else "off"
        self._max_down_fraction: float = conf.failover.max_down_fraction
        self._announcer = Announcer("failover")
        self._common_hold: tuple[Transaction | None, Hold | None] = None, None
        queues.register(_TASK, self._fail_over, on_skip=lambda tx, t: pause.skip(tx, t.target))
        agents.on_change(self._stop_if_back)

    def check(self, tx: Transaction, proof: Proof) -> None:
        """Starts a task for each dead agent, and wakes those that may go on."""
        self._grace.proof = proof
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
            hold = self._reason_to_wait(tx, agent) or self._hold_if_no_target(planner, agent.host)
            if hold is None or hold != Hold.of(task):
                self._queues.wake(tx, task.id)
            if hold:
                held.setdefault(hold, []).append(agent.host)
        self._announcer.announce(tx, held)

    def forget(self, tx: Transaction, host: str) -> None:
        self._queues.remove(tx, filter(None, [self._queues.find(*_task_of(host))]))
        self._pause.end_skip(tx, host)

    def status(self) -> Json:
        pause, planner, dead = self._pause.current(), self._routers.planner(), []
        for host in (agent.host for agent in self._dead()):
            task = self._queues.find(*_task_of(host))
            state = task.waiting_for or task.last_error if task else None
            dead.append(
                {
                    "host": host,
                    "routers": len(self._routers.bindings.on_host[host]),
                    "waiting_for": SKIPPED.waiting_for if self._pause.is_skipped(host) else state,
                    "moves": [move.view() for move in self._moves(planner, host)],
                }
            )
        return {
            "mode": self.mode,
            "paused": pause is not None,
            "paused_for": pause.until - self._store.now if pause and pause.until else None,
            "brake": self.is_braking(),
            "quiet": sorted(self._routers.suspect_hosts()),
            "dead": dead,
        }

    def holds(self) -> dict[str, Hold]:
        """Returns, by host, why a dead agent still has routers. Any daemon may call it."""
        holds = {}
        for host in (a.host for a in self._dead() if self._routers.bindings.on_host[a.host]):
            task = self._queues.find(*_task_of(host))
            if self.mode == "off":
                holds[host] = _OFF
            elif self._pause.is_skipped(host):
                holds[host] = SKIPPED
            elif task and (hold := Hold.of(task)):
                holds[host] = hold
            elif task and task.last_error:
                holds[host] = Hold(Cause.FAILING, task.last_error)
            elif task and self._store.now - task.created_at > self._agents.down_time[L3]:
                holds[host] = Hold(Cause.SLOW, task.waiting_for or "its fence or its moves to end")
        return holds

    def long_pause(self) -> float | None:
        """Returns for how many seconds failover has been paused, if that is over a down time."""
        seconds = self._store.now - pause.since if (pause := self._pause.current()) else 0
        return seconds if seconds > self._agents.down_time[L3] else None

    def _dead(self) -> list[Agent]:
        dead = (agent for agent in self._agents.of_type(L3) if not agent.alive)
        return sorted(dead, key=lambda agent: agent.host)

    def _hold_if_no_target(self, planner: Planner, host: str) -> Hold | None:
        try:
            with deadlines.limited_to(_PLAN_SECONDS):
                can_go_on = self._has_moves(host) or any(self._moves(planner, host))
            return None if can_go_on else _NO_TARGET
        except Exception:  # a driver's error must not end the check; the task meets and shows it
            return None

    def _fail_over(self, run: Run) -> Steps:
        """Fences the host and moves its routers. It checks every hold again before each batch."""
        host, is_fenced = run.task.target, run.task.state.get("is_fenced", False)
        is_inspected = False
        while (agent := self._agents.find(L3, host)) and not agent.alive and self._is_due(host):
            state = {"is_fenced": is_fenced}
            if hold := self._reason_to_wait(run.tx, agent):
                return hold.wait(state)
            plan = self._moves(self._routers.planner(), host)
            if not (moves := list(itertools.islice(plan, self._routers.mover.free_slots(run)))):
                # Do not fence a host whose routers have nowhere to go: it may still forward.
                if wait := self._routers.mover.unfinished(run):
                    return Wait(wait.reason, wait.seconds, state, wait.signal)
                return _NO_TARGET.wait(state)
            if is_fenced:
                self._routers.mover.start(run, moves, FAILOVER)
                return Keep(state)
            if not is_inspected:
                yield from self._fence.inspect(run)
                is_inspected = True
                continue
            yield from self._fence.fence(run, BEFORE_FAILOVER, self._agents.view(agent))
            is_fenced = True
        return Done()

    def _moves(self, planner: Planner, host: str) -> Iterator[Move]:
        return self._order.moves(host, planner, planner.move, self._routers.mover.is_free)

    def _is_due(self, host: str) -> bool:
        return (
            self.mode != "off"
            and (bool(self._routers.bindings.on_host[host]) or self._has_moves(host))
            and not self._pause.is_skipped(host)
        )

    def _has_moves(self, host: str) -> bool:
        return self._routers.mover.has_moves(_task_of(host)[0])

    def _reason_to_wait(self, tx: Transaction, agent: Agent) -> Hold | None:
        if hold := self._grace.hold(agent, tx.now):
            return hold
        if self._common_hold[0] is not tx:  # once for all hosts, since it looks at every agent
            self._common_hold = tx, self._reason_to_hold_all()
        return self._common_hold[1]

    def _reason_to_hold_all(self) -> Hold | None:
        if self._pause.current():
            return PAUSED
        if self.is_braking():
            share = f"{self._max_down_fraction:.0%}"
            return Hold(
                Cause.BRAKE, f"the brake: more than {share} of the open L3 agents look dead"
            )
        if self.mode == "observe":
            return _OBSERVING
        obstacle = self._fence.obstacle(BEFORE_FAILOVER)
        return Hold(Cause.FENCE, obstacle) if obstacle else None

    def is_braking(self) -> bool:
        return self.would_brake(self._routers.suspect_hosts())

    def would_brake(self, quiet: Set[str]) -> bool:
        """Whether too many agents are quiet for a failover to be safe."""
        # Agents that take no bindings are left out, or many of them would hide an outage.
        hosts = {a.host for a in self._agents.of_type(L3) if a.admin_state_up and takes_bindings(a)}
        return len(hosts & quiet) > self._max_down_fraction * len(hosts)

    def _stop_if_back(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if new.agent_type == L3 and new.alive and old and not old.alive:
            self.forget(tx, new.host)


def _task_of(host: str) -> tuple[str, Job]:
    return f"failover/{host}", Job(_TASK, host)
