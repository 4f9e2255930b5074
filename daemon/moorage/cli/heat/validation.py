"""Checks a stack by the daemon's own rules before anything is sent."""

import ipaddress
from collections.abc import Iterator
from typing import Any

from moorage.cli.heat.placeholders import Placeholder, first_placeholder
from moorage.cli.heat.stack import Stack
from moorage.networks.lookup import matching
from moorage.networks.records import NetworkSpec, PortSpec
from moorage.networks.subnets import build_subnets
from moorage.placement.records import ServerGroup
from moorage.records import Json, parse
from moorage.servers.errors import at
from moorage.servers.spec import POLICIES, ServerSpec
from moorage.servers.stacks.records import FloatingIpSpec
from moorage_rpc.exceptions import InvalidRequest

_ANY_FLAVOR = {"vcpus": 1, "memory_mb": 1, "root_gb": 1}
# Something valid for each key whose rules a placeholder's text would break.
_STAND_INS = {"fixed_ip": "192.0.2.1", "allocate_network": "auto", "policy": "affinity"}
# These keys are left unchecked while any part of their value is unknown.
_UNCHECKED = (
    *("mac_address", "port_extra_properties", "extra", "fixed_ips", "rules", "public_key"),
    *("metadata", "scheduler_hints", "tags", "config_drive", "disk_config", *POLICIES),
    *("security_groups", "security_group_rules", "block_device_mapping_v2", "external"),
)


def check_each(stack: Stack) -> None:
    """Checks each request by itself."""
    for name, network in stack.networks.items():
        subnets = [
            {"cidr": each["cidr"]} if first_placeholder(each) else each
            for each in network["subnets"]
            if not isinstance(each["cidr"], Placeholder)
        ]
        with at(stack.places[name]):
            spec = parse(_known(network | {"subnets": subnets}), NetworkSpec)
            build_subnets(network["id"], spec.subnets)
    servers = {name: _checkable(each) for name, each in stack.servers.items()}
    for requests, schema in (
        (stack.ports, PortSpec),
        (stack.floating_ips, FloatingIpSpec),
        (stack.server_groups, ServerGroup),
        (servers, ServerSpec),
    ):
        for name, request in requests.items():
            parse(_known(request), schema, stack.places[name])


def _checkable(server: Json) -> Json:
    items = server["networks"]
    if isinstance(items, list):  # an item that is wholly unknown keeps its position
        items = [{"network": each} if isinstance(each, Placeholder) else each for each in items]
    items = [] if isinstance(items, Placeholder) else items
    return server | {"networks": items, "flavor": _ANY_FLAVOR}


def _known(value: Any) -> Any:
    """Replaces each placeholder with something that passes any check."""
    if isinstance(value, list):
        return [_known(each) for each in value]
    if not isinstance(value, dict):
        return str(value) if isinstance(value, str) else value
    return {
        key: _STAND_INS.get(key, str(each)) if isinstance(each, Placeholder) else _known(each)
        for key, each in value.items()
        if key not in _UNCHECKED or first_placeholder(each) is None
    }


def check_disk_sizes(stack: Stack, name: str) -> None:
    """Checks a server's block devices against its flavor, which must be given by its sizes."""
    server = stack.servers[name]
    with at(stack.places[name]):
        parse(
            _known(_checkable(server) | {"flavor": server["flavor"]}), ServerSpec
        ).check_disk_sizes()


def check_together(stack: Stack) -> None:
    """Checks that the template's resources agree, and share no name, port or address."""
    users: dict[tuple[Any, ...], str] = {}
    claims: list[tuple[str, tuple[Any, ...]]]
    claims = [(stack.places[name], ("name", each["name"])) for name, each in stack.servers.items()]
    near: dict[Any, list[Json]] = {}  # the networks, by their own and their subnets' ids and names
    for each in stack.networks.values():
        for key in {record[key] for record in (each, *each["subnets"]) for key in ("id", "name")}:
            near.setdefault(key, []).append(each)
    for place, request in _requests(stack):
        named = (each for key in ("network", "subnet") for each in near.get(request.get(key), ()))
        with at(place):
            network = _locate(request, list({each["id"]: each for each in named}.values()))
        scope = network["id"] if network else request.get("network") or request.get("subnet")
        claims += [(place, (key, request.get(key))) for key in ("port", "floating_ip")]
        claims.append((place, ("fixed_ip", request.get("fixed_ip"), scope)))
    for place, claim in claims:
        key, value, *_ = claim
        if value and not isinstance(value, Placeholder) and users.setdefault(claim, place) != place:
            other = users[claim].rpartition(": ")[2]
            raise InvalidRequest(f"{place}: the {other} has the same {key}")


def check_for_openstack(stack: Stack) -> None:
    """Refuses resources that would exist only in moorage, where Nova cannot use them."""
    groups = sorted(stack.security_groups)
    for name in (*stack.networks, *stack.ports, *stack.floating_ips, *groups):
        raise InvalidRequest(
            f"{stack.places[name]}: the back end openstack makes only servers and their own ports; "
            "make this in Neutron, and give the server its name"
        )
    for name in stack.server_groups:
        raise InvalidRequest(
            f"{stack.places[name]}: the back end openstack makes no server group; make it in Nova, "
            "and give its id in the server's scheduler_hints"
        )


def _requests(stack: Stack) -> Iterator[tuple[str, Json]]:
    """Yields each port and `networks` item, with its place in the template."""
    yield from ((stack.places[name], port) for name, port in stack.ports.items())
    for name, server in stack.servers.items():
        for index, item in enumerate(server["networks"]):
            if isinstance(item, dict):
                yield f"{stack.places[name]}, networks[{index}]", item


def _locate(request: Json, networks: list[Json]) -> Json | None:
    """Returns the request's network if exactly one matches, and checks subnet and address."""
    subnet, address = request.get("subnet"), request.get("fixed_ip")
    owners = [each for each in networks if matching(subnet, each["subnets"])]
    named = matching(request["network"], networks) if request.get("network") else owners
    if len(named) != 1:
        return None
    [network] = named
    if owners and network not in owners:
        raise InvalidRequest(f"its subnet is not in the network {network['name']}")
    cidrs = [each["cidr"] for each in matching(subnet, network["subnets"]) or network["subnets"]]
    if address and cidrs and not first_placeholder([address, *cidrs]):
        ranges = (ipaddress.ip_network(cidr, strict=False) for cidr in cidrs)
        if not any(ipaddress.ip_address(address) in each for each in ranges):
            raise InvalidRequest(f"fixed_ip {address} is outside {', '.join(cidrs)}")
    return network
