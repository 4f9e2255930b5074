"""The record of an instance: the room that it holds, its request, and its move."""

import functools
import hashlib
import operator
import sys
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import force_setattr, replace

from moorage.placement.records import DescribedInstance, Host
from moorage.placement.request import (
    FilterProperties,
    Flavor,
    Image,
    InstanceProperties,
    Request,
    RequestSpec,
)
from moorage.placement.size import Size
from moorage.placement.topology.records import Fit, Parts
from moorage.placement.topology.wants import Networks, PortDevices
from moorage.records import Json, Record, joined

State = Literal["claimed", "running", "moving", "missing"]
STATES: tuple[State, ...] = ("claimed", "running", "moving", "missing")

_SORTED = msgspec.json.Encoder(order="sorted")
_NO_IMAGE, _NO_OWNER = Image(), InstanceProperties()


class KeptRequest(Record, frozen=True, omit_defaults=True):
    """What an instance keeps of its request. The id is a digest, so equal ones are stored once."""

    id: str
    flavor: Flavor
    image: Image = _NO_IMAGE
    owner: InstanceProperties = _NO_OWNER
    hints: Json = {}  # without `group`, which the instance's own record has
    filter_class_names: list[str] | None = None
    is_partial: bool = False  # the instance was placed before requests were kept
    pci_requests: list[PortDevices] = []
    network_metadata: Networks | None = None
    boots_from_volume: bool = False

    @classmethod
    def of(cls, request: Request) -> Self:
        hints = {name: hint for name, hint in request.hints.items() if name != "group"}
        names = request.properties.filter_class_names
        kept = cls("", request.flavor, request.image, request.owner, hints, names)
        spec = request.spec
        return kept.changed(
            pci_requests=spec.port_devices,
            network_metadata=spec.network_metadata,
            boots_from_volume=spec.boots_from_volume,
        )

    @classmethod
    def partial(cls, size: Size) -> Self:
        """Makes up the request of an instance of which only the size is known."""
        return cls("", Flavor(size.vcpus, size.memory_mb, size.disk_gb), is_partial=True).changed()

    def changed(self, **fields: Any) -> Self:
        """Returns a copy with these fields, and with the id that follows from them."""
        new = replace(self, id="", **fields)
        return replace(new, id=hashlib.blake2b(_SORTED.encode(new), digest_size=12).hexdigest())

    def request(self, uuid: str, ignore_hosts: list[str] | None = None, **fields: Any) -> Request:
        ports = self.pci_requests, self.network_metadata
        spec = RequestSpec(
            [uuid],
            self.flavor,
            self.owner,
            self.image,
            *ports,
            boots_from_volume=self.boots_from_volume,
        )
        properties = FilterProperties(
            self.hints, ignore_hosts, filter_class_names=self.filter_class_names
        )
        return Request.of(spec, properties, **fields)


class Move(Record, frozen=True, omit_defaults=True):
    """A move or resize that has begun, with the room that it holds on its target."""

    id: str
    host: str
    nodename: str
    size: Size
    flavor: Flavor | None = None  # the new one, for a resize
    is_by_agent: bool = False
    calls: int = 0  # to the compute agent
    error: str | None = None  # of a repeated call, which leaves open where the instance is
    is_evacuation: bool = False  # the source is fenced, and the target's agent rebuilds it
    fenced_at: float = 0.0  # when that fence succeeded

    @property
    def host_id(self) -> str:
        return joined(self.host, self.nodename)


class EndedMove(Record, frozen=True, omit_defaults=True):
    """The outcome of an instance's last move, by which a repeated request is recognised."""

    id: str
    failure: str | None = None  # why it was reverted; None if it was confirmed
    at: float = 0.0


@functools.lru_cache(maxsize=4096)
def _shared(size: Size) -> Size:
    return size


class Instance(Record, frozen=True, omit_defaults=True):
    """Anything that holds room on a node, or did until it went missing. The id is its uuid."""

    id: str
    host: str
    nodename: str
    size: Size
    request_id: str | None = None  # None: it was placed before requests were kept
    state: State = "claimed"
    since: float = 0.0  # when it entered the state, by the steady clock
    group: str | None = None
    building: bool = False  # counts as an I/O operation until the host next reports
    forced: bool = False  # it skipped the filters, so it may break limits and policies
    alternates: tuple[str, ...] = ()
    image_properties: tuple[tuple[str, str], ...] = ()  # kept only if a weigher reads them
    move: Move | None = None
    last_move: EndedMove | None = None
    former_nodes: tuple[str, ...] = ()  # it has left them, so their late reports do not count
    reported_size: Size | None = None  # its size before a resize that its host has not reported
    needs_rebuild: bool = False  # its host was told to forget it, and no other is known to have it

    def __post_init__(self) -> None:
        # Each of these has few values, so a million instances need no copies of their own.
        force_setattr(self, "host", sys.intern(self.host))
        force_setattr(self, "nodename", sys.intern(self.nodename))
        if not self.size.fit:
            force_setattr(self, "size", _shared(self.size))
        if self.request_id:
            force_setattr(self, "request_id", sys.intern(self.request_id))
        if self.alternates:
            force_setattr(self, "alternates", tuple(map(sys.intern, self.alternates)))

    @classmethod
    def claim(cls, uuid: str, host: Host, fit: Fit | None, request: Request, **fields: Any) -> Self:
        return cls(
            uuid,
            host.host,
            host.nodename,
            replace(request.demand.size, fit=fit) if fit else request.demand.size,
            group=request.group.uuid if request.group else None,
            building=True,
            forced=request.is_forced,
            **fields,
        )

    @classmethod
    def described(cls, given: DescribedInstance, host: Host) -> tuple[Self, KeptRequest]:
        flavor = Flavor(given.vcpus, given.memory_mb, given.root_gb, extra_specs=given.extra_specs)
        owner = InstanceProperties(
            given.project_id, availability_zone=given.availability_zone, movable=given.movable
        )
        request = Request.of(RequestSpec([given.uuid], flavor, owner))
        kept = KeptRequest.of(request)
        place = given.uuid, host.host, host.nodename
        return cls(*place, request.demand.size, kept.id, "running", forced=True), kept

    @property
    def host_id(self) -> str:
        return joined(self.host, self.nodename)

    @property
    def held_nodes(self) -> tuple[str, ...]:
        """The ids of the nodes on which it holds room."""
        if self.state == "missing":
            return ()
        own = self.host_id
        return (own, self.move.host_id) if self.move and self.move.host_id != own else (own,)

    @property
    def is_resizing_in_place(self) -> bool:
        return self.move is not None and self.move.host_id == self.host_id

    @property
    def is_in_doubt(self) -> bool:
        """Whether it is moving, and only a report or an operator can tell where it is."""
        return bool((move := self.move) and (move.error or (move.calls and not move.is_by_agent)))

    def size_on(self, host_id: str) -> Size:
        """Returns what it takes of a node that holds or lists it."""
        if self.move is None or self.move.host_id != host_id:
            return self.size
        return self.size.at_least(self.move.size) if self.is_resizing_in_place else self.move.size

    def fits_on(self, host_id: str) -> list[Fit]:
        """Returns what it holds of a node's topology. In a resize in place, that is two fits."""
        own = self.size.fit if host_id == self.host_id else None
        new = self.move.size.fit if self.move and self.move.host_id == host_id else None
        return [each for each in (own, new) if each]

    def parts_on(self, host_id: str) -> Parts:
        return functools.reduce(operator.or_, (fit.parts for fit in self.fits_on(host_id)), Parts())

    def with_fit(self, fit: Fit | None) -> Self:
        return replace(self, size=replace(self.size, fit=fit))
