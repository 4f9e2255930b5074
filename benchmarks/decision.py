"""The decision alone at 1,000 hosts, beside Nova's filters and weighers on the same requests."""

import json
import statistics
import subprocess

from benchmarks import rig, workload
from moorage.placement.described import cluster_of
from moorage.placement.policy import Policy
from moorage.placement.records import Inventory
from moorage.placement.request import Query, Request
from moorage.placement.scheduler import Scheduler
from moorage.records import parse
from tests.harness import configuration

REPEATS = 21  # of moorage's, whose caches Nova's turn has emptied


def main():
    inventory, conf = workload.inventory(1000), configuration()
    cluster, scheduler = cluster_of(conf, parse(inventory, Inventory)), Scheduler(Policy(conf))

    def decide(query):
        return scheduler.plan(cluster, Request.of(query.request_spec, query.filter_properties))

    command = [rig.peer_python("nova"), "-Wignore", rig.ROOT / "benchmarks/peers/nova_filters.py"]
    novas, ours, agreed = [], [], 0
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as nova:
        print(json.dumps(inventory), file=nova.stdin)
        for request in workload.requests(100):
            print(json.dumps(request), file=nova.stdin, flush=True)
            took, host = json.loads(nova.stdout.readline())
            query = parse(request, Query)
            novas.append(took)
            ours.append(statistics.median(rig.seconds(decide, query) for _ in range(REPEATS)))
            agreed += decide(query).claims[0].host == host
    nova_ms, our_ms = rig.p50_ms(novas), rig.p50_ms(ours)
    print(f"Nova {nova_ms:.1f} ms, moorage {our_ms:.3f} ms: {nova_ms / our_ms:.0f} times faster")
    print(f"The same host for {agreed} of {len(novas)} requests")
    rig.keep_for_plot("Choosing among 1,000 hosts", "Nova", nova_ms / 1000, our_ms / 1000)


if __name__ == "__main__":
    main()
