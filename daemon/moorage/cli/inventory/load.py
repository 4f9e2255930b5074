"""Stores an inventory file in the daemon, without losing what the file does not mention."""

from moorage.cli import output
from moorage.cli.inventory.formats import parse_inventory, read_file
from moorage.cli.inventory.merge import Stored, merge
from moorage.cli.inventory.rows import HostRow
from moorage.placement.records import USE_FIELDS, Inventory, stated_use
from moorage.records import Json, parse
from moorage_rpc.client import Client
from moorage_rpc.exceptions import InvalidRequest

Records = dict[str, list[Json]]


def check_file(path: str) -> Records | list[HostRow]:
    """Reads a file, and checks all that needs no daemon, since it may be sent in parts."""
    content = read_file(path)
    if isinstance(content, dict):
        parse_inventory(content, path)
    return content


def load_rows(client: Client, rows: list[HostRow], path: str) -> Records:
    """Stores the rows of a table, and returns the records that they became."""
    stored = {_key(each): each for each in client.list_hosts()}
    records = merge(rows, stored.values(), client.list_aggregates())
    parse({"aggregates": records["aggregates"]}, Inventory, path)
    restated = {e["host"] for e in records["hosts"] if stated_use(e) and _key(e) in stored}
    # Use from a table may or may not include a claim, since a table lists no instances.
    unsettled = restated & _hosts_with_claims(client) if restated else set()
    hardware: list[Json] = []
    reports: list[Json] = []
    for each in records["hosts"]:
        if stated_use(each) and each["host"] not in unsettled:
            reports.append(_report(each, stored.get(_key(each), {})))
        else:
            hardware.append({name: each[name] for name in each if name not in USE_FIELDS})
    _send(client, hardware, {"aggregates": records["aggregates"], "hosts": reports})
    if unsettled:
        names = ", ".join(sorted(unsettled))
        output.warn([f"{path}: hosts with claims or moves keep their stored use: {names}"])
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
        (reports if stated_use(each) or each["host"] in new else hardware).append(each)
    _send(client, hardware, records | {"hosts": reports})


def _key(host: Stored) -> tuple[str, str]:
    return host["host"], host["hypervisor_hostname"]


def _hosts_with_claims(client: Client) -> set[str]:
    held = client.list_instances(state="claimed") + client.list_instances(state="moving")
    return {name for each in held for name in (each["host"], each["target"]) if name}


def _report(fields: Json, stored: Stored) -> Json:
    """Completes a row with the stored facts and instances, since a report replaces them all."""
    report = {**stored, **fields}
    if not report.get("instances"):
        report.pop("instances", None)  # an empty list would say that the host has none
    if in_use := [name for name, used in report.get("resources_used", {}).items() if used]:
        report["resources"] = dict.fromkeys(in_use, 0) | report["resources"]
    return report


def _send(client: Client, hardware: list[Json], rest: Records) -> None:
    if hardware:
        # Aggregates go first, so that no host is offered without its zone or its limits.
        if aggregates := rest.pop("aggregates", None):
            client.update_inventory(aggregates=aggregates)
        client.update_hardware(hardware)
    if any(rest.values()):
        client.update_inventory(**rest)
