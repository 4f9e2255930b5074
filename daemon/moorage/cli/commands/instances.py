"""Placing instances."""

import uuid
from typing import Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg
from moorage_rpc.exceptions import InvalidRequest

commands = Commands()

REQUEST = (
    arg("--file", help="The request as JSON or YAML, in place of the options below."),
    arg("--vcpus", type=int, default=1, help="Default: 1."),
    arg("--memory-mb", type=int, default=1024, help="Default: 1024."),
    arg("--root-gb", type=int, default=10, help="Default: 10."),
    arg("--zone", help="An availability zone."),
    arg("--group", help="A server group's uuid."),
)


def build_request(
    uuids: list[str], file: str | None, zone: str | None, group: str | None, **flavor: int
) -> dict[str, Any]:
    """The arguments of `select_destinations`."""
    if file:
        from moorage.placement.request import Query
        from moorage.records import parse

        parse(request := files.read_data(file), Query, file)
        return dict(request)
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


@commands.add("instance release", arg("uuids", nargs="+", metavar="INSTANCE"))
def instance_release(session: Session, uuids: list[str]) -> None:
    """Drop the claims and group memberships of instances."""
    session.client.release_instances(uuids)
