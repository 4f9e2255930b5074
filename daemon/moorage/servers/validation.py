"""Checks a server's items against the networks, before anything is created."""

from collections.abc import Hashable

from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import Hold, Location, NetworkSpec, SubnetSpec
from moorage.servers.backends import Backend
from moorage.servers.diff import refuse_repeats
from moorage.servers.errors import at
from moorage.servers.records import Instance, Server, Want, Wish
from moorage.servers.spec import Item, ServerSpec
from moorage_rpc.exceptions import FloatingIpInUse, InvalidRequest, PortInUse

AUTO_NETWORK = NetworkSpec(
    "auto_allocated_network", "auto_allocated_network", subnets=(SubnetSpec(cidr="10.255.0.0/16"),)
)


class Validator:
    def __init__(self, networks: Networks, ports: Ports, backend: Backend) -> None:
        self._networks, self._ports, self._backend = networks, ports, backend

    def wish(self, spec: ServerSpec, server: Server | None) -> Wish:
        """An error names the item and the key."""
        instances = server.instances if server else []
        own = {nic.port_id: nic.is_owned for each in instances for nic in each.nics}
        wants: list[Want] = []
        seen: set[Hashable] = set()
        for index, item in enumerate(spec.items):
            if item.allocate_network == "none":
                continue
            with at(f"networks[{index}]"):
                wants.append(want := self._want(spec.name, item, own, instances))
                refuse_repeats(want, seen)
        return Wish(spec, tuple(wants))

    def _want(self, name: str, item: Item, own: dict[str, bool], instances: list[Instance]) -> Want:
        for key in self._backend.refused_keys:
            if getattr(item, key):
                raise InvalidRequest(f"the back end {self._backend.name} has no {key}")
        if item.floating_ip:
            floating = self._ports.floating_ip(item.floating_ip)
            if other := self._networks.holder(Hold("floating IP", floating.id), but=name):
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
        return Want(location, None, item.floating_ip, extra, item.tag)

    def _supplied(self, name: str, item: Item, port_name: str, own: dict[str, bool]) -> Want:
        port = self._ports.get(port_name)
        other = self._networks.holder(Hold("port", port.id), but=name)
        if other or own.get(port.id, bool(port.device_id)):
            raise PortInUse(f"port {port_name} is in use by {other or port.device_id}")
        if (item.network or item.subnet) and not self._networks.locate(
            item.network, item.subnet, None
        ).holds(port):
            raise InvalidRequest(f"port {port_name} is not in {item.subnet or item.network}")
        return Want(Location(port.network_id), port.id, item.floating_ip, tag=item.tag)

    def _auto_network(self, instances: list[Instance]) -> str:
        """As in Nova: the only network that there is, or else one that is made for the purpose."""
        for instance in instances:  # the choice stands, whatever networks have come since
            if instance.nics and instance.spec.items[0].allocate_network:
                return instance.nics[0].want.location.network_id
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
