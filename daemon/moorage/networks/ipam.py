"""Keeps networks and their subnets, and allocates and reserves their addresses."""

import ipaddress
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.networks.addresses import Addresses
from moorage.networks.lookup import only_match
from moorage.networks.records import (
    FixedIp,
    FloatingIp,
    Location,
    Network,
    NetworkSpec,
    Port,
    Reservation,
    Subnet,
)
from moorage.networks.subnets import build_subnets, check_apart, is_assignable, slaac_address
from moorage.records import Json, plain
from moorage_rpc.exceptions import (
    InvalidRequest,
    IpAddressInUse,
    NetworkExists,
    NetworkInUse,
    NetworkNotFound,
    SubnetFull,
    SubnetNotFound,
)

Reaction = Callable[[Transaction, Network | None, Network], None]


class Networks:
    def __init__(self, store: Store) -> None:
        self.records = store.records(tables.networks, Network)
        self.ports = store.records(tables.ports, Port)
        self.floating_ips = store.records(tables.floating_ips, FloatingIp)
        self.named = self.records.index(lambda network: network.name or None)
        self._by_subnet_id = self.records.multi_index(lambda n: {s.id for s in n.subnets})
        self._by_subnet_name = self.records.multi_index(lambda n: {s.name for s in n.subnets})
        self._addresses = Addresses()
        self._holders: dict[Reservation, set[str]] = {}
        self.port_at = self.ports.multi_index(_places_of)
        self._floating_at = self.floating_ips.multi_index(_places_of)
        self.ports_in = self.ports.multi_index(lambda port: port.subnet_ids)
        self._floating_in = self.floating_ips.index(lambda floating: floating.subnet_id)
        self.ports.observe(self._count_address)
        self.floating_ips.observe(self._count_address)
        self._reactions: list[Reaction] = []

    def on_change(self, reaction: Reaction) -> None:
        """Registers a function that gets each new or changed network, in its transaction."""
        self._reactions.append(reaction)

    def find(self, name: str) -> Network | None:
        """Acts as `get`, but gives None for an unknown name."""
        return self.get(name) if self.records.get(name) or self.named[name] else None

    def find_subnet(self, name: str) -> Subnet | None:
        return self.subnet(name) if self._by_subnet_id[name] or self._by_subnet_name[name] else None

    def get(self, name: str) -> Network:
        found = [network] if (network := self.records.get(name)) else self.named[name]
        return only_match("network", name, found, NetworkNotFound)

    def subnet(self, name: str, within: Network | None = None) -> Subnet:
        """Finds a subnet by id or name. Of several with the name, that in `within` wins."""
        by_id = [s for each in self._by_subnet_id[name] for s in each.subnets if s.id == name]
        named = [s for each in self._by_subnet_name[name] for s in each.subnets if s.name == name]
        near = [each for each in named if within and each.network_id == within.id]
        return only_match("subnet", name, by_id[:1] or near or named, SubnetNotFound)

    def view(self, network: Network) -> Json:
        return {k: value for k, value in plain(network).items() if k not in ("is_ha", "origin")}

    def create(self, tx: Transaction, spec: NetworkSpec, is_ha: bool = False) -> Network:
        network = self._built(spec, spec.id or str(uuid.uuid4()), is_ha)
        if (old := self.records.get(network.id)) and old != network:
            raise NetworkExists(f"A different network already has the id {network.id}")
        return old or self._store(tx, None, network)

    def create_or_extend(self, tx: Transaction, spec: NetworkSpec) -> Network:
        """Acts as `create`, but adds new subnets to a network that is otherwise the same."""
        if not (old := self.records.get(spec.id or "")):
            return self.create(tx, spec)
        new = self._built(spec, old.id, old.is_ha)
        subnets = tuple(dict.fromkeys(old.subnets + new.subnets))
        ids = {subnet.id for subnet in subnets}
        if replace(new, subnets=old.subnets) != old or len(ids) < len(subnets):
            raise NetworkExists(f"The network {old.name} or a subnet of it exists, and differs")
        check_apart(subnets)
        return self._store(tx, old, replace(old, subnets=subnets))

    def delete_subnet(self, tx: Transaction, subnet: Subnet) -> None:
        old = self.records.by_id[subnet.network_id]
        self._refuse_if_used(old, [subnet])
        self._store(tx, old, replace(old, subnets=tuple(s for s in old.subnets if s != subnet)))

    def replace(self, tx: Transaction, network_id: str, spec: NetworkSpec) -> None:
        """Creates or changes a network. A subnet in use keeps its id, cidr and use of SLAAC."""
        network = self._built(spec, network_id, is_ha=False)
        kept = {(subnet.id, subnet.cidr, subnet.uses_slaac) for subnet in network.subnets}
        if old := self.records.get(network_id):
            self._refuse_if_used(
                old, [s for s in old.subnets if (s.id, s.cidr, s.uses_slaac) not in kept]
            )
        self._store(tx, old, network)

    def delete(self, tx: Transaction, network: Network) -> None:
        self._refuse_if_used(network, network.subnets)
        if holder := self.holder(Reservation("network", network.id)):
            raise NetworkInUse(
                f"The server {holder} is waiting for the network {network.name or network.id}"
            )
        tx.delete(self.records, network.id)

    def locate(
        self, network_name: str | None, subnet_name: str | None, address: str | None = None
    ) -> Location:
        """Turns names into ids, and checks that they agree with each other and the address."""
        network = self.get(network_name) if network_name else None
        subnet = self.subnet(subnet_name, network) if subnet_name else None
        if network and subnet and subnet.network_id != network.id:
            raise InvalidRequest(f"subnet {subnet_name} is not in the network {network_name}")
        network = network or self.records.by_id[subnet.network_id if subnet else ""]
        if not network.subnets:
            raise InvalidRequest(f"network {network_name} has no subnet")
        if address is None:
            return Location(network.id, subnet.id if subnet else None)
        for each in [subnet] if subnet else network.subnets:
            if is_assignable(ipaddress.ip_address(address), ipaddress.ip_network(each.cidr)):
                return Location(network.id, each.id, address)
        raise InvalidRequest(
            f"fixed_ip {address} is no host's address in {subnet_name or network_name}"
        )

    def allocate(
        self,
        location: Location,
        holder: str | None = None,
        ip_version: int | None = None,
        mac_address: str | None = None,
    ) -> tuple[str, str]:
        """Gives the oldest subnet that is not full, and its lowest free address.

        Only subnets of `ip_version` count, if the network has any. A subnet with SLAAC offers only
        the address that follows from `mac_address`.
        """
        if location.subnet_id and location.ip_address:
            self.check_free(location, holder)
            return location.subnet_id, location.ip_address
        network = self.get(location.network_id)
        subnets = [each for each in network.subnets if location.subnet_id in (None, each.id)]
        subnets = [each for each in subnets if each.ip_version == ip_version] or subnets
        for subnet in subnets:
            if address := self._free_address(subnet, mac_address):
                return subnet.id, address
        cidrs = ", ".join(
            f"{each.cidr} gives only one for each MAC address" if each.uses_slaac else each.cidr
            for each in subnets
        )
        raise SubnetFull(
            f"The network {network.name or network.id} is full: no address is free "
            f"({cidrs or 'it has no subnet'})"
        )

    def allocate_all(
        self,
        locations: Sequence[Location],
        holder: str | None,
        ip_version: int | None,
        mac_address: str,
    ) -> list[FixedIp]:
        """Acts as `allocate` for each location, and gives no address twice."""
        if len(locations) == 1:
            return [FixedIp(*self.allocate(locations[0], holder, ip_version, mac_address))]
        found: dict[int, tuple[str, str]] = {}
        try:
            # Given addresses first, or a location that takes any could take one of them.
            for index, location in sorted(enumerate(locations), key=lambda e: not e[1].ip_address):
                found[index] = self.allocate(location, holder, ip_version, mac_address)
                self._addresses.count(*found[index], 1)
        finally:  # storing the port counts them for good
            for place in found.values():
                self._addresses.count(*place, -1)
        return [FixedIp(*found[index]) for index in sorted(found)]

    def check_slaac(self, location: Location, mac_address: str | None) -> None:
        """Refuses an address that a guest with this MAC address would not give itself."""
        if not (location.subnet_id and location.ip_address):
            return
        subnet = self.subnet(location.subnet_id)
        if subnet.uses_slaac and not (
            mac_address and location.ip_address == slaac_address(subnet, mac_address)
        ):
            raise InvalidRequest(
                f"fixed_ip {location.ip_address} does not follow from a given mac_address, as it "
                f"must in {subnet.cidr}, which uses SLAAC"
            )

    def check_free(
        self, location: Location, holder: str | None, own_ports: Collection[str] = ()
    ) -> None:
        place = location.subnet_id or "", location.ip_address or ""
        port, floating = self.port_at.one(place), self._floating_at.one(place)
        if port and port.id not in own_ports:
            raise IpAddressInUse(
                f"fixed_ip {place[1]} is in use by the port {port.name or port.id}"
            )
        if floating:
            raise IpAddressInUse(f"fixed_ip {place[1]} is in use as the floating IP {floating.id}")
        if other := self.holder(Reservation("address", *place), but=holder):
            raise IpAddressInUse(f"fixed_ip {place[1]} is reserved for the server {other}")

    def holder(self, reserved: Reservation, but: str | None = None) -> str | None:
        """Names a server, other than `but`, that has this reservation."""
        return next((each for each in self._holders.get(reserved, ()) if each != but), None)

    def update_reservations(
        self, holder: str, old: set[Reservation], new: set[Reservation]
    ) -> None:
        """Follows a change of a server's record. Only an observer of that record calls it."""
        for each in old ^ new:
            holders = self._holders.setdefault(each, set())
            holders ^= {holder}
            if not holders:
                del self._holders[each]
            if each.address:
                self._addresses.count(each.key, each.address, 1 if each in new else -1)

    def _free_address(self, subnet: Subnet, mac_address: str | None) -> str | None:
        if not subnet.uses_slaac:
            return self._addresses.lowest_free(subnet)
        address = mac_address and slaac_address(subnet, mac_address)
        return address if address and self._addresses.is_free(subnet.id, address) else None

    def _store(self, tx: Transaction, old: Network | None, new: Network) -> Network:
        tx.put(self.records, new)
        for reaction in self._reactions if old != new else ():
            reaction(tx, old, new)
        return new

    def _built(self, spec: NetworkSpec, network_id: str, is_ha: bool) -> Network:
        subnets = build_subnets(network_id, spec.subnets)
        for subnet in subnets:
            if any(other.id != network_id for other in self._by_subnet_id[subnet.id]):
                raise NetworkExists(f"Another network already has the subnet {subnet.id}")
        origin = old.origin if (old := self.records.get(network_id)) else None
        return Network(
            network_id, spec.name, spec.external, spec.project_id, subnets, is_ha, origin
        )

    def _refuse_if_used(self, network: Network, subnets: Iterable[Subnet]) -> None:
        for subnet in subnets:
            user = self.ports_in.one(subnet.id) or self._floating_in.one(subnet.id)
            if who := user.id if user else self.holder(Reservation("subnet", subnet.id)):
                raise NetworkInUse(
                    f"{subnet.cidr} of the network {network.name or network.id} is in use by {who}"
                )

    def _count_address(self, old: Port | FloatingIp | None, new: Port | FloatingIp | None) -> None:
        before, after = _places_of(old), _places_of(new)
        if before != after:
            for places, change in ((after, 1), (before, -1)):
                for place in places:
                    self._addresses.count(*place, change)


def _places_of(record: Port | FloatingIp | None) -> list[tuple[str, str]]:
    if isinstance(record, FloatingIp):
        return [(record.subnet_id, record.floating_ip_address)]
    return [(each.subnet_id, each.ip_address) for each in record.fixed_ips] if record else []
