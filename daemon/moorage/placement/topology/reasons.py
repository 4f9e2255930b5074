"""Says in an operator's words why an instance does not fit a node. Each text follows its name."""

from collections.abc import Mapping, Sequence

from moorage.placement.topology.devices import Assigner
from moorage.placement.topology.fit import CellSearch, fit
from moorage.placement.topology.node import Node
from moorage.placement.topology.records import page_size_name
from moorage.placement.topology.rooms import Need, Room
from moorage.placement.topology.wants import DeviceRequest, Guest, PageSize, Wants

_UNITS = {
    "free CPUs": "free dedicated CPUs",
    "paired CPUs": "free dedicated CPUs in pairs of threads",
    "whole cores": "free dedicated cores without SMT",
    "shared CPUs": "shared CPUs",
    "shared room": "shared vCPUs to spare",
    "memory room": "MB of RAM to spare",
    "small total": "MB in small pages",
}
_REACH = {"required": "on", "legacy": "on", "socket": "on the socket of", "preferred": "usable by"}


def why_no_devices(node: Node, requests: Sequence[DeviceRequest]) -> str | None:
    assigner = Assigner(node.topology, requests)
    if not isinstance(failed := assigner.assign(None), DeviceRequest):
        return None
    if not (pools := assigner.usable(failed)):
        return f"has no {failed.label}"
    free = sum(pool.count for pool in pools)
    alike = sum(each.count_wanted for each in requests if each.specs == failed.specs)
    if free < alike:
        return f"has {free} free {failed.label}, and needs {alike}"
    return f"has {free} free {failed.label}, which the instance's other devices would take"


def why_no_fit(node: Node, wants: Wants) -> str:
    guest, cells = wants.guest, node.topology.cells
    assert guest is not None
    if not cells:
        return "has no NUMA cells"
    if len(cells) < len(guest.cells):
        return f"has {len(cells)} of the {len(guest.cells)} NUMA cells that are needed"
    if guest.needs_smt and not node.topology.has_smt:
        return "has no SMT, which the image's hw_cpu_thread_policy requires"
    search = CellSearch(node, wants, packs=False)
    rooms = {cell.id: room for cell, room in zip(cells, node.rooms, strict=True)}
    for needs, options in zip(search.needs, search.options, strict=True):
        if not options:
            return f"does not fit ({_lack(rooms, guest, needs, 'cell')})"
    if not search.can_complete([]):
        return f"does not fit ({_too_few(rooms, guest, search)})"
    return why_no_devices(node, wants.devices) or f"does not fit ({_too_far(node, wants)})"


def _pages(size: PageSize | None) -> str:
    if isinstance(size, int):
        return f"{page_size_name(size)} pages"
    return "pages" if size == "any" else f"{size or 'small'} pages"


def _wording(guest: Guest, need: Need) -> str:
    unit = _UNITS.get(need.measure) or f"MB free in whole {_pages(guest.page_size)}"
    return f"{need.amount} {unit}"


def _lack(rooms: Mapping[int, Room], guest: Guest, needs: Sequence[Need], which: str) -> str:
    """Names a need that none of the cells meets, or else the needs that none meets together."""
    for need in needs:
        if need.measure == "free CPUs" and not need.keys:
            return "a guest cell that has the emulator, or `isolate`, needs a dedicated vCPU"
        if not any(map(need.met_by, rooms.values())):
            has = {n: max([0, *(r.get(key, 0) for key in need.keys)]) for n, r in rooms.items()}
            best = max(has, key=has.__getitem__)
            nearest = f"; cell {best} has {has[best]}" if has[best] else ""
            return f"no {which} has {_wording(guest, need)}{nearest}"
    scarce = [need for need in needs if not all(map(need.met_by, rooms.values()))]
    return f"no {which} has {' together with '.join(_wording(guest, need) for need in scarce)}"


def _too_few(rooms: Mapping[int, Room], guest: Guest, search: CellSearch) -> str:
    usable = {index for each in search.options for index in each}
    if len(usable) >= len(guest.cells):
        return "too few cells have room for the larger guest cells"
    others = {n: room for index, (n, room) in enumerate(rooms.items()) if index not in usable}
    lack = _lack(others, guest, search.needs[-1], "other cell")
    return f"only {len(usable)} of the {len(guest.cells)} guest cells have room; {lack}"


def _too_far(node: Node, wants: Wants) -> str:
    for name in sorted(wants.networks, key=str):
        if not fit(node, Wants(wants.guest, networks=frozenset([name])), packs=False):
            return f"no cell with room is on {'the tunnel network' if name is None else name}"
    for each in wants.devices:
        if not fit(node, Wants(wants.guest, (each,)), packs=False):
            where = f"{_REACH[each.policy]} a cell with room"
            return f"too few free {each.label} are {where}, for the policy {each.policy}"
    return "no choice of cells with room is near all of its devices and networks"
