"""Commands for servers."""

import time
from typing import Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg

commands = Commands()

_FILE = arg("file", help="The server as JSON or YAML.")
_NAME = arg("name", help="The server's name.")
WAIT = arg(
    "--wait", action="store_true", help="Wait for the outcome, and fail if the server has a fault."
)


def _addresses(nic: dict[str, Any]) -> list[str]:
    fixed = [each["ip_address"] for each in nic["fixed_ips"]]
    return [*fixed, nic["floating_ip"]] if nic["floating_ip"] else fixed


show_servers = output.table(
    "name",
    "status",
    "host",
    addresses=lambda server: [address for nic in server["nics"] for address in _addresses(nic)],
    fault=lambda server: server["fault"],
)


def settled(session: Session, name: str) -> dict[str, Any]:
    """Waits until a server is active or in error. A fault makes the command fail."""
    while (server := session.client.show_server(name))["status"] not in ("ACTIVE", "ERROR"):
        time.sleep(0.1)
    session.status |= bool(server["fault"])
    return server


def _read(file: str) -> Any:
    from moorage.servers.spec import ServerSpec

    return files.read_data(file, ServerSpec)


@commands.add("server apply", _FILE, WAIT, show=lambda server: show_servers([server]))
def server_apply(session: Session, file: str, wait: bool) -> Any:
    """Create, update or replace a server."""
    server = session.client.apply_server(_read(file))
    return settled(session, server["name"]) if wait else server


def _show_plan(plan: dict[str, Any]) -> None:
    cause = f", because of {', '.join(plan['replaced_for'])}" if plan["replaced_for"] else ""
    print(f"{plan['name']}: {plan['action']}{cause}")
    if plan["ports"]:
        output.table("action", "port_id", "network_id", "ip_address", "floating_ip")(plan["ports"])


@commands.add("server plan", _FILE, show=_show_plan)
def server_plan(session: Session, file: str) -> Any:
    """Show what applying a server would do to it and its ports."""
    return session.client.plan_server(_read(file))


@commands.add("server show", _NAME, show=lambda server: show_servers([server]))
def server_show(session: Session, name: str) -> Any:
    """Show a server."""
    return session.client.show_server(name)


@commands.add("server list", show=show_servers)
def server_list(session: Session) -> Any:
    """List the servers."""
    return session.client.list_servers()


@commands.add("server delete", _NAME)
def server_delete(session: Session, name: str) -> None:
    """Delete a server and the ports that it owns."""
    session.client.delete_server(name)
