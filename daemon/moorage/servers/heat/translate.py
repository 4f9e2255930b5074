"""From a template and its parameters to a validated `Stack`."""

import uuid
from collections.abc import Callable, Mapping, Sequence

from moorage.records import Json, joined
from moorage.servers.heat import floating, resources, validation
from moorage.servers.heat.parameters import parameter_values
from moorage.servers.heat.placeholders import Placeholder
from moorage.servers.heat.resolver import Resolver
from moorage.servers.heat.stack import Properties, Stack, at
from moorage.servers.heat.template import Environment, Template
from moorage_rpc.exceptions import InvalidRequest

Steps = dict[str, Callable[[Stack, Properties], None]]

# Both are in the order in which their types are read.
_ADD: Steps = {
    "OS::Neutron::Net": resources.add_network,
    "OS::Neutron::Subnet": resources.add_subnet,
    "OS::Neutron::Port": resources.add_port,
    "OS::Neutron::FloatingIP": resources.add_neutron_floating_ip,
    "OS::Nova::FloatingIP": resources.add_nova_floating_ip,
    "OS::Nova::Server": resources.add_server,
}
_ATTACH: Steps = {
    "OS::Neutron::FloatingIP": floating.attach_by_port_id,
    "OS::Neutron::FloatingIPAssociation": floating.attach_by_neutron_association,
    "OS::Nova::FloatingIPAssociation": floating.attach_by_nova_association,
}


def stable_id(*names: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, joined("moorage:stack", *names)))


def translate(
    template: Template,
    stack_name: str,
    environments: Sequence[Environment],
    parameters: Json,
    read_file: Callable[[str], str],
    identify: Callable[[str], str],
) -> Stack:
    """`identify` turns a resource's name into its id."""
    types = _types(template, environments)
    stack = Stack(template.file, stack_name, _ids(types, stack_name, identify))
    values = parameter_values(template, environments, parameters)
    values |= {"OS::stack_name": stack_name, "OS::stack_id": stable_id(stack_name)}
    found = _wanted(stack, template, types, Resolver(template, values, stack.ids, read_file))
    _run(_ADD, stack, found, types)
    _check_each(stack)  # attaching relies on the shape of the items
    _run(_ATTACH, stack, found, types)
    _check_each(stack)
    validation.check_together(stack)
    for each in found:
        if each.unread:
            each.warn(f"ignored: {', '.join(each.unread)}")
    return stack


def size_servers(stack: Stack, flavors: Mapping[str, Json]) -> None:
    """Puts sizes in the place of the flavors' names."""
    for name, server in stack.servers.items():
        if "flavor" in server and not isinstance(flavor := server["flavor"], Placeholder):
            if str(flavor) not in flavors:
                raise InvalidRequest(
                    f"{stack.place(name)}, property flavor: --flavors gives no flavor {flavor}"
                )
            server["flavor"] = flavors[str(flavor)]


def _types(template: Template, environments: Sequence[Environment]) -> dict[str, str]:
    registry = {k: v for each in environments for k, v in (each.resource_registry or {}).items()}
    return {
        name: str(registry.get(each.type, each.type))
        for name, each in template.resources.items()
        if each.external_id is None
    }


def _ids(types: dict[str, str], stack_name: str, identify: Callable[[str], str]) -> dict[str, str]:
    ids = {name: identify(name) for name, kind in types.items() if kind in _ADD}
    for name, kind in types.items():
        if kind.endswith("::SecurityGroup"):  # moorage keeps a group as a label on ports
            ids[name] = f"{stack_name}-{name}"
    return ids


def _wanted(
    stack: Stack, template: Template, types: dict[str, str], resolver: Resolver
) -> list[Properties]:
    found = []
    for name, resource in template.resources.items():
        is_wanted = types.get(name) in _ADD | _ATTACH
        if is_wanted:
            with at(f"{stack.place(name)}, condition"):
                is_wanted, needs = resolver.evaluate({"if": [resource.condition, True, False]})
            stack.unset |= needs.parameters
        if is_wanted:
            raw = resource.properties or {}
            found.append(Properties(stack, name, stack.ids.get(name, ""), raw, resolver))
        else:
            stack.skipped.append(name)
    return found


def _run(steps: Steps, stack: Stack, found: list[Properties], types: dict[str, str]) -> None:
    for kind, step in steps.items():
        for each in found:
            if types[each.name] == kind:
                step(stack, each)


def _check_each(stack: Stack) -> None:
    for requests, check in (
        (stack.networks, validation.check_network),
        (stack.ports, validation.check_port),
        (stack.floating_ips, validation.check_floating_ip),
        (stack.servers, validation.check_server),
    ):
        for name, request in requests.items():
            with at(stack.place(name)):
                check(request)
