"""An amount of each resource class, such as an instance holds."""

import re
from collections.abc import Mapping
from typing import Self

from moorage.placement.topology.records import Fit
from moorage.records import Json, Record, plain

BASIC_CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")  # every host and flavor has fields for these
DEDICATED_CLASS = "PCPU"  # a host has it by the dedicated CPUs of its cells
MAX_CLASSES = 256  # in one cloud, since each is a column as long as the host table

_IN_FIELDS = (*BASIC_CLASSES, DEDICATED_CLASS)
_NAME = re.compile(r"[A-Z0-9_]{1,255}")


def check_name(name: str, where: str) -> str:
    """Returns the name of a resource class or a trait, if Placement could have it."""
    if not _NAME.fullmatch(name):
        raise ValueError(f"{where}: {name[:300]!r} is not a name of capitals, digits and _")
    return name


class Size(Record, frozen=True, array_like=True, omit_defaults=True):
    """The basic three classes, and the others in order of name."""

    vcpus: int = 0  # the shared ones
    memory_mb: int = 0
    disk_gb: int = 0
    resources: tuple[tuple[str, int], ...] = ()
    pcpus: int = 0  # the dedicated vCPUs
    fit: Fit | None = None  # where it is in its node. Sums and differences leave this out.

    @classmethod
    def of(cls, amounts: Mapping[str, int]) -> Self:
        vcpus, memory_mb, disk_gb, pcpus = (amounts.get(name, 0) for name in _IN_FIELDS)
        others = sorted(pair for pair in amounts.items() if pair[1] and pair[0] not in _IN_FIELDS)
        return cls(vcpus, memory_mb, disk_gb, tuple(others), pcpus)

    @property
    def all_vcpus(self) -> int:
        return self.vcpus + self.pcpus

    @property
    def further(self) -> dict[str, int]:
        """The amounts of all classes but the basic ones."""
        return dict(self.resources) | ({DEDICATED_CLASS: self.pcpus} if self.pcpus else {})

    @property
    def topology_view(self) -> Json:
        """The key by which a result tells the caller the cells and devices, if there are any."""
        return {"topology": plain(self.fit)} if self.fit else {}

    def amounts(self) -> dict[str, int]:
        basic = {"VCPU": self.vcpus, "MEMORY_MB": self.memory_mb, "DISK_GB": self.disk_gb}
        return basic | self.further

    def growth_from(self, old: "Size") -> "Size":
        """Returns what this has more of than `old`, class by class."""
        before = old.amounts()
        return Size.of(
            {name: max(0, n - before.get(name, 0)) for name, n in self.amounts().items()}
        )

    def at_least(self, other: "Size") -> "Size":
        """Returns the larger amount of each class."""
        own = self.amounts()
        return Size.of(
            own | {name: max(n, own.get(name, 0)) for name, n in other.amounts().items()}
        )

    def describe(self) -> str:
        return ", ".join(f"{name}={amount}" for name, amount in self.amounts().items())
