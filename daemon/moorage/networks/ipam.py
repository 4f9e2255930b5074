"""Networks and their subnets, and which of their addresses are taken or promised."""

import ipaddress
import uuid
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.networks.addresses import Addresses
from moorage.networks.records import FloatingIp, Hold, Location, Network, NetworkSpec, Port, Subnet
from moorage.networks.subnets import build_subnets, usable_range
from moorage.records import Json, plain
from moorage_rpc.exceptions import (
    InvalidRequest,
    IpAddressInUse,
    NetworkExists,
    NetworkInUse,
    NetworkNotFound,
    NotFound,
    SubnetFull,
    SubnetNotFound,
)

T = TypeVar("T")
Reaction = Callable[[Transaction, Network | None, Network], None]


def the_one(
    kind: str, name: str, by_id: T | None, by_name: Collection[T], error: type[NotFound]
) -> T:
    if by_id is None and len(by_name) > 1:
        raise InvalidRequest(
            f"The {kind} name {name} is ambiguous: {len(by_name)} have it; use an id"
        )
    if by_id is None and not by_name:
        raise error(f"No {kind} has the id or name {name}")
    return by_id or next(iter(by_name))


class Networks:
    def __init__(self, store: Store) -> None:
        self.records = store.records(tables.networks, Network)
        self.ports = store.records(tables.ports, Port)
        self.floating_ips = store.records(tables.floating_ips, FloatingIp)
        self.named = self.records.index(lambda network: network.name or None)
        self._subnets: dict[str, dict[str, Subnet]] = {}  # by id, then by network
        self._subnets_named: dict[str, dict[str, Subnet]] = {}
        self._addresses = Addresses()
        self._holds: dict[Hold, set[str]] = {}
        self.port_at = self.ports.index(lambda port: (port.subnet_id, port.ip_address))
        self._floating_at = self.floating_ips.index(lambda f: (f.subnet_id, f.floating_ip_address))
        self.ports_in = self.ports.index(lambda port: port.subnet_id)
        self._floating_in = self.floating_ips.index(lambda floating: floating.subnet_id)
        self.records.observe(self._index_subnets)
        self.ports.observe(self._count_address)
        self.floating_ips.observe(self._count_address)
        self._reactions: list[Reaction] = []

    def on_change(self, reaction: Reaction) -> None:
        """Lets a higher room act on a new or changed network, in the same transaction."""
        self._reactions.append(reaction)

    def find(self, name: str) -> Network | None:
        """As `get`, but an unknown name is no error."""
        return self.get(name) if self.records.get(name) or self.named[name] else None

    def find_subnet(self, name: str) -> Subnet | None:
        return self.subnet(name) if name in self._subnets or name in self._subnets_named else None

    def get(self, name: str) -> Network:
        return the_one("network", name, self.records.get(name), self.named[name], NetworkNotFound)

    def subnet(self, name: str, within: Network | None = None) -> Subnet:
        """Of several with one name, that in the given network wins."""
        named = list(self._subnets_named.get(name, {}).values())
        near = [each for each in named if within and each.network_id == within.id]
        by_id = next(iter(self._subnets.get(name, {}).values()), None)
        return the_one("subnet", name, by_id, near or named, SubnetNotFound)

    def view(self, network: Network) -> Json:
        return {k: value for k, value in plain(network).items() if k not in ("is_ha", "origin")}

    def create(self, tx: Transaction, spec: NetworkSpec, is_ha: bool = False) -> Network:
        network = self._built(spec, spec.id or str(uuid.uuid4()), is_ha)
        if (old := self.records.get(network.id)) and old != network:
            raise NetworkExists(f"A different network already has the id {network.id}")
        return old or self._store(tx, None, network)

    def replace(self, tx: Transaction, network_id: str, spec: NetworkSpec) -> None:
        """Creates or changes a network. A subnet that is in use keeps its id and its cidr."""
        network = self._built(spec, network_id, is_ha=False)
        kept = {(subnet.id, subnet.cidr) for subnet in network.subnets}
        if old := self.records.get(network_id):
            self._refuse_if_used(
                old, [each for each in old.subnets if (each.id, each.cidr) not in kept]
            )
        self._store(tx, old, network)

    def delete(self, tx: Transaction, network: Network) -> None:
        self._refuse_if_used(network, network.subnets)
        if holder := self.holder(Hold("network", network.id)):
            raise NetworkInUse(
                f"The server {holder} is waiting for the network {network.name or network.id}"
            )
        tx.delete(self.records, network.id)

    def locate(
        self, network_name: str | None, subnet_name: str | None, address: str | None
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
            wanted, cidr = ipaddress.ip_address(address), ipaddress.ip_network(each.cidr)
            first, last = usable_range(cidr)
            if wanted in cidr and int(first) <= int(wanted) <= int(last):
                if address == each.gateway_ip:
                    raise InvalidRequest(f"fixed_ip {address} is the gateway of {each.cidr}")
                return Location(network.id, each.id, address)
        raise InvalidRequest(
            f"fixed_ip {address} is no host's address in {subnet_name or network_name}"
        )

    def allocate(
        self, location: Location, holder: str | None = None, ip_version: int | None = None
    ) -> tuple[str, str]:
        """The oldest subnet that has room, of `ip_version` if any is, and its lowest address."""
        if location.subnet_id and location.ip_address:
            self.check_free(location, holder)
            return location.subnet_id, location.ip_address
        network = self.get(location.network_id)
        subnets = [each for each in network.subnets if location.subnet_id in (None, each.id)]
        subnets = [each for each in subnets if each.ip_version == ip_version] or subnets
        for subnet in subnets:
            if address := self._addresses.lowest_free(subnet):
                return subnet.id, address
        cidrs = ", ".join(subnet.cidr for subnet in subnets) or "it has no subnet"
        raise SubnetFull(
            f"The network {network.name or network.id} is full: no address is free ({cidrs})"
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
        if other := self.holder(Hold("address", *place), but=holder):
            raise IpAddressInUse(f"fixed_ip {place[1]} is promised to the server {other}")

    def holder(self, hold: Hold, but: str | None = None) -> str | None:
        return next((each for each in self._holds.get(hold, ()) if each != but), None)

    def move_holds(self, holder: str, old: set[Hold], new: set[Hold]) -> None:
        """For an observer of the holder's record."""
        for hold in old ^ new:
            holders = self._holds.setdefault(hold, set())
            holders ^= {holder}
            if not holders:
                del self._holds[hold]
            if hold.address:
                self._addresses.count(hold.key, hold.address, 1 if hold in new else -1)

    def _store(self, tx: Transaction, old: Network | None, new: Network) -> Network:
        tx.put(self.records, new)
        for reaction in self._reactions if old != new else ():
            reaction(tx, old, new)
        return new

    def _built(self, spec: NetworkSpec, network_id: str, is_ha: bool) -> Network:
        subnets = build_subnets(network_id, spec.subnets)
        for subnet in subnets:
            if self._subnets.get(subnet.id, {}).keys() - {network_id}:
                raise NetworkExists(f"Another network already has the subnet {subnet.id}")
        origin = old.origin if (old := self.records.get(network_id)) else None
        return Network(
            network_id, spec.name, spec.external, spec.project_id, subnets, is_ha, origin
        )

    def _refuse_if_used(self, network: Network, subnets: Iterable[Subnet]) -> None:
        for subnet in subnets:
            user = self.ports_in.one(subnet.id) or self._floating_in.one(subnet.id)
            if who := user.id if user else self.holder(Hold("subnet", subnet.id)):
                raise NetworkInUse(
                    f"{subnet.cidr} of the network {network.name or network.id} is in use by {who}"
                )

    def _index_subnets(self, old: Network | None, new: Network | None) -> None:
        for subnet in old.subnets if old else ():
            for index, key, inner in self._entries(subnet):
                del index[key][inner]
                if not index[key]:
                    del index[key]
        for subnet in new.subnets if new else ():
            for index, key, inner in self._entries(subnet):
                index.setdefault(key, {})[inner] = subnet

    def _entries(self, subnet: Subnet) -> list[tuple[dict[str, dict[str, Subnet]], str, str]]:
        inner = f"{subnet.network_id} {subnet.id}"
        return [
            (self._subnets, subnet.id, subnet.network_id),
            (self._subnets_named, subnet.name, inner),
        ]

    def _count_address(self, old: Port | FloatingIp | None, new: Port | FloatingIp | None) -> None:
        before, after = _place_of(old), _place_of(new)
        if before != after:
            for place, change in ((after, 1), (before, -1)):
                if place:
                    self._addresses.count(*place, change)


def _place_of(record: Port | FloatingIp | None) -> tuple[str, str] | None:
    if isinstance(record, FloatingIp):
        return record.subnet_id, record.floating_ip_address
    return (record.subnet_id, record.ip_address) if record else None
