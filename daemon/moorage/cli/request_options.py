"""The options that describe a request for hosts, and the request that they make."""

import argparse
import re
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from moorage.cli import files
from moorage.cli.command import Session, arg, repeated
from moorage_rpc.exceptions import InvalidRequest

_DEFAULT_SIZE = {"vcpus": 1, "memory_mb": 1024, "root_gb": 10}


def _amount(text: str) -> tuple[str, int]:
    name, _, amount = text.partition("=")
    if not (name and amount.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text} is not CLASS=N, such as VGPU=1")
    return name, int(amount)


def _extra_spec(text: str) -> tuple[str, str]:
    key, has_value, value = text.partition("=")
    if not (key and has_value):
        raise argparse.ArgumentTypeError(
            f"{text} is not KEY=VALUE, such as hw:cpu_policy=dedicated"
        )
    return key, value


def size_or_name(text: str) -> dict[str, Any] | str:
    """Reads a flavor's size. A word that is not written like one is the name of a flavor."""
    if not re.fullmatch(r".*=.*|\d+x[\dx]*", text, re.IGNORECASE):
        return text
    name, _, size = text.rpartition("=")
    try:
        vcpus, memory_mb, root_gb = map(int, size.lower().split("x"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not [NAME=]VCPUSxMBxGB") from None
    return {"name": name or size, "vcpus": vcpus, "memory_mb": memory_mb, "root_gb": root_gb}


NEEDS = (
    repeated(
        "--resource",
        type=_amount,
        metavar="CLASS=N",
        help="An amount of a resource class, such as VGPU=1; may be repeated.",
    ),
    repeated("--trait", help="A trait that the host must have; may be repeated."),
    repeated("--forbid-trait", metavar="TRAIT", help="One that it must lack; may be repeated."),
    repeated(
        "--extra-spec",
        type=_extra_spec,
        metavar="KEY=VALUE",
        help="Any other extra spec, such as hw:cpu_policy=dedicated; may be repeated.",
    ),
)
REQUEST = (
    *(
        arg(f"--{name.replace('_', '-')}", type=int, help=f"Default: {default}.")
        for name, default in _DEFAULT_SIZE.items()
    ),
    *NEEDS,
    arg("--zone", help="An availability zone."),
    arg("--group", help="A server group's uuid."),
    arg("--project", help="The id of the project that owns the instances."),
)
FLAVOR = arg("--flavor", metavar="NAME", help="One of Nova's flavors, in place of the sizes.")
REQUEST_FILE = arg("--file", help="The request as JSON or YAML, in place of the options below.")
INVENTORY = arg("--inventory", metavar="FILE", help="Use this inventory file, with no daemon.")


def scheduler(session: Session, inventory: str | None) -> Any:
    """Returns the daemon's client or, given an inventory file, an offline substitute."""
    if inventory is None:
        return session.client
    from moorage.cli.offline import OfflinePlacement

    return OfflinePlacement(session.conf, inventory)


def extra_specs(
    resource: Iterable[tuple[str, int]],
    trait: Iterable[str],
    forbid_trait: Iterable[str],
    extra_spec: Iterable[tuple[str, str]],
    drop_trait: Iterable[str] = (),
) -> dict[str, str | None]:
    """Turns the options of `NEEDS` into extra specs. In a resize, None removes a spec."""
    specs: dict[str, str | None] = {}
    for key, value in (
        *((f"resources:{name}", str(amount)) for name, amount in resource),
        *((f"trait:{name}", "required") for name in trait),
        *((f"trait:{name}", "forbidden") for name in forbid_trait),
        *((f"trait:{name}", None) for name in drop_trait),
        *extra_spec,
    ):
        if specs.setdefault(key, value) != value:
            raise InvalidRequest(f"The options contradict each other about {key}")
    return specs


def with_specs(flavor: dict[str, Any], specs: dict[str, str | None]) -> dict[str, Any]:
    return flavor | {"extra_specs": flavor.get("extra_specs", {}) | specs}


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Picks the options that the command line has."""
    return {name: value for name, value in options.items() if value not in (None, [])}


def refuse_beside_file(file: str, options: dict[str, Any]) -> None:
    """Refuses options that a file of requests would leave unread."""
    if names := [f"--{name.replace('_', '-')}" for name in given(options)]:
        raise InvalidRequest(f"Give either the file {file} or {', '.join(names)}")


def build_request(
    uuids: Sequence[str] = (), file: str | None = None, asked: Any = None, **options: Any
) -> dict[str, Any]:
    """Builds the arguments of `select_destinations` from a file or the options of `REQUEST`.

    `asked` is the client that looks up a `FLAVOR`.
    """
    if file:
        from moorage.placement.request import Query

        refuse_beside_file(file, options)
        return dict(files.read_data(file, Query))
    sizes, name = given({key: options[key] for key in _DEFAULT_SIZE}), options.get("flavor")
    if sizes and name is not None:
        raise InvalidRequest("Give either --flavor or sizes")
    flavor = _DEFAULT_SIZE | sizes if name is None else asked.show_flavor(name)
    specs = extra_specs(*(options[n] for n in ("resource", "trait", "forbid_trait", "extra_spec")))
    owner = {"availability_zone": options["zone"], "project_id": options["project"]}
    hints = {"group": options["group"]} if options["group"] else {}
    return {
        "request_spec": {
            "instance_uuids": uuids or [str(uuid.uuid4())],
            "instance_type": with_specs(flavor, specs),
            "instance_properties": owner,
        },
        "filter_properties": {"scheduler_hints": hints},
    }
