"""From a request and what the cloud has to the journal of a build. No I/O."""

import base64
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from moorage.networks.records import Port
from moorage.openstack.servers.names import Resolved
from moorage.openstack.servers.observed import Sight, as_seen, user_of
from moorage.records import Json
from moorage.servers.diff import Step, plan_ports, recorded_ports
from moorage.servers.journal import MARK_PREFIX, Draft, Edit, Journal
from moorage.servers.records import Build, Instance, Nic, Wish
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import (
    Conflict,
    FloatingIpInUse,
    FloatingIpNotFound,
    InvalidRequest,
    PortInUse,
)

# Neutron has no word for "back to the default".
_PORT_DEFAULTS: Json = {
    "admin_state_up": True,
    "allowed_address_pairs": [],
    "binding:profile": {},
    "binding:vnic_type": "normal",
    "dns_name": "",
    "port_security_enabled": True,
    "qos_policy_id": None,
}


class Survey(NamedTuple):
    """All that was read for one request."""

    resolved: Resolved
    sight: Sight
    boot_from: tuple[str, str] | None  # the flavor's and the image's id, for a new instance
    default_groups: list[str]  # if the ports are to go back to them
    attached: list[str]  # every port of the old instance, if it is to be replaced
    project_id: str | None


def draft_build(old: Instance | None, survey: Survey, unique: str) -> Build:
    """`unique` is an id that no other build has; the marks are made of it."""
    wish, sight, mark = survey.resolved.wish, survey.sight, MARK_PREFIX + unique
    had = [nic for nic in (old.nics if old else ()) if _is_still_ours(nic, old, sight)]
    _refuse_what_is_taken(wish, old, had, sight)
    ports = {k: as_seen(port, sight.ports[k]) for k, port in recorded_ports(had, wish).items()}
    steps = [step for step in plan_ports(had, ports, wish) if step.want]
    first_serial = 1 + max((port.serial for port in ports.values()), default=0)
    nics, drafts, edits = [], [], {}
    for index, step in enumerate(steps):
        nics.append(nic := _nic(step, f"{mark}-{index}", first_serial + index, sight))
        if not step.port:
            drafts.append(_draft(nic, step, survey.resolved))
        elif nic.is_owned and (edit := _port_edit(step, step.port, survey)):
            edits[nic.port_id] = edit
    attached = tuple(k for k, port in sight.ports.items() if old and port["device_id"] == old.id)
    leads = _floating_before(wish, had, sight)
    fixed = {
        k: address for k in leads if (address := sight.floating_ips[k].get("fixed_ip_address"))
    }
    journal = Journal(None, tuple(drafts), edits, leads, fixed, attached)
    if survey.boot_from or not old:
        _refuse_to_lose_attachments(old, survey)
        journal = msgspec.structs.replace(journal, boot=_boot(wish.spec, survey, mark))
        instance = Instance(mark, wish.spec, "", "", tuple(nics), mark, survey.project_id)
    else:
        _refuse_new_tags(old, nics, attached)
        edit = _server_edit(old.spec, wish.spec, sight.servers[old.id])
        journal = msgspec.structs.replace(journal, server=edit)
        instance = msgspec.structs.replace(
            old, spec=wish.spec, nics=tuple(nics), project_id=survey.project_id
        )
    return Build(instance, (), journal=journal)


def _is_still_ours(nic: Nic, old: Instance | None, sight: Sight) -> bool:
    port = sight.ports.get(nic.port_id)
    return bool(port and old and user_of(port) in ("", old.id))


def _refuse_to_lose_attachments(old: Instance | None, survey: Survey) -> None:
    """Nova would detach or delete what others have attached, when it deletes the old instance."""
    if not (old and (seen := survey.sight.servers.get(old.id))):
        return
    known = {nic.port_id for nic in old.nics} | {w.port_id for w in survey.resolved.wish.wants}
    foreign = [f"the port {each}" for each in survey.attached if each not in known]
    volumes = seen.get("os-extended-volumes:volumes_attached", ())
    if foreign := foreign + [f"the volume {each['id']}" for each in volumes]:
        raise Conflict(
            f"A replacement would lose {', '.join(foreign)}, which moorage did not attach; "
            "detach that first"
        )


def _refuse_new_tags(old: Instance, nics: list[Nic], attached: tuple[str, ...]) -> None:
    """Nova takes a port's tag only when it attaches the port."""
    tags = {nic.port_id: nic.want.tag for nic in old.nics if nic.port_id in attached}
    for index, nic in enumerate(nics):
        if tags.get(nic.port_id, nic.want.tag) != nic.want.tag:
            raise InvalidRequest(
                f"networks[{index}]: the tag of an attached port cannot change, unless the "
                "server is replaced"
            )


def _refuse_what_is_taken(wish: Wish, old: Instance | None, had: list[Nic], sight: Sight) -> None:
    ours = {None, *(nic.port_id for nic in had), *(want.port_id for want in wish.wants)}
    for index, want in enumerate(wish.wants):
        place = f"networks[{index}]"
        if want.port_id:
            if not (port := sight.ports.get(want.port_id)):
                raise InvalidRequest(f"{place}: there is no port {want.port_id}")
            if user_of(port) not in ("", old.id if old else ""):
                raise PortInUse(f"{place}: port {want.port_id} is in use by {user_of(port)}")
        if want.floating_ip:
            if not (floating := sight.floating_ips.get(want.floating_ip)):
                raise FloatingIpNotFound(f"{place}: there is no floating IP {want.floating_ip}")
            if floating["port_id"] not in ours:
                raise FloatingIpInUse(
                    f"{place}: floating_ip {floating['floating_ip_address']} leads to the port "
                    f"{floating['port_id']}"
                )


def _nic(step: Step, mark: str, serial: int, sight: Sight) -> Nic:
    assert step.want is not None
    port = step.port or Port(mark, serial, step.want.location.network_id, "", "", "")
    floating = sight.floating_ips.get(step.want.floating_ip or "", {})
    port = msgspec.structs.replace(port, **step.fields or {})
    return Nic(step.want, port.id, port, floating.get("floating_ip_address"))


def _port_fields(step: Step, groups: list[str]) -> Json:
    """With no groups given, Neutron's default one applies."""
    fields = dict(step.fields or {})
    del fields["security_groups"]
    extra: Json = fields.pop("extra")
    return extra | fields | ({"security_groups": sorted(set(groups))} if groups else {})


def _draft(nic: Nic, step: Step, resolved: Resolved) -> Draft:
    place = nic.want.location
    fields = _port_fields(step, resolved.security_groups)
    fields |= {"network_id": place.network_id, "description": nic.port_id}
    if not place.subnet_id:
        choices = [{"subnet_id": each["id"]} for each in resolved.subnets[place.network_id]]
    else:
        address = {"ip_address": place.ip_address} if place.ip_address else {}
        choices = [{"subnet_id": place.subnet_id, **address}]
    return Draft(nic.port_id, fields, tuple(choices))


def _port_edit(step: Step, recorded: Port, survey: Survey) -> Edit | None:
    wanted = _port_fields(step, survey.resolved.security_groups)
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
        wanted.setdefault("security_groups", survey.default_groups)
    seen = survey.sight.ports[recorded.id]
    return _edit(seen | {"security_groups": sorted(seen.get("security_groups", ()))}, wanted)


def needs_default_groups(recorded: Port) -> bool:
    """Whether the port, if no groups are given now, lacks those that a new one would get."""
    return bool(recorded.security_groups) or recorded.extra.get("port_security_enabled") is False


def _edit(seen: Json, wanted: Json) -> Edit | None:
    after = {key: value for key, value in wanted.items() if seen.get(key) != value}
    return Edit({key: seen[key] for key in after if key in seen}, after) if after else None


def _floating_before(wish: Wish, had: list[Nic], sight: Sight) -> dict[str, str | None]:
    """Where each leads now. One that somebody has led elsewhere is no longer the server's."""
    ids = [want.floating_ip for want in wish.wants]
    ids += [
        nic.want.floating_ip
        for nic in had
        if sight.floating_ips.get(nic.want.floating_ip or "", {}).get("port_id") == nic.port_id
    ]
    return {key: sight.floating_ips[key]["port_id"] for key in ids if key}


def _server_edit(old: ServerSpec, new: ServerSpec, seen: Json) -> Edit | None:
    """Tags and metadata that others have added stay."""
    metadata = {k: v for k, v in seen["metadata"].items() if k not in (old.metadata or {})}
    wanted: Json = {
        "metadata": metadata | _as_text(new.metadata or {}),
        "tags": sorted({*seen["tags"]} - {*(old.tags or ())} | {*(new.tags or ())}),
    }
    if new.description or old.description:
        wanted["description"] = new.description
    return _edit(seen | {"tags": sorted(seen["tags"])}, wanted)


def _boot(spec: ServerSpec, survey: Survey, mark: str) -> Json:
    assert survey.boot_from is not None
    flavor_id, image_id = survey.boot_from
    server = {
        "name": spec.name,
        "flavorRef": flavor_id,
        "imageRef": image_id,
        "tags": [mark, *(spec.tags or ())],
        "user_data": base64.b64encode((spec.user_data or "").encode()).decode(),
        "metadata": _as_text(spec.metadata or {}),
        **{
            key: getattr(spec, key)
            for key in ("availability_zone", "key_name", "description", "config_drive")
        },
    }
    hints = {"os:scheduler_hints": spec.scheduler_hints} if spec.scheduler_hints else {}
    return {"server": {key: value for key, value in server.items() if value}, **hints}


def _as_text(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Nova takes only text, and Heat writes anything else as JSON."""
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
