"""What a template asks for, and a reader of one resource's properties."""

import dataclasses
from typing import Any

from moorage.cli.heat.budget import PastLimit
from moorage.cli.heat.resolver import Resolver, UnresolvableError
from moorage.masking import texts_in
from moorage.records import Json
from moorage.servers.errors import at
from moorage_rpc.exceptions import InvalidRequest

SECURITY_GROUPS = ("OS::Neutron::SecurityGroup", "AWS::EC2::SecurityGroup")


@dataclasses.dataclass
class Stack:
    """The networks, ports, floating IPs and servers of a template, by resource name."""

    file: str
    name: str
    types: dict[str, str]
    ids: dict[str, str]  # what `get_resource` gives
    secrets: set[str]  # hidden parameters' values, and what functions have made of them
    networks: dict[str, Json] = dataclasses.field(default_factory=dict)
    ports: dict[str, Json] = dataclasses.field(default_factory=dict)
    floating_ips: dict[str, Json] = dataclasses.field(default_factory=dict)
    servers: dict[str, Json] = dataclasses.field(default_factory=dict)
    depends_on: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # among servers
    referenced: set[str] = dataclasses.field(default_factory=set)  # resources whose ids are used
    immutable: dict[str, str] = dataclasses.field(default_factory=dict)  # parameters' digests
    skipped: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    obstacles: list[str] = dataclasses.field(default_factory=list)  # why it cannot be applied
    unset: set[str] = dataclasses.field(default_factory=set)  # parameters that lack a value

    def place(self, resource: str) -> str:
        return f"{self.file}: resource {resource}"

    def resource_with(self, id: Any) -> str:
        return next((name for name, each in self.ids.items() if each == id), "")

    def refuse_if_incomplete(self) -> None:
        if self.obstacles:
            raise InvalidRequest("; ".join(self.obstacles))
        if self.unset:
            names = ", ".join(sorted(self.unset))
            raise InvalidRequest(f"{self.file}: these parameters need a value: {names}")

    def request(self) -> Json:
        """Builds the argument of `apply_stack`, with the hidden values for it to mask."""
        # Heat resizes by default, which keeps the disks. A replacement would lose them.
        servers = {
            name: {"flavor_update_policy": "RESIZE", "hidden_values": self._secrets_in(each)} | each
            for name, each in self.servers.items()
        }
        made = {"networks": self.networks, "ports": self.ports, "floating_ips": self.floating_ips}
        quotable = [made, *(each | {"user_data": None} for each in self.servers.values())]
        return made | {
            "name": self.name,
            "servers": servers,
            "immutable": self.immutable,
            "depends_on": {
                name: [self.servers[each]["name"] for each in others]
                for name, others in self.depends_on.items()
            },
            "hidden_values": self._secrets_in(quotable),
        }

    def _secrets_in(self, value: Any) -> list[str]:
        text = "\n".join(texts_in(value, with_keys=True))
        return sorted(secret for secret in self.secrets if secret in text)


class Properties:
    """One resource's properties. Each is resolved on first use; the rest stay in `unread`."""

    def __init__(self, stack: Stack, name: str, id: str, raw: Json, resolver: Resolver) -> None:
        self.name, self.id, self.place = name, id, stack.place(name)
        self.unread = dict(raw)
        self._stack, self._resolver = stack, resolver

    def get(self, *spellings: str) -> Any:
        """Resolves a property, or returns None if it is absent or empty text."""
        keys = [key for key in spellings if key in self.unread]
        if len(keys) > 1:
            raise InvalidRequest(f"{self.place}: give {keys[0]} or {keys[1]}, not both")
        if not keys:
            return None
        with at(f"{self.place}, property {keys[0]}"):
            value, needs = self._resolver.evaluate(self.unread.pop(keys[0]))
        self._stack.unset |= needs.parameters
        self._stack.referenced |= needs.resources
        for resource in sorted(needs.skipped):
            kind = self._stack.types[resource]
            self.block(f"{keys[0]} needs the resource {resource}, and moorage makes no {kind}")
        # Only an association can use the stand-in that `get_resource` gives for a server.
        for resource in sorted(needs.resources) if keys[0] != "server_id" else ():
            if self._stack.types[resource] == "OS::Nova::Server":
                self.block(f"{keys[0]} needs the id of the server {resource}, not yet known")
        return None if value == "" else value

    def get_or_block(self, key: str) -> Any:
        """Resolves a property. If that is impossible, notes an obstacle and returns None."""
        try:
            return self.get(key)
        except UnresolvableError as error:
            self._stack.obstacles.append(str(error))
            return None

    def require(self, *spellings: str) -> Any:
        if (value := self.get(*spellings)) is None:
            raise InvalidRequest(f"{self.place}: the property {spellings[0]} is required")
        return value

    def is_empty_or(self, raw: Any, wanted: Any = None) -> bool:
        """Returns whether an expression is known to be empty, or equal to `wanted`."""
        try:
            value, _ = self._resolver.evaluate(raw)
        except PastLimit:
            raise
        except InvalidRequest:
            return False
        if value in (None, "", [], {}):
            return True
        return wanted is not None and str(value).lower() == str(wanted).lower()

    def warn(self, message: str) -> None:
        self._stack.warnings.append(f"{self.place}: {message}")

    def block(self, message: str) -> None:
        self._stack.obstacles.append(f"{self.place}: {message}")


def present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, "")}
