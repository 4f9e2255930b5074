"""Stores, finds and lists instances, and keeps each request for as long as one uses it."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from sortedcontainers import SortedList

from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.placement import views
from moorage.placement.instance import Instance, KeptRequest, State
from moorage.placement.inventory import Placement
from moorage.placement.request import Flavor
from moorage.records import Json
from moorage_rpc.exceptions import ClaimConflict, InstanceNotFound

MISSING_KEPT_SECONDS = 24 * 3600
_FORGOTTEN_AT_ONCE = 2000


class Owner(Protocol):
    """The servers, as far as the handling of instances must know them."""

    def name_of(self, uuid: str) -> str | None:
        """Returns the name of the server that the instance belongs to, if any."""

    def is_building(self, uuid: str) -> bool:
        """Says whether the server's task is still building this instance."""

    def is_busy(self, uuid: str) -> bool:
        """Says whether the instance's server is being built, replaced or deleted."""

    def request_of(self, uuid: str) -> KeptRequest | None:
        """Returns the request that would place the server's instance."""

    def server_fields_of(self, uuid: str) -> Json:
        """Returns what an agent that moves the instance must know of its server, if it has one."""

    def follow(self, tx: Transaction, instance: Instance, flavor: Flavor | None = None) -> None:
        """Gives the server its instance's host and, after a resize, the new `flavor`."""


class Instances:
    """The stored instances, with the indexes by which they are listed."""

    def __init__(self, store: Store, placement: Placement, owner: Owner) -> None:
        self._store, self._placement, self.owner = store, placement, owner
        self.cluster, self.records = placement.cluster, placement.instances
        self.counts = Counter[State]()
        self.moving: dict[str, Instance] = {}
        self._users = Counter[str | None]()  # of each request
        self._present, self._missing = SortedList[str](), SortedList[str]()
        self._missing_by_age = SortedList[tuple[float, str]]()
        self.records.observe(self._index)

    def get(self, uuid: str) -> Instance:
        if instance := self.records.get(uuid):
            return instance
        raise InstanceNotFound(f"No instance has the uuid {uuid}")

    def request_of(self, instance: Instance) -> KeptRequest:
        kept = self.cluster.request_of(instance)
        return (kept.is_partial and self.owner.request_of(instance.id)) or kept

    def put(self, tx: Transaction, instance: Instance, request: KeptRequest | None = None) -> None:
        """Stores an instance, with its request if that may be new."""
        old = self.records.get(instance.id)
        if request and not self._placement.requests.get(request.id):
            tx.put(self._placement.requests, request)
        tx.put(self.records, instance)
        if old:
            self._drop_request_if_unused(tx, old)

    def forget(self, tx: Transaction, uuids: Iterable[str]) -> None:
        """Deletes instances, and takes them out of their groups. Unknown ids are no error."""
        gone = set(uuids)
        groups = {group.id: group for uuid in gone for group in self.cluster.groups_of(uuid)}
        for instance in filter(None, map(self.records.get, gone)):
            tx.delete(self.records, instance.id)
            self._drop_request_if_unused(tx, instance)
        for group in groups.values():
            if not gone.isdisjoint(group.members):
                members = tuple(member for member in group.members if member not in gone)
                tx.update(self._placement.groups, group, members=members)

    def forget_long_missing(self, tx: Transaction) -> None:
        due = self._missing_by_age.irange(maximum=(tx.now - MISSING_KEPT_SECONDS, ""))
        unowned = (uuid for _, uuid in due if not self.owner.name_of(uuid))
        self.forget(tx, list(itertools.islice(unowned, _FORGOTTEN_AT_ONCE)))

    def take_out_of_report(self, tx: Transaction, instance: Instance, host_id: str) -> None:
        """Subtracts an instance that has left a node from its stored report, if that lists it."""
        if self.is_listed(instance.id, host_id):
            is_own = host_id == instance.host_id
            size = (is_own and instance.reported_size) or instance.size_on(host_id)
            hosts = self._placement.hosts
            tx.put(hosts, hosts.by_id[host_id].without(instance.id, size))

    def is_listed(self, uuid: str, host_id: str) -> bool:
        return self.cluster.table.row_of.get(host_id) in self.cluster.listing[uuid]

    def refuse_if_owned(self, uuid: str, action: str) -> None:
        if name := self.owner.name_of(uuid):
            raise ClaimConflict(f"{uuid} belongs to the server {name}, so it cannot be {action}")

    def page(
        self,
        host: str | None,
        project_id: str | None,
        group: str | None,
        state: State | None,
        limit: int | None,
        marker: str | None,
    ) -> list[Json]:
        """Lists the instances that match, by uuid, starting after `marker`."""
        cluster = self.cluster
        members = cluster.members(cluster.groups[group]) if group in cluster.groups else set()

        def matches(instance: Instance) -> bool:
            return (
                (instance.state == state if state else instance.state != "missing")
                and host in (None, instance.host)
                and (group is None or instance.id in members)
                and (project_id is None or self.request_of(instance).owner.project_id == project_id)
            )

        # Start from the shortest list that has all the matches.
        uuids = self._missing if state == "missing" else self._present
        if group is not None:
            uuids = SortedList(members)
        elif state == "moving":
            uuids = SortedList(self.moving)
        elif host is not None and state != "missing":
            uuids = SortedList({u for n in cluster.nodes(host) for u in cluster.instances_on(n.id)})
        later = uuids.irange(marker, inclusive=(False, True))
        found = filter(matches, filter(None, map(self.records.get, later)))
        return [self.view(instance) for instance in itertools.islice(found, limit)]

    def view(self, instance: Instance) -> Json:
        view = views.instance(self.cluster, instance, self.request_of(instance), self._store.skew)
        return view | {"server": self.owner.name_of(instance.id)}

    def show(self, uuid: str) -> Json:
        view = self.view(instance := self.get(uuid))
        return view | {"request": views.request(self.request_of(instance), view["group"])}

    def _drop_request_if_unused(self, tx: Transaction, old: Instance) -> None:
        if old.request_id and not self._users[old.request_id]:
            tx.delete(self._placement.requests, old.request_id)

    def _index(self, old: Instance | None, new: Instance | None) -> None:
        stays_present = old and new and old.state != "missing" and new.state != "missing"
        if old is not None:
            self.counts[old.state] -= 1
            self._users[old.request_id] -= 1
            if not self._users[old.request_id]:
                del self._users[old.request_id]
            self.moving.pop(old.id, None)
            if old.state == "missing":
                self._missing.remove(old.id)
                self._missing_by_age.remove((old.since, old.id))
            elif not stays_present:
                self._present.remove(old.id)
        if new is not None:
            self.counts[new.state] += 1
            self._users[new.request_id] += 1
            if new.move:
                self.moving[new.id] = new
            if new.state == "missing":
                self._missing.add(new.id)
                self._missing_by_age.add((new.since, new.id))
            elif not stays_present:
                self._present.add(new.id)
