"""Translates a template and its parameters into a validated `Stack`."""

import uuid
from collections.abc import Callable, Mapping, Sequence

from moorage.cli.heat import floating, omissions, resources, validation
from moorage.cli.heat.budget import Budget, PastLimit
from moorage.cli.heat.order import server_dependencies
from moorage.cli.heat.parameters import hidden_names, immutable_digests, parameter_values
from moorage.cli.heat.placeholders import Placeholder
from moorage.cli.heat.registry import resource_types
from moorage.cli.heat.resolver import Hidden, Resolver
from moorage.cli.heat.stack import SECURITY_GROUPS, Properties, Stack
from moorage.cli.heat.template import Environment, Template
from moorage.masking import masked, masking
from moorage.records import Json, joined
from moorage.servers.errors import at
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
    is_masked: bool = False,
) -> Stack:
    """Builds a stack, or raises for an invalid template. Unsupported parts become obstacles.

    `identify` turns a resource's name into its id. With `is_masked`, whatever comes from a hidden
    parameter is a placeholder, so the result is only fit for display.
    """
    types = resource_types(template, environments)
    hidden = Hidden(hidden_names(template, environments), is_masked)
    stack = Stack(template.file, stack_name, types, _ids(types, stack_name, identify), hidden.texts)
    budget = Budget()
    values = parameter_values(template, environments, parameters, budget)
    stack.immutable = immutable_digests(template, values)
    values |= {"OS::stack_name": stack_name, "OS::stack_id": stable_id(stack_name)}
    with masking(stack.secrets):
        try:
            _read(stack, template, Resolver(template, values, stack.ids, read_file, hidden, budget))
        except PastLimit:
            stack.secrets.clear()  # the message has no secret, and searching for huge ones is slow
            raise
    stack.obstacles = list(dict.fromkeys(masked(each, stack.secrets) for each in stack.obstacles))
    return stack


def _read(stack: Stack, template: Template, resolver: Resolver) -> None:
    found = _wanted(stack, template, resolver)
    _run(_ADD, stack, found)
    _check_each(stack)  # attaching relies on the shape of the items
    _run(_ATTACH, stack, found)
    _check_each(stack)
    validation.check_together(stack)
    stack.depends_on = server_dependencies(stack, template)
    for each in found:
        omissions.block_unread(each, stack.types[each.name], template.resources[each.name])
    omissions.block_security_rules(stack, template)


def size_servers(stack: Stack, flavors: Mapping[str, Json]) -> None:
    """Replaces each server's flavor name with that flavor's sizes."""
    for name, server in stack.servers.items():
        if "flavor" in server and not isinstance(flavor := server["flavor"], Placeholder):
            if str(flavor) not in flavors:
                raise InvalidRequest(
                    f"{stack.place(name)}, property flavor: --flavors gives no flavor {flavor}"
                )
            server["flavor"] = flavors[str(flavor)]


def _ids(types: dict[str, str], stack_name: str, identify: Callable[[str], str]) -> dict[str, str]:
    ids = {name: identify(name) for name, kind in types.items() if kind in _ADD}
    for name, kind in types.items():
        if kind in SECURITY_GROUPS:  # moorage keeps a group as a label on ports
            ids[name] = f"{stack_name}-{name}"
    return ids


def _wanted(stack: Stack, template: Template, resolver: Resolver) -> list[Properties]:
    """Returns the resources to build. The others are skipped, or become obstacles."""
    found = []
    for name, resource in template.resources.items():
        kind = stack.types.get(name)
        is_wanted = kind is not None and not omissions.is_skippable(kind)
        if is_wanted:
            with at(f"{stack.place(name)}, condition"):
                is_wanted, needs = resolver.evaluate({"if": [resource.condition, True, False]})
            stack.unset |= needs.parameters
        if is_wanted and kind in _ADD | _ATTACH:
            raw = resource.properties or {}
            found.append(Properties(stack, name, stack.ids.get(name, ""), raw, resolver))
            continue
        stack.skipped.append(name)
        if is_wanted:
            stack.obstacles.append(
                f"{stack.place(name)}: the type {kind} is not supported, and cannot be skipped "
                "because it may make or change a server"
            )
    return found


def _run(steps: Steps, stack: Stack, found: list[Properties]) -> None:
    for kind, step in steps.items():
        for each in found:
            if stack.types[each.name] == kind:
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
