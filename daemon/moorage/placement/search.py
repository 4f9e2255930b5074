"""Runs one request through the filters and weighers, instance by instance."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from moorage import deadlines
from moorage.placement.cluster import Cluster
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Group, GroupSpec, Request
from moorage.placement.rules import Filter, Weigher
from moorage.placement.scores import Scores
from moorage.placement.table import Rows
from moorage.records import Json

Step = tuple[str, int, int]  # a filter's name, and the hosts before and after it


class Search:
    """The candidates for the instances `uuids`. It never changes the cluster."""

    def __init__(
        self,
        cluster: Cluster,
        request: Request,
        filters: Sequence[Filter],
        weighers: Sequence[Weigher],
        uuids: Sequence[str],
        group: GroupSpec | None,
    ) -> None:
        self.cluster, self.all_filters, self._weighers = cluster, filters, weighers
        self._uuids, self._siblings = iter(uuids), dict(request.siblings)
        self.request = request = replace(
            request,
            instance_uuid=next(self._uuids),
            siblings=self._siblings,
            group=group and _locate(group, cluster, uuids, request.siblings),
        )
        self.placed: dict[int, int] = {}  # how many instances, by row
        self.filters: list[Filter] = []  # those that apply to this request
        hosts = Hosts(cluster)
        self.steps, rows = self._filter(hosts, hosts.pick(cluster.table.present))
        self.last_filter = self.filters[-1] if self.filters else None
        self.repeated = [each for each in self.filters if not each.once_per_request]
        self.scores = Scores(Hosts(cluster, rows), request, weighers)

    def view_steps(self) -> list[Json]:
        return [{"name": n, "before": before, "after": after} for n, before, after in self.steps]

    def hosts(self, rows: Rows) -> Hosts:
        """Returns some hosts as they would be with the instances placed so far."""
        if not self.placed:
            return Hosts(self.cluster, rows)
        if len(rows) == 1:
            counts = np.array([self.placed.get(rows.item(), 0)], float)
        else:
            counts = np.zeros(len(self.cluster.table.records))
            counts[list(self.placed)] = list(self.placed.values())
            counts = counts.take(rows)
        return Hosts(self.cluster, rows, (counts, self.request.flavor))

    def place(self, index: int) -> None:
        """Puts an instance on a candidate, and rechecks the hosts that this may affect."""
        deadlines.check()
        row = int(self.scores.rows[index])
        self.placed[row] = self.placed.get(row, 0) + 1
        changes_others = not all(rule.is_local for rule in (*self.repeated, *self._weighers))
        host, group = self.cluster.table.host(row).host, self.request.group
        self._siblings[self.request.instance_uuid] = host
        if group:
            nodes = self.cluster.by_host[host]
            group.members[list(nodes)] += 1
            changes_others |= len(nodes) > 1 or not group.is_placed
            group = replace(group, is_placed=True)
        next_uuid = next(self._uuids, self.request.instance_uuid)
        self.request = replace(self.request, instance_uuid=next_uuid, group=group)
        if changes_others:
            self._recheck_all()
        else:
            self._recheck_one(index)

    def _recheck_all(self) -> None:
        rows = self.scores.rows
        for each in self.repeated:
            if len(rows) and (mask := each(self.hosts(rows), self.request)) is not None:
                rows, self.last_filter = rows[mask], each
        self.scores = Scores(self.hosts(rows), self.request, self._weighers)

    def _recheck_one(self, index: int) -> None:
        host = self.hosts(self.scores.rows[index : index + 1])
        for each in self.repeated:
            if (mask := each(host, self.request)) is not None and not mask[0]:
                self.last_filter = each
                self.scores.drop(index)
                return
        self.scores.weigh_again(index, host, self.request)

    def _filter(self, hosts: Hosts, left: Mask) -> tuple[list[Step], Rows]:
        steps: list[Step] = []
        count = len(self.cluster)
        for each in self.all_filters:
            if not count:
                break
            deadlines.check()
            before = count
            mask = self.verdict(each, hosts, left) if each.is_slow else each(hosts, self.request)
            if mask is not None:
                self.filters.append(each)
                left = left & mask
                count = int(np.count_nonzero(left))
            steps.append((each.name, before, count))
        return steps, left.nonzero()[0]

    def verdict(self, rule: Filter, hosts: Hosts, wanted: Mask) -> Mask | None:
        """Returns a filter's mask over the whole table. A slow filter sees only `wanted`."""
        if not rule.is_slow:
            return rule(hosts, self.request)
        rows = wanted.nonzero()[0]
        if (verdicts := rule(self.hosts(rows), self.request)) is None:
            return None
        mask = np.ones(len(hosts), bool)
        mask[rows] = verdicts
        return mask


def _locate(
    group: GroupSpec, cluster: Cluster, uuids: Sequence[str], siblings: Mapping[str, str]
) -> Group:
    """Counts the group's members on each host, leaving out the instances being placed."""
    others = set(group.member_ids).difference(uuids, siblings)
    rows = [*cluster.rows_running(others), *cluster.by_host.of(siblings.values())]
    if group.policy == "affinity":  # Nova's list also has the host of an instance that moves
        rows += cluster.by_host.of(group.hosts)
    members = np.zeros(len(cluster.table.records))
    np.add.at(members, rows, 1)
    is_placed = bool(rows or group.hosts)
    return Group(group.uuid, group.policy, group.max_per_host, group.member_ids, members, is_placed)
