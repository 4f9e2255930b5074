"""One look at what the cloud has of a server. Every call that changes something follows one."""

import dataclasses
from collections.abc import Iterable

import msgspec

from moorage.networks.records import Port
from moorage.openstack.servers.api import NOVA, Api
from moorage.records import Json
from moorage.servers.records import Build, Nic, Server, Want
from moorage_rpc.exceptions import CloudUnreachable


@dataclasses.dataclass(frozen=True)
class Sight:
    """By id, in the APIs' own words. What is absent does not exist."""

    servers: dict[str, Json]
    ports: dict[str, Json]
    floating_ips: dict[str, Json]

    def servers_marked(self, mark: str | None) -> list[Json]:
        return [each for each in self.servers.values() if mark in each["tags"]]

    def ports_marked(self, mark: str) -> list[Json]:
        return [each for each in self.ports.values() if each["description"] == mark]


def look(api: Api, server: Server, wants: Iterable[Want] = ()) -> Sight:
    """At all that the record names or has marked, and at what the wants name."""
    _refuse_other_project(api, server)
    build, leftover = server.build, server.leftover
    journal = build.journal if build else None
    marks = {draft.mark for draft in journal.drafts} if journal else set()
    nics = [nic for each in server.incarnations for nic in each.nics]
    wants = [*wants, *(nic.want for nic in nics)]
    port_ids = {nic.port_id for nic in nics} | {want.port_id or "" for want in wants}
    port_ids |= set(leftover.port_ids if leftover else ())
    server_ids = {each.id for each in server.incarnations if each.id != each.mark}
    server_ids |= {leftover.instance_id} if leftover else set()

    # Servers first: Nova is done with the ports of one that is active or gone.
    servers = []
    if build and journal and journal.boot:
        servers = api.find(NOVA, "/servers/detail", tags=build.instance.mark)
    # A listing leaves out a cell that is down, so only a 404 proves that a server is gone.
    for server_id in sorted(server_ids - {"", *(each["id"] for each in servers)}):
        if found := api.show(NOVA, "servers", server_id):
            servers.append(found)
    if any(each["status"] == "UNKNOWN" for each in servers):
        raise CloudUnreachable("Nova does not know the state of the server")
    ports = api.find_any("/ports", "description", marks)
    ports += api.find_any("/ports", "id", port_ids - marks - {"", *(e["id"] for e in ports)})
    floating_ids = [want.floating_ip for want in wants if want.floating_ip]
    floating_ips = api.find_any("/floatingips", "id", floating_ids)
    return Sight(*({each["id"]: each for each in kind} for kind in (servers, ports, floating_ips)))


def _refuse_other_project(api: Api, server: Server) -> None:
    """In another project or cloud, all that the server has would seem to be deleted."""
    for instance in server.incarnations:
        if instance.project_id and instance.project_id != api.project_id():
            raise CloudUnreachable(
                f"The server is in the project {instance.project_id}, but the credentials of "
                f"[openstack] are for {api.project_id() or 'none'}; set them back"
            )


def user_of(port: Json) -> str:
    """The device that has the port, or nothing. Some, such as a trunk, set only `device_owner`."""
    owner = port["device_owner"]
    return str(port["device_id"] or ("" if owner.startswith("compute:") else owner))


def as_seen(port: Port, seen: Json) -> Port:
    """Of several addresses, the recorded one stays the port's."""
    addresses = sorted(seen["fixed_ips"], key=lambda each: each["ip_address"] != port.ip_address)
    address = addresses[0] if addresses else {"subnet_id": "", "ip_address": ""}
    return msgspec.structs.replace(
        port,
        id=seen["id"],
        subnet_id=address["subnet_id"],
        ip_address=address["ip_address"],
        mac_address=seen["mac_address"],
    )


def identified(build: Build, sight: Sight) -> Build:
    """The build with the ids, addresses and host that the cloud has given to what it marked."""
    instance = build.instance
    nics = tuple(_identified(nic, sight) for nic in instance.nics)
    server = sight.servers.get(instance.id)
    if instance.id == instance.mark:
        # If a late call has made two, the one that has failed for want of the ports is the spare.
        twins = sight.servers_marked(instance.mark)
        server = min(twins, key=lambda each: each["status"] == "ERROR", default=None)
    if server:
        host = server.get("OS-EXT-SRV-ATTR:host") or ""  # only shown to an administrator
        instance = msgspec.structs.replace(instance, id=server["id"], host=host)
    return msgspec.structs.replace(build, instance=msgspec.structs.replace(instance, nics=nics))


def _identified(nic: Nic, sight: Sight) -> Nic:
    seen = sight.ports.get(nic.port_id) or next(iter(sight.ports_marked(nic.port_id)), None)
    if not (seen and nic.port):
        return nic
    return msgspec.structs.replace(nic, port_id=seen["id"], port=as_seen(nic.port, seen))
