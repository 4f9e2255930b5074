"""Summarizes the daemons, zones, agents and stuck work for `moorage status`."""

import heapq
import itertools
from collections.abc import Iterator

from moorage.agents.records import L3
from moorage.components import Components
from moorage.db import outbox
from moorage.db.leadership import Membership
from moorage.failover.holds import Cause
from moorage.messaging.amqp.notification_queue import describe_backlog
from moorage.queues.records import PROGRESS, Task
from moorage.records import Json
from moorage.routers.origins import HELD

_STUCK_SECONDS = 10  # a wait that is shorter is work in progress
_LISTED = 20  # of each kind of trouble
_TASKLESS = (Cause.OFF, Cause.SKIPPED, Cause.SLOW)  # any other hold shows as a task that waits


def daemons(membership: Membership) -> list[Json]:
    skew = membership.store.skew
    return [
        {"id": each.id, "host": each.host, "leader": each.epoch is not None}
        | {"consuming": each.listening_since is not None, "seen_at": each.seen_at + skew}
        for each in sorted(membership.records.all(), key=lambda each: each.id)
    ]


def status(components: Components, membership: Membership) -> Json:
    overview, bindings = components.overview(), components.routers.bindings
    agents = [
        {"host": agent.host, "alive": agent.alive, "open": agent.admin_state_up}
        | {"routers": len(bindings.on_host[agent.host])}
        for agent in sorted(components.agents.of_type(L3), key=lambda agent: agent.host)
    ]
    stuck = [*_stuck(components, membership), *overview.stuck]
    return {
        "daemons": daemons(membership),
        "zones": overview.zones,
        "cells": overview.cells,
        "instances": overview.instances,
        "agents": agents,
        "plans": list(map(components.plans.summary, components.plans.running())),
        "tasks": len(components.queues.records.all()),
        "stuck": [{"what": what, "why": why} for what, why in stuck],
        "warnings": list(overview.warnings),
    }


def _stuck(components: Components, membership: Membership) -> Iterator[tuple[str, str]]:
    now = components.store.now
    if not membership.leader():
        yield "queues and failover", "no daemon leads"
    for daemon in membership.records.all():
        for what, why in daemon.troubles:
            yield f"{what}, on {daemon.host}", why
    for proof in components.agents.proofs.all():
        doubt = components.agents.obstacle(proof) or proof.doubt
        if (age := now - proof.checked_at) > _STUCK_SECONDS + proof.interval:
            yield f"the check of {proof.id}", f"it last succeeded {age:.0f} s ago"
        elif doubt:
            yield f"the check of {proof.id}", f"silence does not count: {doubt.describe()}"
    if components.failover.long_pause():
        yield "failover", "it is paused; `moorage failover resume` ends that"
    taskless = [(h, w) for h, w in components.failover.holds().items() if w.cause in _TASKLESS]
    for host, hold in taskless[:_LISTED]:
        yield f"failover/{host}", f"waits for {hold.waiting_for}"
    for host, held in itertools.islice(components.evacuation.holds().items(), _LISTED):
        if held and held.cause in _TASKLESS:
            yield f"evacuation/{host}", f"the host is dead, and waits for {held.waiting_for}"
    yield from itertools.islice(components.plans.stuck(), _LISTED)
    lag = outbox.lag(components.store.database.connection, now + components.store.skew)
    if lag > _STUCK_SECONDS:
        yield "notifications", f"the oldest has waited {lag:.0f} s for the broker"

    for queue in components.kept_notifications.queues.all():
        if queue.backlog:
            why = describe_backlog(queue.backlog, queue.has_listener)
            yield f"the queue {queue.id}", f"{why}; {queue.dropped} have been dropped"
    if hosts := components.origins.held_hosts():
        yield f"{len(hosts)} L3 agents without a sync", f"{hosts[0]} {HELD}"

    tasks = [task for task in components.queues.records.all() if _is_stuck(task, now)]
    for task in heapq.nsmallest(_LISTED, tasks, key=lambda task: task.created_at):
        failure = f"failure {task.failures}: {task.last_error}"
        yield task.queue, f"waits for {task.waiting_for}" if task.waiting_for else failure
    if len(tasks) > _LISTED:
        yield f"{len(tasks) - _LISTED} more tasks", "see `moorage queue list`"

    yield from itertools.islice(components.modules.left_behind(), _LISTED)

    # Neutron binds a router only once it has a port, so there this is no trouble.
    if not components.routers.are_mirrored and (ids := components.routers.waiting):
        yield f"{len(ids)} routers without an agent", f"see `moorage router why {min(ids)}`"
    if failed := [each for each in components.servers.records.all() if each.status == "ERROR"]:
        first = min(failed, key=lambda server: server.id)
        yield f"{len(failed)} servers in ERROR", f"{first.id}: {first.fault}"


def _is_stuck(task: Task, now: float) -> bool:
    if task.signal == PROGRESS and task.waiting_for:
        return False
    if task.waiting_for:
        return task.not_before is None or now - task.created_at > _STUCK_SECONDS
    return task.failures > 0
