"""`select_destinations` through Nova's own RPC client: moorage beside nova-scheduler.

Both claim in the same real Placement. The hosts exist only in the databases. It uses the stack in
NOVA_STACK, or brings one up.

Usage: python -m benchmarks.nova
"""

import json
import tempfile
from pathlib import Path

from benchmarks import rig
from tests.real.nova.cloud import real_nova


def bench(nova, requests, *words, callers=1):
    words = "--requests", requests, "--concurrency", callers, *words
    return json.loads(nova.command("bench", *words))


def show(name, run):
    print(
        f"{name:15} {run['hosts']:6} hosts, {run['concurrency']} at once: p50 {run['p50_ms']} ms, "
        f"max {run['max_ms']} ms, {run['per_second']} a second (load {run['load']})",
        flush=True,
    )
    return run


def compare(nova, folder):
    nova.command("seed", "--hosts", 1000)
    with nova.own_scheduler():
        # Without the hosts' casts nova-scheduler would read their instances for each request.
        nova.command("bench", "--announce", "--requests", 1)
        their_one = show("nova-scheduler", bench(nova, 12))
        their_four = show("nova-scheduler", bench(nova, 16, callers=4))
    with nova.moorage(folder):
        one = show("moorage", bench(nova, 80, "--beside-claim"))
        many = bench(nova, 5, "--beside-claim", "--instances", 100, "--warmup", 0)
        four = show("moorage", bench(nova, 160, callers=4))
    nova.command("seed", "--hosts", 10_000)
    with nova.moorage(folder):
        large = show("moorage", bench(nova, 80))
    print(f"One caller: {their_one['p50_ms'] / one['p50_ms']:.1f} times faster (target 20)")
    for name, run, target in (("One instance", one, 1.4), ("100 instances", many, 1.3)):
        ours, bare = run["p50_ms"], run["claim_ms"]
        print(f"{name}: {ours} ms, {ours / bare:.2f} times the claim, {bare} ms (at most {target})")
    print(f"Four: {four['per_second'] / their_four['per_second']:.1f} times as many (target 8)")
    print(f"10,000 hosts: {large['p50_ms'] / one['p50_ms']:.2f} times 1,000 (at most 1.5)")
    times = (run["p50_ms"] / 1000 for run in (their_one, one))
    rig.keep_for_plot("Choosing through Nova's RPC,\nwith the claim in Placement", "Nova", *times)


def main():
    with real_nova() as nova, tempfile.TemporaryDirectory() as folder:
        try:
            compare(nova, Path(folder))
        finally:
            nova.command("seed", "--hosts", 0)


if __name__ == "__main__":
    main()
