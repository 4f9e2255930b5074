"""Prometheus metrics. Counters are this daemon's own; gauges are the whole cloud's."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from moorage.agents.records import COMPUTE, L3
from moorage.agents.silence import Doubt
from moorage.components import Components
from moorage.db import outbox
from moorage.db.leadership import Membership
from moorage.db.store import DatabaseUnavailable
from moorage.db.transaction import Transaction
from moorage.failover.holds import Cause
from moorage.openstack.mode import Gauge
from moorage.placement.capacity import ZONE_FIELDS
from moorage.queues.records import Task
from moorage.records import Json
from moorage.service.monitoring.health import Health
from moorage_rpc.events import EVENTS

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_REFUSED = "scheduler.select_destinations.error"


class Metrics(Collector):
    def __init__(
        self,
        components: Components,
        membership: Membership,
        health: Health,
        of_modes: Sequence[Callable[[], Iterable[Gauge]]] = (),
    ) -> None:
        self._of_modes = of_modes
        self._components, self._membership, self._health = components, membership, health
        self.registry = registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, description: str, *labels: str) -> prometheus_client.Counter:
            return prometheus_client.Counter(
                name, description, labels, "moorage", registry=registry
            )

        self._requests = counter(
            "requests", "Calls and casts, by `ok` or the class of the error.", "method", "outcome"
        )
        self._refusals = counter(
            "placement_refusals", "Refusals, by the filter that removed the last host.", "filter"
        )
        self._events = counter("events", "Notifications committed.", "event")
        self._seconds = prometheus_client.Histogram(
            "moorage_request_seconds",
            "From a request's receipt until its reply has left.",
            ["method"],
            registry=registry,
            buckets=_BUCKETS,
        )
        for event in EVENTS:  # from zero, so that the first of a kind is an increase
            self._events.labels(event)
        components.store.on_commit(self._count_events)

    def count_request(self, method: str, outcome: str, seconds: float) -> None:
        self._requests.labels(method, outcome).inc()
        self._seconds.labels(method).observe(seconds)

    def count_refusal(self, last_filter: str | None) -> None:
        self._refusals.labels(last_filter or "none").inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        problems = self._health.problems()
        yield _gauge(
            "healthy",
            "1 if that part of /healthcheck passes.",
            {part: problem is None for part, problem in problems.items()},
            "part",
        )
        yield from (_family(gauge) for read in self._of_modes for gauge in read())
        gauges = []
        # A scrape that hung would lose the counters too.
        if not (problems["database"] or self._components.store.stalled_for() > 1):
            with contextlib.suppress(DatabaseUnavailable), self._components.store.reading():
                gauges = [
                    *self._of_agents(),
                    *self._of_instances(),
                    *self._of_plans(),
                    *self._of_work(),
                ]
        yield from gauges

    def _count_events(self, tx: Transaction) -> None:
        for message in tx.messages:
            if isinstance(message, outbox.Notification):
                self._events.labels(message.event_type).inc()
                if message.event_type == _REFUSED:
                    self.count_refusal(message.payload["filter"])

    def _of_agents(self) -> Iterator[GaugeMetricFamily]:
        components = self._components
        agents = {kind: components.agents.of_type(kind) for kind in (L3, COMPUTE)}
        counts: dict[str, float] = {kind: len(each) for kind, each in agents.items()}
        yield _gauge("agents", "Agents, dead or alive.", counts, "agent_type")
        counts = {kind: sum(not a.alive for a in each) for kind, each in agents.items()}
        yield _gauge("dead_agents", "Agents that have been declared dead.", counts, "agent_type")
        on_host = components.routers.bindings.on_host
        held = sum(not each.alive and bool(on_host[each.host]) for each in agents[L3])
        yield _number("held_failovers", "Dead L3 agents that still have routers.", held)
        causes = {hold.cause for hold in components.failover.holds().values()}
        causes |= {Cause.PAUSE} if components.failover.long_pause() else set()
        doubts = set(map(components.agents.obstacle, components.agents.proofs.all()))
        yield _gauge(
            "failover_blocked",
            "1 for each reason that holds a dead agent's routers, or that has kept failover from "
            "acting for a down time.",
            {reason: reason in causes | doubts for reason in (*Cause, *Doubt)},
            "reason",
        )
        foreign = len(components.origins.held_hosts())
        yield _number("foreign_agents", "L3 agents that run another database's routers.", foreign)
        unbound = len(components.routers.waiting)
        yield _number("unbound_routers", "Routers that wait for an agent.", unbound)

    def _of_instances(self) -> Iterator[GaugeMetricFamily]:
        overview = self._components.overview()
        counts = {str(state): count for state, count in overview.instances.items()}
        yield _gauge("instances", "Instances, by state.", counts, "state")
        age = overview.oldest_move_seconds
        yield _number("oldest_move_seconds", "The age of the oldest move that has not ended.", age)
        yield from _of_resources(overview.zones)

    def _of_plans(self) -> Iterator[GaugeMetricFamily]:
        plans, steps = self._components.plans, self._components.steps
        running = plans.running()
        yield _number("plans", "Plans that are running.", len(running))
        waiting = sum(steps.count(plan.id, "waiting") for plan in running)
        yield _number("planned_moves", "Moves of those plans that have not begun.", waiting)
        stalled = len(plans.stalled())
        yield _number("stalled_plans", "Plans in which nothing has moved for an hour.", stalled)
        left = len(plans.unfinished_drains())
        yield _number("unfinished_drains", "Disabled hosts on which a drain left instances.", left)
        holds = self._components.evacuation.holds().values()
        yield _number("dead_hosts", "Dead compute hosts that still have instances.", len(holds))
        causes = collections.Counter(hold.cause for hold in holds if hold)
        yield _gauge(
            "evacuation_blocked",
            "Those hosts, by the reason that holds their evacuation.",
            {cause: causes[cause] for cause in Cause if cause != Cause.SLOW},
            "reason",
        )

    def _of_work(self) -> Iterator[GaugeMetricFamily]:
        store, proofs = self._components.store, self._components.agents.proofs.all()
        yield _number("leader", "1 if this daemon leads.", self._membership.leads())
        is_in_doubt = any(proof.doubt for proof in proofs)
        yield _number("heartbeats_in_doubt", "1 while silence is no proof of death.", is_in_doubt)
        lag = outbox.lag(store.database.connection, store.now + store.skew)
        yield _number("outbox_lag_seconds", "The age of the oldest unsent notification.", lag)
        queues = self._components.kept_notifications.queues.all()
        yield _gauge(
            "notification_backlog",
            "A notification queue's depth while that is at its limit or past it, and else 0.",
            {queue.id: queue.backlog for queue in queues},
            "queue",
        )
        yield _gauge(
            "notifications_dropped",
            "Notifications that have ever skipped a full queue.",
            {queue.id: queue.dropped for queue in queues},
            "queue",
        )

        # By the name's first part, since every server and host has a queue of its own.
        kinds: dict[str, list[Task]] = collections.defaultdict(list, main=[])
        for task in self._components.queues.records.all():
            kinds[task.queue.partition("/")[0]].append(task)
        depth = {kind: len(tasks) for kind, tasks in kinds.items()}
        yield _gauge("queue_tasks", "Tasks, running or waiting.", depth, "queue")
        failing = {kind: sum(t.failures > 0 for t in tasks) for kind, tasks in kinds.items()}
        yield _gauge(
            "queue_failing_tasks",
            "Tasks that have failed, and made no progress since.",
            failing,
            "queue",
        )
        ages = {
            kind: store.now - min((task.created_at for task in tasks), default=store.now)
            for kind, tasks in kinds.items()
        }
        yield _gauge("queue_age_seconds", "The age of the oldest task.", ages, "queue")


def _of_resources(zones: list[Json]) -> Iterator[GaugeMetricFamily]:
    labels = ["zone", "resource_class"]
    totals = GaugeMetricFamily(
        "moorage_resource_capacity", "What the open hosts can hold, with overcommit.", labels=labels
    )
    uses = GaugeMetricFamily("moorage_resource_used", "What is taken of that.", labels=labels)
    for zone in zones:
        basic = ZONE_FIELDS.items()
        classes = {name: {"total": zone[key], "used": zone[f"{key}_used"]} for name, key in basic}
        for name, amounts in (classes | zone["resources"]).items():
            totals.add_metric([zone["zone"], name], amounts["total"])
            uses.add_metric([zone["zone"], name], amounts["used"])
    yield from (totals, uses)


def _number(name: str, description: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"moorage_{name}", description, value)


def _gauge(
    name: str, description: str, values: Mapping[str, float], label: str
) -> GaugeMetricFamily:
    return _family(Gauge(name, description, [label], {(key,): n for key, n in values.items()}))


def _family(gauge: Gauge) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"moorage_{gauge.name}", gauge.description, labels=gauge.labels)
    for key, value in gauge.values.items():
        family.add_metric(key, value)
    return family
