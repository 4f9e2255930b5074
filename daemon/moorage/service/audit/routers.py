"""Invariants of routers' bindings and ports."""

from collections import Counter
from collections.abc import Iterator

from moorage.agents.records import L3
from moorage.components import Components
from moorage.openstack.l3_agents.ports import GATEWAY, INTERFACE, needs
from moorage.routers.ha_ports import DEVICE_OWNER


def bindings(components: Components) -> Iterator[str]:
    routers, records = components.routers.records, components.routers.bindings.records.all()
    hosts = {agent.host for agent in components.agents.records.all() if agent.agent_type == L3}
    for binding in records:
        if binding.host not in hosts or not routers.get(binding.router_id):
            yield f"{binding.router_id} is bound to {binding.host}, and one of them does not exist"
    for router_id, count in Counter(binding.router_id for binding in records).items():
        if count > 1 and (router := routers.get(router_id)) and not router.ha:
            yield f"{router_id} is not HA, and has {count} agents"
    for departure in components.routers.bindings.departures.all():
        if departure.host not in hosts or not routers.get(departure.router_id):
            yield f"{departure.router_id} is to return to {departure.host}, and one does not exist"


def ha_ports(components: Components) -> Iterator[str]:
    """Checks that replicas and HA ports pair up, unless Neutron owns the ports."""
    if any(agent.is_mirrored for agent in components.agents.records.all()):
        return
    ports = {p.id for p in components.ports.records.all() if p.device_owner == DEVICE_OWNER}
    for binding in components.routers.bindings.records.all():
        router = components.routers.records.get(binding.router_id)
        if router and router.ha != (binding.ha_port_id in ports):
            yield f"{router.id} on {binding.host} {'lacks its' if router.ha else 'has an'} HA port"
        ports.discard(binding.ha_port_id or "")
    for port_id in ports:
        yield f"the HA port {port_id} belongs to no binding"


def router_ports(components: Components) -> Iterator[str]:
    """Checks that each interface and gateway port is one that its router asks for."""
    networks = components.networks.records.by_id
    subnets = {subnet.id: subnet for network in networks.values() for subnet in network.subnets}
    for port in components.ports.records.all():
        if (kind := port.device_owner) in (INTERFACE, GATEWAY):
            network, subnet = networks.get(port.network_id), subnets.get(port.subnet_id)
            place = network if kind == GATEWAY else subnet
            asked = needs(components.routers.records.get(port.device_id))
            if not place or not {(kind, place.id), (kind, place.name)}.intersection(asked):
                yield f"{port.device_id} does not ask for its port at {port.ip_address}"


def vr_ids(components: Components) -> Iterator[str]:
    routers = components.routers.records.all()
    taken = Counter((each.project_id, each.ha_vr_id) for each in routers if each.ha_vr_id)
    for (project, vr_id), count in taken.items():
        if count > 1:
            yield f"{count} routers of the project '{project}' have the VRRP id {vr_id}"
