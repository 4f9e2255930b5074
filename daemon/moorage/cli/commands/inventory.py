"""The command that loads an inventory file."""

from typing import Any

from moorage.cli.command import Commands, Session, arg

commands = Commands()


@commands.add(
    "inventory load",
    arg(
        "file",
        help="A spreadsheet's CSV, the output of `openstack hypervisor list --long`, "
        "or JSON or YAML with hosts, aggregates, server_groups and instances.",
    ),
    show=lambda counts: print("Loaded", ", ".join(f"{n} {kind}" for kind, n in counts.items())),
)
def inventory_load(session: Session, file: str) -> Any:
    """Add or update hosts, aggregates, server groups and instances."""
    from moorage.cli.inventory.load import check_file, load_records, load_rows

    content = check_file(file)
    if isinstance(content, list):
        content = load_rows(session.client, content, file)
    else:
        load_records(session.client, content, file)
    return {kind: len(records) for kind, records in content.items()}
