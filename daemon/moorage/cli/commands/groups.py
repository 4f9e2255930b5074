"""Commands for aggregates, which group hosts, and for server groups."""

from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg

commands = Commands()


@commands.add("aggregate list", show=output.table("name", "metadata", "hosts"))
def aggregate_list(session: Session) -> Any:
    """List the aggregates."""
    return session.client.list_aggregates()


@commands.add("aggregate delete", arg("names", nargs="+", metavar="AGGREGATE", help="Their names."))
def aggregate_delete(session: Session, names: list[str]) -> None:
    """Delete aggregates. Their hosts stay."""
    session.client.delete_aggregates(names)


@commands.add("group list", show=output.table("uuid", "name", "policy", "rules", "members"))
def group_list(session: Session) -> Any:
    """List the server groups."""
    return session.client.list_server_groups()


@commands.add("group delete", arg("uuids", nargs="+", metavar="GROUP", help="Their uuids."))
def group_delete(session: Session, uuids: list[str]) -> None:
    """Delete server groups that have no members."""
    session.client.delete_server_groups(uuids)
