"""What an instance wants of a host's cells and devices."""

from typing import Annotated, Literal, NamedTuple

import msgspec

from moorage.placement.topology.records import Tags, lower_pairs
from moorage.records import Label, Positive, Record

CpuPolicy = Literal["shared", "dedicated", "mixed"]
ThreadPolicy = Literal["prefer", "isolate", "require"]
DevicePolicy = Literal["required", "socket", "legacy", "preferred"]
PageSize = int | Literal["small", "large", "any"]  # a number is in KiB
Spec = frozenset[tuple[str, str]]

MAX_DEVICE_REQUESTS = 64

_FOR_PLACEMENT = ("resource_class", "traits")  # keys of a spec that say nothing about a pool


class GuestCell(NamedTuple):
    """One NUMA cell of an instance, with the numbers of its vCPUs."""

    shared: tuple[int, ...]
    dedicated: tuple[int, ...]
    memory_mb: int
    page_size: PageSize | None = None  # None: that of the whole guest


class Guest(NamedTuple):
    """The NUMA layout of an instance."""

    cells: tuple[GuestCell, ...]
    cpu_policy: CpuPolicy = "shared"
    thread_policy: ThreadPolicy = "prefer"
    page_size: PageSize | None = None
    isolates_emulator: bool = False  # it then takes one more CPU, beside the first cell's
    needs_smt: bool = False  # some cell of its host must have SMT, whatever the thread policy

    @property
    def dedicated_vcpus(self) -> int:
        return sum(len(cell.dedicated) for cell in self.cells)


class DeviceRequest(NamedTuple):
    """A number of PCI devices, each of which must have all that one of the specs says."""

    count_wanted: int
    specs: tuple[Spec, ...]
    policy: DevicePolicy = "legacy"
    name: str = ""  # of its alias
    providers: tuple[str, ...] = ()  # for each device, the `rp_uuid` that Placement has chosen

    @property
    def label(self) -> str:
        """Names the devices for an operator."""
        if self.name:
            return f"{self.name} devices"
        shown = (f"{key}={value}" for key, value in sorted(self.specs[0]) if value != "false")
        return f"devices with {' '.join(shown) or 'any tags'}"


class Wants(NamedTuple):
    """An instance's cells, its devices, and the networks that its cells must be near."""

    guest: Guest | None = None
    devices: tuple[DeviceRequest, ...] = ()
    networks: frozenset[str | None] = frozenset()  # None stands for tunnels
    # These become `devices` once the configured aliases are looked up.
    aliases: tuple[tuple[str, int], ...] = ()
    alias_policy: DevicePolicy | None = None


class PortDevices(Record, frozen=True, omit_defaults=True):
    """One item of a request's `pci_requests`, such as an SR-IOV port makes."""

    count: Positive
    spec: Annotated[list[Tags], msgspec.Meta(min_length=1, max_length=MAX_DEVICE_REQUESTS)]
    numa_policy: DevicePolicy | None = None

    @property
    def request(self) -> DeviceRequest:
        return DeviceRequest(
            self.count, tuple(map(spec_of, self.spec)), self.numa_policy or "legacy"
        )


class Networks(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A request's `network_metadata`: the networks of the instance's ports."""

    physnets: Annotated[tuple[Label, ...], msgspec.Meta(max_length=MAX_DEVICE_REQUESTS)] = ()
    tunneled: bool = False

    @property
    def names(self) -> frozenset[str | None]:
        return frozenset([*self.physnets, *([None] if self.tunneled else [])])


def spec_of(values: Tags) -> Spec:
    return lower_pairs({key: value for key, value in values.items() if key not in _FOR_PLACEMENT})
