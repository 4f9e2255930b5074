"""Finds, describes and deletes what a stack has made."""

from typing import Any, NamedTuple

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.placement.inventory import Placement
from moorage.records import Json, plain
from moorage.servers.records import Server
from moorage.servers.requests import Servers
from moorage.servers.stacks.records import Member, Stack


class Described(NamedTuple):
    """The resource that a member was made for, and the name or address that people know it by."""

    resource: str  # for a subnet, its network's
    name: str
    is_retained: bool = False


class Members:
    def __init__(
        self, networks: Networks, ports: Ports, servers: Servers, placement: Placement
    ) -> None:
        self._networks, self._ports = networks, ports
        self._servers, self._placement = servers, placement
        self._servers_of = servers.records.index(_stack_of)
        self._floating_ips_of = ports.floating_ips.index(_stack_of)
        self._ports_of = ports.records.index(_stack_of)
        self._networks_of = networks.records.index(_stack_of)

    def servers(self, stack_name: str) -> list[Server]:
        return sorted(self._servers_of[stack_name], key=lambda server: server.id)

    def of(self, stack: Stack) -> dict[Member, Described]:
        """Lists a stack's members in the order of removal."""
        found: dict[Member, Described] = {}

        def add(member: Member, record: Any, name: str) -> None:
            found[member] = Described(record.origin.resource, name, record.origin.is_retained)

        for server in self.servers(stack.id):
            add(Member("server", server.id), server, server.id)
        for floating in self._floating_ips_of[stack.id]:
            add(Member("floating IP", floating.id), floating, floating.floating_ip_address)
        for port in self._ports_of[stack.id]:
            add(Member("port", port.id), port, port.name)
        for network in self._networks_of[stack.id]:
            for subnet in network.subnets:
                add(Member("subnet", subnet.id), network, subnet.cidr)
            add(Member("network", network.id), network, network.name)
        for uuid, resource in stack.server_groups.items():
            if group := self._placement.groups.get(uuid):
                found[Member("server group", uuid)] = Described(resource, group.name)
        return found

    def views(self, stack_name: str) -> Json:
        """Shows what a template's attributes come from: servers by resource, the rest by id."""
        servers = [each for each in self.servers(stack_name) if each.status != "DELETING"]
        instances = [server.current for server in servers if server.current]
        ports = self._ports_of[stack_name]
        used = {nic.request.location.network_id for each in instances for nic in each.nics}
        used |= {port.network_id for port in ports}
        networks = [*filter(None, map(self._networks.records.get, used))]
        networks += self._networks_of[stack_name]
        names = {network.id: network.name for network in networks}
        return {
            "servers": {s.origin.resource: self._servers.view(s) for s in servers if s.origin},
            "ports": {each.id: each.view() for each in ports},
            "floating_ips": {each.id: each.view() for each in self._floating_ips_of[stack_name]},
            "subnets": {each.id: plain(each) for network in networks for each in network.subnets},
            "network_names": names | {k: v for i in instances for k, v in i.network_names.items()},
        }

    def remove(self, tx: Transaction, member: Member, described: Described) -> None:
        """Deletes a member, or queues that for a server. Raises if something else uses it."""
        if described.is_retained:
            self._release(tx, member)
            return
        match member.kind:
            case "server":
                self._servers.delete(tx, member.id)
            case "floating IP":
                self._ports.delete_floating_ip(tx, member.id)
            case "port":
                self._ports.delete(tx, self._ports.get(member.id))
            case "subnet":
                self._networks.delete_subnet(tx, self._networks.subnet(member.id))
            case "network":
                self._networks.delete(tx, self._networks.get(member.id))
            case "server group":
                self._placement.delete_groups(tx, [member.id])

    def _release(self, tx: Transaction, member: Member) -> None:
        """Takes a member out of its stack. A subnet goes with its network."""
        kinds: dict[str, Records[Any]] = {
            "server": self._servers.records,
            "floating IP": self._ports.floating_ips,
            "port": self._ports.records,
            "network": self._networks.records,
        }
        if records := kinds.get(member.kind):
            more = {"is_standalone": True} if member.kind == "server" else {}
            tx.update(records, records.by_id[member.id], origin=None, **more)


def _stack_of(record: Any) -> str | None:
    return record.origin.stack if record.origin else None
