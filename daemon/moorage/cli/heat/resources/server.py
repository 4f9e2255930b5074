"""`OS::Nova::Server`."""

from typing import Any

from moorage.cli.heat.placeholders import Placeholder, select
from moorage.cli.heat.resources import addresses, volumes
from moorage.cli.heat.resources.base import Resource, present
from moorage.cli.heat.resources.security import rules_of
from moorage.cli.heat.resources.values import config_text
from moorage.records import Json
from moorage.scalars import conform
from moorage.servers.spec import POLICIES, ServerSpec
from moorage_rpc.exceptions import InvalidRequest

_PASSED_ON = (
    *("flavor", "image", "security_groups", "availability_zone", "scheduler_hints", "key_name"),
    *("tags", "description", "config_drive", "admin_pass", *POLICIES),
)
_USER_DATA_FORMATS = (None, "HEAT_CFNTOOLS", "RAW", "SOFTWARE_CONFIG")
_Metadata = dict[str, str | Json | list[Any]]  # Nova's values are text


class Server(Resource):
    ignored = ("reservation_id", "software_config_transport", "deployment_swift_data")

    def read(self) -> None:
        items = self.get("networks") or []
        fields = {
            "name": self.get("name") or self.default_name,
            "networks": [_item(each) for each in items] if isinstance(items, list) else items,
            **{key: self.get(key) for key in _PASSED_ON},
            "user_data": self._user_data(),
            "metadata": conform(self.get("metadata"), _Metadata | None),
            "disk_config": self.get("diskConfig"),
            volumes.KEY: volumes.block_devices(self),
        }
        self.request = self.stack.servers[self.name] = conform(present(fields), ServerSpec)
        self._given_name, self._port_networks = self.request["name"], dict[str, str]()
        self.answer_to("server's port", *(i["port"] for i in self._items() if "port" in i))
        if fields["flavor"] is None:
            self.refuse("it has no flavor")
        if self.evaluate(self.definition.metadata):
            self.refuse("metadata beside the properties is not supported: it needs Heat's API")
        if self.definition.update_policy:
            self.refuse("update_policy is not supported")

    def _user_data(self) -> Any:
        """Gives the text itself in every format. What Heat adds to it only serves Heat's API."""
        form, data = self.get("user_data_format"), self.take("user_data")
        if form not in _USER_DATA_FORMATS and not isinstance(form, Placeholder):
            forms = ", ".join(filter(None, _USER_DATA_FORMATS))
            raise InvalidRequest(f"{self.place}: user_data_format must be one of {forms}")
        return self.need("user_data", config_text(self, data)) or None

    def finish(self) -> None:
        if pair := self.referent("key pair", self.request.get("key_name")):
            self.request["public_key"] = self.need("key_name", pair.attribute(["public_key"]))
        ports = (self.referent("port", item.get("port")) for item in self._items())
        requests = [self.request, *(self.stack.ports[port.name] for port in ports if port)]
        groups = [each.get("security_groups") for each in requests]
        names = [name for each in groups if isinstance(each, list) for name in each]
        if rules := self.need("security_groups", rules_of(self, names)):
            self.request["security_group_rules"] = rules

    def reference(self) -> str:
        made = self.reading.facts.servers.get(self.name)
        self.answer_to("server", server_id := made["id"] if made else self.later())
        return server_id

    def attribute(self, path: list[Any]) -> Any:
        if not (path and path[0] in addresses.ATTRIBUTES):
            return super().attribute(path)
        if self.reading.readers:  # another resource asks, and not just an output
            self.prepared().wanted_items()
        match conform(path, list[str]):
            case ["addresses", network, "0", "port"]:
                nics = self.reading.facts.servers.get(self.prepared().name, {}).get("nics", ())
                # An only port is meant, whatever its network is called in this cloud.
                port = nics[0]["port_id"] if len(nics) == 1 else self._address(path)
                self._port_networks[port] = network
                self.answer_to("server's port", port)
                return port
        return self._address(path)

    def _address(self, path: list[Any]) -> Any:
        if not (made := self.reading.facts.servers.get(self.prepared().name)):
            return self.later(*path)
        missing = self.unavailable(f"an address that {self.name} does not have", path)
        values = addresses.address_attributes(made["nics"], self.reading.facts.network_names)
        return select(values, path, missing)

    def attributes(self) -> Json:
        return {"name": self._given_name, "tags": self.request.get("tags", [])}

    def wanted_items(self) -> list[Json]:
        """Gives the items of a server that must have a port. Nova would choose it a network."""
        if self.request["networks"] == []:
            self.request["networks"].append({"allocate_network": "auto"})
        return self._items()

    def items_with(self, port: str) -> list[Json]:
        """Finds the items that have this port, or whose own port the value stands for."""
        items = self._items()
        if (network := self._port_networks.get(port)) is None:
            return [item for item in items if item.get("port") == port]
        return items if len(items) == 1 else [i for i in items if network in self._networks_of(i)]

    def _networks_of(self, item: Json) -> list[Any]:
        port = self.referent("port", item.get("port"))
        name = (self.stack.ports[port.name] if port else item).get("network")
        net = self.referent("network", name)
        return [name, net.id, self.stack.networks[net.name]["name"]] if net else [name]

    def _items(self) -> list[Json]:
        items = self.request["networks"]
        return [each for each in items if isinstance(each, dict)] if type(items) is list else []


def _item(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    item = present(item)
    if "uuid" in item and "network" not in item:
        item["network"] = item.pop("uuid")
    return item
