"""Checks a stack by the daemon's own rules before anything is sent."""

import ipaddress
from collections.abc import Iterator
from typing import Any

from moorage.cli.heat.placeholders import Placeholder, first_placeholder, with_stand_ins
from moorage.cli.heat.stack import SECURITY_GROUPS, Stack
from moorage.networks.lookup import matching
from moorage.networks.records import NetworkSpec, PortSpec
from moorage.networks.subnets import build_subnets
from moorage.records import Json, parse
from moorage.servers.errors import at
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import InvalidRequest

_ANY_FLAVOR = {"vcpus": 1, "memory_mb": 1, "root_gb": 1}


def check_network(network: Json) -> None:
    subnets = [
        {"cidr": each["cidr"]} if first_placeholder(each) else each
        for each in network["subnets"]
        if not isinstance(each["cidr"], Placeholder)
    ]
    external = isinstance(network["external"], Placeholder) or network["external"]
    spec = parse(with_stand_ins(network | {"subnets": subnets, "external": external}), NetworkSpec)
    build_subnets(network["id"], spec.subnets)


def check_port(port: Json) -> None:
    parse(with_stand_ins(port), PortSpec)


def check_floating_ip(floating: Json) -> None:
    if floating["network"] is not None:
        parse(with_stand_ins(floating["network"]), str, "its network")


def check_server(server: Json) -> None:
    items = server["networks"]
    if isinstance(items, list):  # an item that is wholly unknown keeps its position
        items = [{"network": each} if isinstance(each, Placeholder) else each for each in items]
    parse(with_stand_ins(server | {"networks": items, "flavor": _ANY_FLAVOR}), ServerSpec)


def check_together(stack: Stack) -> None:
    """Checks that the template's resources agree, and share no name, port or address."""
    users: dict[tuple[Any, ...], str] = {}
    claims: list[tuple[str, tuple[Any, ...]]]
    claims = [(name, ("name", server["name"])) for name, server in stack.servers.items()]
    for place, request in _requests(stack):
        with at(stack.place(place)):
            network = _locate(request, list(stack.networks.values()))
        scope = network["id"] if network else request.get("network") or request.get("subnet")
        claims += [(place, (key, request.get(key))) for key in ("port", "floating_ip")]
        claims.append((place, ("fixed_ip", request.get("fixed_ip"), scope)))
    for place, claim in claims:
        key, value, *_ = claim
        if value and not isinstance(value, Placeholder) and users.setdefault(claim, place) != place:
            raise InvalidRequest(f"{stack.place(place)}: {users[claim]} has the same {key}")


def check_against(
    stack: Stack, networks: list[Json], ports: list[Json], floating: list[Json]
) -> None:
    """Checks that whatever the template names but does not make exists in the daemon."""
    networks = list({each["id"]: each for each in (*networks, *stack.networks.values())}.values())
    known = {
        "network": networks,
        "subnet": [subnet for network in networks for subnet in network["subnets"]],
        "port": [*ports, *stack.ports.values()],
        "floating_ip": [*floating, *stack.floating_ips.values()],
    }
    for place, request in _requests(stack):
        with at(stack.place(place)):
            for key, records in known.items():
                if (name := request.get(key)) and not matching(name, records):
                    raise InvalidRequest(f"there is no {key} {name}")
            if len(matching(request.get("network"), networks)) > 1:
                raise InvalidRequest(f"the network name {request['network']} is ambiguous")
            _locate(request, networks)
    external = [each for each in networks if parse(each["external"], bool)]
    for name, request in stack.floating_ips.items():
        pools = matching(request["network"], external) if request["network"] else external
        if len(pools) != 1:
            wanted = f" called {request['network']}" if request["network"] else ""
            raise InvalidRequest(
                f"{stack.place(name)}: it needs one external network{wanted}, "
                f"and there are {len(pools)}"
            )
        request["network"] = pools[0]["id"]


def check_for_openstack(stack: Stack) -> None:
    """Refuses resources that would exist only in moorage, where Nova cannot use them."""
    for name in (*stack.networks, *stack.ports, *stack.floating_ips):
        raise InvalidRequest(
            f"{stack.place(name)}: the back end openstack makes only servers and their own ports; "
            "make this in Neutron, and name it in the server's networks"
        )
    for name in sorted(stack.referenced):
        if stack.types[name] in SECURITY_GROUPS:
            raise InvalidRequest(
                f"{stack.place(name)}: the back end openstack makes no security group; make it "
                "in Neutron, and name it in the server's security_groups"
            )


def _requests(stack: Stack) -> Iterator[tuple[str, Json]]:
    """Yields each port and `networks` item, with its place in the template."""
    yield from stack.ports.items()
    for name, server in stack.servers.items():
        for index, item in enumerate(server["networks"]):
            if isinstance(item, dict):
                yield f"{name}, networks[{index}]", item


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
        ranges = (ipaddress.ip_network(cidr) for cidr in cidrs)
        if not any(ipaddress.ip_address(address) in each for each in ranges):
            raise InvalidRequest(f"fixed_ip {address} is outside {', '.join(cidrs)}")
    return network
