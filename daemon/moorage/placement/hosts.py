"""The view of hosts that filters and weighers get, with one read-only array for each field."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from moorage.placement import facts
from moorage.placement.cluster import Cluster, Numbers
from moorage.placement.facts import Facts
from moorage.placement.records import Host
from moorage.placement.size import Size
from moorage.placement.table import Rows, View

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Placed = tuple[Floats, Size]  # for each host, a number of further instances of the size


class _Number:
    """A column of `Numbers`, read on first use. `step` gives what one more instance adds."""

    def __init__(self, step: Callable[[Size], int] | None = None) -> None:
        self._step = step

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._index = name, Numbers._fields.index(name)

    def __get__(self, hosts: "Hosts", owner: type) -> Floats:
        values: Floats = hosts.pick(hosts.cluster.table.columns[self._index])
        if hosts.placed is not None and self._step:
            counts, size = hosts.placed
            values = values + counts * self._step(size)
        hosts.__dict__[self._name] = values
        return values


class Hosts:
    """Some rows of the host table, or all. Fields have Nova's names, and count every instance."""

    vcpus_total = _Number()
    vcpus_used = _Number(lambda size: size.all_vcpus)
    vcpus_pinned = _Number(lambda size: size.pcpus)
    usable_vcpus = _Number(lambda size: -size.all_vcpus)
    total_usable_ram_mb = _Number()
    free_ram_mb = _Number(lambda size: -size.memory_mb)
    usable_ram_mb = _Number(lambda size: -size.memory_mb)
    total_usable_disk_gb = _Number()
    disk_mb_used = _Number(lambda size: 1024 * size.disk_gb)
    free_disk_mb = _Number(lambda size: -1024 * size.disk_gb)
    usable_disk_mb = _Number(lambda size: -1024 * size.disk_gb)
    cpu_allocation_ratio = _Number()
    ram_allocation_ratio = _Number()
    disk_allocation_ratio = _Number()
    num_instances = _Number(lambda size: 1)
    num_io_ops = _Number(lambda size: 1)
    failed_builds = _Number()
    hypervisor_version = _Number()

    def __init__(
        self, cluster: Cluster, rows: Rows | None = None, placed: Placed | None = None
    ) -> None:
        self.cluster, self.rows, self.placed = cluster, rows, placed
        self._size = len(cluster.table.records)

    def __len__(self) -> int:
        return self._size if self.rows is None else len(self.rows)

    def pick(self, column: NDArray[Any]) -> NDArray[Any]:
        """Selects these hosts' values from an array whose last axis covers the whole table."""
        if self.rows is None:
            return column[..., : self._size]
        return column.take(self.rows, -1, None, "clip")  # "clip" skips the bounds check

    def row(self, index: int) -> int:
        return index if self.rows is None else int(self.rows[index])

    def record(self, index: int) -> Host:
        """Returns one host's last report."""
        return self.cluster.table.host(self.row(index))

    @property
    def up(self) -> Mask:
        """True where the host is not disabled or forced down, nor its agent dead or closed."""
        return self.pick(self.cluster.table.up)

    @property
    def usable_shared_vcpus(self) -> Floats:
        """What overcommit leaves of the shared CPUs. Unlike `usable_vcpus`, it ignores pinning."""
        return self.usable_vcpus + self.vcpus_pinned

    @property
    def metadata(self) -> Facts:
        """The `(key, value)` pairs of each host's aggregates."""
        return self._facts(self.cluster.table.view("metadata", self.cluster.metadata))

    @property
    def traits(self) -> Facts:
        """Each host's traits, as a sorted tuple."""
        return self._facts(self.cluster.table.view("traits", lambda host: host.traits))

    @property
    def cells(self) -> Facts:
        """The uuid of each host's cell in Nova. It is None for moorage's own hosts."""
        return self._facts(self.cluster.table.view("cell", lambda h: getattr(h, "cell_uuid", None)))

    def resource(self, name: str) -> Floats:
        """Returns what is free of a resource class. It is 0 on a host without the class."""
        if name == "DISK_GB":
            return self.usable_disk_mb / 1024
        if name in ("VCPU", "MEMORY_MB"):
            return self.usable_shared_vcpus if name == "VCPU" else self.usable_ram_mb
        if (columns := self.cluster.table.classes.get(name)) is None:
            return np.zeros(len(self))
        free: Floats = self.pick(columns[1])
        if self.placed is None:
            return free
        counts, size = self.placed
        return free - counts * dict(size.resources).get(name, 0)

    def fact(self, *path: str) -> Facts:
        """Returns each host's value at a path; see `facts.lookup`."""
        return self._facts(self.cluster.table.view(path, lambda host: facts.lookup(host, path)))

    def derived(
        self, name: Hashable, extract: Callable[[Host], Any], kind: DTypeLike
    ) -> NDArray[Any]:
        """Returns a custom column. `extract` runs whenever a host reports, and must not fail."""
        return self.pick(self.cluster.table.view(("derived", name), extract, kind).values)

    def metric(self, name: str) -> Floats:
        """Returns a metric, with NaN for the hosts that do not report it."""
        return self.derived(("metric", name), lambda host: host.metrics.get(name, np.nan), float)

    def overridden(self, key: str, default: float | Floats, kind: type = float) -> float | Floats:
        """Returns the least value that each host's aggregates give the key, or the default."""
        if key not in self.cluster.metadata_keys:
            return default
        stated = self.metadata.map(float, facts.least, key, kind)
        return np.where(np.isfinite(stated), stated, default)

    def among(self, rows: Sequence[int]) -> Mask:
        mask = np.zeros(self._size, bool)
        mask[list(rows)] = True
        return self.pick(mask)

    def with_ids(self, host_ids: Iterable[str]) -> Mask:
        rows = map(self.cluster.table.row_of.get, host_ids)
        return self.among([row for row in rows if row is not None])

    def running(self, instances: Sequence[str]) -> Mask:
        """Marks the hosts that list any of the instances, or hold room for one."""
        return self.among(self.cluster.rows_running(instances))

    def _facts(self, view: View) -> Facts:
        assert view.distinct is not None
        return Facts(view.distinct, self.pick(view.values))
