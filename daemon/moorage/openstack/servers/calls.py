"""What is still to be done in the cloud, in order, given a look at it. No I/O.

But for the edits that were answered, nothing remembers how far the work has got. So a crash or a
lost answer at any point leaves nothing to repair: the next look gives the moves that remain.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from moorage.openstack.servers.api import NEUTRON, NOVA, Request, path
from moorage.openstack.servers.observed import Sight, user_of
from moorage.records import Json
from moorage.servers.journal import Draft, Edit, Journal
from moorage.servers.records import Instance, Leftover, Nic


class Move(NamedTuple):
    key: str  # says what it does, in words, and is the same at every look
    requests: tuple[Request, ...] = ()  # the next is for a full subnet; none: only wait
    is_edit: bool = False  # done once answered, for the cloud may store a value in its own form
    failure: str | None = None  # why it can never be made


def forward(new: Instance, old: Instance | None, journal: Journal, sight: Sight) -> Iterator[Move]:
    """Nothing is destroyed before the new instance has all that it was to have."""
    yield from _mishaps(new, old, journal, sight)
    for draft in journal.drafts:
        if any(nic.port_id == draft.mark for nic in new.nics):
            yield _create(draft)
    edits = {key: edit.after for key, edit in _open_edits(new, old, journal, sight)}
    if old:
        wanted = {nic.port_id for nic in new.nics}
        # An instance that is replaced keeps what it need not hand over, until it is deleted.
        leaving = wanted if journal.boot else {nic.port_id for nic in old.nics} - wanted
        yield from _detach(old.id, leaving | _to_unplug(edits, sight), sight)
    yield from _edit_ports(edits, sight)
    if journal.boot and new.id == new.mark:
        yield _boot(journal.boot, new.nics)
    else:
        yield from _wait_for(new.id, sight)
        yield from _attach(new.id, new.nics, sight)
    if journal.server:
        yield from _edit_server(new.id, journal.server.after, sight)
    targets = {nic.want.floating_ip: nic.port_id for nic in new.nics}
    yield from _lead({key: targets.get(key) for key in journal.floating_before}, new, old, sight)
    if journal.boot:  # what a call has made that took effect only after its repeat was sent
        spares = {each["id"] for each in sight.servers_marked(new.mark)} - {new.id}
        yield from _delete_servers(spares, sight)
    spares = _drafted(journal, sight) - {nic.port_id for nic in new.nics}
    yield from _delete_ports(spares, (), sight)


def backward(
    failed: Instance, old: Instance | None, journal: Journal, sight: Sight, reattach: bool
) -> Iterator[Move]:
    """The failed instance goes first: as it does, Nova unbinds its ports, whoever has them."""
    had = {nic.port_id for nic in old.nics} if old else set()
    tried = {nic.port_id for nic in failed.nics}
    edits = {key: edit.before for key, edit in _open_edits(failed, old, journal, sight)}
    if journal.boot:
        ids = {failed.id, *(each["id"] for each in sight.servers_marked(failed.mark))}
        yield from _delete_servers(ids, sight)
        yield from _release(tried, ids, sight)
    if old:
        added = tried - had - set(journal.attached_before)
        yield from _detach(old.id, added | _to_unplug(edits, sight), sight)
    yield from _edit_ports(edits, sight)
    yield from _lead(journal.floating_before, failed, old, sight, journal.fixed_before)
    if old and reattach:
        # A port may have been attached or detached by hand, so the record does not tell.
        nics = (*old.nics, *(nic for nic in failed.nics if nic.port_id not in had))
        yield from _attach(old.id, (n for n in nics if n.port_id in journal.attached_before), sight)
        if journal.server:
            yield from _edit_server(old.id, journal.server.before, sight)
    made = {nic.port_id for nic in failed.nics if nic.is_owned} - had
    yield from _delete_ports(made | _drafted(journal, sight), {failed.id}, sight)


def removal(leftover: Leftover, sight: Sight) -> Iterator[Move]:
    yield from _delete_servers({leftover.instance_id}, sight)
    yield from _delete_ports(leftover.port_ids, {leftover.instance_id}, sight)


def deletion(instance: Instance, sight: Sight) -> Iterator[Move]:
    """Floating IPs and supplied ports are only let go."""
    yield from _delete_servers({instance.id}, sight)
    floating_ids = (nic.want.floating_ip for nic in instance.nics if nic.want.floating_ip)
    yield from _lead(dict.fromkeys(floating_ids), instance, None, sight)
    yield from _release([n.port_id for n in instance.nics if not n.is_owned], {instance.id}, sight)
    yield from _delete_ports([n.port_id for n in instance.nics if n.is_owned], {instance.id}, sight)


def _mishaps(new: Instance, old: Instance | None, journal: Journal, sight: Sight) -> Iterator[Move]:
    server = sight.servers.get(new.id)
    if not server and new.id != new.mark:
        yield Move("keep the server", failure=f"{new.id} has been deleted")
    if server and server["status"] == "SOFT_DELETED":
        reason = f"{new.id} is soft-deleted; restore or force-delete it, and apply again"
        yield Move("keep the server", failure=reason)
    if server and journal.boot and server["status"] == "ERROR":
        reason = server.get("fault", {}).get("message", "Nova gives no reason")
        yield Move("build the server", failure=reason)
    marks = {draft.mark for draft in journal.drafts}
    ours = _our_ports(new, old, sight)
    for nic in new.nics:
        port = sight.ports.get(nic.port_id)
        if not port and nic.port_id not in marks:
            yield Move(f"use the port {nic.port_id}", failure="it has been deleted")
        if port and nic.port_id not in ours:
            yield Move(f"use the port {nic.port_id}", failure=f"{user_of(port)} has taken it")
        floating = sight.floating_ips.get(nic.want.floating_ip or "")
        if nic.want.floating_ip and not floating:
            yield Move(f"use {nic.floating_address}", failure="it has been deleted")
        if floating and (at := floating["port_id"]) and at not in ours:
            yield Move(f"use {nic.floating_address}", failure=f"it now leads to the port {at}")


def _our_ports(new: Instance, old: Instance | None, sight: Sight) -> list[str]:
    """Those of the two instances that nobody has given to another device."""
    instances = (new, old) if old else (new,)
    devices = {"", *(each.id for each in instances), *sight.servers}
    return _held_by(devices, (nic.port_id for each in instances for nic in each.nics), sight)


def _open_edits(
    new: Instance, old: Instance | None, journal: Journal, sight: Sight
) -> Iterator[tuple[str, Edit]]:
    """One that is made is no reason to unplug the port again, whatever value it has now."""
    ours = _our_ports(new, old, sight)
    for port_id, edit in journal.ports.items():
        if port_id in ours and _update_key(port_id) not in journal.made:
            yield port_id, edit


def _update_key(port_id: str) -> str:
    return f"update the port {port_id}"


def _drafted(journal: Journal, sight: Sight) -> set[str]:
    return {port["id"] for draft in journal.drafts for port in sight.ports_marked(draft.mark)}


def _create(draft: Draft) -> Move:
    addresses = [{"fixed_ips": [choice]} for choice in draft.choices] or [{}]
    requests = (Request(NEUTRON, "POST", "/ports", {"port": draft.fields | a}) for a in addresses)
    return Move(f"create the port {draft.fields['name']}", tuple(requests))


def _boot(body: Json, nics: Iterable[Nic]) -> Move:
    networks = [{"port": nic.port_id} | _tag(nic) for nic in nics] or "none"
    body = body | {"server": body["server"] | {"networks": networks}}
    return Move("create the server", (Request(NOVA, "POST", "/servers", body),))


def _tag(nic: Nic) -> Json:
    return {"tag": nic.want.tag} if nic.want.tag else {}


def _wait_for(server_id: str, sight: Sight) -> Iterator[Move]:
    """Nova refuses to change the ports of a server that is busy."""
    server = sight.servers.get(server_id)
    if server and (server["status"] == "BUILD" or server["OS-EXT-STS:task_state"]):
        yield Move(f"see Nova finish its work on {server_id}")


def _unless_locked(key: str, request: Request, server: Json) -> Move:
    """Nova lets an administrator's credentials past a lock, so moorage checks it too."""
    return Move(
        key, (request,), failure=f"{server['id']} is locked" if server.get("locked") else None
    )


def _if_unchanged(method: str, collection: str, seen: Json, body: Json | None = None) -> Request:
    """A call that Neutron refuses if anybody has changed the resource since it was seen."""
    return Request(NEUTRON, method, path(collection, seen["id"]), body, seen.get("revision_number"))


def _held_by(devices: Collection[str], port_ids: Iterable[str], sight: Sight) -> list[str]:
    return [p for p in port_ids if p in sight.ports and user_of(sight.ports[p]) in devices]


def _attach(server_id: str, nics: Iterable[Nic], sight: Sight) -> Iterator[Move]:
    if server_id not in sight.servers:
        return
    for nic in nics:
        if _held_by({""}, [nic.port_id], sight):
            yield from _wait_for(server_id, sight)
            body = {"interfaceAttachment": {"port_id": nic.port_id} | _tag(nic)}
            request = Request(NOVA, "POST", path("servers", server_id, "os-interface"), body)
            yield _unless_locked(
                f"attach the port {nic.port_id}", request, sight.servers[server_id]
            )


def _detach(server_id: str, port_ids: Iterable[str], sight: Sight) -> Iterator[Move]:
    if server_id not in sight.servers:
        yield from _release(port_ids, {server_id}, sight)
        return
    for port_id in _held_by({server_id}, sorted(port_ids), sight):
        yield from _wait_for(server_id, sight)
        request = Request(NOVA, "DELETE", path("servers", server_id, "os-interface", port_id))
        yield _unless_locked(f"detach the port {port_id}", request, sight.servers[server_id])


def _release(port_ids: Iterable[str], gone: Collection[str], sight: Sight) -> Iterator[Move]:
    """Nova only logs it when it fails to unbind the port of a server that it deletes."""
    for port_id in _held_by(gone, sorted(port_ids), sight):
        body = {"port": {"device_id": "", "device_owner": ""}}
        request = _if_unchanged("PUT", "ports", sight.ports[port_id], body)
        yield Move(f"release the port {port_id}", (request,))


def _to_unplug(edits: dict[str, Json], sight: Sight) -> set[str]:
    """Neutron changes these fields only while the port is not bound."""
    return {
        port_id
        for port_id, fields in edits.items()
        for key in fields.keys() & {"mac_address", "binding:vnic_type"}
        if sight.ports[port_id][key] != fields[key]
    }


def _differs(seen: Json, key: str, value: object) -> bool:
    is_set = key in ("tags", "security_groups")
    return bool((sorted(seen.get(key, ())) if is_set else seen.get(key)) != value)


def _edit_ports(edits: dict[str, Json], sight: Sight) -> Iterator[Move]:
    for port_id, fields in edits.items():
        if any(_differs(sight.ports[port_id], key, value) for key, value in fields.items()):
            request = _if_unchanged("PUT", "ports", sight.ports[port_id], {"port": fields})
            yield Move(_update_key(port_id), (request,), is_edit=True)


def _edit_server(server_id: str, fields: Json, sight: Sight) -> Iterator[Move]:
    server = sight.servers.get(server_id)
    for key, value in fields.items():
        if server and _differs(server, key, value):
            if key == "description":
                request = Request(NOVA, "PUT", path("servers", server_id), {"server": {key: value}})
            else:
                request = Request(NOVA, "PUT", path("servers", server_id, key), {key: value})
            yield from _wait_for(server_id, sight)
            yield _unless_locked(f"set the server's {key}", request, server)._replace(is_edit=True)


def _lead(
    targets: dict[str, str | None],
    new: Instance,
    old: Instance | None,
    sight: Sight,
    fixed_before: Mapping[str, str] | None = None,
) -> Iterator[Move]:
    """Leads floating IPs to ports, or nowhere. One that leads to a stranger's port is left.

    An address takes one floating IP, so one that is in the way of another is let go first.
    A rollback gives `fixed_before`, since Neutron will not choose among a port's addresses.
    """
    ours = {None, *_our_ports(new, old, sight)}
    astray = {
        key: (floating, target if target in ours else None)
        for key, target in targets.items()
        if (floating := sight.floating_ips.get(key)) and floating["port_id"] != target
    }
    wanted_ports = {target for _, target in astray.values() if target}
    for floating, target in astray.values():
        if (at := floating["port_id"]) and at in ours and (not target or at in wanted_ports):
            yield _point(floating, None)
    for floating, target in astray.values():
        if target and floating["port_id"] in ours:
            fixed = None
            if fixed_before is not None:
                fixed = _ipv4_address(sight.ports[target], fixed_before.get(floating["id"]))
            yield _point(floating, target, fixed)


def _ipv4_address(port: Json, preferred: str | None) -> str | None:
    addresses = [each["ip_address"] for each in port["fixed_ips"] if ":" not in each["ip_address"]]
    return preferred if preferred in addresses else next(iter(addresses), None)


def _point(floating: Json, port_id: str | None, fixed: str | None = None) -> Move:
    fields = {"port_id": port_id} | ({"fixed_ip_address": fixed} if fixed else {})
    request = _if_unchanged("PUT", "floatingips", floating, {"floatingip": fields})
    address = floating["floating_ip_address"]
    return Move(f"lead {address} to {port_id}" if port_id else f"let go of {address}", (request,))


def _delete_servers(ids: Iterable[str], sight: Sight) -> Iterator[Move]:
    for server_id in sorted(sight.servers.keys() & set(ids)):
        if sight.servers[server_id]["status"] == "SOFT_DELETED":  # it would keep its ports
            action = path("servers", server_id, "action")
            request = Request(NOVA, "POST", action, {"forceDelete": None})
            yield _unless_locked(f"purge the server {server_id}", request, sight.servers[server_id])
        else:
            request = Request(NOVA, "DELETE", path("servers", server_id))
            yield _unless_locked(
                f"delete the server {server_id}", request, sight.servers[server_id]
            )


def _delete_ports(ids: Iterable[str], gone: Collection[str], sight: Sight) -> Iterator[Move]:
    """A port that somebody has since given to another device is theirs."""
    for port_id in _held_by({"", *gone}, sorted(ids), sight):
        request = _if_unchanged("DELETE", "ports", sight.ports[port_id])
        yield Move(f"delete the port {port_id}", (request,))
