"""Turns each of Heat's ways to attach a floating IP into `floating_ip` in a `networks` item."""

from typing import Any

from moorage.cli.heat.placeholders import Placeholder, first_placeholder
from moorage.cli.heat.stack import Properties, Stack
from moorage.records import Json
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
    _attach(stack, association, floating, _items(server)[:1] if server else [], name)


def _attach_to_port(stack: Stack, source: Properties, floating: Any) -> None:
    port = None
    match source.unread.get("port_id"):
        case {"get_attr": [str(name), *_]} if name in stack.skipped:  # a load balancer, say
            del source.unread["port_id"]
            items = []
        case {"get_attr": [str(name), "addresses", network, 0, "port"]} if name in stack.servers:
            source.unread["port_id"] = network
            port = source.get("port_id")
            items = _on_network(stack, _items(stack.servers[name]), port)
        case _:
            if not (port := source.get("port_id")):
                return
            every = (item for server in stack.servers.values() for item in _items(server))
            items = [item for item in every if item.get("port") == port]
    _attach(stack, source, floating, items, port)


def _on_network(stack: Stack, items: list[Json], network: Any) -> list[Json]:
    if len(items) == 1:
        return items
    names = [network, *(net["id"] for net in stack.networks.values() if net["name"] == network)]
    return [item for item in items if item.get("network") in names]


def _attach(
    stack: Stack, source: Properties, floating: Any, items: list[Json], target: Any
) -> None:
    if items:
        given = items[0].setdefault("floating_ip", floating)
        if given != floating and not first_placeholder([given, floating]):
            source.block("its port has another floating IP already")
    # While a parameter has no value, the port may yet turn out to be a server's.
    elif not first_placeholder([target, *(each["networks"] for each in stack.servers.values())]):
        source.block("the floating IP cannot be attached: no server of this template has its port")


def _items(server: Json) -> list[Json]:
    items = server["networks"]
    return [] if isinstance(items, Placeholder) else [i for i in items if isinstance(i, dict)]
