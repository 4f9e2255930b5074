"""Answers `explain`: a dry run of a request, with the reasons for its outcome."""

from collections.abc import Iterator

from moorage.placement.cluster import Cluster
from moorage.placement.request import Request
from moorage.placement.scheduler import Scheduler
from moorage.placement.scores import Scores
from moorage.records import Json
from moorage_rpc.exceptions import NoValidHost


def explain(scheduler: Scheduler, cluster: Cluster, request: Request) -> Json:
    answer: Json = {"ranking": [], "destinations": None, "filters": [], "weighers": {}}
    answer |= {"ignored": scheduler.requirements.ignored(cluster, request), "chosen_last": 0}
    try:
        search = scheduler.search(cluster, request)
        plan = scheduler.plan(cluster, request)
    except NoValidHost as error:  # from a weigher that cannot weigh
        return answer | {"reason": str(error), "nearest_misses": []}

    answer["filters"] = search.view_steps()
    answer["chosen_last"] = len(search.reserve)
    if len(search.scores):
        answer["weighers"] = search.scores.shares(search.scores.best(1)[0])
        answer["ranking"] = [
            *_ranked(cluster, search.scores),
            *_ranked(cluster, search.reserve_scores()),
        ]
    if refusal := plan.refusal:
        return answer | {"reason": refusal.reason, "nearest_misses": list(refusal.nearest_misses)}
    destinations = [[claim.host, claim.nodename] for claim in plan.claims]
    return answer | {"destinations": destinations, "reason": None, "nearest_misses": []}


def _ranked(cluster: Cluster, scores: Scores) -> Iterator[list[str | float]]:
    ceiling = float("inf")
    for index in scores.best(len(scores)) if len(scores) else ():
        host = cluster.table.host(scores.rows[index])
        ceiling = min(ceiling, scores.weight(index))  # equal weights may differ by rounding
        yield [host.host, host.nodename, ceiling]
