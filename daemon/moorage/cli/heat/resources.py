"""Turns each type of resource into the fields of a request."""

from typing import Any

from moorage.cli.heat.placeholders import Placeholder
from moorage.cli.heat.stack import Properties, Stack, present
from moorage.records import Json, parse
from moorage.servers.spec import POLICIES
from moorage_rpc.exceptions import InvalidRequest

_PASSED_ON = ("user_data", "key_name", "metadata", "tags", "description", "config_drive", *POLICIES)


def add_network(stack: Stack, net: Properties) -> None:
    specs = _known(net.get("value_specs"), Json, f"{net.place}, property value_specs") or {}
    for key in sorted(specs.keys() - {"router:external"}):
        net.block(f"{key} in value_specs is not supported")
    stack.networks[net.name] = {
        "id": net.id,
        "name": _name(stack, net),
        "external": specs.get("router:external", False),
        "subnets": [],
    }


def add_subnet(stack: Stack, subnet: Properties) -> None:
    owner = subnet.require("network", "network_id")
    has_gateway_key = "gateway_ip" in subnet.unread
    fields = {"id": subnet.id, "name": _name(stack, subnet), "cidr": subnet.get("cidr")}
    optional = "ip_version", "allocation_pools", "dns_nameservers", "enable_dhcp"
    fields |= present({key: subnet.get(key) for key in optional})
    if has_gateway_key:  # given but empty means no gateway
        fields["gateway_ip"] = subnet.get("gateway_ip")
    if not fields["cidr"]:
        subnet.block("it has no cidr, and there are no subnet pools")
        fields["cidr"] = Placeholder("<cidr>")
    owners = [each for each in stack.networks.values() if owner in (each["id"], each["name"])]
    if len(owners) == 1:
        owners[0]["subnets"].append(fields)
    elif not isinstance(owner, Placeholder):
        subnet.block(f"{owner} is not one network of this template, so it cannot be given a subnet")


def add_port(stack: Stack, port: Properties) -> None:
    place = f"{port.place}, property fixed_ips"
    entries = _known(port.get("fixed_ips"), list, place) or ()
    addresses = [_known(each, Json, place) for each in entries]
    if len(addresses) > 1:
        port.block(f"fixed_ips has {len(addresses)} entries, and a port has one address")
    address: Json = next(filter(None, addresses), {})
    if unknown := address.keys() - {"subnet", "subnet_id", "ip_address"}:
        raise InvalidRequest(f"{place}: unknown key {min(unknown)}")
    stack.ports[port.name] = present(
        {
            "id": port.id,
            "name": _name(stack, port),
            "network": port.require("network", "network_id"),
            "subnet": address.get("subnet") or address.get("subnet_id"),
            "fixed_ip": address.get("ip_address"),
            "mac_address": port.get("mac_address"),
            "security_groups": port.get("security_groups"),
        }
    )


def add_neutron_floating_ip(stack: Stack, floating: Properties) -> None:
    network = floating.require("floating_network", "floating_network_id")
    if floating.get("floating_ip_address"):
        floating.block("floating_ip_address cannot be chosen")
    stack.floating_ips[floating.name] = {"id": floating.id, "network": network}


def add_nova_floating_ip(stack: Stack, floating: Properties) -> None:
    stack.floating_ips[floating.name] = {"id": floating.id, "network": floating.get("pool")}


def add_server(stack: Stack, server: Properties) -> None:
    items = server.get("networks") or []
    fields = {
        "name": _name(stack, server),
        "flavor": server.get("flavor"),
        "image": server.get("image"),
        "networks": [_item(each) for each in items] if isinstance(items, list) else items,
        **{k: server.get(k) for k in ("security_groups", "availability_zone", "scheduler_hints")},
        **{key: server.get_or_block(key) for key in _PASSED_ON},
    }
    if fields["flavor"] is None:
        server.block("it has no flavor")
    stack.servers[server.name] = present(fields)


def _item(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    item = present(item)
    if "uuid" in item and "network" not in item:
        item["network"] = item.pop("uuid")
    return item


def _name(stack: Stack, resource: Properties) -> Any:
    name = resource.get("name")
    return str(name) if type(name) is int else name or f"{stack.name}-{resource.name}"


def _known(value: Any, kind: Any, place: str) -> Any:
    return None if value is None or isinstance(value, Placeholder) else parse(value, kind, place)
