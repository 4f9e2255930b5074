"""The cells and devices of a RequestSpec, as nova-api has worked them out."""

from typing import Literal

from oslo_utils import strutils

from moorage.placement.topology.wants import (
    CpuPolicy,
    DevicePolicy,
    DeviceRequest,
    Guest,
    GuestCell,
    PageSize,
    ThreadPolicy,
    spec_of,
)
from moorage.records import Record

_NAMED_PAGE_SIZES: dict[int | None, PageSize] = {-1: "small", -2: "large", -3: "any"}


class InstanceCell(Record, frozen=True):
    """Nova's `InstanceNUMACell`."""

    cpuset: frozenset[int]
    memory: int
    pcpuset: frozenset[int] = frozenset()
    pagesize: int | None = None
    cpu_policy: CpuPolicy | None = None
    cpu_thread_policy: ThreadPolicy | None = None

    @property
    def page_size(self) -> PageSize | None:
        return _NAMED_PAGE_SIZES.get(self.pagesize, self.pagesize or None)

    @property
    def guest_cell(self) -> GuestCell:
        # Before Nova 22, a stored request had its dedicated vCPUs in `cpuset`.
        dedicated = self.pcpuset | self.cpuset if self.cpu_policy == "dedicated" else self.pcpuset
        shared = self.cpuset - dedicated
        return GuestCell(tuple(sorted(shared)), tuple(sorted(dedicated)), self.memory)


class InstanceTopology(Record, frozen=True):
    """Nova's `InstanceNUMATopology`."""

    cells: list[InstanceCell]
    emulator_threads_policy: Literal["share", "isolate"] | None = None

    @property
    def guest(self) -> Guest | None:
        if not self.cells:
            return None
        first = self.cells[0]
        # The cells of a running server may have pages of different sizes.
        cells = (
            each.guest_cell._replace(page_size=None if each is first else each.page_size)
            for each in self.cells
        )
        return Guest(
            tuple(cells),
            first.cpu_policy or "shared",
            first.cpu_thread_policy or "prefer",
            first.page_size,
            self.emulator_threads_policy == "isolate",
        )


class PciRequest(Record, frozen=True):
    """Nova's `InstancePCIRequest`. One without an alias is for a port."""

    count: int
    spec: list[dict[str, str | None]]
    alias_name: str | None = None
    request_id: str | None = None
    numa_policy: DevicePolicy | None = None

    @property
    def devices(self) -> DeviceRequest:
        # `rp_uuids` is Nova's note of the providers that an earlier placement got.
        specs = (
            spec_of({key: str(value) for key, value in each.items() if key != "rp_uuids"})
            for each in self.spec
        )
        policy = self.numa_policy or "legacy"
        return DeviceRequest(self.count, tuple(specs), policy, self.alias_name or "")

    @property
    def is_remote_managed_port(self) -> bool:
        stated = (strutils.bool_from_string(each.get("remote_managed")) for each in self.spec)
        return self.alias_name is None and any(stated)

    def owns(self, group_suffix: str) -> bool:
        """Says whether a request group asks Placement for one of these devices."""
        is_alias = self.alias_name is not None
        return bool(is_alias and self.request_id and group_suffix.startswith(self.request_id))


class PciRequests(Record, frozen=True):
    """Nova's `InstancePCIRequests`."""

    requests: list[PciRequest] = []
