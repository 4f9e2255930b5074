"""The checker's rules for instances and their moves. Each yields its breaches."""

import collections

from tests.chaos import hypervisors
from tests.chaos.history import ACKNOWLEDGED
from tests.chaos.moves import APART, ENDINGS, HOST_MB


def unpaired_move(history, state):
    """Each answered move starts once and ends once, before the next move of its instance."""
    answered = {
        request.answers[0]["move_id"]
        for request in history.asked("move_instance")
        if request.outcome == ACKNOWLEDGED
    }
    stages, newest = collections.defaultdict(list), {}
    for event in history.events("instance.move."):
        move_id, uuid = event["move_id"], event["instance_uuid"]
        stages[move_id].append(stage := event["type"].rpartition(".")[2])
        if stage == "start":
            answered |= {move_id} if uuid in hypervisors.INSTANCES else set()  # a plan's
            newest[uuid] = move_id
        elif newest.get(uuid, move_id) != move_id:
            yield f"{move_id} ended after the next move of {uuid} began"
    for move_id in answered | stages.keys():
        if stages[move_id] not in (["start", "end"], ["start", "error"]):
            yield f"{move_id} has the events {stages[move_id]}"
        elif move_id not in answered:
            yield f"{move_id} was given to no caller"


def untrue_move(history, state):
    """A move is confirmed if the instance truly went to its target, and otherwise reverted."""
    made = history.moves_made()
    for event in history.events(*ENDINGS):
        went_to = made[event["move_id"]].host if event["move_id"] in made else None
        if went_to != (event["to"] if event["type"].endswith(".end") else None):
            yield f"{event['type']} of {event['move_id']}, whose instance went to {went_to}"


def stray_instance(history, state):
    """No instance goes missing. Each that moves is recorded as it truly runs."""
    for event in history.events("instance.missing"):
        yield f"{event['instance_uuid']} went missing: {event['reason']}"
    records = {each["uuid"]: each for each in state.instances}
    for uuid, true in history.running().items():
        recorded = [records.get(uuid, {}).get(name) for name in ("state", "host", "memory_mb")]
        if recorded != ["running", true.host, true.memory_mb]:
            yield f"{uuid} has {true.memory_mb} MB on {true.host}, and is recorded as {recorded}"


def held_host(history, state):
    """At the end, each instance holds its own host and no other."""
    held = {(uuid, host["host"]) for host in state.hosts for uuid in host["instances"]}
    for uuid, host in held ^ {(each["uuid"], each["host"]) for each in state.instances}:
        yield f"the lists of hosts and of instances differ on whether {uuid} holds {host}"


def unsafe_move(history, state):
    """No move truly overfills a host, or brings an anti-affinity group together."""
    running = {}
    for arrival in history.arrivals:
        running[arrival.uuid] = arrival
        here = [each for each in running.values() if each.host == arrival.host]
        if (used := sum(each.memory_mb for each in here)) > HOST_MB:
            yield f"{arrival.host} ran {used} MB after {arrival.move_id}"
        if sum(each.uuid in APART for each in here) > 1:
            yield f"{arrival.host} ran two of {APART} after {arrival.move_id}"


def harmful_evacuation(history, state):
    """No instance is rebuilt without a fence or runs twice, and no live host is fenced."""
    yield from history.harms


RULES = unpaired_move, untrue_move, stray_instance, held_host, unsafe_move, harmful_evacuation
