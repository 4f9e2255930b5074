"""Creates and deletes ports and floating IPs."""

import random
import uuid
from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import replace

from moorage.db.transaction import Transaction
from moorage.networks.ipam import Networks
from moorage.networks.lookup import only_match
from moorage.networks.records import (
    FixedIp,
    FloatingIp,
    Location,
    Port,
    PortSpec,
    Reservation,
    is_ipv4,
)
from moorage.networks.subnets import slaac_address
from moorage_rpc.exceptions import (
    FloatingIpInUse,
    FloatingIpNotFound,
    InvalidRequest,
    IpAddressInUse,
    MacAddressInUse,
    PortExists,
    PortInUse,
    PortNotFound,
)

_MAC_PREFIX = "fa:16:3e"  # OpenStack's


class Ports:
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self.records, self.floating_ips = networks.ports, networks.floating_ips
        self._named = self.records.index(lambda port: port.name or None)
        self._with_mac = self.records.index(lambda port: (port.network_id, port.mac_address))
        self.on_host = self.records.multi_index(_presences)
        self._random = random.Random()
        self._reactions: list[Callable[[Transaction, str, str], None]] = []

    def on_presence(self, reaction: Callable[[Transaction, str, str], None]) -> None:
        """Registers a function to call when a host gains its first port in a subnet, or loses
        its last. The function gets the host and the subnet's id.
        """
        self._reactions.append(reaction)

    def store(self, tx: Transaction, port_id: str, port: Port | None) -> None:
        """Stores or deletes a server's port, whose host may have changed."""
        both = filter(None, [self.records.get(port_id), port])
        places = {place for each in both for place in _presences(each)}
        had_ports = {place: bool(self.on_host[place]) for place in sorted(places)}
        if port:
            tx.put(self.records, port)
        else:
            tx.delete(self.records, port_id)
        for place, had in had_ports.items():
            for reaction in self._reactions if had != bool(self.on_host[place]) else ():
                reaction(tx, *place)

    def get(self, name: str) -> Port:
        found = [port] if (port := self.records.get(name)) else self._named[name]
        return only_match("port", name, found, PortNotFound)

    def floating_ip(self, floating_id: str) -> FloatingIp:
        if floating := self.floating_ips.get(floating_id):
            return floating
        raise FloatingIpNotFound(f"No floating IP has the id {floating_id}")

    def needs_ipv4(self, floating_id: str | None) -> bool:
        """Says whether the port of this floating IP must have an IPv4 address."""
        floating = self.floating_ips.get(floating_id or "")
        return bool(floating and is_ipv4(floating.floating_ip_address))

    def create(self, tx: Transaction, spec: PortSpec) -> Port:
        """Creates a port that belongs to no server yet."""
        locations = self._locate(spec)
        fields = {key: getattr(spec, key) for key in ("name", "security_groups", "extra")}
        if old := self.records.get(spec.id or ""):
            is_same = all(getattr(old, key) == value for key, value in fields.items())
            is_same = is_same and spec.mac_address in (None, old.mac_address)
            if not (is_same and _has_exactly(old, locations)):
                raise PortExists(f"A different port already has the id {spec.id}")
            return old
        for location in locations:
            self._networks.check_slaac(location, spec.mac_address)
        return self.add(tx, *locations, port_id=spec.id, mac_address=spec.mac_address, **fields)

    def add(
        self,
        tx: Transaction,
        *locations: Location,
        holder: str | None = None,
        port_id: str | None = None,
        mac_address: str | None = None,
        ip_version: int | None = None,
        **fields: Any,
    ) -> Port:
        """Creates a port with an address at each location. All are in one network."""
        network_id = locations[0].network_id
        mac = mac_address or self._new_mac(network_id)
        first, *further = self._networks.allocate_all(locations, holder, ip_version, mac)
        if mac_address:
            self.check_mac_free(network_id, mac_address, holder)
        port_id, serial = port_id or str(uuid.uuid4()), tx.next_sequence()
        place = network_id, first.subnet_id, first.ip_address
        port = Port(port_id, serial, *place, mac, further_ips=tuple(further), **fields)
        return tx.put(self.records, port)

    def change(self, tx: Transaction, port: Port, **fields: Any) -> None:
        """Updates a port. Its SLAAC addresses follow a new MAC address."""
        new = replace(port, **fields)
        if new.mac_address != port.mac_address:
            new = new.with_ips([self._readdressed(each, new) for each in port.fixed_ips])
        if new != port:
            tx.put(self.records, new)

    def check_mac_free(
        self, network_id: str, mac_address: str, holder: str | None, own_ports: Collection[str] = ()
    ) -> None:
        if user := self._mac_user(network_id, mac_address, holder, own_ports):
            raise MacAddressInUse(f"mac_address {mac_address} is in use by {user}")

    def vacate_mac(self, tx: Transaction, network_id: str, mac_address: str) -> None:
        """Gives a new MAC address to the port that has this one, if any does."""
        if port := self._with_mac.one((network_id, mac_address)):
            self.change(tx, port, mac_address=self._new_mac(network_id))

    def delete(self, tx: Transaction, port: Port) -> None:
        if user := self._networks.holder(Reservation("port", port.id)) or port.device_id:
            raise PortInUse(f"The port {port.name or port.id} is in use by {user}")
        tx.delete(self.records, port.id)

    def create_floating_ip(
        self, tx: Transaction, network_name: str, floating_id: str | None
    ) -> FloatingIp:
        network = self._networks.get(network_name)
        if not network.external:
            raise InvalidRequest(f"network {network_name} is not external")
        if old := self.floating_ips.get(floating_id or ""):
            if old.network_id != network.id:
                raise FloatingIpInUse(f"The floating IP {old.id} already exists on another network")
            return old
        subnet_id, address = self._networks.allocate(Location(network.id), ip_version=4)
        floating = FloatingIp(floating_id or str(uuid.uuid4()), network.id, subnet_id, address)
        return tx.put(self.floating_ips, floating)

    def delete_floating_ip(self, tx: Transaction, floating_id: str) -> None:
        floating = self.floating_ip(floating_id)
        if (
            user := self._networks.holder(Reservation("floating IP", floating.id))
            or floating.port_id
        ):
            raise FloatingIpInUse(
                f"The floating IP {floating.floating_ip_address} is in use by {user}"
            )
        tx.delete(self.floating_ips, floating.id)

    def _locate(self, spec: PortSpec) -> list[Location]:
        subnet = next((each.subnet for each in spec.addresses if each.subnet), None)
        network = spec.network or self._networks.locate(None, subnet).network_id
        return [self._networks.locate(network, e.subnet, e.ip_address) for e in spec.addresses]

    def _readdressed(self, old: FixedIp, port: Port) -> FixedIp:
        if not (subnet := self._networks.subnet(old.subnet_id)).uses_slaac:
            return old
        address = slaac_address(subnet, port.mac_address)
        if other := self._networks.port_at.one((subnet.id, address)):
            raise IpAddressInUse(f"{address} is in use by the port {other.name or other.id}")
        return FixedIp(subnet.id, address)

    def _mac_user(
        self, network_id: str, mac: str, holder: str | None = None, own_ports: Collection[str] = ()
    ) -> str | None:
        if (port := self._with_mac.one((network_id, mac))) and port.id not in own_ports:
            return port.id
        return self._networks.holder(Reservation.of_mac(network_id, mac), but=holder)

    def _new_mac(self, network_id: str) -> str:
        while True:
            mac = f"{_MAC_PREFIX}:{self._random.randbytes(3).hex(':')}"
            if not self._mac_user(network_id, mac):
                return mac


def _presences(port: Port) -> list[tuple[str, str]]:
    return [(port.host, subnet_id) for subnet_id in port.subnet_ids] if port.host else []


def _has_exactly(port: Port, locations: list[Location]) -> bool:
    """Says whether the port has one address for each location, and no other."""
    left = list(port.fixed_ips)
    for location in sorted(locations, key=lambda each: not each.ip_address):
        if not (address := next(filter(location.admits, left), None)):
            return False
        left.remove(address)
    return not left and port.network_id == locations[0].network_id
