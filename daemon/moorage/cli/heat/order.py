"""Works out which servers wait for which. Nothing else takes time to make."""

import graphlib
from collections.abc import Iterable

from moorage.cli.heat.reading import Reading
from moorage.cli.heat.resources.base import Resource
from moorage.cli.heat.resources.server import Server
from moorage.cli.heat.resources.skipped import Absent, Skipped
from moorage_rpc.exceptions import InvalidRequest

# A resource that holds others begins before them and ends after them, so each has two events.
_Event = tuple[Resource, str]


def order_servers(reading: Reading) -> None:
    """Sorts the stack's servers, and notes those that each needs, directly or through others."""
    graph, stack = _graph(reading.resources.values()), reading.stack
    try:
        events = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        circle = ", ".join(dict.fromkeys(resource.name for resource, _ in error.args[1]))
        raise InvalidRequest(
            f"{stack.file}: resources need each other in a circle: {circle}"
        ) from None
    awaited: dict[_Event, set[Resource]] = {}
    for event in events:
        resource, moment = event
        takes_time = isinstance(resource, Server) or (
            isinstance(resource, Skipped) and resource.awaits_guest
        )
        if moment == "end" and takes_time:
            awaited[event] = {resource}
            continue
        parts = [awaited[each] for each in graph[event]]
        reading.budget.spend(sum(map(len, parts)))
        awaited[event] = set[Resource]().union(*parts)
        if isinstance(resource, Server):
            stack.depends_on[resource.name] = sorted(_servers_among(awaited[event], resource))


def _graph(resources: Iterable[Resource]) -> dict[_Event, list[_Event]]:
    graph: dict[_Event, list[_Event]] = {}
    for each in resources:
        needed = () if isinstance(each, Absent) else {*each.uses, *each.scope.dependencies(each)}
        graph[each, "start"] = [(other, "end") for other in sorted(needed, key=lambda r: r.name)]
        graph[each, "end"] = [(each, "start")]
        if each.parent:
            graph[each, "start"].append((each.parent, "start"))
            graph[each.parent, "end"].append((each, "end"))
    return graph


def _servers_among(awaited: set[Resource], server: Server) -> Iterable[str]:
    for each in sorted(awaited, key=lambda resource: resource.name):
        if isinstance(each, Skipped):
            server.refuse(f"it must wait for {each.description}")
    return (each.name for each in awaited if isinstance(each, Server))
