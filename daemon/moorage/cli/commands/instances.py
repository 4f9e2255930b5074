"""Commands that place instances and explain placement."""

import argparse
import uuid
from typing import Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg
from moorage_rpc.exceptions import InvalidRequest, MoorageError

commands = Commands()

REQUEST = (
    arg("--file", help="The request as JSON or YAML, in place of the options below."),
    arg("--vcpus", type=int, default=1, help="Default: 1."),
    arg("--memory-mb", type=int, default=1024, help="Default: 1024."),
    arg("--root-gb", type=int, default=10, help="Default: 10."),
    arg("--zone", help="An availability zone."),
    arg("--group", help="A server group's uuid."),
)
INVENTORY = arg("--inventory", metavar="FILE", help="Use this inventory file, with no daemon.")


def _scheduler(session: Session, inventory: str | None) -> Any:
    """Returns the daemon's client or, given an inventory file, an offline substitute."""
    if inventory is None:
        return session.client
    from moorage.cli.offline import OfflinePlacement

    return OfflinePlacement(session.conf, inventory)


def build_request(
    uuids: list[str], file: str | None, zone: str | None, group: str | None, **flavor: int
) -> dict[str, Any]:
    """Builds the arguments of `select_destinations`."""
    if file:
        from moorage.placement.request import Query

        return dict(files.read_data(file, Query))
    spec = {"instance_uuids": uuids, "instance_type": flavor}
    return {
        "request_spec": {**spec, "instance_properties": {"availability_zone": zone}},
        "filter_properties": {"scheduler_hints": {"group": group} if group else {}},
    }


@commands.add(
    "instance place",
    arg("uuids", nargs="*", metavar="INSTANCE", help="Their ids. Default: new ones."),
    arg("--count", type=int, default=1, help="How many new ids to make. Default: 1."),
    *REQUEST,
    show=output.table(
        "instance_uuid",
        "host",
        "nodename",
        alternates=lambda d: [a["host"] for a in d["alternates"]],
    ),
)
def instance_place(session: Session, uuids: list[str], count: int, **options: Any) -> Any:
    """Choose and claim hosts for instances."""
    from moorage.placement.request import MAX_INSTANCES

    if not 1 <= count <= MAX_INSTANCES:
        raise InvalidRequest(f"--count must be from 1 to {MAX_INSTANCES}")
    request = build_request(uuids or [str(uuid.uuid4()) for _ in range(count)], **options)
    destinations = session.client.select_destinations(**request)
    ids = request["request_spec"]["instance_uuids"]
    return [{"instance_uuid": i, **each} for i, each in zip(ids, destinations, strict=True)]


@commands.add("instance release", arg("uuids", nargs="+", metavar="INSTANCE", help="Their ids."))
def instance_release(session: Session, uuids: list[str]) -> None:
    """Drop the claims and group memberships of instances."""
    session.client.release_instances(uuids)


def _show_decisions(decisions: list[dict[str, Any]]) -> None:
    for each in decisions:
        print(f"{output.moment(each['at'])}  {output.text(each['request_id'])}")
        if "reason" in each:
            print(f"Refused: {output.text(each['reason'])}")
        else:
            print(f"Placed on {each['host']}, of {each['candidates']} candidates.")
        _show_reasons(each)


def _show_reasons(decision: dict[str, Any]) -> None:
    if steps := decision.get("filters"):
        print()
        output.print_table(["filter", "hosts before", "after"], (s.values() for s in steps))
    if shares := decision.get("weighers"):
        print()
        output.print_table(["weigher", "share"], [*shares.items(), ("all", sum(shares.values()))])
    print()


@commands.add("why", arg("instance", help="The instance's id."), show=_show_decisions)
def why(session: Session, instance: str) -> Any:
    """Show the recent decisions about an instance, and their reasons."""
    return session.client.list_decisions(instance)


def _show_explanations(answers: list[dict[str, Any]]) -> None:
    for number, each in enumerate(answers, 1):
        hosts = each["destinations"] and [host for host, _ in each["destinations"]]
        print(f"Request {number}: {output.text(hosts or each['reason'])}")
        if each["ranking"]:
            print()
            output.print_table(["host", "node", "weight"], each["ranking"][:5])
        _show_reasons(each)


@commands.add(
    "explain",
    arg("requests", help="JSON Lines: the arguments of select_destinations on each line."),
    INVENTORY,
    show=_show_explanations,
)
def explain(session: Session, requests: str, inventory: str | None) -> Any:
    """Show where each request would go, and why. Claims nothing."""
    from moorage.placement.request import Query
    from moorage.records import parse

    scheduler, answers = _scheduler(session, inventory), []
    for place, request in files.read_lines(requests):
        parse(request, Query, place)
        try:
            answers.append(scheduler.explain(**request))
        except MoorageError as error:
            raise InvalidRequest(f"{place}: {error}") from None
    return answers


@commands.add("instance count", *REQUEST, INVENTORY, show=lambda found: print(found["count"]))
def instance_count(session: Session, inventory: str | None, **options: Any) -> Any:
    """Count how many more such instances would fit."""
    return _scheduler(session, inventory).count_capacity(**build_request(["any"], **options))


def _flavor(text: str) -> dict[str, Any]:
    name, _, size = text.rpartition("=")
    try:
        vcpus, memory_mb, root_gb = map(int, size.lower().split("x"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not [NAME=]VCPUSxMBxGB") from None
    return {"name": name or size, "vcpus": vcpus, "memory_mb": memory_mb, "root_gb": root_gb}


_USUAL_FLAVORS = ["small=1x2048x20", "medium=2x4096x40", "large=4x8192x80", "xlarge=8x16384x160"]


@commands.add(
    "capacity",
    arg(
        "flavors",
        nargs="*",
        type=_flavor,
        metavar="FLAVOR",
        help=f"[NAME=]VCPUSxMBxGB. Default: {' '.join(_USUAL_FLAVORS)}.",
    ),
    arg("--flavors", dest="flavors_file", metavar="FILE", help="JSON or YAML: flavors by name."),
    arg(
        "--lose", type=int, default=1, metavar="N", help="Each zone's N largest hosts. Default: 1."
    ),
    INVENTORY,
    show=output.table(
        "flavor", "zone", "hosts", "count", "count_after_loss", "count_after_evacuation"
    ),
)
def capacity(
    session: Session, flavors: list[Any], flavors_file: str | None, lose: int, inventory: str | None
) -> Any:
    """Count what fits by flavor and zone: now, after losing hosts, and after evacuating them."""
    if flavors_file:
        flavors += files.read_flavors(flavors_file).values()
    chosen = flavors or [_flavor(each) for each in _USUAL_FLAVORS]
    return _scheduler(session, inventory).report_capacity(chosen, lose)
