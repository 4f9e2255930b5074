"""The commands that load and check an inventory."""

from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg
from moorage.cli.request_options import INVENTORY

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
    from moorage.cli.inventory.formats import warn_of_some
    from moorage.cli.inventory.load import check_file, load_records, load_rows

    content = check_file(file)
    if isinstance(content, list):
        content = load_rows(session.client, content, file)
    else:
        load_records(session.client, content, file)
    warn_of_some(session.client.check_inventory())
    return {kind: len(records) for kind, records in content.items()}


@commands.add(
    "inventory check",
    INVENTORY,
    show=lambda warnings: output.lines(warnings or ["The records agree with each other."]),
)
def inventory_check(session: Session, inventory: str | None) -> Any:
    """List records that contradict each other and names that match nothing, and fail on any."""
    warnings = _check_file(session, inventory) if inventory else session.client.check_inventory()
    session.status = int(bool(warnings))
    return warnings


def _check_file(session: Session, path: str) -> list[str]:
    from moorage.cli.inventory.formats import read_inventory
    from moorage.placement.consistency import all_warnings
    from moorage.placement.described import cluster_of

    cluster = cluster_of(session.conf, read_inventory(path))
    return all_warnings(cluster, session.conf.default_availability_zone)
