"""Joins the built-in back end's servers to their instances."""

from msgspec.structs import replace

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.networks.ports import Ports
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.request import (
    FilterProperties,
    Flavor,
    Image,
    InstanceProperties,
    Request,
    RequestSpec,
    Retry,
)
from moorage.queues.queues import Queues
from moorage.records import Json, parse, plain
from moorage.servers.ports import InstancePorts
from moorage.servers.records import Server
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import InvalidRequest

Nodes = tuple[tuple[str, str], ...]  # each is a host and a node name

# The target of a move was not called at the build. Secrets stay out, since a move's error is shown.
_NEEDED_ON_A_NEW_HOST = (
    *("name", "display_name", "block_device_mapping_v2", "disk_config", "key_name", "public_key"),
    "security_group_rules",
)


class Ownership:
    """See `instances.registry.Owner`."""

    def __init__(self, servers: Records[Server], ports: Ports, queues: Queues) -> None:
        self._servers, self._queues = servers, queues
        self._ports = InstancePorts(ports)
        self._of = servers.multi_index(lambda s: {each.id for each in s.claimed_instances})

    def name_of(self, uuid: str) -> str | None:
        return server.id if (server := self._of.one(uuid)) else None

    def is_building(self, uuid: str) -> bool:
        server = self._of.one(uuid)
        return bool(server and server.build and server.build.instance.id == uuid)

    def is_busy(self, uuid: str) -> bool:
        server = self._of.one(uuid)
        return bool(server and (server.build or server.is_deleting))

    def request_of(self, uuid: str) -> KeptRequest | None:
        specs = [each.spec for s in self._of[uuid] for each in s.instances if each.id == uuid]
        try:
            return KeptRequest.of(placement_request(uuid, specs[0])) if specs else None
        except InvalidRequest:  # it was built before its extra specs were checked
            return None

    def server_fields_of(self, uuid: str) -> Json:
        if not ((server := self._of.one(uuid)) and server.current):
            return {}
        fields = {key: getattr(server.current.spec, key) for key in _NEEDED_ON_A_NEW_HOST}
        return dict(plain(fields)) | self._ports.for_agent(server.current)

    def follow(self, tx: Transaction, instance: Instance, flavor: Flavor | None = None) -> None:
        server = self._of.one(instance.id)
        if not (server and server.current and server.current.id == instance.id):
            return
        current = replace(server.current, host=instance.host, nodename=instance.nodename)
        if flavor:
            current = replace(current, spec=replace(current.spec, flavor=flavor))
        tx.update(self._servers, server, current=current)
        if not server.build:  # a replacement has the ports, and its rollback would bind them again
            self._ports.bind(tx, current, old=None)
        for task in self._queues.order.tasks(f"server/{server.id}"):
            self._queues.wake(tx, task.id)


def placement_request(instance_id: str, spec: ServerSpec, tried: Nodes = ()) -> Request:
    if isinstance(spec.flavor, str):
        raise InvalidRequest(
            f"flavor: give the sizes of {spec.flavor}; this back end knows no flavor by name"
        )
    image = parse(spec.image, Image, "image") if isinstance(spec.image, dict) else Image(spec.image)
    owner = InstanceProperties(project_id=spec.project_id, availability_zone=spec.availability_zone)
    retry = Retry(len(tried) + 1, list(tried)) if tried else None
    # All nodes of a tried host are left out, or a late termination there could hit the new build.
    hosts = [host for host, _ in tried]
    properties = FilterProperties(spec.scheduler_hints, ignore_hosts=hosts, retry=retry)
    wanted = RequestSpec(
        [instance_id], spec.flavor, owner, image, boots_from_volume=spec.boots_from_volume
    )
    return Request.of(wanted, properties)
