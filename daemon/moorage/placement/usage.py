"""Adds up what the known instances take of one node."""

from collections import Counter
from collections.abc import Mapping

from moorage.placement.instance import Instance
from moorage.placement.records import Host
from moorage.placement.size import Size
from moorage.placement.topology.records import Part, Parts

_NO_PARTS: Mapping[Part, int] = {}


class _Sum:
    """A running total of sizes."""

    __slots__ = ("disk_gb", "memory_mb", "parts", "pcpus", "resources", "vcpus")

    def __init__(self) -> None:
        self.vcpus = self.pcpus = self.memory_mb = self.disk_gb = 0
        self.parts: Mapping[Part, int] = _NO_PARTS  # of the topology; replaced at each change
        self.resources: dict[str, int] = {}

    def add(self, size: Size, sign: int) -> None:
        self.vcpus += sign * size.vcpus
        self.pcpus += sign * size.pcpus
        self.memory_mb += sign * size.memory_mb
        self.disk_gb += sign * size.disk_gb
        for name, amount in size.resources:
            self.resources[name] = self.resources.get(name, 0) + sign * amount

    def add_parts(self, parts: Parts, sign: int) -> None:
        if parts:
            self.parts = Parts(self.parts) + parts if sign > 0 else Parts(self.parts) - parts


class Usage:
    """The sums of the instances that a node's report includes, and of what it does not yet."""

    __slots__ = ("building", "listed", "unlisted", "unlisted_count")

    def __init__(self) -> None:
        self.listed, self.unlisted = _Sum(), _Sum()
        self.unlisted_count = self.building = 0

    def count(self, instance: Instance, host_id: str, is_listed: bool, sign: int) -> None:
        """Adds an instance or, with a negative sign, takes it away."""
        size = instance.size
        if instance.move or instance.reported_size:
            size = instance.size_on(host_id)
            if is_listed and host_id == instance.host_id:
                growth = size.growth_from(instance.reported_size or instance.size)
                self.unlisted.add(growth, sign)
                self.listed.add(growth, -sign)
            if instance.move and instance.move.host_id == host_id:
                self.building += sign
        if size.fit or instance.move:
            self._count_parts(instance, host_id, is_listed, sign)
        if is_listed:
            self.listed.add(size, sign)
        else:
            self.unlisted.add(size, sign)
            self.unlisted_count += sign
        if instance.building and host_id == instance.host_id:
            self.building += sign

    def _count_parts(self, instance: Instance, host_id: str, is_listed: bool, sign: int) -> None:
        held = instance.parts_on(host_id)
        reported = held if is_listed else Parts()
        if is_listed and host_id == instance.host_id:
            before = (instance.reported_size or instance.size).fit
            reported = held & before.parts if before else Parts()
        self.listed.add_parts(reported, sign)
        self.unlisted.add_parts(held - reported, sign)

    def total(self, host: Host) -> Size:
        """Returns the node's use. A report that states less than its instances take is raised."""
        listed, unlisted = self.listed, self.unlisted
        has_classes = host.resources_used or listed.resources or unlisted.resources
        vcpus = max(host.vcpus_used, listed.vcpus + listed.pcpus)
        pinned = max(host.pinned_vcpus if host.numa else 0, listed.pcpus)
        shared = max(vcpus - pinned, listed.vcpus)
        return Size(
            shared + unlisted.vcpus,
            max(host.memory_mb_used, listed.memory_mb) + unlisted.memory_mb,
            max(host.local_gb_used, listed.disk_gb) + unlisted.disk_gb,
            self._of_classes(host) if has_classes else (),
            vcpus - shared + unlisted.pcpus,
        )

    def _of_classes(self, host: Host) -> tuple[tuple[str, int], ...]:
        reported = Counter(host.resources_used) | Counter(self.listed.resources)  # the larger
        return tuple(sorted((reported + Counter(self.unlisted.resources)).items()))
