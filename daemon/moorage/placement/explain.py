"""Answers `explain`: a dry run of a request, with the reasons for its outcome."""

from moorage.placement.cluster import Cluster
from moorage.placement.request import Request
from moorage.placement.scheduler import Scheduler
from moorage.records import Json
from moorage_rpc.exceptions import NoValidHost


def explain(scheduler: Scheduler, cluster: Cluster, request: Request) -> Json:
    answer: Json = {"ranking": [], "destinations": None, "filters": [], "weighers": {}}
    try:
        search = scheduler.search(cluster, request)
        plan = scheduler.plan(cluster, request)
    except NoValidHost as error:  # from a weigher that cannot weigh
        return answer | {"reason": str(error), "nearest_misses": []}

    answer["filters"] = search.view_steps()
    scores = search.scores
    if ranked := scores.best(len(scores)) if len(scores) else []:
        answer["weighers"] = scores.shares(ranked[0])
    ceiling = float("inf")
    for index in ranked:
        host = cluster.table.host(scores.rows[index])
        ceiling = min(ceiling, scores.weight(index))  # equal weights may differ by rounding
        answer["ranking"].append([host.host, host.nodename, ceiling])
    if refusal := plan.refusal:
        return answer | {"reason": refusal.reason, "nearest_misses": list(refusal.nearest_misses)}
    destinations = [[claim.host, claim.nodename] for claim in plan.claims]
    return answer | {"destinations": destinations, "reason": None, "nearest_misses": []}
