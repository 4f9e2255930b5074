"""Stores an inventory file in the daemon, without losing what the file does not mention."""

from moorage.cli.inventory.formats import read_file
from moorage.cli.inventory.merge import merge
from moorage.cli.inventory.rows import HostRow
from moorage.placement.records import Inventory, states_use
from moorage.records import Json, parse
from moorage_rpc.client import Client
from moorage_rpc.exceptions import InvalidRequest

Records = dict[str, list[Json]]


def check_file(path: str) -> Records | list[HostRow]:
    """Reads a file, and checks all that needs no daemon, since it may be sent in parts."""
    content = read_file(path)
    if isinstance(content, dict):
        parse(content, Inventory, path)
    return content


def load_rows(client: Client, rows: list[HostRow], path: str) -> Records:
    """Stores the rows of a table, and returns the records that they became."""
    records = merge(rows, client.list_hosts(), client.list_aggregates())
    parse({"aggregates": records["aggregates"]}, Inventory, path)
    # A row may state use, but is no report: it cannot list instances, so a report would end them.
    _send(client, records["hosts"], {"aggregates": records["aggregates"]})
    return records


def load_records(client: Client, records: Records, path: str) -> None:
    """Stores records. A host's record replaces the stored one only if it is a report."""
    hosts = records.get("hosts", [])
    described = {each["host"] for each in records.get("instances", [])}
    new = described - {each["host"] for each in client.list_hosts()} if described else set()
    if unknown := new - {each["host"] for each in hosts}:
        raise InvalidRequest(f"{path}: instances: no host is called {min(unknown)}")
    hardware: list[Json] = []
    reports: list[Json] = []
    for each in hosts:
        # A new host goes with its instances, so that it is never offered as empty.
        (reports if states_use(each) or each["host"] in new else hardware).append(each)
    _send(client, hardware, records | {"hosts": reports})


def _send(client: Client, hardware: list[Json], rest: Records) -> None:
    if hardware:
        # Aggregates go first, so that no host is offered without its zone or its limits.
        if aggregates := rest.pop("aggregates", None):
            client.update_inventory(aggregates=aggregates)
        client.update_hardware(hardware)
    if any(rest.values()):
        client.update_inventory(**rest)
