"""Works out the API calls that remain for a server, in order, from the cloud's state. No I/O.

Only applied edits are recorded; all other progress is read from the cloud. So after a crash or a
lost answer there is nothing to repair: the next reading gives the calls that remain.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from moorage.networks.records import is_ipv4
from moorage.openstack.http import path
from moorage.openstack.servers.api import NEUTRON, NOVA, Request
from moorage.openstack.servers.observed import Observed, user_of
from moorage.records import Json
from moorage.servers.journal import Edit, Journal, NewPort
from moorage.servers.records import Leftover, Nic, Server, ServerInstance


class ApiCall(NamedTuple):
    """One change to make in the cloud, or to wait for."""

    action: str  # it is stored, so renaming one needs a migration
    targets: tuple[str, ...] = ()
    requests: tuple[Request, ...] = ()  # none: only wait. Later ones are tried if a subnet is full
    failure: str | None = None  # why it can never succeed

    @property
    def key(self) -> str:
        """Identifies the call in the server's record."""
        return " ".join((self.action, *self.targets))

    @property
    def is_edit(self) -> bool:
        """An edit is done once it is answered: the cloud may store a value in another form."""
        return self.action in ("update_port", "update_server")

    def __str__(self) -> str:
        return f"{self.action.replace('_', ' the ')} {' with '.join(self.targets)}".strip()


def to_build(
    new: ServerInstance, old: ServerInstance | None, journal: Journal, cloud: Observed
) -> Iterator[ApiCall]:
    """Builds or updates an instance. Nothing is deleted until the new one is complete."""
    ours = _our_ports(new, old, cloud)
    yield from _obstacles(new, ours, journal, cloud)
    for new_port in journal.new_ports:
        if any(nic.port_id == new_port.mark for nic in new.nics):
            yield _create(new_port)
    edits = {key: edit.after for key, edit in _open_edits(journal, ours)}
    if old:
        wanted = {nic.port_id for nic in new.nics}
        # An instance that is replaced keeps what it need not hand over, until it is deleted.
        leaving = wanted if journal.boot else {nic.port_id for nic in old.nics} - wanted
        yield from _detach(old.id, leaving | _to_unplug(edits, cloud), cloud)
    yield from _edit_ports(edits, cloud)
    if journal.boot and new.id == new.mark:
        yield _boot(journal.boot, new.nics)
    else:
        yield from _wait_for(new.id, cloud)
        yield from _attach(new.id, new.nics, cloud)
    if journal.server:
        yield from _edit_server(new.id, journal.server.after, cloud)
    targets = {nic.request.floating_ip: nic.port_id for nic in new.nics}
    fixed = {
        nic.request.floating_ip: nic.port.ipv4.ip_address
        for nic in new.nics
        if nic.request.floating_ip and nic.port and nic.port.ipv4
    }
    yield from _associate({k: targets.get(k) for k in journal.floating_before}, ours, cloud, fixed)
    if journal.boot:  # a call that took effect only after its retry has made a duplicate
        duplicates = {each["id"] for each in cloud.servers_marked(new.mark)} - {new.id}
        yield from _delete_servers(duplicates, cloud)
    duplicates = _created_ports(journal, cloud) - {nic.port_id for nic in new.nics}
    yield from _delete_ports(duplicates, (), cloud)


def to_roll_back(
    failed: ServerInstance, server: Server, journal: Journal, cloud: Observed
) -> Iterator[ApiCall]:
    """Undoes a build. The failed instance is deleted first, since Nova then unbinds the ports
    that it was given, even if another instance has them again.
    """
    old = server.current
    had = {nic.port_id for nic in old.nics} if old else set()
    tried = {nic.port_id for nic in failed.nics}
    ours = _our_ports(failed, old, cloud)
    edits = {key: edit.before for key, edit in _open_edits(journal, ours)}
    if journal.boot:
        ids = {failed.id, *(each["id"] for each in cloud.servers_marked(failed.mark))}
        yield from _delete_servers(ids, cloud)
        yield from _release(tried, ids, cloud)
    if old:
        added = tried - had - set(journal.attached_before)
        yield from _detach(old.id, added | _to_unplug(edits, cloud), cloud)
    yield from _edit_ports(edits, cloud)
    yield from _associate(journal.floating_before, ours, cloud, journal.fixed_before)
    if old and not server.is_deleting:
        # A port may have been attached or detached by hand, so the record does not tell.
        nics = (*old.nics, *(nic for nic in failed.nics if nic.port_id not in had))
        yield from _attach(old.id, (n for n in nics if n.port_id in journal.attached_before), cloud)
        if journal.server:
            yield from _edit_server(old.id, journal.server.before, cloud)
    made = {nic.port_id for nic in failed.nics if nic.is_owned} - had
    yield from _delete_ports(made | _created_ports(journal, cloud), {failed.id}, cloud)


def to_remove(leftover: Leftover, cloud: Observed) -> Iterator[ApiCall]:
    yield from _delete_servers({leftover.instance_id}, cloud)
    yield from _delete_ports(leftover.port_ids, {leftover.instance_id}, cloud)


def to_delete(instance: ServerInstance, cloud: Observed) -> Iterator[ApiCall]:
    """Deletes an instance and its own ports. Floating IPs and supplied ports are only detached."""
    yield from _delete_servers({instance.id}, cloud)
    floating_ids = (nic.request.floating_ip for nic in instance.nics if nic.request.floating_ip)
    yield from _associate(dict.fromkeys(floating_ids), _our_ports(instance, None, cloud), cloud, {})
    yield from _release([n.port_id for n in instance.nics if not n.is_owned], {instance.id}, cloud)
    yield from _delete_ports([n.port_id for n in instance.nics if n.is_owned], {instance.id}, cloud)


def _obstacles(
    new: ServerInstance, ours: list[str], journal: Journal, cloud: Observed
) -> Iterator[ApiCall]:
    server = cloud.servers.get(new.id)
    if not server and new.id != new.mark:
        yield ApiCall("keep_server", failure=f"{new.id} has been deleted")
    if server and server["status"] == "SOFT_DELETED":
        reason = f"{new.id} is soft-deleted; restore or force-delete it, and apply again"
        yield ApiCall("keep_server", failure=reason)
    if server and journal.boot and server["status"] == "ERROR":
        reason = server.get("fault", {}).get("message", "Nova gives no reason")
        yield ApiCall("build_server", failure=reason)
    marks = {new_port.mark for new_port in journal.new_ports}
    for nic in new.nics:
        port = cloud.ports.get(nic.port_id)
        if not port and nic.port_id not in marks:
            yield ApiCall("use_port", (nic.port_id,), failure="it has been deleted")
        if port and nic.port_id not in ours:
            yield ApiCall("use_port", (nic.port_id,), failure=f"{user_of(port)} has taken it")
        floating = cloud.floating_ips.get(nic.request.floating_ip or "")
        use = ApiCall("use", (str(nic.floating_address),))
        if nic.request.floating_ip and not floating:
            yield use._replace(failure="it has been deleted")
        if floating and (at := floating["port_id"]) and at not in ours:
            yield use._replace(failure=f"it now leads to the port {at}")


def _our_ports(new: ServerInstance, old: ServerInstance | None, cloud: Observed) -> list[str]:
    """Lists the two instances' ports, except those that another device has taken."""
    instances = (new, old) if old else (new,)
    devices = {"", *(each.id for each in instances), *cloud.servers}
    return _held_by(devices, (nic.port_id for each in instances for nic in each.nics), cloud)


def _open_edits(journal: Journal, ours: list[str]) -> Iterator[tuple[str, Edit]]:
    """Skips port edits that are already applied, so that no port is detached for them again."""
    for port_id, edit in journal.ports.items():
        if port_id in ours and ApiCall("update_port", (port_id,)).key not in journal.applied_edits:
            yield port_id, edit


def _created_ports(journal: Journal, cloud: Observed) -> set[str]:
    return {port["id"] for each in journal.new_ports for port in cloud.ports_marked(each.mark)}


def _create(port: NewPort) -> ApiCall:
    addresses = [{"fixed_ips": [choice]} for choice in port.choices] or [{}]
    requests = (Request(NEUTRON, "POST", "/ports", {"port": port.fields | a}) for a in addresses)
    return ApiCall("create_port", (port.fields["name"],), tuple(requests))


def _boot(body: Json, nics: Iterable[Nic]) -> ApiCall:
    networks = [{"port": nic.port_id} | _tag(nic) for nic in nics] or "none"
    body = body | {"server": body["server"] | {"networks": networks}}
    return ApiCall("create_server", (), (Request(NOVA, "POST", "/servers", body),))


def _tag(nic: Nic) -> Json:
    return {"tag": nic.request.tag} if nic.request.tag else {}


def _wait_for(server_id: str, cloud: Observed) -> Iterator[ApiCall]:
    """Waits while the server is busy, since Nova then refuses to change its ports."""
    server = cloud.servers.get(server_id)
    if server and (server["status"] == "BUILD" or server["OS-EXT-STS:task_state"]):
        yield ApiCall("await_server", (server_id,))


def _unless_locked(action: str, target: str, request: Request, server: Json) -> ApiCall:
    """Fails a call on a locked server, which Nova would let an administrator change."""
    failure = f"{server['id']} is locked" if server.get("locked") else None
    return ApiCall(action, (target,), (request,), failure)


def _if_unchanged(method: str, kind: str, found: Json, body: Json | None = None) -> Request:
    """Makes a request that Neutron refuses if the resource has changed since it was read."""
    return Request(NEUTRON, method, path(kind, found["id"]), body, found.get("revision_number"))


def _held_by(devices: Collection[str], port_ids: Iterable[str], cloud: Observed) -> list[str]:
    return [p for p in port_ids if p in cloud.ports and user_of(cloud.ports[p]) in devices]


def _attach(server_id: str, nics: Iterable[Nic], cloud: Observed) -> Iterator[ApiCall]:
    if server_id not in cloud.servers:
        return
    for nic in nics:
        if _held_by({""}, [nic.port_id], cloud):
            yield from _wait_for(server_id, cloud)
            body = {"interfaceAttachment": {"port_id": nic.port_id} | _tag(nic)}
            request = Request(NOVA, "POST", path("servers", server_id, "os-interface"), body)
            yield _unless_locked("attach_port", nic.port_id, request, cloud.servers[server_id])


def _detach(server_id: str, port_ids: Iterable[str], cloud: Observed) -> Iterator[ApiCall]:
    if server_id not in cloud.servers:
        yield from _release(port_ids, {server_id}, cloud)
        return
    for port_id in _held_by({server_id}, sorted(port_ids), cloud):
        yield from _wait_for(server_id, cloud)
        request = Request(NOVA, "DELETE", path("servers", server_id, "os-interface", port_id))
        yield _unless_locked("detach_port", port_id, request, cloud.servers[server_id])


def _release(port_ids: Iterable[str], gone: Collection[str], cloud: Observed) -> Iterator[ApiCall]:
    """Unbinds ports from deleted servers. Nova tries that too, but only logs a failure."""
    for port_id in _held_by(gone, sorted(port_ids), cloud):
        body = {"port": {"device_id": "", "device_owner": ""}}
        request = _if_unchanged("PUT", "ports", cloud.ports[port_id], body)
        yield ApiCall("release_port", (port_id,), (request,))


def _to_unplug(edits: dict[str, Json], cloud: Observed) -> set[str]:
    """Gives the ports whose edits Neutron accepts only while they are not bound."""
    return {
        port_id
        for port_id, fields in edits.items()
        for key in fields.keys() & {"mac_address", "binding:vnic_type"}
        if cloud.ports[port_id][key] != fields[key]
    }


def _differs(found: Json, key: str, value: object) -> bool:
    is_set = key in ("tags", "security_groups")
    return bool((sorted(found.get(key, ())) if is_set else found.get(key)) != value)


def _edit_ports(edits: dict[str, Json], cloud: Observed) -> Iterator[ApiCall]:
    for port_id, fields in edits.items():
        if any(_differs(cloud.ports[port_id], key, value) for key, value in fields.items()):
            request = _if_unchanged("PUT", "ports", cloud.ports[port_id], {"port": fields})
            yield ApiCall("update_port", (port_id,), (request,))


def _edit_server(server_id: str, fields: Json, cloud: Observed) -> Iterator[ApiCall]:
    server = cloud.servers.get(server_id)
    for key, value in fields.items():
        if server and _differs(server, key, value):
            if key == "description":
                request = Request(NOVA, "PUT", path("servers", server_id), {"server": {key: value}})
            else:
                request = Request(NOVA, "PUT", path("servers", server_id, key), {key: value})
            yield from _wait_for(server_id, cloud)
            yield _unless_locked("update_server", key, request, server)


def _associate(
    targets: dict[str, str | None],
    our_ports: list[str],
    cloud: Observed,
    fixed_ips: Mapping[str, str],
) -> Iterator[ApiCall]:
    """Points floating IPs at ports, or at none. One on somebody else's port is left alone.

    An address takes one floating IP, so one that is in another's way is disassociated first.
    `fixed_ips` has the address for each, since Neutron will not choose among a port's addresses.
    """
    ours = {None, *our_ports}
    wrong = {
        key: (floating, target if target in ours else None)
        for key, target in targets.items()
        if (floating := cloud.floating_ips.get(key)) and floating["port_id"] != target
    }
    wanted_ports = {target for _, target in wrong.values() if target}
    for floating, target in wrong.values():
        if (at := floating["port_id"]) and at in ours and (not target or at in wanted_ports):
            yield _point(floating, None)
    for floating, target in wrong.values():
        if target and floating["port_id"] in ours:
            fixed = _ipv4_address(cloud.ports[target], fixed_ips.get(floating["id"]))
            yield _point(floating, target, fixed)


def _ipv4_address(port: Json, preferred: str | None) -> str | None:
    addresses = [each["ip_address"] for each in port["fixed_ips"] if is_ipv4(each["ip_address"])]
    return preferred if preferred in addresses else next(iter(addresses), None)


def _point(floating: Json, port_id: str | None, fixed: str | None = None) -> ApiCall:
    fields = {"port_id": port_id} | ({"fixed_ip_address": fixed} if fixed else {})
    request = _if_unchanged("PUT", "floatingips", floating, {"floatingip": fields})
    address = floating["floating_ip_address"]
    if port_id:
        return ApiCall("associate", (address, port_id), (request,))
    return ApiCall("disassociate", (address,), (request,))


def _delete_servers(ids: Iterable[str], cloud: Observed) -> Iterator[ApiCall]:
    for server_id in sorted(cloud.servers.keys() & set(ids)):
        server = cloud.servers[server_id]
        action, request = "delete_server", Request(NOVA, "DELETE", path("servers", server_id))
        if server["status"] == "SOFT_DELETED":  # it would keep its ports
            where = path("servers", server_id, "action")
            action, request = "purge_server", Request(NOVA, "POST", where, {"forceDelete": None})
        yield _unless_locked(action, server_id, request, server)


def _delete_ports(ids: Iterable[str], gone: Collection[str], cloud: Observed) -> Iterator[ApiCall]:
    """Deletes ports, except those that somebody has since given to another device."""
    for port_id in _held_by({"", *gone}, sorted(ids), cloud):
        request = _if_unchanged("DELETE", "ports", cloud.ports[port_id])
        yield ApiCall("delete_port", (port_id,), (request,))
