"""Nova's versioned objects and errors, as they look on the wire."""

import json
from typing import Any

from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

# The newest version of each object that scheduling reads. A newer one may ask for something
# that moorage would not even notice.
KNOWN_VERSIONS = {
    "RequestSpec": (1, 15),
    "Destination": (1, 4),
    "Flavor": (1, 2),
    "ImageMeta": (1, 8),
    "ImageMetaProps": (1, 44),
    "InstanceGroup": (1, 11),
    "InstanceNUMACell": (1, 6),
    "InstanceNUMATopology": (1, 3),
    "InstancePCIRequest": (1, 4),
    "InstancePCIRequests": (1, 1),
    "NetworkMetadata": (1, 0),
    "RequestGroup": (1, 3),
    "RequestLevelParams": (1, 1),
}


class NoValidHost(Exception):
    """Nova's refusal. The conductor recognises it by its module's name and its own."""

    __module__ = "nova.exception"

    def __init__(self, is_filtered: bool) -> None:
        """Uses one of Nova's own two texts, since tenants read it."""
        reason = "There are not enough hosts available." if is_filtered else ""
        super().__init__(f"No valid host was found. {reason}")
        self.kwargs = {"reason": reason, "code": 500}


def unwrapped(value: Any) -> Any:
    """Converts Nova's objects to plain data. A cell keeps only its uuid: it holds passwords."""
    if isinstance(value, list):
        return [unwrapped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if (name := value.get("nova_object.name")) is None:
        return {key: unwrapped(item) for key, item in value.items()}
    data, version = value["nova_object.data"], value["nova_object.version"]
    if known := KNOWN_VERSIONS.get(name):
        major, minor, *_ = map(int, version.split("."))
        if major != known[0] or minor > known[1]:
            raise InvalidRequest(f"moorage knows {name} up to {known[0]}.{known[1]}, not {version}")
    return {"uuid": data["uuid"]} if name == "CellMapping" else unwrapped(data)


def cell_limits(cpu_ratio: float, ram_ratio: float, networks: Json | None) -> Json:
    """Returns what nova-compute needs in order to judge its NUMA cells as the scheduler did."""
    fields: Json = {"cpu_allocation_ratio": cpu_ratio, "ram_allocation_ratio": ram_ratio}
    if networks is not None:
        fields["network_metadata"] = _wrapped("NetworkMetadata", "1.0", networks)
    return _wrapped("NUMATopologyLimits", "1.1", fields)


def selection(fields: Json, allocation: Json | None, microversion: str, cells: Json | None) -> Json:
    limits = {"numa_topology": cells} | dict.fromkeys(["vcpu", "disk_gb", "memory_mb"])
    claim = {
        "allocation_request": json.dumps(allocation),
        "allocation_request_version": microversion if allocation else None,
    }
    fields = fields | claim | {"limits": _wrapped("SchedulerLimits", "1.0", limits)}
    return _wrapped("Selection", "1.1", fields)


def _wrapped(name: str, version: str, data: Json) -> Json:
    header = {"name": name, "namespace": "nova", "version": version}
    parts = header | {"data": data, "changes": list(data)}
    return {f"nova_object.{key}": value for key, value in parts.items()}
