"""`select_destinations` on SQLite, beside a stock server that does nothing.

Usage: python -m benchmarks.calls [HOSTS...]
"""

import contextlib
import sys
import time

import oslo_messaging

from benchmarks import rig, workload
from moorage_rpc.transport import get_rpc_transport
from tests.harness import configuration, request
from tests.integration.rig import wait

ROUNDS, CALLS = 8, 100


def stock_server(bench):
    """A client of a new stock server, and its process."""
    process = bench.peer("stock_server", bench.url)
    transport = get_rpc_transport(configuration(DEFAULT={"transport_url": bench.url}))
    bench.undo.callback(transport.cleanup)
    client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target("moorage", "stock"))

    def answers():
        with contextlib.suppress(oslo_messaging.MessagingTimeout):
            return client.prepare(timeout=0.5).call({}, "nothing") is None

    wait(answers)
    return client, process


def measure(size):
    with rig.bench() as bench:
        bench.start()
        inventory = workload.inventory(size)
        bench.client.update_inventory(**inventory)
        stock, stocks, ours = stock_server(bench)[0], [], []
        for number in range(ROUNDS):  # in turns, so that a drift in the machine's speed hits both
            asked = list(workload.requests(CALLS, seed=number))
            ours += [rig.seconds(bench.client.select_destinations, **each) for each in asked]
            time.sleep(0.1)
            stocks += [rig.seconds(stock.call, {}, "nothing", **each) for each in asked]
        our_ms, stock_ms = rig.p50_ms(ours), rig.p50_ms(stocks)
        print(
            f"{size:,} hosts: a call {our_ms:.2f} ms, "
            f"stock {stock_ms:.2f} ms: {our_ms / stock_ms:.2f} times"
        )

        reports = [[host | {"vcpus_used": 1}] for host in inventory["hosts"][:100]]
        report_ms = rig.p50_ms(rig.seconds(bench.client.update_inventory, each) for each in reports)
        memory = bench.memory_mib()
        print(f"  one host's report {report_ms:.2f} ms; the daemon's memory {memory:.0f} MiB")
        if size == 10_000:
            many = [request(1000, vcpus=2, memory_mb=4096, root_gb=40) for _ in range(5)]
            many_ms = rig.p50_ms(
                rig.seconds(bench.client.select_destinations, **each) for each in many
            )
            print(
                f"  1,000 instances at once {many_ms:.0f} ms: {many_ms / our_ms:.0f} single calls"
            )


if __name__ == "__main__":
    for hosts in sys.argv[1:] or [1000, 10_000, 100_000]:
        measure(int(hosts))
