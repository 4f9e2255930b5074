"""Moves each of Heat's ways to attach a floating IP into the `floating_ip` of an item."""

from typing import Any

from moorage.records import Json
from moorage.servers.heat.placeholders import Placeholder
from moorage.servers.heat.stack import Properties, Stack
from moorage_rpc.exceptions import InvalidRequest

_ADVICE = "floating_ip in the server's networks item could replace this FloatingIPAssociation"


def attach_by_port_id(stack: Stack, floating: Properties) -> None:
    _attach_to_port(stack, floating, floating.id)


def attach_by_neutron_association(stack: Stack, association: Properties) -> None:
    if "port_id" not in association.unread:
        raise InvalidRequest(f"{association.place}: the property port_id is required")
    association.warn(_ADVICE)
    _attach_to_port(stack, association, association.require("floatingip_id"))


def attach_by_nova_association(stack: Stack, association: Properties) -> None:
    association.warn(_ADVICE)
    floating, name = association.require("floating_ip"), association.require("server_id")
    server = stack.servers.get(stack.resource_with(name))
    if server is not None and server["networks"] == []:  # Nova would choose the network
        server["networks"].append({"allocate_network": "auto"})
    _attach(association, floating, _items(server)[:1] if server else [])


def _attach_to_port(stack: Stack, source: Properties, floating: Any) -> None:
    match source.unread.get("port_id"):
        case {"get_attr": [str(name), *_]} if name in stack.skipped:  # a load balancer, say
            items = []
        case {"get_attr": [str(name), "addresses", network, 0, "port"]} if name in stack.servers:
            source.unread["port_id"] = network
            items = _on_network(stack, _items(stack.servers[name]), source.get("port_id"))
        case _:
            if not (port := source.get("port_id")):
                return
            every = (item for server in stack.servers.values() for item in _items(server))
            items = [item for item in every if item.get("port") == port]
    _attach(source, floating, items)


def _on_network(stack: Stack, items: list[Json], network: Any) -> list[Json]:
    if len(items) == 1:
        return items
    names = [network, *(net["id"] for net in stack.networks.values() if net["name"] == network)]
    return [item for item in items if item.get("network") in names]


def _attach(source: Properties, floating: Any, items: list[Json]) -> None:
    if not items:
        source.warn("the floating IP stays unattached: no server of this template has its port")
    elif items[0].setdefault("floating_ip", floating) != floating:
        source.block("its port has another floating IP already")


def _items(server: Json) -> list[Json]:
    items = server["networks"]
    return [] if isinstance(items, Placeholder) else [i for i in items if isinstance(i, dict)]
