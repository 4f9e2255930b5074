"""Commands that place, list and release instances."""

import typing
import uuid
from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg
from moorage.cli.request_options import REQUEST, REQUEST_FILE, build_request
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.results import InstanceState

commands = Commands()

INSTANCE = arg("instance", help="The instance's id.")


@commands.add(
    "instance place",
    arg("uuids", nargs="*", metavar="INSTANCE", help="Their ids. Default: new ones."),
    arg("--count", type=int, default=1, help="How many new ids to make. Default: 1."),
    REQUEST_FILE,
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


def _show_instances(instances: list[output.Row]) -> None:
    of_nova = [name for name in ("name", "vm_state") if instances and name in instances[0]]
    output.table(
        "uuid",
        *of_nova,
        "state",
        "host",
        "target",
        "vcpus",
        ram_mb=lambda instance: instance["memory_mb"],
        disk_gb=lambda instance: instance["root_gb"],
        resources=lambda instance: instance["resources"],
        project=lambda instance: instance["project_id"],
        group=lambda instance: instance["group"],
    )(instances)


@commands.add(
    "instance list",
    arg("--host", help="Only those on this host."),
    arg("--project", dest="project_id", metavar="PROJECT", help="Only those of this project."),
    arg("--group", help="Only the members of this server group."),
    arg(
        "--state",
        choices=typing.get_args(InstanceState),
        help="Only those in this state. Default: all but missing.",
    ),
    show=_show_instances,
)
def instance_list(session: Session, **filters: Any) -> Any:
    """List the instances, and where they are."""
    return session.client.list_instances(**filters)


def _show_instance(instance: dict[str, Any]) -> None:
    own = {name: value for name, value in instance.items() if name not in ("request", "topology")}
    output.fields(own | {"since": output.moment(instance["since"])})
    if "topology" in instance:
        from moorage.cli import topology

        topology.show_fit(instance["topology"])
    print()
    if request := instance["request"]:
        rest = {name: value for name, value in request.items() if name != "flavor"}
        flavor = {f"flavor.{name}": value for name, value in request["flavor"].items()}
        output.print_table(["request", "value"], (flavor | rest).items())
    else:
        print("Its request is unknown.")


@commands.add("instance show", INSTANCE, show=_show_instance)
def instance_show(session: Session, instance: str) -> Any:
    """Show an instance, and the request that it keeps."""
    return session.client.show_instance(instance)


@commands.add("instance release", arg("uuids", nargs="+", metavar="INSTANCE", help="Their ids."))
def instance_release(session: Session, uuids: list[str]) -> None:
    """Drop the claims and group memberships of instances."""
    session.client.release_instances(uuids)
