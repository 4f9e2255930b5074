"""Commands that count how many more instances would fit."""

from typing import Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg
from moorage.cli.request_options import (
    FLAVOR,
    INVENTORY,
    NEEDS,
    REQUEST,
    REQUEST_FILE,
    build_request,
    extra_specs,
    scheduler,
    size_or_name,
    with_specs,
)
from moorage_rpc.exceptions import InvalidRequest

commands = Commands()

_USUAL_FLAVORS = ["small=1x2048x20", "medium=2x4096x40", "large=4x8192x80", "xlarge=8x16384x160"]


@commands.add(
    "instance count",
    REQUEST_FILE,
    FLAVOR,
    *REQUEST,
    INVENTORY,
    show=lambda found: print(found["count"]),
)
def instance_count(session: Session, inventory: str | None, **options: Any) -> Any:
    """Count how many more such instances would fit."""
    asked = scheduler(session, inventory)
    return asked.count_capacity(**build_request(asked=asked, **options))


def _show_capacity(rows: list[output.Row]) -> None:
    specs = ["extra_specs"] if any("extra_specs" in row for row in rows) else []
    counts = "count", "count_after_loss", "count_after_evacuation"
    output.table("flavor", "zone", "hosts", *counts, *specs)(rows)


@commands.add(
    "capacity",
    arg(
        "flavors",
        nargs="*",
        type=size_or_name,
        metavar="FLAVOR",
        help=f"[NAME=]VCPUSxMBxGB, or the name of one of Nova's flavors. "
        f"Default: {' '.join(_USUAL_FLAVORS)}.",
    ),
    arg("--flavors", dest="flavors_file", metavar="FILE", help="Flavors as JSON, YAML or CSV."),
    *NEEDS,
    arg(
        "--lose", type=int, default=1, metavar="N", help="Each zone's N largest hosts. Default: 1."
    ),
    INVENTORY,
    show=_show_capacity,
)
def capacity(
    session: Session,
    flavors: list[Any],
    flavors_file: str | None,
    lose: int,
    inventory: str | None,
    **needs: Any,
) -> Any:
    """Count what fits by flavor and zone: now, after losing hosts, and after evacuating them."""
    if flavors_file:
        if not (listed := files.read_flavors(flavors_file)):
            raise InvalidRequest(f"{flavors_file}: it has no flavors")
        flavors += listed.values()
    added, asked = extra_specs(**needs), scheduler(session, inventory)
    chosen = [
        with_specs(asked.show_flavor(each) if isinstance(each, str) else each, added)
        for each in flavors or map(size_or_name, _USUAL_FLAVORS)
    ]
    rows = asked.report_capacity(chosen, lose)
    zones = len(rows) // len(chosen)  # each flavor in turn has a row for every zone
    for index, row in enumerate(rows):
        if specs := chosen[index // zones]["extra_specs"]:
            row["extra_specs"] = specs
    return rows
