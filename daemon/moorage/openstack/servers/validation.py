"""Checks a request as far as it can without asking the cloud. No I/O."""

from moorage.networks.records import Location, is_ipv4
from moorage.servers.errors import at, no_ipv4
from moorage.servers.records import DesiredServer, NicRequest, ServerInstance
from moorage.servers.spec import Item, ServerSpec
from moorage_rpc.exceptions import InvalidRequest

MARK_PREFIX = "moorage-"  # of the tag or description by which moorage finds what it has created

_USER_DATA_BYTES = 65535 // 4 * 3  # Nova's limit is on the base64


def check_spec(spec: ServerSpec) -> None:
    if not (spec.boots_from_volume or (spec.image and isinstance(spec.image, str))):
        raise InvalidRequest("image: the back end openstack needs an image's name or id")
    if spec.project_id:
        raise InvalidRequest("project_id: the back end openstack uses that of its credentials")
    if spec.public_key:
        raise InvalidRequest(
            "public_key: the back end openstack makes no key pair; make it in Nova, and give only "
            "its key_name"
        )
    if spec.security_group_rules:
        raise InvalidRequest(
            "security_group_rules: the back end openstack makes no security group; make it in "
            "Neutron, and name it in security_groups"
        )
    for index, device in enumerate(spec.block_devices):
        if device.volume_id and device.delete_on_termination:
            raise InvalidRequest(
                f"block_device_mapping_v2[{index}]: the back end openstack cannot take "
                "delete_on_termination with volume_id, since Nova would also delete the volume "
                "after a failed build"
            )
    # Nova's refusal would quote it, secrets and all, and that would become the fault.
    if len((spec.user_data or "").encode()) > _USER_DATA_BYTES:
        raise InvalidRequest(f"user_data: Nova takes at most {_USER_DATA_BYTES} bytes")
    if any(tag.startswith(MARK_PREFIX) for tag in spec.tags or ()):
        raise InvalidRequest(f"tags: those that start with {MARK_PREFIX} are moorage's marks")
    for index, item in enumerate(spec.items):
        if item.floating_ip and item.fixed_ip and not is_ipv4(item.fixed_ip):
            with at(f"networks[{index}]"):
                raise no_ipv4(item.floating_ip, item.place)
        if "description" in (item.port_extra_properties or {}):
            raise InvalidRequest(
                f"networks[{index}]: port_extra_properties cannot set description, "
                "which holds moorage's mark"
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
        location = Location(place.network_id, place.subnet_id, item.fixed_ip)
        return NicRequest.of(item, location, item.port and ports.get(item.port, item.port))

    return DesiredServer(spec, tuple(request(item) for item in spec.port_items))
