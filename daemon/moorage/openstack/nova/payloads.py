"""Builds the payloads of nova-scheduler's notifications from a RequestSpec as it came. No I/O."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from moorage.openstack.nova import objects
from moorage.openstack.nova.query import Query
from moorage.records import Json

_NAME, _VERSION, _DATA = "nova_object.name", "nova_object.version", "nova_object.data"
_TIMES = ("created_at", "updated_at", "deleted_at")


class _Shape(NamedTuple):
    """The version of an object's payload, and the fields that it has even if they are unset."""

    version: str
    fields: str


_SHAPES = {
    "RequestSpec": _Shape(
        "1.1",
        "instance_uuid project_id user_id availability_zone flavor image ignore_hosts "
        "instance_group numa_topology pci_requests num_instances requested_destination retry "
        "scheduler_hints",
    ),
    "Flavor": _Shape(
        "1.4",
        "flavorid name description vcpus memory_mb root_gb ephemeral_gb swap rxtx_factor "
        "vcpu_weight disabled is_public extra_specs projects",
    ),
    "ImageMeta": _Shape(
        "1.0",
        "id name status visibility protected checksum owner size virtual_size container_format "
        "disk_format created_at updated_at tags direct_url min_ram min_disk properties",
    ),
    "InstanceGroup": _Shape("1.1", "uuid name user_id project_id policies policy members hosts"),
    "InstanceNUMATopology": _Shape("1.0", "cells emulator_threads_policy"),
    "InstanceNUMACell": _Shape(
        "1.2",
        "id cpuset pcpuset cpuset_reserved memory pagesize cpu_topology cpu_pinning_raw "
        "cpu_policy cpu_thread_policy",
    ),
    "VirtCPUTopology": _Shape("1.0", "sockets cores threads"),
    "InstancePCIRequests": _Shape("1.0", "requests"),
    "InstancePCIRequest": _Shape("1.1", "count spec alias_name request_id numa_policy"),
    "Destination": _Shape("1.0", "aggregates"),
    "CellMapping": _Shape("2.0", "uuid name disabled"),  # and never its URLs
    "SchedulerRetries": _Shape("1.0", "num_attempts"),
}


@dataclasses.dataclass(frozen=True)
class Spec:
    """A RequestSpec, which changes as it does in nova-scheduler's hands."""

    fields: Json  # with the objects in them still wrapped
    first_uuid: str  # the NUMA topology and PCI requests go on naming this instance

    @classmethod
    def of(cls, primitive: Json) -> "Spec":
        return cls(primitive[_DATA], primitive[_DATA]["instance_uuid"])

    def narrowed(self, query: Query | None, named: tuple[str, str] | None) -> "Spec":
        """Adds the query's aggregates, and the host and node for a destination that names one."""
        destination, main = self.fields.get("requested_destination"), query and query.groups.get("")
        changes: Json = {}
        if main and (main.member_of or main.not_member_of):
            changes["aggregates"] = [",".join(sorted(each)) for each in main.member_of] or None
        if named and (destination or changes):
            changes["host"], changes["node"] = named
        if not changes:
            return self
        changed = _with(destination or {_NAME: "Destination", _DATA: {}}, changes)
        return Spec(self.fields | {"requested_destination": changed}, self.first_uuid)

    def placed(self, last_uuid: str, hosts: Sequence[str]) -> "Spec":
        fields: Json = self.fields | {"instance_uuid": last_uuid}
        if group := fields.get("instance_group"):
            before = group[_DATA].get("hosts") or ()
            fields["instance_group"] = _with(group, {"hosts": [*before, *hosts]})
        return Spec(fields, self.first_uuid)

    def legacy(self) -> Json:
        names = ("numa_topology", "pci_requests", "project_id", "user_id", "availability_zone")
        flavor = _plain(self.fields["flavor"])
        instance = {n: objects.unwrapped(self.fields[n]) for n in names if n in self.fields}
        instance |= {n: flavor[n] for n in ("root_gb", "ephemeral_gb", "memory_mb", "vcpus")}
        spec = {
            "num_instances": self.fields.get("num_instances", 1),
            "image": _plain(self.fields.get("image")),
            "instance_properties": instance | {"uuid": self.fields["instance_uuid"]},
            "instance_type": flavor,
        }
        return {"request_spec": spec}

    def versioned(self) -> Json:
        primitive = {_NAME: "RequestSpec", _DATA: {"num_instances": 1} | self.fields}
        payload: Json = _payload(primitive, self.first_uuid)
        return payload


def _with(primitive: Json, changes: Json) -> Json:
    return primitive | {_DATA: primitive[_DATA] | changes}


def _plain(primitive: Json | None) -> Json:
    """Unwraps an object, with its times in the legacy format."""
    fields: Json = objects.unwrapped(primitive) or {}
    return fields | {n: fields[n].replace("Z", ".000000") for n in _TIMES if fields.get(n)}


def _payload(value: Any, instance_uuid: str) -> Any:
    """Converts each of Nova's objects to its payload, and leaves plain data as it is."""
    if isinstance(value, list):
        return [_payload(each, instance_uuid) for each in value]
    if not (isinstance(value, dict) and _NAME in value):
        return value
    name, data = value[_NAME], value[_DATA]
    if name == "ImageMetaProps":
        version = _version_of_properties(value[_VERSION])
        fields = {k: v for k, v in data.items() if k != "hw_ephemeral_encryption_secret_uuid"}
    else:
        version = _SHAPES[name].version
        fields = {key: data.get(key) for key in _SHAPES[name].fields.split()}
        fields |= _derived_fields(name, data, instance_uuid)
    return {
        _NAME: "ServerGroupPayload" if name == "InstanceGroup" else f"{name}Payload",
        "nova_object.namespace": "nova",
        _VERSION: version,
        _DATA: {key: _payload(each, instance_uuid) for key, each in fields.items()},
    }


def _derived_fields(name: str, data: Json, instance_uuid: str) -> Json:
    """Returns the fields of a payload that are not plain copies."""
    match name:
        case "RequestSpec":
            groups = objects.unwrapped(data.get("security_groups")) or {"objects": []}
            first = {key: (data.get(key) or [None])[0] for key in ("force_hosts", "force_nodes")}
            names = [each.get("uuid") or each["name"] for each in groups["objects"]]
            return first | {"security_groups": names}
        case "InstanceGroup":
            return {"rules": data.get("_rules") or {}}
        case "InstanceNUMATopology" | "InstancePCIRequests":
            return {"instance_uuid": data.get("instance_uuid", instance_uuid)}
        case "Destination":
            return {key: data[key] for key in ("host", "node", "cell") if data.get(key)}
        case "SchedulerRetries":
            nodes = objects.unwrapped(data["hosts"])["objects"]
            return {"hosts": [node["hypervisor_hostname"] for node in nodes]}
    return {}


def _version_of_properties(version: str) -> str:
    """Follows the object's version, except that 1.36 and 1.37 gave the payload no new one."""
    minor = int(version.split(".")[1])
    return f"1.{minor - 22 if minor <= 35 else max(13, minor - 24)}"
