"""Commands for hosts."""

from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg

commands = Commands()


@commands.add(
    "host list",
    show=output.table(
        "host",
        node=lambda host: host["hypervisor_hostname"],
        vcpus=lambda host: f"{host['vcpus_used']}/{host['vcpus']}",
        ram_mb=lambda host: f"{host['memory_mb_used']}/{host['memory_mb']}",
        disk_gb=lambda host: f"{host['local_gb_used']}/{host['local_gb']}",
        instances=lambda host: len(host["instances"]),
        enabled=lambda host: not (host["disabled"] or host["forced_down"]),
    ),
)
def host_list(session: Session) -> Any:
    """List the hosts and their use, including claims."""
    return session.client.list_hosts()


@commands.add("host delete", arg("hosts", nargs="+", metavar="HOST", help="Their names."))
def host_delete(session: Session, hosts: list[str]) -> None:
    """Delete hosts that have no claims."""
    session.client.delete_hosts(hosts)
