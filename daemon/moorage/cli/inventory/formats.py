"""Reads an inventory file: records as JSON or YAML, or a table with a row for each host."""

from typing import Any

from moorage import scalars
from moorage.cli import files, output
from moorage.cli.inventory.merge import merge
from moorage.cli.inventory.rows import COLUMNS, HostRow, read_hosts
from moorage.cli.spreadsheet import Header, Row, read_table
from moorage.placement.records import Inventory, zone_conflicts
from moorage.records import parse
from moorage_rpc.exceptions import InvalidRequest

_MOST_WARNINGS = 20


def read_file(path: str) -> dict[str, Any] | list[HostRow]:
    """Returns the records by kind, which are not checked yet, or the rows of a table."""
    if files.is_table(text := files.read_text(path), path):
        return read_hosts(*read_table(text.encode(), path, COLUMNS))
    data = scalars.conform(files.parse_filled(text, path), Inventory, path)
    return _hypervisors(data, path) if isinstance(data, list) else parse(data, dict[str, Any], path)


def read_inventory(path: str) -> Inventory:
    """Reads a whole cloud."""
    content = read_file(path)
    inventory = parse_inventory(merge(content) if isinstance(content, list) else content, path)
    if not inventory.hosts:
        output.warn([f"{path} has no hosts"])
    return inventory


def parse_inventory(records: dict[str, Any], path: str) -> Inventory:
    """Validates a file's records, which may not give a host two zones."""
    inventory = parse(records, Inventory, path)
    for conflict in zone_conflicts(inventory.aggregates):
        raise InvalidRequest(f"{path}: aggregates: {conflict}")
    return inventory


def warn_of_some(warnings: list[str]) -> None:
    output.warn(warnings[:_MOST_WARNINGS])
    if (more := len(warnings) - _MOST_WARNINGS) > 0:
        output.warn([f"there are {more} more; `moorage inventory check` lists them all"])


def _hypervisors(data: list[Any], path: str) -> list[HostRow]:
    """Reads `openstack hypervisor list -f json` as the table that `-f csv` would give."""
    if not data or not all(isinstance(e, dict) and "Hypervisor Hostname" in e for e in data):
        raise InvalidRequest(
            f"{path}: expected an object with the key `hosts`, "
            "or a list of hypervisors from `openstack hypervisor list --long`"
        )
    items = parse(data, list[dict[str, str | int | float | bool | None]], path)
    header = Header(path, list(dict.fromkeys(title for item in items for title in item)))
    cells = (
        ["" if (v := e.get(title)) is None else str(v) for title in header.titles] for e in items
    )
    rows = (Row(header, f"{path}, item {number}", each) for number, each in enumerate(cells, 1))
    return read_hosts(header, rows)
