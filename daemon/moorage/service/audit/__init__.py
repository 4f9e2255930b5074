"""Checks every invariant from the stored records, without trusting the state derived from them."""

from moorage.components import Components
from moorage.records import Json
from moorage.service.audit import networks, placement, routers, topology


def breaches(components: Components) -> list[Json]:
    """Returns every broken invariant. The caller must hold the store."""
    rules = {
        "instances": placement.instances,
        "use": placement.use,
        "capacity": placement.capacity,
        "topology": topology.topology,
        "zones": placement.zones,
        "groups": placement.groups,
        "bindings": routers.bindings,
        "HA ports": routers.ha_ports,
        "router ports": routers.router_ports,
        "VRRP ids": routers.vr_ids,
        "addresses": networks.addresses,
        "servers": networks.servers,
    }
    found = ((name, text) for name, rule in rules.items() for text in rule(components))
    return [{"rule": name, "breach": text} for name, text in found]
