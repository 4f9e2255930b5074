"""Checks a server's items against the networks, before anything is created."""

from collections.abc import Hashable

from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import Location, NetworkSpec, Reservation, SubnetSpec
from moorage.servers.diff import refuse_repeats
from moorage.servers.errors import at
from moorage.servers.records import DesiredServer, NicRequest, Server, ServerInstance
from moorage.servers.spec import Item, ServerSpec
from moorage_rpc.exceptions import FloatingIpInUse, InvalidRequest, PortInUse

AUTO_NETWORK = NetworkSpec(
    "auto_allocated_network", "auto_allocated_network", subnets=(SubnetSpec(cidr="10.255.0.0/16"),)
)


class Validator:
    def __init__(
        self, networks: Networks, ports: Ports, backend: str, refused_keys: tuple[str, ...]
    ) -> None:
        self._networks, self._ports = networks, ports
        self._backend, self._refused_keys = backend, refused_keys

    def validate(self, spec: ServerSpec, server: Server | None) -> DesiredServer:
        """Turns the items' names into ids. An error names the item and the key."""
        instances = server.claimed_instances if server else []
        own = {nic.port_id: nic.is_owned for each in instances for nic in each.nics}
        nic_requests: list[NicRequest] = []
        seen: set[Hashable] = set()
        for index, item in enumerate(spec.port_items):
            with at(f"networks[{index}]"):
                nic_requests.append(request := self._nic_request(spec.name, item, own, instances))
                refuse_repeats(request, seen)
        return DesiredServer(spec, tuple(nic_requests))

    def _nic_request(
        self, name: str, item: Item, own: dict[str, bool], instances: list[ServerInstance]
    ) -> NicRequest:
        for key in self._refused_keys:
            if getattr(item, key):
                raise InvalidRequest(f"the back end {self._backend} has no {key}")
        if item.floating_ip:
            floating = self._ports.floating_ip(item.floating_ip)
            if other := self._networks.holder(Reservation("floating IP", floating.id), but=name):
                raise FloatingIpInUse(
                    f"floating_ip {floating.floating_ip_address} belongs to the server {other}"
                )
        if item.port:
            return self._supplied(name, item, item.port, own)
        if item.allocate_network:
            location = Location(self._auto_network(instances))
        else:
            location = self._networks.locate(item.network, item.subnet, item.fixed_ip)
        owned = [port_id for port_id, is_owned in own.items() if is_owned]
        extra = item.port_extra_properties or {}
        if item.fixed_ip:
            self._networks.check_free(location, name, owned)
        if mac_address := extra.get("mac_address"):
            self._ports.check_mac_free(location.network_id, mac_address, name, owned)
        return NicRequest(location, None, item.floating_ip, extra, item.tag)

    def _supplied(self, name: str, item: Item, port_name: str, own: dict[str, bool]) -> NicRequest:
        port = self._ports.get(port_name)
        other = self._networks.holder(Reservation("port", port.id), but=name)
        if other or own.get(port.id, bool(port.device_id)):
            raise PortInUse(f"port {port_name} is in use by {other or port.device_id}")
        place = (item.network or item.subnet) and self._networks.locate(item.network, item.subnet)
        if place and not place.matches(port):
            raise InvalidRequest(f"port {port_name} is not in {item.subnet or item.network}")
        return NicRequest(Location(port.network_id), port.id, item.floating_ip, tag=item.tag)

    def _auto_network(self, instances: list[ServerInstance]) -> str:
        """Chooses as Nova does: the only internal network, or else one made for the purpose."""
        for instance in instances:  # an earlier choice stays, even if there are more networks now
            if instance.nics and instance.spec.items[0].allocate_network:
                return instance.nics[0].request.location.network_id
        if self._networks.records.get(AUTO_NETWORK.name):
            return AUTO_NETWORK.name
        usable = [
            each for each in self._networks.records.all() if not (each.external or each.is_ha)
        ]
        if not usable:
            return AUTO_NETWORK.name
        if len(usable) > 1:
            raise InvalidRequest(f"allocate_network is ambiguous: there are {len(usable)} networks")
        return usable[0].id
