"""Queued casts at 10,000 hosts, beside a stock server that only sends a notification for each."""

import functools
import signal
import time

from benchmarks import calls, rig, workload

CASTS, ROUNDS = 4000, 3
# The broker should not drop a server while it is frozen.
PATIENT = {"oslo_messaging_rabbit": {"heartbeat_timeout_threshold": 60}}


def rate(bench, process, cast, events, seed):
    """Casts a second, from the first notification of a server that was frozen to its last."""
    asked = list(workload.requests(CASTS, seed))
    bench.depth(events)
    bench.purge(events)
    process.send_signal(signal.SIGSTOP)
    for each in asked:
        cast(**each)
    process.send_signal(signal.SIGCONT)
    # A long freeze makes the broker drop moorage, which asks for frequent heartbeats.
    while not (first := bench.depth(events)):
        time.sleep(0.002)
    began = time.perf_counter()
    while bench.depth(events) < CASTS:
        time.sleep(0.02)
    return (CASTS - first) / (time.perf_counter() - began)


def daemon_rate(bench, seed):
    cast = functools.partial(bench.client.cast, "select_destinations")
    return rate(bench, bench.daemon, cast, "notifications.info", seed)


def main():
    with rig.bench(**PATIENT) as bench:
        bench.start()
        bench.client.update_inventory(**workload.inventory(10_000))
        stock, server = calls.stock_server(bench)

        def stocks(**asked):
            stock.cast({}, "notify", **asked)

        for seed in range(ROUNDS):
            our_rate = daemon_rate(bench, seed)
            stock_rate = rate(bench, server, stocks, "stock-events.info", seed)
            print(
                f"moorage {our_rate:.0f} a second, "
                f"stock {stock_rate:.0f}: {our_rate / stock_rate:.2f} times"
            )


if __name__ == "__main__":
    main()
