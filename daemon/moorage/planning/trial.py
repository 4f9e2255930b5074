"""Tries moves on a cluster, each judged by the filters, and takes them back afterwards."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from moorage.placement.cluster import Cluster
from moorage.placement.instance import Instance
from moorage.placement.records import Host
from moorage.placement.refusal import explain_refusal
from moorage.placement.relocation import away_from
from moorage.placement.scheduler import Scheduler
from moorage.placement.search import Search
from moorage.placement.size import Size
from moorage.placement.table import Rows
from moorage.planning.needs import Needs
from moorage_rpc.exceptions import InvalidRequest


class Step(NamedTuple):
    """A move that the filters have allowed, between rows of the host table."""

    uuid: str
    source: int
    target: int


class Trial:
    """The moves made so far. As a context manager, it leaves the cluster as it found it."""

    def __init__(self, scheduler: Scheduler, cluster: Cluster) -> None:
        self._scheduler, self.cluster = scheduler, cluster
        self.steps: list[Step] = []
        self._instances: dict[str, Instance] = {}  # these two have the records as they were
        self._hosts: dict[int, Host] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def undo(self) -> None:
        cluster = self.cluster
        for uuid, instance in self._instances.items():
            cluster.set_instance(cluster.instances[uuid], instance)
        for row, host in self._hosts.items():
            cluster.set_host(cluster.table.host(row), host)
        self.steps, self._instances, self._hosts = [], {}, {}

    def finish(self, instance: Instance) -> None:
        """Takes an instance's move as done, unless its end is in doubt. It counts as no step."""
        if (move := instance.move) and not (instance.is_resizing_in_place or instance.is_in_doubt):
            self._relocate(instance, self.cluster.table.row_of[move.host_id], move.size)

    def move(self, uuid: str, needs: Needs, rows: Rows) -> int | None:
        """Moves an instance to the first of these rows that passes the filters, and returns it."""
        instance, request = self.cluster.instances[uuid], needs.request_for(uuid)
        for part in self._first_and_rest(rows, instance.host):
            try:
                passing, fitting = self._scheduler.judge(self.cluster, request, needs.limits, part)
            except InvalidRequest:
                return None
            if len(passing):
                row = int(passing[0])
                self._step(instance, row, replace(instance.size, fit=fitting and fitting.fit(row)))
                return row
        return None

    def move_to_best(self, uuid: str, needs: Needs) -> bool:
        """Moves an instance to the host that the weighers prefer, if there is any."""
        try:
            search = self._search(uuid, needs)
        except InvalidRequest:
            return False
        if len(search.scores):
            instance = self.cluster.instances[uuid]
            index = self._scheduler.policy.driver.choose(search.scores)
            size = replace(instance.size, fit=search.fit(index))
            self._step(instance, int(search.scores.rows[index]), size)
        return bool(len(search.scores))

    def refusal(self, uuid: str, needs: Needs) -> str | None:
        """Says why no host would take an instance now."""
        try:
            search = self._search(uuid, needs)
        except InvalidRequest as error:
            return str(error)
        return None if len(search.scores) else explain_refusal(search, 1).reason

    def _search(self, uuid: str, needs: Needs) -> Search:
        limits = [away_from(self.cluster.instances[uuid].host), *needs.limits]
        return self._scheduler.search(self.cluster, needs.request_for(uuid), limits)

    def _first_and_rest(self, rows: Rows, own_host: str) -> Iterator[Rows]:
        """Leaves out the instance's own host. The first row nearly always passes."""
        own = self.cluster.by_host[own_host]
        if len(rows) and rows[0] not in own:
            yield rows[:1]
        if len(rows) > 1:
            yield rows[1:][~np.isin(rows[1:], own)]

    def _step(self, instance: Instance, row: int, size: Size) -> None:
        self.steps.append(Step(instance.id, self.cluster.table.row_of[instance.host_id], row))
        self._relocate(instance, row, size)

    def _relocate(self, instance: Instance, row: int, size: Size) -> None:
        """Changes the records as the end of a real move does."""
        cluster, target = self.cluster, self.cluster.table.host(row)
        self._instances.setdefault(instance.id, instance)
        moved = Instance(instance.id, target.host, target.nodename, size, group=instance.group)
        cluster.set_instance(instance, moved)
        if (source := cluster.table.row_of[instance.host_id]) in cluster.listing[instance.id]:
            host = cluster.table.host(source)
            self._hosts.setdefault(source, host)
            cluster.set_host(
                host, host.without(instance.id, instance.reported_size or instance.size)
            )
