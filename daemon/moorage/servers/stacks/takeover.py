"""Keeps a stack from taking a server that belongs to someone else."""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.db.collection import Records
from moorage.servers.errors import at
from moorage.servers.records import Server
from moorage.servers.spec import ServerSpec
from moorage.servers.stacks.records import StackSpec
from moorage_rpc.exceptions import Conflict

ModuleOf = Callable[[str], str | None]  # gives the module or package that owns a server, if any


def refuse_takeovers(
    stack: StackSpec, own: list[Server], servers: Records[Server], module_of: ModuleOf
) -> None:
    """Refuses a server that is another's, and a new name for one of the stack's `own`."""
    names = {s.origin.resource: s.id for s in own if s.origin and s.status != "DELETING"}
    for resource, spec in stack.servers.items():
        with at(f"resource {resource}"):
            if (old_name := names.get(resource, spec.name)) != spec.name:
                raise Conflict(
                    f"its server {old_name} cannot be renamed to {spec.name}; delete it "
                    "first, or give another --stack to keep both"
                )
            if module := module_of(spec.name):
                whose: str | None = f"belongs to {module}"
            else:
                whose = _other_owner(stack, resource, spec, servers.get(spec.name))
            if whose:
                raise Conflict(
                    f"the stack {stack.name} cannot take over the server {spec.name}, which {whose}"
                )


def adopted(server: Server, wanted: ServerSpec) -> Server:
    """Takes the operator's word that an instance already has the template's key and rules."""
    if not (current := server.current):
        return server
    keys = (key for key in ("public_key", "security_group_rules") if not getattr(current.spec, key))
    given = {key: getattr(wanted, key) for key in keys}
    if wanted.key_name != current.spec.key_name:
        given.pop("public_key", None)
    return replace(server, current=replace(current, spec=replace(current.spec, **given)))


def _other_owner(
    stack: StackSpec, resource: str, spec: ServerSpec, server: Server | None
) -> str | None:
    if not server or server.status == "DELETING":
        return None
    if server.origin:
        other = server.origin.stack
        return None if other == stack.name else f"belongs to the stack {other}"
    if spec.name in stack.adopt:
        return None
    advice = f"give --adopt {spec.name} if it is to be this stack's"
    if server.is_standalone:
        return f"was made by hand; {advice}"
    if not (specs := server.specs) or spec.describes_the_same_as(specs[-1]):
        return None
    replacing = spec.replaces(specs[-1])
    # An unchanged template may now give `user_data` that was left out when the server was made.
    may_change = not replacing or (stack.is_named and "user_data" not in replacing)
    if spec.name == f"{stack.name}-{resource}" and may_change:
        return None
    effect = f", so that it would be replaced for its {', '.join(replacing)}" if replacing else ""
    return f"has no recorded stack and differs from the template{effect}; {advice}"
