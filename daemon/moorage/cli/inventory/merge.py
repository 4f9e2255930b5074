"""Turns rows into the records of an inventory, given the hosts and aggregates that are stored."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from moorage.cli import output
from moorage.cli.inventory.aggregates import Memberships
from moorage.cli.inventory.rows import HostRow
from moorage.placement.records import Host
from moorage.records import Json, parse
from moorage_rpc.exceptions import InvalidRequest

Stored = Mapping[str, Any]

_SIZES = ("vcpus", "memory_mb", "local_gb")


def merge(
    rows: Iterable[HostRow], hosts: Iterable[Stored] = (), aggregates: Iterable[Stored] = ()
) -> dict[str, list[Json]]:
    """Returns the fields to set for each host, and the aggregates that change."""
    nodes, memberships = _Nodes(hosts), Memberships(aggregates)
    records: dict[tuple[str, str], Json] = {}
    metadata: dict[str, dict[str, str]] = {}
    for row in rows:
        record = _record(row, nodes.find(row))
        name = record["host"]
        if records.setdefault((name, record["hypervisor_hostname"]), record) != record:
            raise InvalidRequest(f"{row.place}: an earlier row has other values for {name}")
        if metadata.setdefault(name, row.metadata) != row.metadata:
            raise InvalidRequest(f"{row.place}: an earlier row puts {name} in other aggregates")
        memberships.assign(name, row.metadata, row.place)
    output.warn(memberships.warnings())
    return {"hosts": list(records.values()), "aggregates": memberships.changed()}


def _record(row: HostRow, stored: Stored | None) -> Json:
    if stored:
        record = row.fields | {name: stored[name] for name in ("host", "hypervisor_hostname")}
    else:
        name = row.fields.get("host") or row.fields["hypervisor_hostname"]
        record = {"host": name, "hypervisor_hostname": name} | row.defaults | row.fields
        if missing := [size for size in _SIZES if size not in record]:
            raise InvalidRequest(f"{row.place}, column {missing[0]}: a new host needs a value")
    if row.resources:
        amounts = {**(stored["resources"] if stored else {}), **row.resources}
        record["resources"] = {kind: amount for kind, amount in amounts.items() if amount}
    parse(dict.fromkeys(_SIZES, 0) | record, Host, row.place)
    return record


class _Nodes:
    """The stored nodes. A row may name only the host or only the node, and must not add a twin."""

    def __init__(self, hosts: Iterable[Stored]) -> None:
        self._by_host = defaultdict[str, list[Stored]](list)
        self._by_node = defaultdict[str, list[Stored]](list)
        for each in hosts:
            self._by_host[each["host"]].append(each)
            self._by_node[each["hypervisor_hostname"]].append(each)

    def find(self, row: HostRow) -> Stored | None:
        host, node = row.fields.get("host"), row.fields.get("hypervisor_hostname", "")
        if host and node:
            found = [each for each in self._by_node[node] if each["host"] == host]
        elif host:
            found = self._by_host[host]
        else:
            # Nova's hypervisors often have the full domain name of a host that has a short one.
            short = node.partition(".")[0]
            found = self._by_node[node] or self._by_host[node] or self._by_node[short]
        if len(found) > 1:
            lacking = "hypervisor_hostname" if host else "host"
            raise InvalidRequest(
                f"{row.place}, column {lacking}: it needs a value, "
                f"since {host or node} matches several stored nodes"
            )
        return found[0] if found else None
