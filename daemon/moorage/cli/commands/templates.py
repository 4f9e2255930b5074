"""Commands for Heat templates."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg, repeated
from moorage.cli.commands.servers import WAIT, settled, show_servers
from moorage_rpc.exceptions import MoorageError
from moorage_rpc.inputs import read_text

if TYPE_CHECKING:
    from moorage.cli.heat.stack import Stack

commands = Commands()


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("it takes NAME=VALUE")  # the text may be a secret
    return name, value


_INPUTS = (
    arg("file", help="A Heat (HOT) template."),
    repeated(
        "--parameter",
        dest="parameters",
        type=_assignment,
        metavar="NAME=VALUE",
        help="A parameter's value; it wins over environment files.",
    ),
    repeated(
        "-e",
        "--environment",
        dest="environments",
        metavar="FILE",
        help="A Heat environment file; later ones win.",
    ),
    arg("--flavors", metavar="FILE", help="JSON or YAML: flavors by name. OpenStack needs none."),
    arg("--stack", metavar="NAME", help="The stack's name. Default: the file's, without suffix."),
)


def _read(path: str) -> Any:
    return files.read_data(path, is_yaml=not path.lower().endswith(".json"))  # as Heat does


def _translator(
    identify: Callable[[str, str], str],
    file: str,
    parameters: list[tuple[str, str]],
    environments: list[str],
    stack: str | None,
) -> Callable[..., "Stack"]:
    """Reads the files, and returns `translate` with every argument but `is_masked` bound."""
    from moorage.cli.heat.template import Environment, parse_template
    from moorage.cli.heat.translate import translate
    from moorage.records import parse

    name = stack or Path(file).stem
    return functools.partial(
        translate,
        parse_template(_read(file), file),
        name,
        [parse(_read(each), Environment, each) for each in environments],
        dict(parameters),
        lambda path: read_text(Path(file).parent / path),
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
    from moorage.cli.heat.translate import size_servers
    from moorage.masking import masking

    translate = _translator(lambda _, resource: resource, **inputs)
    stack, shown = translate(), translate(is_masked=True)
    if flavors:
        sizes = files.read_flavors(flavors)
        with masking(stack.secrets):
            size_servers(stack, sizes)
        size_servers(shown, sizes)
    output.warn([*stack.warnings, *(f"{each}; apply would refuse it" for each in stack.obstacles)])
    return {"servers": shown.servers, "skipped": stack.skipped}


def _show_applied(result: dict[str, Any]) -> None:
    show_servers(result["servers"].values())
    _show_skipped(result)


_ADOPT = repeated(
    "--adopt", metavar="SERVER", help="Take over this server, if no other stack or module owns it."
)


@commands.add("template apply", *_INPUTS, _ADOPT, WAIT, show=_show_applied)
def template_apply(
    session: Session, flavors: str | None, adopt: list[str], wait: bool, **inputs: Any
) -> Any:
    """Create or update the networks, ports, floating IPs and servers of a Heat template."""
    from moorage.cli.heat.translate import stable_id
    from moorage.masking import masked, masking, without_secrets

    stack = _translator(stable_id, **inputs)()
    stack.refuse_if_incomplete()
    output.warn(stack.warnings)
    source = {"template": str(Path(inputs["file"]).resolve()), "is_named": bool(inputs["stack"])}
    with masking(stack.secrets):
        _fit_to_backend(session, stack, flavors)
        try:
            reply = session.client.apply_stack(stack.request() | source | {"adopt": adopt})
        except MoorageError as error:  # a remote error's message cannot be changed in place
            raise MoorageError(f"{stack.file}: {error}") from None
        servers = reply["servers"]
        if wait:
            servers = {name: settled(session, server["name"]) for name, server in servers.items()}
    output.warn(
        f"the server {masked(name, stack.secrets)} has left the template, and stays until you "
        "delete it"
        for name in reply["left"]
    )
    shown = without_secrets(servers, stack.secrets)
    return {"stack": stack.name, "servers": shown, "skipped": stack.skipped}


def _fit_to_backend(session: Session, stack: "Stack", flavors: str | None) -> None:
    """Sets the servers' sizes, and checks the stack against what the daemon can build."""
    from moorage.cli.heat.translate import size_servers
    from moorage.cli.heat.validation import check_against, check_for_openstack

    if flavors:
        size_servers(stack, files.read_flavors(flavors))
    if session.client.show_server_backend() == "openstack":
        check_for_openstack(stack)
        return
    if not flavors:
        size_servers(stack, {})
    client = session.client
    check_against(stack, client.list_networks(), client.list_ports(), client.list_floating_ips())
