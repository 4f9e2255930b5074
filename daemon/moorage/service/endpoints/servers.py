"""The RPC methods for networks, ports, floating IPs and servers."""

from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import listing
from moorage.networks.records import NetworkSpec, PortSpec
from moorage.records import Json, Name, Positive
from moorage.servers.spec import ServerSpec
from moorage.service.endpoints.paging import page


class ServersEndpoint:
    """Networks and servers"""

    def __init__(self, components: Components) -> None:
        self._networks, self._ports = components.networks, components.ports
        self._servers = components.servers

    def create_network(self, tx: Transaction, network: NetworkSpec) -> Json:
        """Creates a network with its subnets; a repeat by id is no error. Returns the network."""
        return self._networks.view(self._networks.create(tx, network))

    def delete_network(self, tx: Transaction, network: str) -> None:
        """Deletes a network by id or name. Fails while it is in use."""
        self._networks.delete(tx, self._networks.get(network))

    @listing
    def list_networks(self) -> list[Json]:
        """Lists the networks by name, with their subnets."""
        networks = sorted(self._networks.records.all(), key=lambda each: (each.name, each.id))
        return [self._networks.view(network) for network in networks]

    def create_port(self, tx: Transaction, port: PortSpec) -> Json:
        """Creates a port with its addresses; a repeat by id is no error. Returns the port."""
        return self._ports.create(tx, port).view()

    def delete_port(self, tx: Transaction, port: str) -> None:
        """Deletes a port by id or name. Fails while it is in use."""
        self._ports.delete(tx, self._ports.get(port))

    @listing
    def list_ports(self, limit: Positive | None = None, marker: int | None = None) -> list[Json]:
        """Lists ports, oldest first, starting after the one whose `serial` is `marker`."""
        ports = page(self._ports.records.all(), lambda port: port.serial, limit, marker)
        return [port.view() | {"serial": port.serial} for port in ports]

    def create_floating_ip(self, tx: Transaction, network: str, id: Name | None = None) -> Json:
        """Creates a floating IP on an external network; a repeat by id is no error. Returns it."""
        return self._ports.create_floating_ip(tx, network, id).view()

    def delete_floating_ip(self, tx: Transaction, id: str) -> None:
        """Deletes a floating IP, and frees its address. Fails while it is in use."""
        self._ports.delete_floating_ip(tx, id)

    @listing
    def list_floating_ips(
        self, limit: Positive | None = None, marker: str | None = None
    ) -> list[Json]:
        """Lists floating IPs by id after `marker`: `[{id, floating_ip_address, port_id, ...}]`."""
        found = page(self._ports.floating_ips.all(), lambda f: f.id, limit, marker)
        return [floating.view() for floating in found]

    def apply_server(self, tx: Transaction, server: ServerSpec) -> Json:
        """Validates a server, and queues its creation, update or replacement. Returns it."""
        return self._servers.view(self._servers.apply(tx, server))

    def plan_server(self, server: ServerSpec) -> Json:
        """Shows what `apply_server` would do. Returns `{name, action, replaced_for, ports}`."""
        return self._servers.plan(server)

    def show_server_backend(self) -> str:
        """The daemon's `[servers] backend`."""
        return self._servers.backend.name

    def show_server(self, name: str) -> Json:
        """Shows one server. Returns `{id, name, status, host, fault, stack, nics}`."""
        return self._servers.view(self._servers.get(name))

    @listing
    def list_servers(self, limit: Positive | None = None, marker: str | None = None) -> list[Json]:
        """Lists servers by name, starting after the name `marker`."""
        servers = page(self._servers.records.all(), lambda server: server.id, limit, marker)
        return [self._servers.view(server) for server in servers]

    def delete_server(self, tx: Transaction, name: str) -> None:
        """Queues a server's deletion. Ports and floating IPs that it was given are kept."""
        self._servers.delete(tx, name)
