"""Checks a request as far as it can without asking the cloud. No I/O."""

from collections.abc import Callable, Hashable

from moorage.networks.records import Location, Reservation
from moorage.servers.diff import refuse_repeats
from moorage.servers.errors import at
from moorage.servers.records import DesiredServer, NicRequest, ServerInstance
from moorage.servers.spec import Item, ServerSpec
from moorage_rpc.exceptions import FloatingIpInUse, InvalidRequest, PortInUse

OtherHolder = Callable[[Reservation], str | None]

MARK_PREFIX = "moorage-"  # of the tag or description by which moorage finds what it has created

_USER_DATA_BYTES = 65535 // 4 * 3  # Nova's limit is on the base64


def check_spec(spec: ServerSpec) -> None:
    if not (spec.image and isinstance(spec.image, str)):
        raise InvalidRequest("image: the back end openstack needs an image's name or id")
    if spec.project_id:
        raise InvalidRequest("project_id: the back end openstack uses that of its credentials")
    # Nova's refusal would quote it, secrets and all, and that would become the fault.
    if len((spec.user_data or "").encode()) > _USER_DATA_BYTES:
        raise InvalidRequest(f"user_data: Nova takes at most {_USER_DATA_BYTES} bytes")
    if any(tag.startswith(MARK_PREFIX) for tag in spec.tags or ()):
        raise InvalidRequest(f"tags: those that start with {MARK_PREFIX} are moorage's marks")
    for index, item in enumerate(spec.items):
        if "description" in (item.port_extra_properties or {}):
            raise InvalidRequest(
                f"networks[{index}]: port_extra_properties cannot set description, "
                "which holds moorage's mark"
            )


def check_reservations(
    desired: DesiredServer, old: ServerInstance | None, other: OtherHolder
) -> None:
    """Refuses what is requested twice, by this server or by another of moorage's."""
    owned = {nic.port_id for nic in (old.nics if old else ()) if nic.is_owned}
    seen: set[Hashable] = set()
    for index, request in enumerate(desired.nic_requests):
        with at(f"networks[{index}]"):
            refuse_repeats(request, seen)
            if request.port_id in owned:
                raise PortInUse(f"port {request.port_id} is one that the server owns")
            if holder := other(Reservation("port", request.port_id or "")):
                raise PortInUse(f"port {request.port_id} is in use by {holder}")
            if holder := other(Reservation("floating IP", request.floating_ip or "")):
                raise FloatingIpInUse(
                    f"floating_ip {request.floating_ip} belongs to the server {holder}"
                )


def with_known_ids(spec: ServerSpec, old: ServerInstance | None) -> DesiredServer:
    """Gives each name the id that it had when the server was last applied. New names stay."""
    networks: dict[str | None, str] = {}
    subnets: dict[str | None, Location] = {}
    ports: dict[str | None, str] = {}
    for item, nic in zip(old.spec.port_items, old.nics, strict=True) if old else ():
        location = nic.request.location
        if name := item.network or item.allocate_network:
            networks[name] = location.network_id
        if nic.port:
            subnets[nic.port.subnet_id] = Location(location.network_id, nic.port.subnet_id)
        if item.subnet:
            subnets[item.subnet] = location
        ports[item.port] = nic.port_id

    def request(item: Item) -> NicRequest:
        name = item.network or item.allocate_network or item.subnet or ""
        place = subnets.get(item.subnet) or Location(networks.get(name, name), item.subnet)
        return NicRequest(
            Location(place.network_id, place.subnet_id, item.fixed_ip),
            item.port and ports.get(item.port, item.port),
            item.floating_ip,
            item.port_extra_properties or {},
            item.tag,
        )

    return DesiredServer(spec, tuple(request(item) for item in spec.port_items))
