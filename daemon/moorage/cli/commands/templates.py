"""Heat templates."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg
from moorage.cli.commands.servers import WAIT, settled, show_servers

if TYPE_CHECKING:
    from moorage.servers.heat.stack import Stack

commands = Commands()


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


_INPUTS = (
    arg("file", help="A Heat (HOT) template."),
    arg(
        "--parameter",
        dest="parameters",
        action="append",
        default=[],
        type=_assignment,
        metavar="NAME=VALUE",
        help="A parameter's value; it wins over environment files.",
    ),
    arg(
        "-e",
        "--environment",
        dest="environments",
        action="append",
        default=[],
        metavar="FILE",
        help="A Heat environment file; later ones win.",
    ),
    arg("--flavors", metavar="FILE", help="JSON or YAML: flavors by name. OpenStack needs none."),
    arg("--stack", metavar="NAME", help="The stack's name. Default: the file's, without suffix."),
)


def _read(path: str) -> Any:
    """Heat's files are YAML under many suffixes."""
    from moorage import documents

    is_json = path.lower().endswith(".json")
    return files.read_data(path) if is_json else documents.load(files.read_text(path), path)


def _translate(
    identify: Callable[[str, str], str],
    file: str,
    parameters: list[tuple[str, str]],
    environments: list[str],
    stack: str | None,
) -> "Stack":
    from moorage import documents
    from moorage.records import parse
    from moorage.servers.heat.template import Environment, parse_template
    from moorage.servers.heat.translate import translate

    name = stack or Path(file).stem
    return translate(
        parse_template(_read(file), file),
        name,
        [parse(_read(each), Environment, each) for each in environments],
        dict(parameters),
        lambda path: documents.read_text(Path(file).parent / path),
        functools.partial(identify, name),
    )


def _show_skipped(result: dict[str, Any]) -> None:
    if result["skipped"]:
        print(f"Skipped: {output.text(result['skipped'])}")


def _as_rows(items: Any) -> list[Any]:
    return items if isinstance(items, list) and items else [items]


def _show_checked(result: dict[str, Any]) -> None:
    rows = (
        (resource, server["name"], item)
        for resource, server in result["servers"].items()
        for item in _as_rows(server["networks"])
    )
    output.print_table(["resource", "server", "networks item"], rows)
    _show_skipped(result)


@commands.add("template check", *_INPUTS, show=_show_checked)
def template_check(session: Session, flavors: str | None, **inputs: Any) -> Any:
    """Validate a Heat template and show its servers. Needs no daemon."""
    from moorage.servers.heat.translate import size_servers

    stack = _translate(lambda _, resource: resource, **inputs)
    if flavors:
        size_servers(stack, files.read_flavors(flavors))
    output.warn([*stack.warnings, *(f"{each}; apply would refuse it" for each in stack.obstacles)])
    return {"servers": stack.servers, "skipped": stack.skipped}


def _show_applied(result: dict[str, Any]) -> None:
    show_servers(result["servers"].values())
    _show_skipped(result)


@commands.add("template apply", *_INPUTS, WAIT, show=_show_applied)
def template_apply(session: Session, flavors: str | None, wait: bool, **inputs: Any) -> Any:
    """Create or update the networks, ports, floating IPs and servers of a Heat template."""
    from moorage.servers.heat.translate import size_servers, stable_id
    from moorage.servers.heat.validation import check_against, check_for_openstack

    stack = _translate(stable_id, **inputs)
    stack.refuse_if_incomplete()
    if flavors:
        size_servers(stack, files.read_flavors(flavors))
    output.warn(stack.warnings)
    client = session.client
    if _is_openstack(session, stable_id(stack.name)):
        check_for_openstack(stack)
    else:
        if not flavors:
            size_servers(stack, {})
        check_against(
            stack, client.list_networks(), client.list_ports(), client.list_floating_ips()
        )
    _send(stack, stack.networks, client.create_network)
    _send(stack, _fixed_first(stack.ports, lambda port: [port]), client.create_port)
    _send(stack, stack.floating_ips, lambda fields: client.create_floating_ip(**fields))
    _send(stack, stack.servers, client.plan_server)  # no server changes unless all can
    servers = _send(
        stack, _fixed_first(stack.servers, lambda s: s["networks"]), client.apply_server
    )
    if wait:
        servers = {name: settled(session, server["name"]) for name, server in servers.items()}
    return {"stack": stack.name, "servers": servers, "skipped": stack.skipped}


def _is_openstack(session: Session, unused_name: str) -> bool:
    """The daemon's configuration may not be this command's, but its plans name the back end."""
    sizes = {"vcpus": 1, "memory_mb": 1, "root_gb": 1}
    plan = session.client.plan_server({"name": unused_name, "flavor": sizes, "image": "any"})
    return plan.get("backend") == "openstack"


def _fixed_first(requests: dict[str, Any], items: Callable[[Any], list[Any]]) -> dict[str, Any]:
    """Otherwise one that takes any address could take the one that another asks for."""
    names = sorted(requests, key=lambda n: not any("fixed_ip" in i for i in items(requests[n])))
    return {name: requests[name] for name in names}


def _send(stack: "Stack", requests: dict[str, Any], call: Callable[[Any], Any]) -> dict[str, Any]:
    from moorage_rpc.exceptions import MoorageError

    replies = {}
    for name, request in requests.items():
        try:
            replies[name] = call(request)
        except MoorageError as error:
            raise MoorageError(f"{stack.place(name)}: {error}") from error
    return replies
