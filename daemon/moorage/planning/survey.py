"""Asks the filters where each instance could ever go, and builds models from the answers."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.placement import groups
from moorage.placement.cluster import Cluster
from moorage.placement.filters.named import Limit
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.records import ServerGroup
from moorage.placement.scheduler import Scheduler
from moorage.placement.table import Rows
from moorage.planning.goals import Goal
from moorage.planning.model import UNLIMITED, Ints, Model
from moorage.planning.needs import Needs, NeedsOf, Stay
from moorage.planning.resources import Resources
from moorage_rpc.exceptions import InvalidRequest


class Mover(NamedTuple):
    """An instance that may move. `host` is its place in the model."""

    uuid: str
    needs: Needs
    host: int
    group: str | None  # its first group with a hard policy


class Modelled(NamedTuple):
    """A model, and its instances by host and kind."""

    model: Model
    movers: dict[tuple[int, int], list[Mover]]


class Survey:
    """The hosts in order of name, the instances that may move, and why the others may not.

    At first it knows only the instances on drained hosts, which is all that most drains need.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        cluster: Cluster,
        goal: Goal,
        needs_of: NeedsOf,
        slot: Needs | None,
    ) -> None:
        self._scheduler, self._cluster, self._goal, self._slot = scheduler, cluster, goal, slot
        self.rows: Rows = cluster.table.by_name()[1]
        self.place_of = np.zeros(len(cluster.table.records), np.intp)  # by row
        self.place_of[self.rows] = np.arange(len(self.rows))
        self.drained = Hosts(cluster, self.rows).among(cluster.by_host.of(goal.hosts))
        self.movers: dict[str, Mover] = {}
        self.staying: dict[str, Stay] = {}
        self._masks: dict[Needs | str, Mask] = {}  # by needs or, where that says more, by uuid
        self._closing = functools.cache(self._with_drained_closed)
        self._needs_of = needs_of
        self._include(self.drained)

    def include_all(self) -> None:
        self._include(~self.drained)

    def _include(self, hosts: Mask) -> None:
        for host in np.flatnonzero(hosts).tolist():
            self._survey_host(host)
        needs = {each.needs for each in self.movers.values()} | {self._slot}
        requests = [each.request for each in needs if each]
        self._resources = Resources(self._scheduler, self._cluster, requests)
        self.size_of = functools.cache(self._size_of)

    def residents(self, host: int) -> set[str]:
        """Returns the instances that a host lists, or that hold room on it."""
        table, row = self._cluster.table, int(self.rows[host])
        return {*table.host(row).instances, *self._cluster.instances_on(table.ids[row])}

    def _size_of(self, needs: Needs) -> Ints:
        return np.array(self._resources.size(needs.request), np.int64)

    def has_possible_host(self, mover: Mover) -> bool:
        return bool(self._mask_of(mover).any())

    def bar(self, mover: Mover, hosts: Sequence[int] | Rows) -> None:
        """Notes that hosts have refused an instance although the model had room there."""
        key = mover.uuid if mover.group else mover.needs
        self._masks[key] = mask = self._mask_of(mover).copy()
        mask[hosts] = False

    def model(self, budget: int, moved: Collection[str] = (), with_kinds: bool = True) -> Modelled:
        """Models the cluster as it is now. The instances that have `moved` do not move again."""
        hosts, resources = Hosts(self._cluster, self.rows), self._resources
        kinds: dict[tuple[tuple[int, ...], int, bytes], int] = {}
        movers = defaultdict[tuple[int, int], list[Mover]](list)
        kind_of: dict[Needs | str, int] = {}
        for mover in self.movers.values() if with_kinds else ():
            key = mover.uuid if mover.uuid in self._masks else mover.needs
            if (kind := kind_of.get(key)) is None:
                request, mask = mover.needs.request, self._mask_of(mover)
                alike = resources.size(request), len(request.demand.size.resources), mask.tobytes()
                kind = kind_of[key] = kinds.setdefault(alike, len(kinds)) if mask.any() else -1
            if kind >= 0 and mover.uuid not in moved:
                movers[mover.host, kind].append(mover)
        room, count = resources.room(hosts), np.zeros((len(hosts), len(kinds)), np.int32)
        for cell, members in movers.items():
            count[cell] = len(members)
        allowed = np.array([np.frombuffer(mask, bool) for *_, mask in kinds], bool)
        classes = hosts.pick(self._cluster.table.class_counts)
        limit = np.floor(hosts.total_usable_ram_mb * hosts.ram_allocation_ratio)
        model = Model(
            room,
            np.array([size for size, *_ in kinds], np.int64).reshape(len(kinds), room.shape[1]),
            count,
            allowed.reshape(len(kinds), len(hosts)).T,
            np.greater.outer(classes, [used for _, used, _ in kinds]),
            np.array([len(self.residents(host)) for host in range(len(hosts))], np.int64),
            limit,
            hosts.total_usable_ram_mb - hosts.free_ram_mb,
            budget,
            self.drained,
            self._goal.kind == "consolidate",
            *self._slots(room),
        )
        return Modelled(model, dict(movers))

    def _slots(self, room: Ints) -> tuple[Ints, Mask]:
        if not self._slot:
            return np.zeros(room.shape[1], np.int64), np.zeros(len(room), bool)
        size = self.size_of(self._slot)
        if not size.any():
            raise InvalidRequest("flavor: it takes no room")
        is_limited = (room[:, size > 0] < UNLIMITED).any(1)
        return size, self._possible_hosts(self._slot) & is_limited

    def _survey_host(self, host: int) -> None:
        cluster = self._cluster
        held = cluster.instances_on(cluster.table.ids[self.rows[host]])
        for uuid in sorted(self.residents(host)):
            needs = self._needs_of(held[uuid]) if uuid in held else self._why_not_held(uuid)
            if isinstance(needs, Needs):
                needs = self._closing(needs)
            if isinstance(needs, Stay):
                self.staying[uuid] = needs
                continue
            hard = [g for g in cluster.groups_of(uuid) if g.policy in groups.HARD_POLICIES]
            mover = Mover(uuid, needs, host, hard[0].id if hard else None)
            if stay := hard and self._bind(mover, [g for g in hard if g.policy == "affinity"]):
                self.staying[uuid] = stay
            else:
                self.movers[uuid] = mover

    def _why_not_held(self, uuid: str) -> Stay:
        if instance := self._cluster.instances.get(uuid):
            return Stay(f"Its host lists it, although it belongs on {instance.host}.")
        return Stay("Its host lists it, but no record describes it.")

    def _with_drained_closed(self, needs: Needs) -> Needs | Stay:
        try:
            self._cluster.topologies.check(needs.request.demand.topology)
        except InvalidRequest as error:
            return Stay(f"Its request is no longer valid: {error}")
        if not self._goal.hosts:
            return needs
        return dataclasses.replace(needs, limits=[self._not_drained, *needs.limits])

    @functools.cached_property
    def _not_drained(self) -> Limit:
        @functools.cache
        def is_open(cluster: Cluster) -> Mask:
            return ~Hosts(cluster).among(cluster.by_host.of(self._goal.hosts))

        return Limit("drained hosts", "is being drained", lambda h: h.pick(is_open(h.cluster)))

    def _bind(self, mover: Mover, affinity_groups: list[ServerGroup]) -> Stay | None:
        """Keeps a member to where its affinity groups run, unless that leaves it no other host."""
        cluster = self._cluster
        for each in affinity_groups:
            group = groups.locate(groups.spec_of(cluster, each), cluster, [mover.uuid])
            mask = groups.admits(group, Hosts(cluster, self.rows))
            if mask.sum() == mask[mover.host]:
                return Stay(f"It must stay with its affinity group {each.id}.")
            if not mask.all():
                self.bar(mover, np.flatnonzero(~mask))
        return None

    def _mask_of(self, mover: Mover) -> Mask:
        if mover.needs not in self._masks:
            self._masks[mover.needs] = self._possible_hosts(mover.needs)
        return self._masks.get(mover.uuid, self._masks[mover.needs])

    @functools.cached_property
    def _emptied(self) -> Cluster:
        return self._cluster.emptied()

    def _possible_hosts(self, needs: Needs) -> Mask:
        """Marks the hosts that pass the filters as they are, or would if they were empty."""
        hints = {k: v for k, v in needs.request.hints.items() if k != "same_host"}
        request, mask = replace(needs.request_for(""), hints=hints), np.zeros(len(self.rows), bool)
        for cluster in (self._emptied, self._cluster):
            rows = cluster.table.by_name()[1][~mask]
            try:
                passing, _ = self._scheduler.judge(cluster, request, needs.limits, rows)
            except InvalidRequest:  # the trial meets it again, and gives it as the reason
                break
            mask[cluster.table.rank()[passing]] = True
        return mask
