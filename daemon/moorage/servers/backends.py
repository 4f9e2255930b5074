"""What a kind of cloud can do for a server."""

from typing import Protocol

from moorage.db.transaction import Transaction
from moorage.records import Json
from moorage.servers.records import Server, Wish
from moorage.servers.spec import ServerSpec

OPENSTACK = "openstack"
OPENSTACK_TASK = "ServerApplyInOpenStack"


class Compute(Protocol):
    """Reaches a host's compute agent. Both calls are slow, and safe to repeat."""

    def build(self, host: str, server: Json) -> None: ...

    def terminate(self, host: str, server_id: str) -> None: ...


class Remote(Protocol):
    """A cloud that keeps the instances and ports itself. Neither method calls it."""

    def wish(self, spec: ServerSpec, server: Server | None) -> Wish: ...

    def queue(self, tx: Transaction, name: str) -> None: ...


class Backend(Protocol):
    name: str
    refused_keys: tuple[str, ...]  # of an item of `networks`


class Builtin:
    name = "builtin"
    refused_keys: tuple[str, ...] = ()


class NovaNetwork:
    """A cloud without Neutron has addresses and floating IPs, but no ports to speak of."""

    name = "nova_network"
    refused_keys: tuple[str, ...] = ("subnet", "port", "port_extra_properties")


BACKENDS: dict[str, Backend] = {each.name: each for each in (Builtin(), NovaNetwork())}
