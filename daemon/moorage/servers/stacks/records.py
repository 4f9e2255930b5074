"""A stack as the `moorage` command sends it, and as it is stored."""

from typing import Literal

from moorage.networks.records import NetworkSpec, Origin, PortSpec
from moorage.placement.records import ServerGroup
from moorage.records import Json, Name, Record
from moorage.servers.spec import ServerSpec

MOST_RESOURCES = 20_000

# In the order of removal: each kind may use those after it.
Kind = Literal["server", "floating IP", "port", "subnet", "network", "server group"]


class Member(Record, frozen=True):
    """Something that a stack has made. A server's id is its name."""

    kind: Kind
    id: Name


class Generated(Record, frozen=True, forbid_unknown_fields=True):
    """A random text, which is kept while the properties that it was made from stay the same."""

    value: str
    digest: Name  # of those properties


class FloatingIpSpec(Record, frozen=True, forbid_unknown_fields=True):
    id: Name
    network: Name | None = None  # None: the only external network


class StackSpec(Record, frozen=True, forbid_unknown_fields=True):
    """The requests of one template, each under the name of its resource.

    A template whose resources need each other's addresses is sent in several steps.
    """

    name: Name
    template: str  # the file's absolute path
    is_named: bool = True  # false if the name is only the file's, which another file may share
    networks: dict[Name, NetworkSpec] = {}
    ports: dict[Name, PortSpec] = {}
    floating_ips: dict[Name, FloatingIpSpec] = {}
    server_groups: dict[Name, ServerGroup] = {}
    servers: dict[Name, ServerSpec] = {}
    earlier: tuple[Name, ...] = ()  # the template's resources that an earlier step has sent
    later: tuple[Name, ...] = ()  # and those that a later step will send
    depends_on: dict[Name, tuple[Name, ...]] = {}  # the servers, by name, that a resource waits for
    adopt: tuple[Name, ...] = ()  # servers of no stack or module that it may take over
    retained: frozenset[Name] = frozenset()  # resources that are never to be deleted
    external: frozenset[str] = frozenset()  # the ids that the template gives as `external_id`
    remove: tuple[Member, ...] = ()  # what may be deleted, if it has left the template
    hidden_values: tuple[str, ...] = ()
    immutable: dict[str, Name] = {}  # the digest of each immutable parameter's value
    generated: dict[Name, Generated] = {}

    def __post_init__(self) -> None:
        kinds = self.networks, self.ports, self.floating_ips, self.server_groups, self.servers
        if sum(len(kind) for kind in kinds) > MOST_RESOURCES:
            raise ValueError(f"it is past the limit of {MOST_RESOURCES:,} resources")
        if not all([*(n.id for n in self.networks.values()), *(p.id for p in self.ports.values())]):
            raise ValueError("each network and port needs an id")

    def origin(self, resource: str) -> Origin:
        return Origin(self.name, resource, resource in self.retained)


class Stack(Record, frozen=True):
    """A stored stack. The id is its name. Its other members name it in their `origin`."""

    id: str
    template: str  # the absolute path of the file that it was last applied from
    immutable: dict[str, str] = {}
    generated: dict[str, Generated] = {}
    server_groups: dict[str, str] = {}  # each group's resource, by its uuid
    outputs: Json = {}
    is_complete: bool = True  # false until the last step of an apply
    leaving: tuple[Member, ...] = ()  # what its task is to delete
    is_deleting: bool = False
    fault: str | None = None  # why something was not deleted

    @property
    def is_removing(self) -> bool:
        """Whether its task has work. Nothing is deleted until all steps have been applied."""
        return self.is_deleting or (bool(self.leaving) and self.is_complete)
