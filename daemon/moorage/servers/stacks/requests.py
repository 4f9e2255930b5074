"""Applies, shows and deletes stacks. Each request is one transaction."""

from typing import Any

from msgspec.structs import replace

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.masking import masking
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import Origin, PortSpec
from moorage.networks.subnets import build_subnets
from moorage.placement.inventory import Placement
from moorage.queues.queues import Queues
from moorage.records import Json, plain
from moorage.servers.errors import at
from moorage.servers.requests import Servers
from moorage.servers.stacks.members import Described, Members
from moorage.servers.stacks.records import Member, Stack, StackSpec
from moorage.servers.stacks.removal import Removal
from moorage.servers.stacks.takeover import ModuleOf, adopted, refuse_takeovers
from moorage_rpc.exceptions import Conflict, InvalidRequest, StackNotFound


class Stacks:
    def __init__(
        self,
        records: Records[Stack],
        networks: Networks,
        ports: Ports,
        servers: Servers,
        placement: Placement,
        queues: Queues,
        module_of: ModuleOf,
    ) -> None:
        self.records, self._module_of = records, module_of
        self._networks, self._ports = networks, ports
        self._servers, self._placement = servers, placement
        self._members = Members(networks, ports, servers, placement)
        self._removal = Removal(records, self._members, queues)

    def get(self, name: str) -> Stack:
        if stack := self.records.get(name):
            return stack
        raise StackNotFound(f"No stack is called {name}")

    def apply(self, tx: Transaction, spec: StackSpec) -> Json:
        """Applies one step of a template. If any part is refused, the caller rolls all back.

        Says what is to happen to each server, and lists the members that the template lacks.
        """
        with masking(spec.hidden_values):
            old = self.records.get(spec.name)
            stack = _updated(old or Stack(spec.name, spec.template), spec)
            own = self._members.servers(spec.name)
            refuse_takeovers(spec, own, self._servers.records, self._module_of)
            self._refuse_own_as_external(stack, spec)
            self._make_parts(tx, spec)
            plans = {name: self._apply_server(tx, spec, name) for name in spec.servers}
        left, allowed = self._left(stack, spec), {*stack.leaving, *spec.remove}
        stack = tx.put(self.records, replace(stack, leaving=tuple(m for m in left if m in allowed)))
        if stack.is_removing:
            self._removal.queue(tx, stack)
        return {
            "actions": {resource: plan["action"] for resource, plan in plans.items()},
            "steady": [resource for resource, plan in plans.items() if _keeps_addresses(plan)],
            "left": _listed(left, stack),
        }

    def delete(self, tx: Transaction, name: str) -> None:
        stack = self.get(name)
        leaving = tuple(members := self._members.of(stack))
        for member in leaving:  # at once, so that another back end's server is refused
            if member.kind == "server":
                self._members.remove(tx, member, members[member])
        stack = tx.update(self.records, stack, leaving=leaving, is_deleting=True, fault=None)
        self._removal.queue(tx, stack)

    def summary(self, stack: Stack) -> Json:
        servers = self._members.servers(stack.id)
        failed = (f"The server {each.id} has failed" for each in servers if each.fault)
        fault = stack.fault or next(failed, None)
        if stack.is_deleting:
            status = "DELETING"
        elif any(each.is_changing for each in servers) or stack.is_removing:
            status = "UPDATING"
        else:
            status = "ERROR" if fault else "ACTIVE" if stack.is_complete else "INCOMPLETE"
        return {"name": stack.id, "status": status, "fault": fault, "template": stack.template}

    def view(self, stack: Stack) -> Json:
        members = _listed(self._members.of(stack), stack)
        stored = {"members": members, "outputs": stack.outputs, "generated": plain(stack.generated)}
        stored["is_removing"] = stack.is_removing
        return self.summary(stack) | stored | self._members.views(stack.id)

    def _make_parts(self, tx: Transaction, spec: StackSpec) -> None:
        """Creates all but the servers. A subnet, port or floating IP that exists is unchanged."""
        for resource, network in spec.networks.items():
            with at(f"resource {resource}"):
                made = self._networks.create_or_extend(tx, network)
                _set_origin(tx, self._networks.records, made, spec.origin(resource))
        # Fixed addresses first, or a port that takes any could take one that another asks for.
        ports = sorted(spec.ports.items(), key=lambda each: _unnamed_addresses(each[1]))
        for resource, port in ports:
            with at(f"resource {resource}"):
                made_port = self._ports.create(tx, port)
                _set_origin(tx, self._ports.records, made_port, spec.origin(resource))
        for resource, floating in spec.floating_ips.items():
            with at(f"resource {resource}"):
                pool = floating.network or self._default_pool(floating.id)
                address = self._ports.create_floating_ip(tx, pool, floating.id)
                _set_origin(tx, self._ports.floating_ips, address, spec.origin(resource))
        self._placement.store_groups(tx, list(spec.server_groups.values()))

    def _default_pool(self, floating_id: str) -> str:
        if made := self._ports.floating_ips.get(floating_id):
            return made.network_id
        pools = [each.id for each in self._networks.records.all() if each.external]
        if len(pools) != 1:
            raise InvalidRequest(f"it names no pool, and there are {len(pools)} external networks")
        return pools[0]

    def _refuse_own_as_external(self, stack: Stack, spec: StackSpec) -> None:
        """Keeps a member that the template still refers to from counting as having left."""
        members = self._members.of(stack) if spec.external else {}
        own = {member.id for member, described in members.items() if not described.is_retained}
        servers = (each for each in self._members.servers(stack.id) if each.id in own)
        for found in spec.external & (own | {each.instance_id for each in servers}):
            raise Conflict(
                f"the external_id {found} is the stack's own; first apply its resource with "
                "deletion_policy: Retain"
            )

    def _apply_server(self, tx: Transaction, spec: StackSpec, resource: str) -> Json:
        """Queues the work on one server, and gives its plan."""
        wanted, origin = spec.servers[resource], spec.origin(resource)
        old = self._servers.records.get(wanted.name)
        if old and not old.origin and wanted.name in spec.adopt:
            tx.put(self._servers.records, adopted(old, wanted))
        with at(f"resource {resource}"):
            after = spec.depends_on.get(resource, ())
            plan = self._servers.plan_of(self._servers.apply(tx, wanted, origin, after))
            was_retained = old and old.origin and old.origin.is_retained
            if plan["action"] == "replace" and (origin.is_retained or was_retained):
                raise Conflict(
                    f"{', '.join(plan['replaced_for'])}: this change needs a new instance, and "
                    "deletion_policy: Retain keeps the old one; first apply it without that policy"
                )
        return plan | {"is_being_built": bool(old and old.build)}

    def _left(self, stack: Stack, spec: StackSpec) -> dict[Member, Described]:
        """Finds the members that the template no longer has."""
        subnets = (build_subnets(each.id or "", each.subnets) for each in spec.networks.values())
        wanted = {
            *(("server", each.name) for each in spec.servers.values()),
            *(("floating IP", each.id) for each in spec.floating_ips.values()),
            *(("port", each.id) for each in spec.ports.values()),
            *(("subnet", each.id) for built in subnets for each in built),
            *(("network", each.id) for each in spec.networks.values()),
            *(("server group", each.id) for each in spec.server_groups.values()),
        }
        wanted |= {("server", s.id) for s in self._members.servers(stack.id) if s.is_deleting}
        unsent = {*spec.earlier, *spec.later}
        return {
            member: described
            for member, described in self._members.of(stack).items()
            if (member.kind, member.id) not in wanted and described.resource not in unsent
        }


def _updated(old: Stack, spec: StackSpec) -> Stack:
    """Gives the stack's new record, unless the request cannot be an update of it."""
    if old.template != spec.template and not spec.is_named:
        raise Conflict(
            f"the stack {spec.name} was made from {old.template}; give --stack {spec.name} "
            "to update it from this file, or another name to make a new stack"
        )
    for name, digest in spec.immutable.items():
        if old.immutable.get(name, digest) != digest:
            raise Conflict(f"the parameter {name} is immutable, and its value has changed")
    for resource, new in spec.generated.items():
        if (stored := old.generated.get(resource, new)) != new and stored.digest == new.digest:
            raise Conflict(f"someone else has just applied the stack {spec.name}; try again")
    return replace(
        old,
        template=spec.template,
        immutable=(old.immutable if spec.later else {}) | spec.immutable,
        generated=old.generated | spec.generated,  # a server that has left may still use one
        server_groups=old.server_groups | {g.id: name for name, g in spec.server_groups.items()},
        is_complete=not spec.later,
        is_deleting=False,
        fault=None,
    )


def _keeps_addresses(plan: Json) -> bool:
    is_in_place = plan["action"] in ("none", "update") and not plan["is_being_built"]
    return is_in_place and all(port["action"] == "keep" for port in plan["ports"])


def _unnamed_addresses(port: PortSpec) -> int:
    """Counts the addresses that a port leaves to moorage."""
    return sum(not each.ip_address for each in port.addresses)


def _set_origin(tx: Transaction, records: Records[Any], record: Any, origin: Origin) -> None:
    if record.origin and record.origin.stack != origin.stack:
        raise Conflict(f"{record.id} belongs to the stack {record.origin.stack}")
    if record.origin != origin:
        tx.update(records, record, origin=origin)


def _listed(members: dict[Member, Described], stack: Stack) -> list[Json]:
    leaving = set(stack.leaving)
    return [
        plain(member) | described._asdict() | {"is_leaving": member in leaving}
        for member, described in members.items()
    ]
