"""Prints a host's cells and devices, and an instance's share of them."""

from collections.abc import Iterator, Sequence

from moorage.cli import output
from moorage.placement.topology.cpus import cpu_set, cpu_text
from moorage.placement.topology.records import page_size_name


def show_host(cells: Sequence[output.Row], pools: Sequence[output.Row]) -> None:
    """Draws each cell as a box, and then the devices that belong to none."""
    for cell in cells:
        socket = "" if cell["socket"] is None else f", socket {cell['socket']}"
        own = [pool for pool in pools if pool["numa_node"] == cell["id"]]
        _box(f"cell {cell['id']}{socket}", [*_cell_lines(cell), *map(_pool_line, own)])
    ids = {cell["id"] for cell in cells}
    if others := [pool for pool in pools if pool["numa_node"] not in ids]:
        _box("on no cell", list(map(_pool_line, others)))


def show_fit(fit: output.Row) -> None:
    if fit["cells"]:
        print()
        output.table(
            "host_cell",
            ram_mb=lambda cell: cell["memory_mb"],
            pages=lambda cell: cell["page_size_kb"] and page_size_name(cell["page_size_kb"]),
            shared_vcpus=lambda cell: cpu_text(cell["shared_vcpus"]),
            vcpu_to_cpu=lambda cell: [f"{vcpu}:{cpu}" for vcpu, cpu in cell["pinning"]],
            emulator_cpu=lambda cell: cell["emulator_cpu"],
        )(fit["cells"])
    if fit["devices"]:
        print()
        output.table("vendor_id", "product_id", "dev_type", "count", "numa_node", "tags")(
            fit["devices"]
        )
    if fit["is_assumed"]:
        print("These are assumed: moorage did not place the instance, or its host chose others.")


def _box(title: str, lines: Sequence[tuple[str, str]]) -> None:
    print(f"\n+-- {title}")
    for name, value in lines:
        print(f"| {name:<11} {output.text(value)}")


def _cell_lines(cell: output.Row) -> Iterator[tuple[str, str]]:
    shared, dedicated, pinned = (
        cpu_set(cell[n]) for n in ("cpus", "dedicated_cpus", "pinned_cpus")
    )
    if shared:
        yield "shared", f"{cpu_text(shared)}, with {cell['cpu_usage']} vCPUs on them"
    if dedicated:
        cores = [[cpu for cpu in core if cpu in dedicated] for core in cell["siblings"]]
        cores += [[cpu] for cpu in dedicated.difference(*cores)]
        drawn = (
            "".join(".#"[cpu in pinned] for cpu in core) for core in sorted(filter(None, cores))
        )
        free = f"{len(dedicated - pinned)} of {len(dedicated)} free"
        yield "dedicated", f"{cpu_text(dedicated)}, {free}  [{' '.join(drawn)}]"
    if pinned:
        yield "pinned", cpu_text(pinned)
    yield "memory", f"{cell['memory_usage']} of {cell['memory_mb']} MB used"
    for pages in cell["pages"]:
        left = max(0, pages["total"] - pages["used"] - pages["reserved"])
        yield f"{page_size_name(pages['size_kb'])} pages", f"{left} of {pages['total']} free"
    if networks := [*cell["physnets"], *(["tunnels"] if cell["tunneled"] else [])]:
        yield "networks", ", ".join(networks)


def _pool_line(pool: output.Row) -> tuple[str, str]:
    free = f"{pool['count']} of {pool['total'] or pool['count']} free"
    tags = f" ({output.text(pool['tags'])})" if pool["tags"] else ""
    return f"{pool['vendor_id']}:{pool['product_id']}", f"{pool['dev_type']}, {free}{tags}"
