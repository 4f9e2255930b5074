"""Runs one request through the filters and weighers, instance by instance."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec.structs import replace

from moorage import deadlines
from moorage.placement import groups
from moorage.placement.cluster import Cluster
from moorage.placement.hosts import Hosts, Mask, Placed
from moorage.placement.request import GroupSpec, Request
from moorage.placement.rules import Filter, Weigher
from moorage.placement.scores import Scores
from moorage.placement.table import Rows
from moorage.placement.topology.fitting import Fitting
from moorage.placement.topology.records import Fit
from moorage.records import Json

Step = tuple[str, int, int]  # a filter's name, and the hosts before and after it

_NO_ROWS = np.empty(0, np.intp)


def prepared(
    cluster: Cluster,
    request: Request,
    group: GroupSpec | None,
    uuids: Sequence[str] = (),
    vacated: Fit | None = None,
) -> Request:
    """Adds what filters need beside a request: where its group's members are, and its fits."""
    if not ((wants := request.demand.topology) or group or request.group or request.fitting):
        return request
    return replace(
        request,
        group=group and groups.locate(group, cluster, uuids or [request.instance_uuid]),
        fitting=wants and Fitting(cluster.topologies, wants, vacated),
    )


class Search:
    """The candidates for the instances `uuids`. It never changes the cluster.

    A host that has a resource class which the request does not use is chosen last. Such hosts wait
    in `reserve` until no other is left. `vacated` is room that counts as free, for a resize.
    """

    def __init__(
        self,
        cluster: Cluster,
        request: Request,
        filters: Sequence[Filter],
        weighers: Sequence[Weigher],
        uuids: Sequence[str],
        group: GroupSpec | None,
        vacated: Placed | None = None,
    ) -> None:
        self.cluster, self.all_filters, self._weighers = cluster, filters, weighers
        self._uuids, self._siblings = iter(uuids), dict[str, str]()
        request = replace(request, instance_uuid=next(self._uuids), siblings=self._siblings)
        self.request = request = prepared(
            cluster, request, group, uuids, vacated and vacated[1].fit
        )
        self.placed: dict[int, int] = {}  # how many instances, by row
        self.filters: list[Filter] = []  # those that apply to this request
        self._vacated = vacated
        self.all_hosts = hosts = Hosts(cluster, placed=vacated)
        self.steps, passing = self._filter(hosts, hosts.pick(cluster.table.present))
        self.last_filter = self.filters[-1] if self.filters else None
        self.repeated = [each for each in self.filters if not each.once_per_request]
        self.reserve: Rows = _NO_ROWS
        if cluster.table.classes:
            is_last = hosts.pick(cluster.table.class_counts) > len(request.demand.size.resources)
            if is_last.any() and (first := passing & ~is_last).any():
                passing, self.reserve = first, (passing & is_last).nonzero()[0]
        self.scores = self._score(passing.nonzero()[0])

    @property
    def candidates(self) -> Rows:
        """The rows of all hosts that pass, the reserve included."""
        return np.concatenate([self.scores.rows, self.reserve])

    def reserve_scores(self) -> Scores:
        return self._score(self._still_passing(self.reserve) if self.placed else self.reserve)

    def runners_up(self, count: int, taken: Collection[int]) -> list[int]:
        """Returns the rows of the best candidates, apart from the rows that are taken."""
        scores, rows = self.scores, []
        if len(scores) and count:
            if len(taken) > 1:
                without = np.isin(scores.rows, list(taken)).nonzero()[0]
            else:
                without = (scores.rows == min(taken)).nonzero()[0]
            rows = scores.rows[scores.best(count, without)].tolist()
        if len(rows) < count and len(self.reserve) and len(scores := self.reserve_scores()):
            rows += scores.rows[scores.best(count - len(rows))].tolist()
        return rows

    def view_steps(self) -> list[Json]:
        return [{"name": n, "before": before, "after": after} for n, before, after in self.steps]

    def reasons_for(self, index: int) -> Json:
        """Describes the weight of one candidate."""
        scores = self.scores
        weights = {"weight": scores.weight(index), "weighers": scores.shares(index)}
        passed_over = {"chosen_last": len(self.reserve)} if len(self.reserve) else {}
        return {"candidates": len(scores), **weights, **passed_over}

    def fit(self, index: int) -> Fit | None:
        """Returns what the next instance would hold of a candidate's cells and devices."""
        if not (fitting := self.request.fitting):
            return None
        row = int(self.scores.rows[index])
        return fitting.fit(
            row, int(self._vacated[0][row]) if self._vacated else self.placed.get(row, 0)
        )

    def hosts(self, rows: Rows) -> Hosts:
        """Returns some hosts as they would be with the instances placed so far."""
        if self._vacated:
            return Hosts(self.cluster, rows, (self._vacated[0].take(rows), self._vacated[1]))
        if not self.placed:
            return Hosts(self.cluster, rows)
        if len(rows) == 1:
            counts = np.array([self.placed.get(rows.item(), 0)], float)
        else:
            counts = np.zeros(len(self.cluster.table.records))
            counts[list(self.placed)] = list(self.placed.values())
            counts = counts.take(rows)
        return Hosts(self.cluster, rows, (counts, self.request.demand.size))

    def place(self, index: int, is_still_weighed: bool = False) -> None:
        """Puts an instance on a candidate, and rechecks the hosts that this may affect.

        With `is_still_weighed`, anti-affinity does not then rule that candidate out.
        """
        deadlines.check()
        row = int(self.scores.rows[index])
        self.placed[row] = self.placed.get(row, 0) + 1
        changes_others = not all(rule.is_local for rule in (*self.repeated, *self._weighers))
        host, group = self.cluster.table.host(row).host, self.request.group
        self._siblings[self.request.instance_uuid] = host
        if group:
            group, affects_others = groups.join(group, self.cluster, row)
            changes_others |= affects_others
            if is_still_weighed and group.policy == "anti-affinity":
                group.members[row] = 0
        next_uuid = next(self._uuids, self.request.instance_uuid)
        self.request = replace(self.request, instance_uuid=next_uuid, group=group)
        if changes_others:
            self.scores = self._score(self._still_passing(self.scores.rows))
        else:
            self._recheck_one(index)
        if not len(self.scores) and len(self.reserve):
            self.scores, self.reserve = self.reserve_scores(), _NO_ROWS

    def _score(self, rows: Rows) -> Scores:
        return Scores(self.hosts(rows), self.request, self._weighers)

    def _still_passing(self, rows: Rows) -> Rows:
        for each in self.repeated:
            if len(rows) and (mask := each(self.hosts(rows), self.request)) is not None:
                rows, self.last_filter = rows[mask], each
        return rows

    def _recheck_one(self, index: int) -> None:
        host = self.hosts(self.scores.rows[index : index + 1])
        for each in self.repeated:
            if (mask := each(host, self.request)) is not None and not mask[0]:
                self.last_filter = each
                self.scores.drop(index)
                return
        self.scores.weigh_again(index, host, self.request)

    def _filter(self, hosts: Hosts, left: Mask) -> tuple[list[Step], Mask]:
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
        return steps, left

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
