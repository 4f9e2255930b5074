"""Invariants of NUMA cells and PCI devices."""

from collections.abc import Iterator

from moorage.components import Components
from moorage.placement.cluster import Numbers
from moorage.placement.instance import Instance
from moorage.placement.records import Host
from moorage.placement.topology.node import BARE
from moorage.placement.topology.records import Part, Parts
from moorage.service.audit.placement import held_by_node


def topology(components: Components) -> Iterator[str]:
    """Checks that moorage has given out no more of any part than there is, and counts it all."""
    placement = components.placement
    cluster = placement.cluster
    for host_id, held in held_by_node(components).items():
        fitted = [each for each in held if each.fits_on(host_id)]
        if not (fitted and (host := placement.hosts.get(host_id))):
            continue
        row = cluster.table.row_of[host_id]
        limits = _limits(host, cluster.numbers(row))
        claimed = sum(
            (each.parts_on(host_id) for each in fitted if _is_sure(each, host_id)), Parts()
        )
        for part, amount in claimed.items():
            if amount > limits.get(part, amount):
                limit = f"the limit is {limits[part]}"
                yield f"{host.host} has {amount} claims on {_name(part)}, and {limit}"
        # The host may have chosen other CPUs than the claims name, but no fewer.
        counted = cluster.topologies.nodes.get(row, BARE).topology.taken
        for kind in ("dedicated CPU", "shared CPUs", "devices"):
            due = sum(min(n, limits.get(p, 0)) for p, n in claimed.items() if p[0] == kind)
            if (seen := sum(n for part, n in counted.items() if part[0] == kind)) < due:
                yield f"{host.host} counts {seen} of the kind {kind}, but its claims hold {due}"


def _is_sure(instance: Instance, host_id: str) -> bool:
    return not (instance.forced or any(fit.is_assumed for fit in instance.fits_on(host_id)))


def _limits(host: Host, numbers: Numbers) -> dict[Part, int]:
    """Returns the most that claims may hold of each part that the host still has."""
    limits = Parts()
    for cell in host.numa:
        limits.update(("dedicated CPU", cell.id, cpu) for cpu in cell.dedicated)
        limits["shared CPUs", cell.id, None] = int(len(cell.shared) * numbers.cpu_allocation_ratio)
        # Guests that are not pinned may overcommit the smallest pages.
        for pages in sorted(cell.pages, key=lambda each: each.size_kb)[1:]:
            limits["pages", cell.id, pages.size_kb] = pages.total - pages.reserved
    for pool in host.pci:
        limits[pool.part] += pool.size
    return limits


def _name(part: Part) -> str:
    kind, cell, which = part
    if isinstance(which, frozenset):
        facts = dict(which)
        return f"the devices {facts['vendor_id']}:{facts['product_id']}"
    what = {"dedicated CPU": f"CPU {which}", "pages": f"the {which} KiB pages"}.get(kind, kind)
    return f"{what} in cell {cell}"
