"""Holds the end state and the notifications against the history. Each rule yields its breaches."""

import collections
import math
from typing import NamedTuple

from tests.chaos import move_rules, timeliness
from tests.chaos.cluster import DOWN_SECONDS
from tests.chaos.history import ACKNOWLEDGED, REFUSED
from tests.chaos.load import GROUPS, INSTANCE_MB, SERVER_MB, SLOTS, UNDOING

_PLACED = "scheduler.select_destinations.end"
_FAILOVER_SECONDS = DOWN_SECONDS + 15
_BEAT_SLACK = 1.5  # an agent's last report comes a little before its silence begins
_RETURN_SLACK = 5  # and its first one afterwards is on its way for a while


class State(NamedTuple):
    """The results of the `list_` methods at the end."""

    hosts: list
    routers: list
    servers: list
    ports: list
    instances: list


def breaches(history, state):
    return [f"{rule.__name__}: {text}" for rule in RULES for text in rule(history, state)]


def lost(history, state):
    """What was promised has happened, and has been announced."""
    present, decisions = _present(state), _decisions(history)
    for request in history.asked("select_destinations"):
        if request.is_promised and not decisions[request.id]:
            yield f"the {request.outcome} placement {request.id} was never announced"
    for method, undoing in UNDOING.items():
        removals = history.by_subject(undoing)
        for name, request in history.by_subject(method).items():
            removal = removals.get(name)
            if removal and removal.is_promised and name in present:
                yield f"{name} outlived its {removal.outcome} {undoing}"
            if not removal and name not in present and _took_effect(request, decisions):
                yield f"{name} is missing after its {request.outcome} {method}"


def doubled(history, state):
    """No request is decided twice or answered in two ways, and a repeated event is the same."""
    for request_id, events in _decisions(history).items():
        if len(events) > 1 and request_id in history.requests:
            yield f"{request_id} was decided {len(events)} times"
    for request in history.requests.values():
        if any(answer != request.answers[0] for answer in request.answers):
            yield f"{request.id} was answered {request.answers}"
    steps = collections.Counter((e["type"], e["name"]) for e in history.events("server."))
    yield from (f"{step} came {count} times" for step, count in steps.items() if count > 1)
    first = {}
    for payload in (each["payload"] for each in history.notifications):
        if first.setdefault(payload["sequence"], payload) != payload:
            yield f"two events have the sequence {payload['sequence']}"


def invented(history, state):
    """Nothing exists that was refused or never asked for, and nothing valid is refused."""
    placed = {name for event in history.events(_PLACED) for name in event["instance_uuids"]}
    asked = {name for r in history.requests.values() if r.outcome != REFUSED for name in r.subjects}
    asked -= history.by_subject("select_destinations").keys() - placed
    asked |= history.running().keys()
    for name in _present(state) - asked - {server["id"] for server in state.servers}:
        yield f"{name} exists"
    for request in history.requests.values():
        if request.outcome == REFUSED and request.answers[0] != "NoValidHost":
            yield f"{request.method} {request.id} failed with {request.answers[0]}"
    for event in history.events("rpc.error"):
        if event["method"] not in ("select_destinations", "move_instance"):
            yield f"{event['method']} {event['request_id']} failed: {event['reason']}"


def misplaced(history, state):
    """The reply, the notification and the end state name the same hosts."""
    ended_on = {name: host["host"] for host in state.hosts for name in host["instances"]}
    for request, event in _placements(history):
        if request.outcome == REFUSED or request.answers[:1] not in ([], [event["destinations"]]):
            yield f"the reply to {request.id} differs from its notification"
        for name, host in _hosts(event).items():
            if ended_on.get(name, host) != host:
                yield f"{name} was placed on {host} and is on {ended_on[name]}"


def overfilled(history, state):
    for request, held in _moments(history):
        for host, count in collections.Counter(host for host, _ in held).items():
            if count > SLOTS:
                yield f"{host} held {count} instances after {request.id}"
    sizes = {server["id"]: SERVER_MB for server in state.servers}
    sizes |= {uuid: each.memory_mb for uuid, each in history.running().items()}
    for host in state.hosts:
        used = sum(sizes.get(name, INSTANCE_MB) for name in host["instances"])
        if not used == host["memory_mb_used"] <= host["memory_mb"]:
            yield f"{host['host']} holds {used} MB, and counts {host['memory_mb_used']}"


def broken_group(history, state):
    for request, held in _moments(history):
        if request.group:
            hosts = [host for host, group in held if group == request.group]
            if len(set(hosts)) != (1 if GROUPS[request.group] == "affinity" else len(hosts)):
                yield f"{request.group} was on {hosts} after {request.id}"


def false_failover(history, state):
    """Only an agent that was truly silent for the down time is called dead or loses a router."""
    for event in history.events("agent.down", "router.unbound"):
        if event.get("reason") != "deleted" and not any(
            each.host == event["host"]
            and each.start + DOWN_SECONDS - _BEAT_SLACK <= event["at"] <= each.end + _RETURN_SLACK
            for each in history.silences
        ):
            yield f"{event['type']} on {event['host']} at {event['at']:.1f}, while it reported"


def late_failover(history, state):
    """A dead agent's routers move within its down time and 15 s, less what the faults excuse."""
    for each in timeliness.failovers(history):
        if each.counted > _FAILOVER_SECONDS:
            yield f"{each.host}, silent from {each.silent_from:.1f}, took {each.counted:.1f} s"


def stray_binding(history, state):
    """Replaying the notifications gives the bindings at the end, and each router has one."""
    bound = set()
    for event in history.events("router."):
        binding = event["router_id"], event["host"]
        if (binding in bound) == (event["type"] == "router.bound"):
            yield f"{event['type']} of {binding} changes nothing"
        (bound.add if event["type"] == "router.bound" else bound.discard)(binding)
    for binding in bound ^ {(each["id"], host) for each in state.routers for host in each["hosts"]}:
        yield f"the notifications and the end state differ on {binding}"
    for router in state.routers:
        if len(router["hosts"]) not in ((2, 3) if router["ha"] else (1,)):
            yield f"{router['id']} is on {router['hosts']}"


def unfinished_server(history, state):
    created = {event["name"] for event in history.events("server.create.end")}
    ports = collections.Counter(port["device_id"] for port in state.ports)
    for server in state.servers:
        facts = server["status"], ports[server["id"]], server["name"] in created
        if facts != ("ACTIVE", 1, True):
            yield f"{server['name']} has the status, ports and announcement {facts}"
    deleted = {event["name"] for event in history.events("server.delete.end")}
    for name in created - deleted - {server["name"] for server in state.servers}:
        yield f"{name} went unannounced"


RULES = (
    *(lost, doubled, invented, misplaced, overfilled, broken_group),
    *(false_failover, late_failover, stray_binding, unfinished_server),
    *move_rules.RULES,
)


def _present(state):
    instances = {name for host in state.hosts for name in host["instances"]}
    return instances | {each["id"] for each in state.routers} | {s["name"] for s in state.servers}


def _decisions(history):
    """The events of each placement that the load asked for itself, and not through a server."""
    decisions, asked = collections.defaultdict(list), history.by_subject("select_destinations")
    for event in history.events("scheduler."):
        if request := asked.get(event["instance_uuids"][0]):
            decisions[request.id].append(event)
    return decisions


def _took_effect(request, decisions):
    if request.method != "select_destinations":
        return request.is_promised
    is_announced = any(event["type"] == _PLACED for event in decisions[request.id])
    return is_announced or request.outcome == ACKNOWLEDGED


def _placements(history):
    asked = history.by_subject("select_destinations")
    for event in history.events(_PLACED):
        if request := asked.get(event["instance_uuids"][0]):
            yield request, event


def _hosts(event):
    hosts = (place["host"] for place in event["destinations"])
    return dict(zip(event["instance_uuids"], hosts, strict=True))


def _moments(history):
    """After each placement, the host and group of each instance whose release was yet unsent."""
    sent = {name: r.sent_at for name, r in history.by_subject("release_instances").items()}
    held = {}
    for request, event in _placements(history):
        held = {name: held[name] for name in held if sent.get(name, math.inf) > event["at"]}
        held |= {name: (host, request.group) for name, host in _hosts(event).items()}
        yield request, list(held.values())
