"""Plans a build, with its journal, from a request and the cloud's state. No I/O."""

import base64
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.networks.records import Port
from moorage.openstack.servers.block_devices import nova_mapping
from moorage.openstack.servers.observed import Observed, as_seen, user_of
from moorage.openstack.servers.validation import MARK_PREFIX
from moorage.records import Json
from moorage.servers.diff import PortStep, plan_ports, recorded_ports
from moorage.servers.journal import Edit, Journal, NewPort
from moorage.servers.records import Build, DesiredServer, Nic, ServerInstance
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import (
    Conflict,
    FloatingIpInUse,
    FloatingIpNotFound,
    InvalidRequest,
    PortInUse,
)

# Neutron cannot be told to reset a field, so these values are sent instead.
_PORT_DEFAULTS: Json = {
    "admin_state_up": True,
    "allowed_address_pairs": [],
    "binding:profile": {},
    "binding:vnic_type": "normal",
    "dns_name": "",
    "port_security_enabled": True,
    "qos_policy_id": None,
}


class BuildInputs(NamedTuple):
    """All that was read from the cloud for one request."""

    desired: DesiredServer
    subnets: dict[str, list[Json]]  # by network, oldest first
    security_groups: list[str]
    cloud: Observed
    boot_from: tuple[str, dict[str, str]] | None  # for a new instance: its flavor's and images' ids
    default_groups: list[str]  # if the ports are to go back to them
    attached: list[str]  # every port of the old instance, if it is to be replaced
    project_id: str | None
    network_names: dict[str, str]  # by id


def plan_build(old: ServerInstance | None, inputs: BuildInputs, unique: str) -> Build:
    """Plans a build. The marks are made from `unique`, an id that no other build has."""
    desired, cloud, mark = inputs.desired, inputs.cloud, MARK_PREFIX + unique
    had = [nic for nic in (old.nics if old else ()) if _is_still_ours(nic, old, cloud)]
    _refuse_what_is_taken(inputs, old, had)
    ports = {k: as_seen(port, cloud.ports[k]) for k, port in recorded_ports(had, desired).items()}
    steps = [step for step in plan_ports(had, ports, desired) if step.request]
    first_serial = 1 + max((port.serial for port in ports.values()), default=0)
    nics, new_ports, edits = [], [], {}
    for index, step in enumerate(steps):
        nics.append(nic := _nic(step, f"{mark}-{index}", first_serial + index, cloud))
        if not step.port:
            new_ports.append(_new_port(nic, step, inputs))
        elif nic.is_owned and (edit := _port_edit(step, step.port, inputs)):
            edits[nic.port_id] = edit
    attached = tuple(k for k, port in cloud.ports.items() if old and port["device_id"] == old.id)
    leads = _floating_before(desired, had, cloud)
    fixed = {k: ip for k in leads if (ip := cloud.floating_ips[k].get("fixed_ip_address"))}
    journal = Journal(None, tuple(new_ports), edits, leads, fixed, attached)
    if inputs.boot_from or not old:
        _refuse_to_lose_attachments(old, inputs)
        journal = replace(journal, boot=_boot(desired.spec, inputs, mark))
        instance = ServerInstance(mark, desired.spec, "", "", tuple(nics), mark, inputs.project_id)
    else:
        _refuse_new_tags(old, nics, attached)
        edit = _server_edit(old.spec, desired.spec, cloud.servers[old.id])
        journal = replace(journal, server=edit)
        instance = replace(old, spec=desired.spec, nics=tuple(nics), project_id=inputs.project_id)
    return Build(replace(instance, network_names=inputs.network_names), (), journal=journal)


def _is_still_ours(nic: Nic, old: ServerInstance | None, cloud: Observed) -> bool:
    port = cloud.ports.get(nic.port_id)
    return bool(port and old and user_of(port) in ("", old.id))


def _refuse_to_lose_attachments(old: ServerInstance | None, inputs: BuildInputs) -> None:
    """Refuses a replacement in which Nova would detach or delete what others have attached."""
    if not (old and (seen := inputs.cloud.servers.get(old.id))):
        return
    known = {n.port_id for n in old.nics} | {r.port_id for r in inputs.desired.nic_requests}
    foreign = [f"the port {each}" for each in inputs.attached if each not in known]
    volumes = seen.get("os-extended-volumes:volumes_attached", ())
    if foreign := foreign + [f"the volume {each['id']}" for each in volumes]:
        raise Conflict(
            f"A replacement would lose {', '.join(foreign)}, which moorage did not attach; "
            "detach that first"
        )


def _refuse_new_tags(old: ServerInstance, nics: list[Nic], attached: tuple[str, ...]) -> None:
    """Refuses a new tag on an attached port: Nova takes a tag only when it attaches one."""
    tags = {nic.port_id: nic.request.tag for nic in old.nics if nic.port_id in attached}
    for index, nic in enumerate(nics):
        if tags.get(nic.port_id, nic.request.tag) != nic.request.tag:
            raise InvalidRequest(
                f"networks[{index}]: the tag of an attached port cannot change, unless the "
                "server is replaced"
            )


def _refuse_what_is_taken(inputs: BuildInputs, old: ServerInstance | None, had: list[Nic]) -> None:
    requests, cloud = inputs.desired.nic_requests, inputs.cloud
    ours = {None, *(nic.port_id for nic in had), *(request.port_id for request in requests)}
    for index, request in enumerate(requests):
        place = f"networks[{index}]"
        if request.port_id:
            if not (port := cloud.ports.get(request.port_id)):
                raise InvalidRequest(f"{place}: there is no port {request.port_id}")
            if user_of(port) not in ("", old.id if old else ""):
                raise PortInUse(f"{place}: port {request.port_id} is in use by {user_of(port)}")
        if request.floating_ip:
            if not (floating := cloud.floating_ips.get(request.floating_ip)):
                raise FloatingIpNotFound(f"{place}: there is no floating IP {request.floating_ip}")
            if floating["port_id"] not in ours:
                raise FloatingIpInUse(
                    f"{place}: floating_ip {floating['floating_ip_address']} leads to the port "
                    f"{floating['port_id']}"
                )


def _nic(step: PortStep, mark: str, serial: int, cloud: Observed) -> Nic:
    assert step.request is not None
    port = step.port or Port(mark, serial, step.request.location.network_id, "", "", "")
    floating = cloud.floating_ips.get(step.request.floating_ip or "", {})
    port = replace(port, **step.fields or {})
    return Nic(step.request, port.id, port, floating.get("floating_ip_address"))


def _port_fields(step: PortStep, groups: list[str]) -> Json:
    """Gives a port's fields for Neutron, which uses its default group if none is given."""
    fields = dict(step.fields or {})
    del fields["security_groups"]
    extra: Json = fields.pop("extra")
    return extra | fields | ({"security_groups": sorted(set(groups))} if groups else {})


def _new_port(nic: Nic, step: PortStep, inputs: BuildInputs) -> NewPort:
    place = nic.request.location
    fields = _port_fields(step, inputs.security_groups)
    fields |= {"network_id": place.network_id, "description": nic.port_id}
    if not place.subnet_id:
        subnets = inputs.subnets[place.network_id]
        usable = (e for e in subnets if e["ip_version"] == 4 or not nic.request.floating_ip)
        choices = [{"subnet_id": each["id"]} for each in usable]
    else:
        address = {"ip_address": place.ip_address} if place.ip_address else {}
        choices = [{"subnet_id": place.subnet_id, **address}]
    return NewPort(nic.port_id, fields, tuple(choices))


def _port_edit(step: PortStep, recorded: Port, inputs: BuildInputs) -> Edit | None:
    wanted = _port_fields(step, inputs.security_groups)
    for key in recorded.extra.keys() - wanted.keys():
        if key not in _PORT_DEFAULTS:
            raise InvalidRequest(
                f"{recorded.name}: {key} cannot be taken out of port_extra_properties; "
                "give it a value"
            )
        wanted[key] = _PORT_DEFAULTS[key]
    if wanted.get("port_security_enabled") is False:
        wanted.setdefault("security_groups", [])
    elif needs_default_groups(recorded):
        wanted.setdefault("security_groups", inputs.default_groups)
    seen = inputs.cloud.ports[recorded.id]
    return _edit(seen | {"security_groups": sorted(seen.get("security_groups", ()))}, wanted)


def needs_default_groups(recorded: Port) -> bool:
    """Says whether the port lacks the default groups, which a new port would get."""
    return bool(recorded.security_groups) or recorded.extra.get("port_security_enabled") is False


def _edit(seen: Json, wanted: Json) -> Edit | None:
    after = {key: value for key, value in wanted.items() if seen.get(key) != value}
    return Edit({key: seen[key] for key in after if key in seen}, after) if after else None


def _floating_before(desired: DesiredServer, had: list[Nic], cloud: Observed) -> Json:
    """Gives each floating IP's port. One that somebody has moved is no longer the server's."""
    ids = [request.floating_ip for request in desired.nic_requests]
    ids += [
        nic.request.floating_ip
        for nic in had
        if cloud.floating_ips.get(nic.request.floating_ip or "", {}).get("port_id") == nic.port_id
    ]
    return {key: cloud.floating_ips[key]["port_id"] for key in ids if key}


def _server_edit(old: ServerSpec, new: ServerSpec, seen: Json) -> Edit | None:
    """Plans the edit of a server. Tags and metadata that others have added stay."""
    metadata = {k: v for k, v in seen["metadata"].items() if k not in (old.metadata or {})}
    wanted: Json = {
        "metadata": metadata | _as_text(new.metadata or {}),
        "tags": sorted({*seen["tags"]} - {*(old.tags or ())} | {*(new.tags or ())}),
    }
    if new.description or old.description:
        wanted["description"] = new.description
    return _edit(seen | {"tags": sorted(seen["tags"])}, wanted)


def _boot(spec: ServerSpec, inputs: BuildInputs, mark: str) -> Json:
    assert inputs.boot_from is not None
    flavor_id, image_ids = inputs.boot_from
    image_id = image_ids[str(spec.image)] if spec.image else None
    server = {
        "name": spec.display_name or spec.name,
        "flavorRef": flavor_id,
        "imageRef": image_id,
        "tags": [mark, *(spec.tags or ())],
        "user_data": base64.b64encode((spec.user_data or "").encode()).decode(),
        "metadata": _as_text(spec.metadata or {}),
        "adminPass": spec.admin_pass,
        "OS-DCF:diskConfig": spec.disk_config,
        "block_device_mapping_v2": nova_mapping(spec.block_devices, image_id, image_ids),
    }
    for key in ("availability_zone", "key_name", "description", "config_drive"):
        server[key] = getattr(spec, key)
    hints = {"os:scheduler_hints": spec.scheduler_hints} if spec.scheduler_hints else {}
    return {"server": {key: value for key, value in server.items() if value}, **hints}


def _as_text(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Writes values that are not text as JSON, as Heat does. Nova takes only text."""
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
