"""Reads `depends_on`. Only servers take time to make, so only they wait for each other."""

import graphlib

from moorage.cli.heat.stack import Stack
from moorage.cli.heat.template import Template
from moorage.records import parse
from moorage_rpc.exceptions import InvalidRequest


def server_dependencies(stack: Stack, template: Template) -> dict[str, list[str]]:
    """Maps each server to those it depends on, directly or through other resources."""
    graph: dict[str, list[str]] = {}
    for name, resource in template.resources.items():
        place, given = f"{stack.place(name)}, depends_on", resource.depends_on or []
        graph[name] = parse([given] if isinstance(given, str) else given, list[str], place)
        if unknown := set(graph[name]) - template.resources.keys():
            raise InvalidRequest(f"{place}: there is no resource {min(unknown)}")
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        circle = ", ".join(error.args[1])
        raise InvalidRequest(f"{stack.file}: depends_on goes in a circle: {circle}") from None
    awaited: dict[str, set[str]] = {}
    for name in order:
        parts = ({each} if each in stack.servers else awaited[each] for each in graph[name])
        awaited[name] = set().union(*parts)
    return {name: sorted(awaited[name]) for name in stack.servers if awaited[name]}
