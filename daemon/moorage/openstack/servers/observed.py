"""Reads what the cloud has of one server. Every call that changes the cloud follows a reading."""

import dataclasses
from collections.abc import Iterable

from msgspec.structs import replace

from moorage.networks.records import FixedIp, Port
from moorage.openstack.servers.api import NOVA, Api
from moorage.records import Json
from moorage.servers.records import Build, Nic, NicRequest, Server
from moorage_rpc.exceptions import CloudUnreachable


@dataclasses.dataclass(frozen=True)
class Observed:
    """The cloud's records by id, as the APIs gave them. What is absent does not exist."""

    servers: dict[str, Json]
    ports: dict[str, Json]
    floating_ips: dict[str, Json]

    def servers_marked(self, mark: str | None) -> list[Json]:
        return [each for each in self.servers.values() if mark in each["tags"]]

    def ports_marked(self, mark: str) -> list[Json]:
        return [each for each in self.ports.values() if each["description"] == mark]


def observe(api: Api, server: Server, nic_requests: Iterable[NicRequest] = ()) -> Observed:
    """Reads all that the server's record names or has marked, and what `nic_requests` name."""
    _refuse_other_project(api, server)
    build, leftover = server.build, server.leftover
    journal = build.journal if build else None
    marks = {draft.mark for draft in journal.new_ports} if journal else set()
    nics = [nic for each in server.instances for nic in each.nics]
    nic_requests = [*nic_requests, *(nic.request for nic in nics)]
    port_ids = {nic.port_id for nic in nics} | {request.port_id or "" for request in nic_requests}
    port_ids |= set(leftover.port_ids if leftover else ())
    server_ids = {each.id for each in server.instances if each.id != each.mark}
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
    floating_ids = [request.floating_ip for request in nic_requests if request.floating_ip]
    floating_ips = api.find_any("/floatingips", "id", floating_ids)
    return Observed(
        *({each["id"]: each for each in kind} for kind in (servers, ports, floating_ips))
    )


def _refuse_other_project(api: Api, server: Server) -> None:
    """Refuses other credentials, with which all that the server has would seem to be deleted."""
    for instance in server.instances:
        if instance.project_id and instance.project_id != api.project_id():
            raise CloudUnreachable(
                f"The server is in the project {instance.project_id}, but the credentials of "
                f"[openstack] are for {api.project_id() or 'none'}; set them back"
            )


def user_of(port: Json) -> str:
    """Names the device that has the port, if any. Some, such as a trunk, set only the owner."""
    owner = port["device_owner"]
    return str(port["device_id"] or ("" if owner.startswith("compute:") else owner))


def as_seen(port: Port, seen: Json) -> Port:
    """Updates a port from the cloud's record. Of several addresses, the recorded one is first."""
    addresses = sorted(seen["fixed_ips"], key=lambda each: each["ip_address"] != port.ip_address)
    fixed_ips = [FixedIp(each["subnet_id"], each["ip_address"]) for each in addresses]
    port = replace(port, id=seen["id"], mac_address=seen["mac_address"])
    return port.with_ips(fixed_ips or [FixedIp("", "")])


def with_observed_ids(build: Build, cloud: Observed) -> Build:
    """Fills in the ids, addresses and host that the cloud has given to what the build created."""
    instance = build.instance
    nics = tuple(_with_observed_port(nic, cloud) for nic in instance.nics)
    server = cloud.servers.get(instance.id)
    if instance.id == instance.mark:
        # If a late call has made two, the duplicate is the one that failed without its ports.
        twins = cloud.servers_marked(instance.mark)
        server = min(twins, key=lambda each: each["status"] == "ERROR", default=None)
    if server:
        host = server.get("OS-EXT-SRV-ATTR:host") or ""  # only shown to an administrator
        instance = replace(instance, id=server["id"], host=host)
    return replace(build, instance=replace(instance, nics=nics))


def _with_observed_port(nic: Nic, cloud: Observed) -> Nic:
    seen = cloud.ports.get(nic.port_id) or next(iter(cloud.ports_marked(nic.port_id)), None)
    if not (seen and nic.port):
        return nic
    return replace(nic, port_id=seen["id"], port=as_seen(nic.port, seen))
