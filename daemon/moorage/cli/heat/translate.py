"""Translates a template and its parameters into a validated `Stack`."""

from collections.abc import Iterable, Mapping

from moorage.cli.heat import validation
from moorage.cli.heat.budget import PastLimit
from moorage.cli.heat.order import order_servers
from moorage.cli.heat.placeholders import Placeholder, subjects_in
from moorage.cli.heat.reading import Facts, Reading
from moorage.cli.heat.resources.base import Resource
from moorage.cli.heat.scope import Scope
from moorage.cli.heat.sources import Sources
from moorage.cli.heat.stack import Stack
from moorage.masking import masked, masking
from moorage.records import Json
from moorage.scalars import conform
from moorage_rpc.exceptions import InvalidRequest


def translate(sources: Sources, name: str, parameters: Json, facts: Facts | None = None) -> Stack:
    """Builds the stack of this name, or raises if the template is invalid or unsupported.

    Without `facts` the result is only fit for display: it has resources' names in place of ids.
    """
    stack = Stack(sources.root.file, name)
    reading = Reading(sources, stack, facts or Facts(), is_offline=facts is None)
    limit: PastLimit | None = None
    with masking(stack.secrets.texts):
        try:
            _read(reading, Scope(reading, sources.root, parameters))
        except RecursionError:
            limit = PastLimit(f"{stack.file}: it is past the limit of nested references")
        except PastLimit as error:
            limit = error if stack.file in str(error) else PastLimit(f"{stack.file}: {error}")
    if limit:  # its message has no secret, and searching it for huge ones would be slow
        raise limit
    stack.refuse_obstacles()
    stack.warnings = stack.abridged(stack.warnings)
    return stack


def _read(reading: Reading, root: Scope) -> None:
    stack = reading.stack
    _read_needed(root.resources())
    resources = list(reading.resources.values())
    validation.check_each(stack)  # connecting relies on the shape of the requests
    for resource in resources:
        if not (resource.is_needed and resource.is_skipped):
            with resource.as_reader():
                resource.connect()
    for resource in resources:
        resource.finish()
    _make_names_unique(reading)
    order_servers(reading)
    stack.outputs = {name: _output(stack, root, name) for name in root.template.outputs}
    for resource in resources:
        if resource.is_skipped:
            stack.skipped.append(resource.name)
            continue
        resource.refuse_unread()
        if resource.is_retained:
            stack.retained.append(resource.name)
    validation.check_each(stack)
    validation.check_together(stack)


def _read_needed(resources: Iterable[Resource]) -> None:
    for resource in resources:
        if resource.is_needed:
            _read_needed(resource.prepared().children())


def _make_names_unique(reading: Reading) -> None:
    """Lets servers share a name in the cloud, as in Heat. moorage knows each by another."""
    servers, held = reading.stack.servers, reading.facts.server_names
    holders = {name: resource for resource, name in held.items()}
    taken = set()
    for resource, server in sorted(servers.items()):
        name, reader = server["name"], reading.resources[resource]
        holder = holders.get(name, resource)
        # A resource that was renamed keeps its server. A group's new member gets a new one.
        is_held = holder != resource and (holder in servers or reader.parent is not None)
        has_other = held.get(resource) == reader.default_name != name
        if isinstance(name, Placeholder) or not (name in taken or is_held or has_other):
            taken.add(name)
        else:
            server |= {"name": reader.default_name, "display_name": name}


def _output(stack: Stack, root: Scope, name: str) -> object:
    """Evaluates an output. As in Heat, one that fails is null, and the stack is still made."""
    try:
        value = root.output(name)
    except PastLimit:
        raise
    except InvalidRequest as error:
        stack.warnings.append(str(error))
        return None
    if missing := subjects_in(value, "unavailable"):
        stack.warnings.append(f"{stack.file}: output {name} is null, since it needs {min(missing)}")
        return None
    return conform(value)


def size_servers(stack: Stack, flavors: Mapping[str, Json]) -> None:
    """Replaces each server's flavor name with that flavor's sizes."""
    for name, server in stack.servers.items():
        if not isinstance(flavor := server["flavor"], Placeholder):
            if str(flavor) not in flavors:
                message = (
                    f"{stack.places[name]}, property flavor: --flavors gives no flavor {flavor}"
                )
                raise InvalidRequest(masked(message, stack.secrets.texts))
            server["flavor"] = flavors[str(flavor)]
            if "block_device_mapping_v2" in server:
                validation.check_disk_sizes(stack, name)
