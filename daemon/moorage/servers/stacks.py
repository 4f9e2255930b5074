"""Applies a template's requests in one transaction, and keeps stacks from sharing records."""

from collections.abc import Callable
from typing import Any

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.masking import masking
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import NetworkSpec, Origin, PortSpec
from moorage.records import Json, Name, Record
from moorage.servers.errors import at
from moorage.servers.records import Server
from moorage.servers.requests import Servers
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import Conflict

_MOST_RESOURCES = 20_000


class FloatingIpSpec(Record, frozen=True, forbid_unknown_fields=True):
    id: Name
    network: Name


class StackSpec(Record, frozen=True, forbid_unknown_fields=True):
    """The requests of one template, each under the name of its resource."""

    name: Name
    template: str  # the file's absolute path
    is_named: bool = True  # false if the name is only the file's, which another file may share
    networks: dict[Name, NetworkSpec] = {}
    ports: dict[Name, PortSpec] = {}
    floating_ips: dict[Name, FloatingIpSpec] = {}
    servers: dict[Name, ServerSpec] = {}
    depends_on: dict[Name, tuple[Name, ...]] = {}  # the servers, by name, that a resource waits for
    adopt: tuple[Name, ...] = ()  # servers of no stack or module that it may take over
    hidden_values: tuple[str, ...] = ()
    immutable: dict[Name, Name] = {}  # the digest of each immutable parameter's value

    def __post_init__(self) -> None:
        kinds = self.networks, self.ports, self.floating_ips, self.servers
        if sum(len(kind) for kind in kinds) > _MOST_RESOURCES:
            raise ValueError(f"it is past the limit of {_MOST_RESOURCES:,} resources")

    def origin(self, resource: str) -> Origin:
        return Origin(self.name, resource, self.template, self.immutable)


class Stacks:
    def __init__(
        self,
        networks: Networks,
        ports: Ports,
        servers: Servers,
        module_of: Callable[[str], str | None],
    ) -> None:
        """`module_of` gives the module or package that owns the server of a name, if any does."""
        self._networks, self._ports, self._servers = networks, ports, servers
        self._module_of = module_of
        kinds: list[Records[Any]] = [networks.records, ports.records, ports.floating_ips]
        self._servers_of = servers.records.index(_stack_of)
        self._members = [(each, each.index(_stack_of)) for each in kinds]
        self._members.append((servers.records, self._servers_of))

    def apply(self, tx: Transaction, stack: StackSpec) -> Json:
        """Applies the whole stack. If any part is refused, the caller rolls all of it back."""
        with masking(stack.hidden_values):
            self._claim_name(tx, stack)
            self._refuse_takeovers(stack)
            self._make_networks(tx, stack)
            applied = self._apply_servers(tx, stack)
        names = {spec.name for spec in stack.servers.values()}
        return {
            "servers": {name: self._servers.view(applied[name]) for name in stack.servers},
            "left": sorted({each.id for each in self._undeleted(stack)} - names),
        }

    def _undeleted(self, stack: StackSpec) -> list[Server]:
        return [each for each in self._servers_of[stack.name] if each.status != "DELETING"]

    def _claim_name(self, tx: Transaction, stack: StackSpec) -> None:
        for records, by_stack in self._members:
            for record in list(by_stack[stack.name]):
                _refuse_as_update(stack, record.origin)
                _set_origin(tx, records, record, stack.origin(record.origin.resource))

    def _refuse_takeovers(self, stack: StackSpec) -> None:
        names = {each.origin.resource: each.id for each in self._undeleted(stack) if each.origin}
        for resource, spec in stack.servers.items():
            with at(f"resource {resource}"):
                if (old_name := names.get(resource, spec.name)) != spec.name:
                    raise Conflict(
                        f"its server {old_name} cannot be renamed to {spec.name}; delete it "
                        "first, or give another --stack to keep both"
                    )
                if whose := self._other_owner(stack, resource, spec):
                    raise Conflict(
                        f"the stack {stack.name} cannot take over the server {spec.name}, "
                        f"which {whose}"
                    )

    def _other_owner(self, stack: StackSpec, resource: str, spec: ServerSpec) -> str | None:
        if module := self._module_of(spec.name):
            return f"belongs to {module}"
        server = self._servers.records.get(spec.name)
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
        if _looks_like_its_own(stack, resource, spec, server):
            return None
        return f"has no recorded stack and differs from the template; {advice}"

    def _make_networks(self, tx: Transaction, stack: StackSpec) -> None:
        """Creates the networks, ports and floating IPs. One that exists must be unchanged."""
        for resource, network in stack.networks.items():
            with at(f"resource {resource}"):
                made = self._networks.create(tx, network)
                _set_origin(tx, self._networks.records, made, stack.origin(resource))
        # Fixed addresses first, or a port that takes any could take one that another asks for.
        for resource, port in sorted(stack.ports.items(), key=lambda each: not each[1].fixed_ip):
            with at(f"resource {resource}"):
                made_port = self._ports.create(tx, port)
                _set_origin(tx, self._ports.records, made_port, stack.origin(resource))
        for resource, floating in stack.floating_ips.items():
            with at(f"resource {resource}"):
                address = self._ports.create_floating_ip(tx, floating.network, floating.id)
                _set_origin(tx, self._ports.floating_ips, address, stack.origin(resource))

    def _apply_servers(self, tx: Transaction, stack: StackSpec) -> dict[str, Server]:
        applied = {}
        for resource, spec in stack.servers.items():
            with at(f"resource {resource}"):
                after = stack.depends_on.get(resource, ())
                applied[resource] = self._servers.apply(tx, spec, stack.origin(resource), after)
        return applied


def _stack_of(record: Any) -> str | None:
    return record.origin.stack if record.origin else None


def _refuse_as_update(stack: StackSpec, earlier: Origin) -> None:
    """Refuses a changed immutable parameter, and another file unless the stack is named."""
    if earlier.template != stack.template and not stack.is_named:
        raise Conflict(
            f"the stack {stack.name} was made from {earlier.template}; give --stack {stack.name} "
            "to update it from this file, or another name to make a new stack"
        )
    for name, digest in stack.immutable.items():
        if earlier.immutable.get(name, digest) != digest:
            raise Conflict(f"the parameter {name} is immutable, and its value has changed")


def _set_origin(tx: Transaction, records: Records[Any], record: Any, origin: Origin) -> None:
    if record.origin and record.origin.stack != origin.stack:
        raise Conflict(f"{record.id} belongs to the stack {record.origin.stack}")
    if record.origin != origin:
        tx.update(records, record, origin=origin)


def _looks_like_its_own(stack: StackSpec, resource: str, spec: ServerSpec, server: Server) -> bool:
    """Says whether the stack may take a server that was stored with no recorded owner."""
    if not (specs := server.specs) or spec.describes_the_same_as(specs[-1]):
        return True
    has_default_name = spec.name == f"{stack.name}-{resource}"
    return has_default_name and (stack.is_named or not spec.replaces(specs[-1]))
