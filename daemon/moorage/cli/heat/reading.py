"""What all the templates of a stack share while they are read."""

import dataclasses
import uuid
from typing import TYPE_CHECKING

from moorage.cli.heat.budget import Budget
from moorage.cli.heat.sources import Sources
from moorage.cli.heat.stack import Stack
from moorage.records import Json, joined

if TYPE_CHECKING:
    from moorage.cli.heat.resources.base import Resource


def stable_id(*names: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, joined("moorage:stack", *names)))


@dataclasses.dataclass(frozen=True)
class Facts:
    """What only the daemon knows. Whatever is missing here is read as a placeholder."""

    generated: Json = dataclasses.field(default_factory=dict)  # it gains the new random strings
    network_names: Json = dataclasses.field(default_factory=dict)  # this and the next three: by id
    subnets: Json = dataclasses.field(default_factory=dict)
    ports: Json = dataclasses.field(default_factory=dict)
    floating_ips: Json = dataclasses.field(default_factory=dict)
    servers: Json = dataclasses.field(default_factory=dict)  # this and the next: by resource
    server_names: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Reading:
    """One translation of a template, and the resources that it has found so far."""

    sources: Sources
    stack: Stack
    facts: Facts
    is_offline: bool  # as in `check`, which shows names for ids and makes no random string
    budget: Budget = dataclasses.field(default_factory=Budget)
    resources: dict[str, "Resource"] = dataclasses.field(default_factory=dict)  # by full name
    readers: list["Resource"] = dataclasses.field(default_factory=list)  # those being evaluated
    # The resources that answer to a noun with an id or a name, such as ("network", "front").
    referents: dict[tuple[str, str], set["Resource"]] = dataclasses.field(default_factory=dict)

    def id_of(self, resource: str) -> str:
        return resource if self.is_offline else stable_id(self.stack.name, resource)
