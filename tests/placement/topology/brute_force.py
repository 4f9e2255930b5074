"""The rules of a fit, stated plainly on a host's record, and a search of every order."""

import itertools

from moorage.placement.topology.cpus import cpu_set


def cell_takes(cell, guest, number):
    wanted = guest.cells[number]
    return _has_memory(cell, guest, wanted.memory_mb) and all(
        [
            guest.cpu_policy == "dedicated" or _has_shared_room(cell, wanted),
            guest.cpu_policy == "shared" or _can_pin(cell, guest, number),
        ]
    )


def _has_memory(cell, guest, memory_mb):
    small, *large = cell["pages"]
    exact = [each for each in cell["pages"] if each["size_kb"] == guest.page_size]
    by_word = {None: [small], "small": [small], "large": large, "any": cell["pages"]}
    may_overcommit = guest.page_size is None and guest.cpu_policy == "shared"
    return any(
        memory_mb * 1024
        <= (each["total"] - (0 if may_overcommit else each["used"])) * each["size_kb"]
        for each in by_word.get(guest.page_size, exact)
    )


def _has_shared_room(cell, wanted):
    cpus, count = len(cpu_set(cell["cpus"])), len(wanted.shared)
    has_memory = cell["memory_usage"] + wanted.memory_mb <= cell["memory_mb"]
    return count <= cpus and cell["cpu_usage"] + count <= 4 * cpus and has_memory


def _can_pin(cell, guest, number):
    free = cpu_set(cell["dedicated_cpus"]) - cpu_set(cell["pinned_cpus"])
    count, extra = len(guest.cells[number].dedicated), guest.isolates_emulator and number == 0
    threads = [len(free.intersection(core)) for core in cell["siblings"]]
    if count + extra > len(free) or (extra and not count):
        return False
    if guest.thread_policy == "isolate":
        return count > 0 and len(cell["siblings"][0]) == 1
    rooms = (t * sum(has >= t for has in threads) for t in range(2, max(threads) + 1))
    return guest.thread_policy == "prefer" or any(room >= count for room in rooms)


def has_devices(record, requests, chosen):
    pools = sorted(map(dict, record["pci"]), key=lambda pool: len(pool["tags"]))
    for request in requests:
        found = [pool for pool in pools if any(spec <= _facts(pool) for spec in request.specs)]
        if chosen:
            found = _near_enough(record, found, request, chosen)
        left = request.count_wanted
        for pool in (each for each in found if each["dev_type"] != "type-PF"):
            pool["count"], left = max(0, pool["count"] - left), max(0, left - pool["count"])
        if left:
            return False
    return True


def _facts(pool):
    return {(key, str(value).lower()) for key, value in (pool | pool["tags"]).items()}


def _near_enough(record, pools, request, chosen):
    def on(ids):
        return [pool for pool in pools if pool["numa_node"] in ids]

    def suffices(found):
        return sum(pool["count"] for pool in found) >= request.count_wanted

    ids, sockets = [cell["id"] for cell in chosen], {cell["socket"] for cell in chosen}
    if request.policy == "required" or suffices(on(ids)):
        return on(ids)
    if request.policy == "socket":
        return on([cell["id"] for cell in record["numa"] if cell["socket"] in sockets])
    if request.policy == "legacy" or suffices(on([*ids, None])):
        return on([*ids, None])
    return sorted(pools, key=lambda pool: pool["numa_node"] not in [*ids, None])


def _networks(cells):
    return {name for c in cells for name in [*c["physnets"], *[None] * c["tunneled"]]}


def first_cells(record, wants, packs):
    """Returns the ids of the host cells, or None if the instance does not fit."""
    if not (guest := wants.guest):
        return [] if has_devices(record, wants.devices, None) else None

    def preference(cell):
        devices = sum(p["count"] for p in record["pci"] if p["numa_node"] == cell["id"])
        free = len(cpu_set(cell["dedicated_cpus"]) - cpu_set(cell["pinned_cpus"]))
        cpus, sign = (
            -cell["cpu_usage"] if guest.cpu_policy == "shared" else free,
            1 if packs else -1,
        )
        return -devices if wants.devices else devices, sign * cpus, -sign * cell["memory_usage"]

    cells = record["numa"]
    in_order = sorted(cells, key=preference) if len(cells) > len(guest.cells) else cells
    takes = {(c["id"], n): cell_takes(c, guest, n) for c in cells for n in range(len(guest.cells))}
    for chosen in itertools.permutations(in_order, len(guest.cells)):
        if (
            all(takes[cell["id"], number] for number, cell in enumerate(chosen))
            and wants.networks & _networks(cells) <= _networks(chosen)
            and has_devices(record, wants.devices, chosen)
        ):
            return [cell["id"] for cell in chosen]
    return None
