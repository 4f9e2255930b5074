"""The command that loads an inventory file."""

from typing import Any

from moorage.cli import files
from moorage.cli.command import Commands, Session, arg

commands = Commands()


@commands.add(
    "inventory load",
    arg("file", help="JSON or YAML with hosts, aggregates and server_groups."),
    show=lambda counts: print("Loaded", ", ".join(f"{n} {kind}" for kind, n in counts.items())),
)
def inventory_load(session: Session, file: str) -> Any:
    """Add or replace hosts, aggregates and server groups."""
    from moorage.placement.records import Inventory

    data = files.read_data(file, Inventory)  # checked whole, since it may be sent in parts
    session.client.update_inventory(**data)
    return {kind: len(records) for kind, records in data.items()}
