"""Gives routers what Neutron's L3 agents need: ports, a VRRP id and floating IPs."""

import ipaddress
from collections.abc import Collection, Iterable
from typing import NamedTuple

from oslo_log import log

from moorage.db.transaction import Transaction
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import Location, Network, Port, is_ipv4
from moorage.routers.queries import Routers
from moorage.routers.records import AgentAllocations, FloatingIpMapping, Router
from moorage_rpc.exceptions import Conflict, InvalidRequest, IpAddressInUse, MoorageError

LOG = log.getLogger(__name__)

INTERFACE, GATEWAY = "network:router_interface", "network:router_gateway"

_VR_ID = "VRRP id"
_VR_IDS = range(1, 255)


class Need(NamedTuple):
    """A port or a VRRP id that a router's record asks for."""

    kind: str
    name: str  # of the interface's subnet, the gateway's network, or the VRRP id's project


def needs(router: Router | None) -> list[Need]:
    if router is None:
        return []
    found = [Need(INTERFACE, name) for name in router.subnet_ids]
    if router.external_network_id:
        found.append(Need(GATEWAY, router.external_network_id))
    return [*found, Need(_VR_ID, router.project_id)] if router.ha else found


class RouterPorts:
    """Keeps each router's ports in line with its record. Without `makes`, it only removes.

    A router names subnets and networks by id or name, and they need not exist yet.
    """

    def __init__(self, routers: Routers, networks: Networks, ports: Ports, makes: bool) -> None:
        self._records, self._bindings = routers.records, routers.bindings
        self._networks, self._ports, self._makes = networks, ports, makes
        self._of_router = ports.records.index(
            lambda port: port.device_id if port.device_owner in (INTERFACE, GATEWAY) else None
        )
        self._floating_ips_of = ports.floating_ips.index(lambda floating: floating.port_id)
        self._with_vr_id = self._records.index(
            lambda router: (router.project_id, router.ha_vr_id) if router.ha_vr_id else None
        )
        self._referring_to = self._records.multi_index(_references)
        networks.on_change(self._follow_network)

    def interfaces(self, router_id: str) -> list[Port]:
        return [port for port in self._all_of(router_id) if port.device_owner == INTERFACE]

    def gateway(self, router_id: str) -> Port | None:
        return next((p for p in self._of_router[router_id] if p.device_owner == GATEWAY), None)

    def follow_request(self, tx: Transaction, old: Router | None, new: Router | None) -> None:
        """Updates a changed router's ports, without telling agents. Raises for a new unmet need."""
        had = self._all_of(old.id) if old else []
        if new:
            self._reconcile(tx, new, required={*needs(new)}.difference(needs(old)))
        else:
            for port in had:
                tx.delete(self._ports.records, port.id)
        for port in had:
            if port.device_owner == INTERFACE and not self._ports.records.get(port.id):
                self.refresh(tx, self._routers_on_subnet_of(port))  # its address is free now

    def refresh(self, tx: Transaction, router_ids: Iterable[str]) -> None:
        """Gives routers whatever has become available, and tells the agents of changes."""
        for router in filter(None, map(self._records.get, router_ids)):
            before = router, self._all_of(router.id)
            self._reconcile(tx, router, required=())
            if before != (self._records.get(router.id), self._all_of(router.id)):
                self._tell(tx, router.id)

    def concerned_by(self, floating_id: str) -> set[str]:
        """Returns the routers that last served a floating IP, and those that now might."""
        floating = self._ports.floating_ips.get(floating_id)
        port = self._ports.records.get(floating.port_id or "") if floating else None
        on_subnet = self._routers_on_subnet_of(port) if port else ()
        return {*self._routers_naming([floating_id]), *on_subnet}

    def _reconcile(self, tx: Transaction, router: Router, required: Collection[Need]) -> None:
        wanted = needs(router)
        for port in self._all_of(router.id):
            if not any(self._satisfies(port, need) for need in wanted):
                tx.delete(self._ports.records, port.id)
        if not self._makes:
            return
        add = {INTERFACE: self._add_interface, GATEWAY: self._add_gateway, _VR_ID: self._add_vr_id}
        for need in wanted:
            try:
                if not any(self._satisfies(port, need) for port in self._of_router[router.id]):
                    add[need.kind](tx, router, need.name)
            except MoorageError as error:
                if need in required:
                    raise type(error)(f"Router {router.id}: {error}") from None
                LOG.warning("Router %s is incomplete: %s", router.id, error)
        if (mapped := self._mapped_floating_ips(router.id)) != router.allocations.floating_ips:
            router = self._records.by_id[router.id]  # it may have a VRRP id by now
            tx.update(self._records, router, allocations=AgentAllocations(router.ha_vr_id, mapped))

    def _satisfies(self, port: Port, need: Need) -> bool:
        if port.device_owner != need.kind:
            return False
        if need.kind == GATEWAY:
            network = self._networks.records.by_id[port.network_id]
            return network.external and need.name in (network.id, network.name)
        subnet = self._networks.subnet(port.subnet_id)
        return port.ip_address == subnet.gateway_ip and need.name in (subnet.id, subnet.name)

    def _add_interface(self, tx: Transaction, router: Router, name: str) -> None:
        if not (subnet := self._networks.find_subnet(name)):
            return
        if not subnet.gateway_ip:
            raise InvalidRequest(f"the subnet {name} has no gateway address for an interface")
        if ipaddress.ip_address(subnet.gateway_ip) not in ipaddress.ip_network(subnet.cidr):
            raise InvalidRequest(
                f"the gateway of the subnet {name} is outside its cidr, so no interface can have it"
            )
        if subnet.ipv6_address_mode and not subnet.ipv6_ra_mode:
            raise InvalidRequest(
                f"the subnet {name} has no ipv6_ra_mode, so it expects a router outside the cloud"
            )
        if other := self._networks.port_at.one((subnet.id, subnet.gateway_ip)):
            user = other.device_id or other.id
            raise IpAddressInUse(f"the gateway address of the subnet {name} is in use by {user}")
        self._add(tx, router, INTERFACE, Location(subnet.network_id, subnet.id, subnet.gateway_ip))

    def _add_gateway(self, tx: Transaction, router: Router, name: str) -> None:
        if not (network := self._networks.find(name)):
            return
        if not network.external:
            raise InvalidRequest(f"the gateway's network {name} is not external")
        self._add(tx, router, GATEWAY, Location(network.id))

    def _add(self, tx: Transaction, router: Router, kind: str, location: Location) -> None:
        others = [self._networks.subnet(port.subnet_id).cidr for port in self._of_router[router.id]]
        with tx.savepoint():
            port = self._ports.add(
                tx, location, ip_version=4, device_id=router.id, device_owner=kind
            )
            own = self._networks.subnet(port.subnet_id).cidr
            for cidr in others:
                if ipaddress.ip_network(cidr).overlaps(ipaddress.ip_network(own)):
                    raise InvalidRequest(f"{own} overlaps {cidr}, on which it has a port")

    def _add_vr_id(self, tx: Transaction, router: Router, project: str) -> None:
        if router.ha_vr_id:
            return
        if not (free := next((n for n in _VR_IDS if not self._with_vr_id[project, n]), None)):
            raise Conflict(f"all {len(_VR_IDS)} VRRP ids of its project's HA network are taken")
        allocations = AgentAllocations(free, router.allocations.floating_ips)
        tx.update(self._records, router, allocations=allocations)

    def _mapped_floating_ips(self, router_id: str) -> tuple[FloatingIpMapping, ...]:
        """Returns the floating IPs behind a router. The agents translate only IPv4."""
        if not (gateway := self.gateway(router_id)):
            return ()
        found = [
            FloatingIpMapping(floating.id, floating.floating_ip_address, port.id, fixed.ip_address)
            for interface in self.interfaces(router_id)
            for port in self._networks.ports_in[interface.subnet_id]
            for floating in self._floating_ips_of[port.id]
            if floating.network_id == gateway.network_id
            and is_ipv4(floating.floating_ip_address)
            and (fixed := port.ipv4)
            and fixed.subnet_id == interface.subnet_id
        ]
        return tuple(sorted(found, key=lambda each: each.id))

    def _follow_network(self, tx: Transaction, old: Network | None, new: Network) -> None:
        networks = [old, new] if old else [new]
        names = [name for each in networks for name in (each.id, each.name)]
        names += [name for each in networks for s in each.subnets for name in (s.id, s.name)]
        for router_id in self._routers_naming(names):
            self._reconcile(tx, self._records.by_id[router_id], required=())
            if self._makes:  # even if its ports stay: the agents also hold the subnets' settings
                self._tell(tx, router_id)

    def _tell(self, tx: Transaction, router_id: str) -> None:
        for host in self._bindings.hosts(router_id):
            self._bindings.tell(tx, host, "routers_updated", routers=[router_id])

    def _all_of(self, router_id: str) -> list[Port]:
        return sorted(self._of_router[router_id], key=lambda port: port.serial)

    def _routers_on_subnet_of(self, port: Port) -> list[str]:
        subnets = map(self._networks.subnet, port.subnet_ids)
        return self._routers_naming(name for each in subnets for name in (each.id, each.name))

    def _routers_naming(self, names: Iterable[str]) -> list[str]:
        return sorted({router.id for name in names for router in self._referring_to[name]})


def _references(router: Router) -> set[str]:
    """Returns the names and ids of the subnets, network and floating IPs that a router uses."""
    names = {need.name for need in needs(router) if need.kind != _VR_ID}
    return names.union(each.id for each in router.allocations.floating_ips)
