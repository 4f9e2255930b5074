"""Commands for networks, ports and floating IPs."""

from typing import Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg
from moorage_rpc.exceptions import InvalidRequest

commands = Commands()

_NETWORK = arg("network", help="The network's name or id.")
_ID = arg("--id", dest="own_id", metavar="ID", help="Its id, which makes a retry safe.")

_show_networks = output.table(
    "name", "id", "external", subnets=lambda n: [s["cidr"] for s in n["subnets"]]
)
_show_ports = output.table(
    "name",
    "id",
    "network_id",
    "mac_address",
    "device_id",
    address=lambda port: [each["ip_address"] for each in port["fixed_ips"]],
)
_show_floating_ips = output.table("floating_ip_address", "id", "port_id")


@commands.add(
    "network create",
    arg("name", nargs="?", help="The network's name."),
    arg("cidrs", nargs="*", metavar="CIDR", help="Its subnets, which are named NAME-0, NAME-1..."),
    arg("--external", action="store_true", help="Floating IPs may come from it."),
    arg("--file", help="The whole network as JSON or YAML, in place of the other arguments."),
    _ID,
    show=lambda network: _show_networks([network]),
)
def network_create(
    session: Session,
    name: str | None,
    cidrs: list[str],
    external: bool,
    file: str | None,
    own_id: str | None,
) -> Any:
    """Create a network with its subnets."""
    from moorage.networks.records import NetworkSpec

    if bool(name) == bool(file):
        raise InvalidRequest("Give either the network's name or --file")
    subnets = [{"name": f"{name}-{index}", "cidr": cidr} for index, cidr in enumerate(cidrs)]
    network = {"id": own_id, "name": name, "external": external, "subnets": subnets}
    return session.client.create_network(files.read_data(file, NetworkSpec) if file else network)


@commands.add("network list", show=_show_networks)
def network_list(session: Session) -> Any:
    """List the networks."""
    return session.client.list_networks()


@commands.add("network delete", _NETWORK)
def network_delete(session: Session, network: str) -> None:
    """Delete a network that is not in use."""
    session.client.delete_network(network)


@commands.add(
    "port create",
    _NETWORK,
    arg("--name", default="", help="The port's name."),
    arg("--subnet", help="A subnet's name or id."),
    arg("--fixed-ip", help="Its address. Default: the lowest that is free."),
    _ID,
    show=lambda port: _show_ports([port]),
)
def port_create(session: Session, own_id: str | None, **port: Any) -> Any:
    """Create a port that outlives the servers it is given to."""
    return session.client.create_port({"id": own_id, **port})


@commands.add("port list", show=_show_ports)
def port_list(session: Session) -> Any:
    """List the ports."""
    return session.client.list_ports()


@commands.add("port delete", arg("port", help="The port's name or id."))
def port_delete(session: Session, port: str) -> None:
    """Delete a port that is not in use."""
    session.client.delete_port(port)


@commands.add("floating-ip create", _NETWORK, _ID, show=lambda made: _show_floating_ips([made]))
def floating_ip_create(session: Session, network: str, own_id: str | None) -> Any:
    """Allocate a floating IP from an external network."""
    return session.client.create_floating_ip(network, own_id)


@commands.add("floating-ip list", show=_show_floating_ips)
def floating_ip_list(session: Session) -> Any:
    """List the floating IPs."""
    return session.client.list_floating_ips()


@commands.add("floating-ip delete", arg("floating_ip", help="The floating IP's id."))
def floating_ip_delete(session: Session, floating_ip: str) -> None:
    """Release a floating IP that is not in use."""
    session.client.delete_floating_ip(floating_ip)
