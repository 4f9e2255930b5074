"""Checks every invariant from the records alone, trusting nothing that the rooms have derived."""

from moorage.records import Json
from moorage.service.audit import networks, placement, routers
from moorage.service.cloud import Cloud


def breaches(cloud: Cloud) -> list[Json]:
    """The store must be held."""
    rules = {
        "use": placement.use,
        "capacity": placement.capacity,
        "groups": placement.groups,
        "bindings": routers.bindings,
        "HA ports": routers.ha_ports,
        "router ports": routers.router_ports,
        "VRRP ids": routers.vr_ids,
        "addresses": networks.addresses,
        "servers": networks.servers,
    }
    return [{"rule": name, "breach": text} for name, rule in rules.items() for text in rule(cloud)]
