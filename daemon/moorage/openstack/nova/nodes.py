"""Nova's compute nodes and aggregates, as records that the scheduler reads."""

import contextlib
import ipaddress
import json
from typing import Any

from moorage.openstack.nova.databases import NODE_FIELDS
from moorage.openstack.nova.topology.rows import cells_of, pools_of
from moorage.placement.records import COUNTED_STATS, Aggregate, Host


class ComputeNode(Host, frozen=True):
    """A row of `compute_nodes` with its service's state. As in Nova, an odd number is kept."""

    uuid: str = ""  # also that of its root provider
    cell_uuid: str = ""

    def __post_init__(self) -> None:
        self.share_common_values()


class NovaAggregate(Aggregate, frozen=True):
    """An aggregate with the uuid by which Placement knows it."""

    uuid: str = ""


def node_of(row: Any, service: Any, cell_uuid: str) -> ComputeNode:
    """Converts a row. Raises `ValueError` or `TypeError` for one that Nova could not use either."""
    if row.free_disk_gb is None or row.free_ram_mb is None:
        raise ValueError("its nova-compute has not reported its resources yet")
    if not (row.uuid and row.hypervisor_hostname):
        raise ValueError("it has no uuid or no name")
    stats = json.loads(row.stats or "{}") or {}
    for name in COUNTED_STATS:
        int(stats.get(name, 0))
    metrics = json.loads(row.metrics or "[]")
    fields: Any = {name: getattr(row, name) for name in NODE_FIELDS}
    return ComputeNode(
        **fields | {"host_ip": _address(row.host_ip)},
        memory_mb_used=row.memory_mb - row.free_ram_mb,
        local_gb_used=row.local_gb - row.free_disk_gb,
        supported_instances=json.loads(row.supported_instances or "[]"),
        stats=stats,
        metrics={m["name"]: _metric(m["name"], m["value"]) for m in metrics if "value" in m},
        disabled=bool(service.disabled),
        disabled_reason=service.disabled_reason,
        forced_down=bool(service.forced_down),
        uuid=row.uuid,
        cell_uuid=cell_uuid,
        numa=cells_of(row.numa_topology),
        pci=pools_of(row.pci_stats),
    )


def _address(text: Any) -> str | None:
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(str(text)))
    return None


def _metric(name: str, value: float) -> float:
    """Gives the whole number that Nova weighs. It stores a percentage as a fraction."""
    return int(value * 100 if name.endswith(".percent") else value)
