"""Commands for hosts."""

from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg

commands = Commands()

_HOST = arg("host", help="The host's name.")


def _use(host: output.Row, resource: str) -> str:
    return f"{host[f'{resource}_used']}/{output.text(host[resource])}"


def _use_by_class(host: output.Row) -> dict[str, str]:
    used, totals = host["resources_used"], host["resources"]
    return {name: f"{used.get(name, 0)}/{totals.get(name, 0)}" for name in sorted(used | totals)}


@commands.add(
    "host list",
    show=output.table(
        "host",
        node=lambda host: host["hypervisor_hostname"],
        vcpus=lambda host: _use(host, "vcpus"),
        ram_mb=lambda host: _use(host, "memory_mb"),
        disk_gb=lambda host: _use(host, "local_gb"),
        instances=lambda host: len(host["instances"]),
        enabled=lambda host: not (host["disabled"] or host["forced_down"]),
        reason=lambda host: host["disabled_reason"] or host.get("closed"),
        resources=_use_by_class,
        traits=lambda host: host["traits"],
    ),
)
def host_list(session: Session) -> Any:
    """List the hosts and their use, including claims."""
    return session.client.list_hosts()


def _show_nodes(nodes: list[output.Row]) -> None:
    from moorage.cli import topology

    for index, node in enumerate(nodes):
        if index:
            print()
        output.fields({name: value for name, value in node.items() if name not in ("numa", "pci")})
        topology.show_host(node["numa"], node["pci"])


@commands.add("host show", _HOST, show=_show_nodes)
def host_show(session: Session, host: str) -> Any:
    """Show each node of a host, with its zone, limits, cells and devices, and what closes it."""
    return session.client.show_host(host)


@commands.add("host disable", _HOST, arg("--reason", help="A note for other operators."))
def host_disable(session: Session, host: str, reason: str | None) -> None:
    """Close a host to new instances, whatever it reports. It keeps those that it has."""
    session.client.update_host(host, disabled=True, reason=reason)


@commands.add("host enable", _HOST)
def host_enable(session: Session, host: str) -> None:
    """Open a host that was disabled."""
    session.client.update_host(host, disabled=False)


@commands.add("host delete", arg("hosts", nargs="+", metavar="HOST", help="Their names."))
def host_delete(session: Session, hosts: list[str]) -> None:
    """Delete hosts that have no claims."""
    session.client.delete_hosts(hosts)
