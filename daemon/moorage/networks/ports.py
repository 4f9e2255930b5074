"""Creates and deletes ports and floating IPs."""

import random
import uuid
from collections.abc import Callable, Collection
from typing import Any

from moorage.db.transaction import Transaction
from moorage.networks.ipam import Networks
from moorage.networks.lookup import only_match
from moorage.networks.records import FloatingIp, Location, Port, PortSpec, Reservation
from moorage_rpc.exceptions import (
    FloatingIpInUse,
    FloatingIpNotFound,
    InvalidRequest,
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
        self.on_host = self.records.index(
            lambda port: (port.host, port.subnet_id) if port.host else None
        )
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
        places = {(each.host, each.subnet_id) for each in both if each.host}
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

    def create(self, tx: Transaction, spec: PortSpec) -> Port:
        """Creates a port that belongs to no server yet."""
        location = self._networks.locate(spec.network, spec.subnet, spec.fixed_ip)
        if old := self.records.get(spec.id or ""):
            is_same = (old.name, old.security_groups) == (spec.name, spec.security_groups)
            is_same = is_same and spec.mac_address in (None, old.mac_address)
            if not (is_same and location.matches(old)):
                raise PortExists(f"A different port already has the id {spec.id}")
            return old
        fields: dict[str, Any] = {"name": spec.name, "security_groups": spec.security_groups}
        return self.add(tx, location, port_id=spec.id, mac_address=spec.mac_address, **fields)

    def add(
        self,
        tx: Transaction,
        location: Location,
        holder: str | None = None,
        port_id: str | None = None,
        mac_address: str | None = None,
        **fields: Any,
    ) -> Port:
        network_id = location.network_id
        subnet_id, address = self._networks.allocate(location, holder)
        if mac_address:
            self.check_mac_free(network_id, mac_address, holder)
        mac_address = mac_address or self._new_mac(network_id)
        port_id, serial = port_id or str(uuid.uuid4()), tx.next_sequence()
        return tx.put(
            self.records,
            Port(port_id, serial, network_id, subnet_id, address, mac_address, **fields),
        )

    def check_mac_free(
        self, network_id: str, mac_address: str, holder: str | None, own_ports: Collection[str] = ()
    ) -> None:
        if user := self._mac_user(network_id, mac_address, holder, own_ports):
            raise MacAddressInUse(f"mac_address {mac_address} is in use by {user}")

    def vacate_mac(self, tx: Transaction, network_id: str, mac_address: str) -> None:
        """Gives a new MAC address to the port that has this one, if any does."""
        if port := self._with_mac.one((network_id, mac_address)):
            tx.update(self.records, port, mac_address=self._new_mac(network_id))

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
