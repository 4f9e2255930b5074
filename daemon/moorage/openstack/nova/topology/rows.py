"""Reads a node's cells and pools from its row in `compute_nodes`."""

import json

from moorage.openstack.nova.objects import unwrapped
from moorage.placement.topology.cpus import cpu_text
from moorage.placement.topology.records import MAX_CELLS, Cell, Pages, Pool
from moorage.records import Json

_POOL_FIELDS = ("vendor_id", "product_id", "dev_type", "count", "numa_node")


def cells_of(numa_topology: str | None) -> tuple[Cell, ...]:
    cells = unwrapped(json.loads(numa_topology))["cells"] if numa_topology else ()
    if len(cells) > MAX_CELLS:
        raise ValueError(f"it has {len(cells)} NUMA cells; the limit is {MAX_CELLS}")
    return tuple(map(_cell, cells))


def pools_of(pci_stats: str | None) -> tuple[Pool, ...]:
    """Reads a versioned object or, in old rows, one or more dictionaries."""
    try:
        stored = unwrapped(json.loads(pci_stats or "[]")) or []
    except ValueError:  # Nova ignores such text too
        return ()
    return tuple(
        map(_pool, stored.get("objects", [stored]) if isinstance(stored, dict) else stored)
    )


def _cell(fields: Json) -> Cell:
    networks = fields.get("network_metadata") or {}
    return Cell(
        id=fields["id"],
        memory_mb=fields["memory"],
        pages=tuple(
            Pages(each["size_kb"], each["total"], each.get("used", 0), each.get("reserved", 0))
            for each in fields["mempages"]
        ),
        cpus=cpu_text(fields["cpuset"]),
        dedicated_cpus=cpu_text(fields["pcpuset" if "pcpuset" in fields else "cpuset"]),
        pinned_cpus=cpu_text(fields["pinned_cpus"]),
        siblings=tuple(tuple(sorted(core)) for core in fields["siblings"]),
        cpu_usage=fields.get("cpu_usage", 0),
        memory_usage=fields.get("memory_usage", 0),
        socket=fields.get("socket"),
        physnets=tuple(sorted(networks.get("physnets", ()))),
        tunneled=networks.get("tunneled", False),
    )


def _pool(stored: Json) -> Pool:
    fields = {name: value for name, value in stored.items() if name != "tags"}
    fields |= stored.get("tags") or {}
    return Pool(
        vendor_id=fields["vendor_id"],
        product_id=fields["product_id"],
        dev_type=fields.get("dev_type", "type-PCI"),
        count=int(fields["count"]),
        numa_node=fields.get("numa_node"),
        tags={name: str(value) for name, value in fields.items() if name not in _POOL_FIELDS},
    )
