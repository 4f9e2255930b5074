"""The notifications that moorage publishes."""

from typing import NamedTuple


class Event(NamedTuple):
    """The description of one type of notification."""

    meaning: str
    fields: tuple[str, ...]  # of the payload, beside `COMMON_FIELDS`


COMMON_FIELDS = ("event_id", "sequence", "request_id")

_AGENT = ("host", "agent_type", "agent_id")
_BINDING = ("router_id", "host", "reason")
_MOVE = ("instance_uuid", "move_id", "from", "to", "reason")
_SERVER = ("id", "name", "status", "host", "fault", "nics")

EVENTS = {
    "scheduler.select_destinations.end": Event(
        "Instances have their hosts.", ("instance_uuids", "destinations")
    ),
    "scheduler.select_destinations.error": Event(
        "A request was refused. `filter` removed the last host, or is null.",
        ("instance_uuids", "reason", "filter"),
    ),
    "instance.missing": Event(
        "An instance no longer holds its host.", ("instance_uuid", "host", "reason")
    ),
    "instance.released": Event("An instance has been released.", ("instance_uuid", "host")),
    "instance.move.start": Event("A move or resize holds its target.", _MOVE),
    "instance.move.end": Event("A move or resize was confirmed, and has freed its source.", _MOVE),
    "instance.move.error": Event("A move or resize was reverted, and has freed its target.", _MOVE),
    "plan.end": Event(
        "A plan is done, or was cancelled. `after` is the score that it reached.",
        ("plan_id", "goal", "hosts", "state", "before", "after", "bound", "counts", "left"),
    ),
    "evacuation.held": Event("Dead hosts keep their instances for now.", ("hosts", "reason")),
    "host.fenced": Event("A dead host has been switched off, and is disabled.", ("host",)),
    "host.disabled": Event("A host has been disabled.", ("host", "reason")),
    "host.enabled": Event("An operator has enabled a host.", ("host", "reason")),
    "router.bound": Event("An agent has a router.", _BINDING),
    "router.unbound": Event("An agent no longer has a router.", _BINDING),
    "agent.up": Event("An agent is new, or is back.", _AGENT),
    "agent.down": Event("An agent is dead.", _AGENT),
    "failover.held": Event("Dead agents keep their routers for now.", ("hosts", "reason")),
    "server.create.end": Event("A server has been built.", _SERVER),
    "server.update.end": Event("A server has been updated or replaced.", _SERVER),
    "server.delete.end": Event("A server is gone.", _SERVER),
    "server.error": Event("A build or update failed, and was rolled back.", _SERVER),
    "task.failed": Event(
        "One attempt at a task failed.",
        ("id", "queue", "type", "target", "age", "failures", "last_error", "retry_in"),
    ),
    "module.ready": Event("A module's run has succeeded.", ("name", "version", "status")),
    "rpc.error": Event("A message that nobody waits for can never succeed.", ("method", "reason")),
}
