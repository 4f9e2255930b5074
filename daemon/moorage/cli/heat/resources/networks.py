"""Networks, subnets and ports."""

from typing import Any, ClassVar

from moorage.cli.heat.placeholders import Placeholder, first_placeholder, made_from, select
from moorage.cli.heat.resources.base import Resource, present
from moorage.networks.records import NetworkSpec, PortSpec, SubnetSpec
from moorage.networks.subnets import build_subnets
from moorage.records import Json, parse, plain
from moorage.scalars import conform
from moorage.servers.errors import at
from moorage_rpc.exceptions import InvalidRequest

_SUBNET_FIELDS = (
    *("ip_version", "allocation_pools", "dns_nameservers", "enable_dhcp", "host_routes"),
    *("ipv6_ra_mode", "ipv6_address_mode"),
)
# A port's further properties, each with the value that is the same as leaving it out.
_PORT_EXTRAS = {
    "admin_state_up": True,
    "allowed_address_pairs": [],
    "binding:vnic_type": "normal",
    "dns_name": None,
    "port_security_enabled": True,
    "qos_policy": None,
}


class Net(Resource):
    ignored = ("tags",)
    defaults: ClassVar = {"admin_state_up": True, "port_security_enabled": True, "shared": False}

    def read(self) -> None:
        specs = self.shaped(self.get("value_specs"), Json, "value_specs") or {}
        for key in sorted(specs.keys() - {"router:external"}):
            self.refuse(f"{key} in value_specs is not supported")
        fields = {
            "id": self.id,
            "name": self.get("name") or self.default_name,
            "external": specs.get("router:external", False),
            "subnets": [],
        }
        self.request = self.stack.networks[self.name] = conform(fields, NetworkSpec)
        self.answer_to("network", self.id, self.request["name"])

    def attributes(self) -> Json:
        return {"name": self.request["name"]}

    def attribute(self, path: list[Any]) -> Any:
        if path[:1] != ["subnets"]:
            return super().attribute(path)
        names = self.id, self.prepared().request["name"]
        subnets = (each for each in self.scope.resources() if isinstance(each, Subnet))
        return select([each.id for each in subnets if each.prepared().network in names], path[1:])


class Subnet(Resource):
    ignored = ("tags",)

    def read(self) -> None:
        self.network = conform(self.require("network", "network_id"), str)
        fields = {"id": self.id, "name": self.get("name") or self.default_name}
        fields |= present({key: self.get(key) for key in ("cidr", *_SUBNET_FIELDS)})
        if "gateway_ip" in self.unread:  # given but empty means no gateway
            fields["gateway_ip"] = self.get("gateway_ip")
        if "cidr" not in fields:
            fields["cidr"] = self.need(
                "it", self.unavailable("a cidr: there are no subnet pools", [])
            )
        self._request: Json = conform(fields, SubnetSpec)

    def connect(self) -> None:
        if isinstance(self.network, Placeholder):
            self.need_now("network", self.network)
        elif isinstance(net := self.referent("network", self.network), Net):
            net.request["subnets"].append(self._request)
            if self.is_retained and not net.is_retained:
                self.refuse("it cannot be retained unless its network is")
        else:
            self.refuse(
                f"{self.network} is not one network of this template, so it can have no subnet"
            )

    def attributes(self) -> Json:
        """Gives the values as they will be stored, so that they are the same in every apply."""
        if first_placeholder(self._request) is not None:
            keys = "cidr", "gateway_ip", *_SUBNET_FIELDS
            unknown = {key: made_from(f"<{self.name}.{key}>", self._request) for key in keys}
            return unknown | {"name": self._request["name"]}
        with at(self.place):
            [subnet] = build_subnets("", [parse(self._request, SubnetSpec)])
        made = self.reading.facts.subnets.get(self.id)
        return dict(
            plain(subnet), network_id=made["network_id"] if made else self.later("network_id")
        )


class Port(Resource):
    ignored = ("tags",)
    defaults: ClassVar = {"replacement_policy": "AUTO"}

    def read(self) -> None:
        fields = {
            "id": self.id,
            "name": self.get("name") or self.default_name,
            "network": self.require("network", "network_id"),
            "mac_address": self.get("mac_address"),
            "security_groups": self.get("security_groups"),
            "extra": self._extra() or None,
            **self._addresses(),
        }
        self.request = self.stack.ports[self.name] = conform(present(fields), PortSpec)
        self.answer_to("port", self.id, self.request["name"])

    def _addresses(self) -> Json:
        given = self.get("fixed_ips")
        entries = [self._address(each) for each in self.shaped(given, list, "fixed_ips") or ()]
        if isinstance(given, Placeholder) or len(entries) > 1:
            return {"fixed_ips": entries or given}
        address: Any = entries[0] if entries else {}
        if isinstance(address, Placeholder):
            return {"fixed_ips": [address]}
        return {"subnet": address.get("subnet"), "fixed_ip": address.get("ip_address")}

    def _address(self, entry: Any) -> Any:
        if not (keys := self.shaped(entry, Json, "fixed_ips")):
            return entry or {}
        if unknown := keys.keys() - {"subnet", "subnet_id", "ip_address"}:
            raise InvalidRequest(f"{self.place}, property fixed_ips: unknown key {min(unknown)}")
        subnet = keys.get("subnet") or keys.get("subnet_id")
        return present({"subnet": subnet, "ip_address": keys.get("ip_address")})

    def _extra(self) -> Json:
        given = {key: conform(self.get(key)) for key in _PORT_EXTRAS}
        extra = {k: v for k, v in given.items() if v not in (None, _PORT_EXTRAS[k])}
        specs = self.get("value_specs")
        return extra | ({"value_specs": specs} if specs else {})

    def attributes(self) -> Json:
        facts, name = self.reading.facts, {"name": self.request["name"]}
        if not (made := facts.ports.get(self.id)):
            keys = "fixed_ips", "mac_address", "network_id", "security_groups", "subnets"
            return {key: self.later(key) for key in keys} | name
        subnets = [facts.subnets[each["subnet_id"]] for each in made["fixed_ips"]]
        keys = "fixed_ips", "mac_address", "network_id", "security_groups", "name"
        return {key: made[key] for key in keys} | {"subnets": subnets}
