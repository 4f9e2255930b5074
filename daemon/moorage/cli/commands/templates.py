"""Commands for Heat templates."""

import argparse
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg, repeated
from moorage.cli.commands.servers import WAIT, settled, show_servers
from moorage_rpc.exceptions import MoorageError, StackNotFound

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
_STACK = arg("stack", help="The stack's name.")
_YES = arg("-y", "--yes", action="store_true", help="Delete without asking first.")
_ADOPT = repeated(
    "--adopt", metavar="SERVER", help="Take over this server, if no other stack or module owns it."
)
_DRY_RUN = arg("--dry-run", action="store_true", help="Show what would change, and change nothing.")

Json = dict[str, Any]


def _translator(
    file: str, parameters: list[tuple[str, str]], environments: list[str], stack: str | None
) -> tuple[str, Callable[..., "Stack"]]:
    """Reads the files. Gives the stack's name, and `translate` with all but `facts` bound."""
    from moorage.cli.heat.sources import Sources
    from moorage.cli.heat.translate import translate

    name = stack or Path(file).stem
    return name, functools.partial(translate, Sources(file, environments), name, dict(parameters))


def _shown(stack: "Stack", record: Json) -> Json:
    """Masks the hidden values in a record's fields."""
    return {key: stack.secrets.shown(value) for key, value in record.items()}


def _show_rest(result: Json) -> None:
    if result.get("outputs"):
        print()
        output.print_table(["output", "value"], result["outputs"].items())
    if result.get("skipped"):
        print(f"Skipped: {output.text(result['skipped'])}")


def _as_rows(items: Any) -> list[Any]:
    return items if isinstance(items, list) and items else [items]


def _show_checked(result: Json) -> None:
    rows = (
        (resource, server["name"], item)
        for resource, server in result["servers"].items()
        for item in _as_rows(server["networks"])
    )
    output.print_table(["resource", "server", "networks item"], rows)
    _show_rest(result)


@commands.add("template check", *_INPUTS, show=_show_checked)
def template_check(session: Session, flavors: str | None, **inputs: Any) -> Any:
    """Validate a Heat template and show its servers. Needs no daemon."""
    from moorage.cli.heat.translate import size_servers

    stack = _translator(**inputs)[1]()
    if flavors:
        size_servers(stack, files.read_flavors(flavors))
    output.warn(stack.warnings)
    servers = {name: _shown(stack, each) for name, each in stack.servers.items()}
    return {"servers": servers, "outputs": _shown(stack, stack.outputs), "skipped": stack.skipped}


def _described(members: list[Json]) -> list[str]:
    return [f"the {each['kind']} {each['name']} (resource {each['resource']})" for each in members]


def _may_delete(members: list[Json], is_told: bool) -> bool:
    """Shows what would be deleted, and asks if there is someone to ask. A no ends the command."""
    if is_told or sys.stdin.isatty():
        lines = (f"  {output.text(each)}" for each in _described(members))
        print("This deletes:", *lines, sep="\n", file=sys.stderr)
    if is_told or not sys.stdin.isatty():
        return is_told
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise MoorageError("Nothing was changed")
    return True


def _doomed(members: list[Json]) -> list[Json]:
    return [each for each in members if not (each["is_leaving"] or each["is_retained"])]


def _await_removal(session: Session, name: str) -> None:
    """Waits until a stack's task has deleted what it can. Anything less makes the command fail."""
    try:
        while (stack := session.client.show_stack(name))["is_removing"]:
            time.sleep(0.1)
    except StackNotFound:
        return
    if stack["fault"]:
        output.warn([stack["fault"]])
        session.status = 1


def _show_applied(result: Json) -> None:
    if "actions" in result:
        output.print_table(["resource", "action"], result["actions"].items())
        output.lines(f"Left the template: {each}" for each in _described(result["left"]))
    else:
        show_servers(result["servers"].values())
    _show_rest(result)


@commands.add("template apply", *_INPUTS, _ADOPT, WAIT, _YES, _DRY_RUN, show=_show_applied)
def template_apply(
    session: Session,
    flavors: str | None,
    adopt: list[str],
    wait: bool,
    yes: bool,
    dry_run: bool,
    **inputs: Any,
) -> Any:
    """Create or update the stack of a Heat template, and delete what has left the template."""
    from moorage.cli.heat.placeholders import subjects_in
    from moorage.cli.stack_applier import StackApplier

    name, translate = _translator(**inputs)
    translate().refuse_unset()  # as `check` does, and so before any daemon is needed
    sizes = files.read_flavors(flavors) if flavors else None
    options = {"template": str(Path(inputs["file"]).resolve()), "is_named": bool(inputs["stack"])}
    applier = StackApplier(session.client, name, translate, sizes, options | {"adopt": adopt})
    trial, stack = applier.try_out(), applier.stack
    left = [_shown(stack, each) for each in trial.left]
    if dry_run:
        output.warn(stack.warnings)
        return {"stack": name, "actions": trial.actions, "left": left, "skipped": stack.skipped}
    doomed = _doomed(left)
    is_removing = not doomed or _may_delete(doomed, yes)
    remove = [{"kind": m["kind"], "id": m["id"]} for m in trial.left] if is_removing else []
    applier.apply(remove, functools.partial(settled, session))
    if wait:
        for server in applier.stack.servers.values():
            settled(session, server["name"])
        if remove:
            _await_removal(session, name)
    servers = session.client.show_stack(name)["servers"]
    outputs = applier.store_outputs(servers if wait else trial.steady)
    stack = applier.stack
    output.warn(stack.warnings)
    if not is_removing:
        output.warn(
            f"{each} has left the template; --yes deletes it" for each in _described(doomed)
        )
    if subjects_in(stack.outputs, "later") and not wait:
        output.warn(["some outputs are not known until the servers are built; give --wait"])
    shown = {each: _shown(stack, servers[each]) for each in stack.servers if each in servers}
    return {"stack": name, "servers": shown, "outputs": outputs, "skipped": stack.skipped}


@commands.add("template list", show=output.table("name", "status", "template", "fault"))
def template_list(session: Session) -> Any:
    """List the stacks that templates have made."""
    return session.client.list_stacks()


def _show_stack(stack: Json) -> None:
    output.fields({key: stack[key] for key in ("name", "status", "template", "fault")})
    print()
    output.table("resource", "kind", "name")(stack["members"])
    _show_rest(stack)


@commands.add("template show", _STACK, show=_show_stack)
def template_show(session: Session, stack: str) -> Any:
    """Show a stack, with what it has made and its outputs."""
    stored = session.client.show_stack(stack)
    del stored["generated"]  # only outputs show a random string
    return stored


@commands.add("template delete", _STACK, WAIT, _YES)
def template_delete(session: Session, stack: str, wait: bool, yes: bool) -> None:
    """Delete a stack and all that it has made."""
    doomed = [m for m in session.client.show_stack(stack)["members"] if not m["is_retained"]]
    if doomed and not _may_delete(doomed, yes):
        raise MoorageError(
            f"This would delete {', '.join(_described(doomed))}; give --yes to go on"
        )
    session.client.delete_stack(stack)
    if wait:
        _await_removal(session, stack)
