"""Adds up what the known instances take of one node."""

from collections import Counter

from moorage.placement.instance import Instance
from moorage.placement.records import Host
from moorage.placement.size import Size


class _Sum:
    """A running total of sizes."""

    __slots__ = ("disk_gb", "memory_mb", "resources", "vcpus")

    def __init__(self) -> None:
        self.vcpus = self.memory_mb = self.disk_gb = 0
        self.resources: dict[str, int] = {}

    def add(self, size: Size, sign: int) -> None:
        self.vcpus += sign * size.vcpus
        self.memory_mb += sign * size.memory_mb
        self.disk_gb += sign * size.disk_gb
        for name, amount in size.resources:
            self.resources[name] = self.resources.get(name, 0) + sign * amount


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
        if is_listed:
            self.listed.add(size, sign)
        else:
            self.unlisted.add(size, sign)
            self.unlisted_count += sign
        if instance.building and host_id == instance.host_id:
            self.building += sign

    def total(self, host: Host) -> Size:
        """Returns the node's use. A report that states less than its instances take is raised."""
        listed, unlisted = self.listed, self.unlisted
        has_classes = host.resources_used or listed.resources or unlisted.resources
        return Size(
            max(host.vcpus_used, listed.vcpus) + unlisted.vcpus,
            max(host.memory_mb_used, listed.memory_mb) + unlisted.memory_mb,
            max(host.local_gb_used, listed.disk_gb) + unlisted.disk_gb,
            self._of_classes(host) if has_classes else (),
        )

    def _of_classes(self, host: Host) -> tuple[tuple[str, int], ...]:
        reported = Counter(host.resources_used) | Counter(self.listed.resources)  # the larger
        return tuple(sorted((reported + Counter(self.unlisted.resources)).items()))
