"""Answers `explain`: a dry run of a request, with the reasons for its outcome."""

from collections.abc import Iterator, Sequence

from moorage.placement.cluster import Cluster
from moorage.placement.request import Request
from moorage.placement.scheduler import Scheduler
from moorage.placement.scores import Scores
from moorage.placement.search import Search
from moorage.placement.topology.records import Fit
from moorage.records import Json
from moorage_rpc.exceptions import NoValidHost


def explain(scheduler: Scheduler, cluster: Cluster, request: Request) -> Json:
    ignored = scheduler.requirements.ignored(cluster, request)
    try:
        search = scheduler.search(cluster, request)
        plan = scheduler.plan(cluster, request)
    except NoValidHost as error:  # from a weigher that cannot weigh
        return explanation(None, ignored, None, str(error))
    if refusal := plan.refusal:
        return explanation(search, ignored, None, refusal.reason, refusal.nearest_misses)
    places = [[each.host, each.nodename] for each in plan.claims]
    cells = [cells_of(each.size.fit, request) for each in plan.claims]
    return explanation(search, ignored, places) | {"cells": cells}


def explanation(
    search: Search | None,
    ignored: Sequence[str],
    destinations: list[list[str]] | None,
    reason: str | None = None,
    nearest_misses: Sequence[str] = (),
) -> Json:
    """Builds the answer from the outcome, and from a search that has placed no instance."""
    answer: Json = {"ranking": [], "destinations": destinations, "filters": [], "weighers": {}}
    answer |= {"ignored": list(ignored), "chosen_last": 0, "cells": None}
    if search:
        answer |= {"filters": search.view_steps(), "chosen_last": len(search.reserve)}
    if search and len(search.scores):
        answer["weighers"] = search.scores.shares(search.scores.best(1)[0])
        answer["ranking"] = [
            *_ranked(search.cluster, search.scores),
            *_ranked(search.cluster, search.reserve_scores()),
        ]
    return answer | {"reason": reason, "nearest_misses": list(nearest_misses)}


def cells_of(fit: Fit | None, request: Request) -> list[list[int | None]]:
    """Gives each guest cell's host cell and, if the request names a page size, the one taken."""
    wants, cells = request.demand.topology, fit.cells if fit else ()
    has_size = wants and wants.guest and wants.guest.page_size
    return [[cell.host_cell, cell.page_size_kb if has_size else None] for cell in cells]


def _ranked(cluster: Cluster, scores: Scores) -> Iterator[list[str | float]]:
    ceiling = float("inf")
    for index in scores.best(len(scores)) if len(scores) else ():
        host = cluster.table.host(scores.rows[index])
        ceiling = min(ceiling, scores.weight(index))  # equal weights may differ by rounding
        yield [host.host, host.nodename, ceiling]
