"""Checks a server's items against the networks, before anything is created."""

from collections.abc import Hashable

from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import Location, NetworkSpec, Reservation, SubnetSpec
from moorage.servers.errors import at, no_ipv4
from moorage.servers.records import DesiredServer, NicRequest, Server, ServerInstance
from moorage.servers.spec import Item, ServerSpec
from moorage_rpc.exceptions import Conflict, FloatingIpInUse, InvalidRequest, PortInUse

AUTO_NETWORK = NetworkSpec(
    "auto_allocated_network", "auto_allocated_network", subnets=(SubnetSpec(cidr="10.255.0.0/16"),)
)


def check_reservations(desired: DesiredServer, server: Server | None, networks: Networks) -> None:
    """Refuses what is requested twice, by this server or by another of moorage's."""
    nics = server.current.nics if server and server.current else ()
    name, owned = desired.spec.name, {nic.port_id for nic in nics if nic.is_owned}
    for volume in desired.spec.volume_keys:
        if other := networks.holder(Reservation("volume", volume), but=name):
            raise Conflict(
                f"block_device_mapping_v2: the volume {volume} belongs to the server {other}"
            )
    seen: set[Hashable] = set()
    for index, request in enumerate(desired.nic_requests):
        port_id, floating_id, place = request.port_id, request.floating_ip, request.location
        with at(f"networks[{index}]"):
            for key, value, scope in (
                ("port", port_id, None),
                ("floating_ip", floating_id, None),
                ("fixed_ip", place.ip_address, place.network_id),
                ("mac_address", request.extra.get("mac_address"), place.network_id),
            ):
                if value and (key, value, scope) in seen:
                    raise InvalidRequest(f"{key} {value} is given twice")
                seen.add((key, value, scope))
            if port_id in owned:
                raise PortInUse(f"port {port_id} is one that the server owns")
            if other := networks.holder(Reservation("port", port_id or ""), but=name):
                raise PortInUse(f"port {port_id} is in use by {other}")
            if other := networks.holder(Reservation("floating IP", floating_id or ""), but=name):
                raise FloatingIpInUse(f"floating_ip {floating_id} belongs to the server {other}")


class Validator:
    """Checks items against moorage's own networks and ports."""

    def __init__(self, networks: Networks, ports: Ports) -> None:
        self._networks, self._ports = networks, ports

    def validate(self, spec: ServerSpec, server: Server | None) -> DesiredServer:
        """Turns the items' names into ids. An error names the item and the key."""
        instances, requests = server.claimed_instances if server else [], []
        for index, item in enumerate(spec.port_items):
            with at(f"networks[{index}]"):
                requests.append(self._nic_request(spec.name, item, instances))
        check_reservations(desired := DesiredServer(spec, tuple(requests)), server, self._networks)
        return desired

    def _nic_request(self, name: str, item: Item, instances: list[ServerInstance]) -> NicRequest:
        own = {nic.port_id: nic.is_owned for each in instances for nic in each.nics}
        if item.floating_ip:
            self._ports.floating_ip(item.floating_ip)  # it must exist
        if item.port:
            return self._supplied(name, item, item.port, own)
        if item.allocate_network:
            location = Location(self._auto_network(instances))
        else:
            location = self._networks.locate(item.network, item.subnet, item.fixed_ip)
        owned = [port_id for port_id, is_owned in own.items() if is_owned]
        mac_address = (item.port_extra_properties or {}).get("mac_address")
        if self._ports.needs_ipv4(item.floating_ip) and not self._offers_ipv4(location):
            raise no_ipv4(item.floating_ip, item.place)
        if item.fixed_ip:
            self._networks.check_slaac(location, mac_address)
            self._networks.check_free(location, name, owned)
        if mac_address:
            self._ports.check_mac_free(location.network_id, mac_address, name, owned)
        return NicRequest.of(item, location)

    def _supplied(self, name: str, item: Item, port_name: str, own: dict[str, bool]) -> NicRequest:
        port = self._ports.get(port_name)
        if own.get(port.id, bool(port.device_id)):
            user = self._networks.holder(Reservation("port", port.id), but=name) or port.device_id
            raise PortInUse(f"port {port_name} is in use by {user}")
        place = (item.network or item.subnet) and self._networks.locate(item.network, item.subnet)
        if place and not place.matches(port):
            raise InvalidRequest(f"port {port_name} is not in {item.subnet or item.network}")
        if self._ports.needs_ipv4(item.floating_ip) and not port.ipv4:
            raise no_ipv4(item.floating_ip, item.place)
        return NicRequest.of(item, Location(port.network_id), port.id)

    def _offers_ipv4(self, location: Location) -> bool:
        if not (network := self._networks.records.get(location.network_id)):
            return True  # it is `AUTO_NETWORK`, which is yet to be made
        return any(
            s.ip_version == 4 and location.subnet_id in (None, s.id) for s in network.subnets
        )

    def _auto_network(self, instances: list[ServerInstance]) -> str:
        """Chooses as Nova does: the only internal network, or else one made for the purpose."""
        for instance in instances:  # an earlier choice stays, even if there are more networks now
            if instance.nics and instance.spec.items[0].allocate_network:
                return instance.nics[0].request.location.network_id
        usable = [n for n in self._networks.records.all() if not (n.external or n.is_ha)]
        if not usable or self._networks.records.get(AUTO_NETWORK.name):
            return AUTO_NETWORK.name
        if len(usable) > 1:
            raise InvalidRequest(f"allocate_network is ambiguous: there are {len(usable)} networks")
        return usable[0].id
