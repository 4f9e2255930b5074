"""Looks a request's names up in the cloud. It only reads."""

import functools
import ipaddress

from oslo_utils import uuidutils

from moorage.networks.lookup import matching, only_match
from moorage.networks.records import Location, is_ipv4
from moorage.openstack.servers.api import GLANCE, NEUTRON, NOVA, Api
from moorage.placement.request import Flavor
from moorage.records import Json
from moorage.servers.errors import at, no_ipv4
from moorage.servers.records import DesiredServer, NicRequest, ServerInstance
from moorage.servers.spec import Item, ServerSpec
from moorage_rpc.exceptions import InvalidRequest


class Names:
    """Resolves one request's names, and caches what it reads."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self.subnets: dict[str, list[Json]] = {}  # by network, oldest first
        self._one = functools.cache(self._look_up)

    def resolve(self, spec: ServerSpec, old: ServerInstance | None) -> DesiredServer:
        requests = []
        for index, item in enumerate(spec.port_items):
            with at(f"networks[{index}]"):
                requests.append(self._nic_request(item, old))
        return DesiredServer(spec, tuple(requests))

    def of_networks(self, desired: DesiredServer) -> dict[str, str]:
        """Gives the names of the request's networks, by id."""
        ids = {request.location.network_id for request in desired.nic_requests}
        return {each["id"]: each["name"] for each in self._api.find_any("/networks", "id", ids)}

    def security_groups(self, spec: ServerSpec) -> list[str]:
        return [self._one("security group", name)["id"] for name in spec.security_groups or ()]

    def default_groups(self, project_id: str) -> list[str]:
        found = self._api.find(NEUTRON, "/security-groups", name="default", project_id=project_id)
        return [group["id"] for group in found]

    def flavor(self, wanted: Flavor | str) -> str:
        flavors = self._api.find(NOVA, "/flavors/detail", is_public="None")  # private ones too
        if isinstance(wanted, str):
            return str(only_match("flavor", wanted, matching(wanted, flavors))["id"])
        if fitting := [each for each in flavors if _is_like(each, wanted)]:
            return str(min(fitting, key=lambda each: each["name"])["id"])
        called = f" called {wanted.name}" if wanted.name else ""
        raise InvalidRequest(
            f"Nova has no flavor{called} with {wanted.vcpus} vcpus, {wanted.memory_mb} MB of "
            f"memory, a root disk of {wanted.root_gb} GB, and the other sizes and extra specs given"
        )

    def image(self, name: str) -> str:
        if uuidutils.is_uuid_like(name):  # Nova checks it
            return name
        # Glance reads a name that starts with `in:` as a list, and one with `eq:` as the rest.
        found = self._api.find(GLANCE, "/images", name=f"eq:{name}" if ":" in name else name)
        return str(only_match("image", name, matching(name, found))["id"])

    def _look_up(self, kind: str, name: str) -> Json:
        where = f"/{kind.replace(' ', '-')}s"
        by_id = self._api.find_any(where, "id", [name] if uuidutils.is_uuid_like(name) else [])
        named = by_id or filter(self._is_usable, self._api.find_any(where, "name", [name]))
        return only_match(kind, name, list(named))

    def _is_usable(self, thing: Json) -> bool:
        """Says whether the project owns or shares it. An administrator is shown others too."""
        if self._api.project_id() in (None, thing["project_id"]):
            return True
        if "cidr" in thing:  # a subnet is shared with its network
            return self._is_usable(self._one("network", thing["network_id"]))
        return bool(thing.get("shared") or thing.get("router:external"))

    def _nic_request(self, item: Item, old: ServerInstance | None) -> NicRequest:
        if not item.port:
            return NicRequest.of(item, self._locate(item, old))
        port = self._one("port", item.port)
        if item.network or item.subnet:
            place = self._locate(item, old)
            subnet_ids = [None, *(each["subnet_id"] for each in port["fixed_ips"])]
            if place.network_id != port["network_id"] or place.subnet_id not in subnet_ids:
                raise InvalidRequest(f"port {item.port} is not in {item.subnet or item.network}")
        if item.floating_ip and not any(is_ipv4(e["ip_address"]) for e in port["fixed_ips"]):
            raise no_ipv4(item.floating_ip, item.place)
        return NicRequest.of(item, Location(port["network_id"]), port["id"])

    def _locate(self, item: Item, old: ServerInstance | None) -> Location:
        subnet = self._one("subnet", item.subnet) if item.subnet else None
        if item.network:
            network_id = self._one("network", item.network)["id"]
        else:
            network_id = subnet["network_id"] if subnet else self._only_network(old)
        if subnet and subnet["network_id"] != network_id:
            raise InvalidRequest(f"subnet {item.subnet} is not in the network {item.network}")
        subnets = [subnet] if subnet else self._subnets_of(network_id)
        if item.floating_ip and not item.port and all(e["ip_version"] != 4 for e in subnets):
            raise no_ipv4(item.floating_ip, item.place)
        if not item.fixed_ip:
            return Location(network_id, subnet["id"] if subnet else None)
        for each in subnets:
            if ipaddress.ip_address(item.fixed_ip) in ipaddress.ip_network(each["cidr"]):
                return Location(network_id, each["id"], item.fixed_ip)
        raise InvalidRequest(f"fixed_ip {item.fixed_ip} is outside {item.subnet or item.network}")

    def _subnets_of(self, network_id: str) -> list[Json]:
        if network_id not in self.subnets:
            self.subnets[network_id] = sorted(
                self._api.find(NEUTRON, "/subnets", network_id=network_id),
                # Neutron's times are in whole seconds.
                key=lambda each: (each["created_at"], each["ip_version"], each["cidr"]),
            )
        return self.subnets[network_id]

    def _only_network(self, old: ServerInstance | None) -> str:
        if old and old.nics and old.spec.items[0].allocate_network:
            return old.nics[0].request.location.network_id  # even if there are more networks now
        networks = self._api.find(NEUTRON, "/networks")
        usable = [e for e in networks if self._is_usable(e) and not e.get("router:external")]
        if len(usable) != 1:
            raise InvalidRequest(
                f"allocate_network needs one internal network, and there are {len(usable)}"
            )
        return str(usable[0]["id"])


def _is_like(flavor: Json, wanted: Flavor) -> bool:
    """Compares flavors. More extra specs may mean a GPU or a price, so they need a name."""
    sizes = [
        flavor[key] or 0 for key in ("vcpus", "ram", "disk", "OS-FLV-EXT-DATA:ephemeral", "swap")
    ]
    if sizes != [wanted.vcpus, wanted.memory_mb, wanted.root_gb, wanted.ephemeral_gb, wanted.swap]:
        return False
    specs = flavor.get("extra_specs", {})
    if wanted.name:
        return bool(flavor["name"] == wanted.name and wanted.extra_specs.items() <= specs.items())
    return bool(specs == wanted.extra_specs)
