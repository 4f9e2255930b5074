"""What can be checked of a request without asking the cloud. No I/O."""

from collections.abc import Callable, Hashable, Sequence

from moorage.networks.records import Hold, Location
from moorage.servers.diff import refuse_repeats
from moorage.servers.errors import at
from moorage.servers.journal import MARK_PREFIX
from moorage.servers.records import Instance, Want, Wish
from moorage.servers.spec import Item, ServerSpec
from moorage_rpc.exceptions import FloatingIpInUse, InvalidRequest, PortInUse

OtherHolder = Callable[[Hold], str | None]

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


def check_promises(wants: Sequence[Want], old: Instance | None, other: OtherHolder) -> None:
    """Nothing is asked for twice, by this server or by another of moorage's."""
    owned = {nic.port_id for nic in (old.nics if old else ()) if nic.is_owned}
    seen: set[Hashable] = set()
    for index, want in enumerate(wants):
        with at(f"networks[{index}]"):
            refuse_repeats(want, seen)
            if want.port_id in owned:
                raise PortInUse(f"port {want.port_id} is one that the server owns")
            if holder := other(Hold("port", want.port_id or "")):
                raise PortInUse(f"port {want.port_id} is in use by {holder}")
            if holder := other(Hold("floating IP", want.floating_ip or "")):
                raise FloatingIpInUse(
                    f"floating_ip {want.floating_ip} belongs to the server {holder}"
                )


def wired_items(spec: ServerSpec) -> list[Item]:
    return [item for item in spec.items if item.allocate_network != "none"]


def provisional_wish(spec: ServerSpec, old: Instance | None) -> Wish:
    """A name means what it meant when the server was last applied, or else stands for its id."""
    networks: dict[str | None, str] = {}
    subnets: dict[str | None, Location] = {}
    ports: dict[str | None, str] = {}
    for item, nic in zip(wired_items(old.spec), old.nics, strict=True) if old else ():
        location = nic.want.location
        if name := item.network or item.allocate_network:
            networks[name] = location.network_id
        if nic.port:
            subnets[nic.port.subnet_id] = Location(location.network_id, nic.port.subnet_id)
        if item.subnet:
            subnets[item.subnet] = location
        ports[item.port] = nic.port_id

    def want(item: Item) -> Want:
        name = item.network or item.allocate_network or item.subnet or ""
        place = subnets.get(item.subnet) or Location(networks.get(name, name), item.subnet)
        return Want(
            Location(place.network_id, place.subnet_id, item.fixed_ip),
            item.port and ports.get(item.port, item.port),
            item.floating_ip,
            item.port_extra_properties or {},
            item.tag,
        )

    return Wish(spec, tuple(want(item) for item in wired_items(spec)))
