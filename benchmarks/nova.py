"""`select_destinations` through Nova's own RPC client: moorage beside nova-scheduler.

Both claim in the same real Placement. The hosts exist only in the databases. It uses the stack in
NOVA_STACK, or brings one up.

Usage: python -m benchmarks.nova
"""

import json
import tempfile
import uuid
from pathlib import Path

from benchmarks import rig
from tests.real.nova.cloud import real_nova
from tests.real.nova.stack.contents import PROJECT, USER


def bench(nova, requests, callers=1):
    return json.loads(nova.command("bench", "--requests", requests, "--concurrency", callers))


def bare_claim_ms(nova):
    """The floor for any scheduler that keeps Placement."""
    resources = {"resources": {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}}
    owner = {"project_id": PROJECT, "user_id": USER, "consumer_generation": None}
    samples = []
    for number in range(40):
        path = f"/allocations/{uuid.uuid4()}"
        claim = {"allocations": {nova.provider(f"seed-{number}"): resources}, **owner}
        samples.append(rig.seconds(nova.placement, "PUT", path, claim))
        nova.placement("DELETE", path)
    return rig.p50_ms(samples)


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
        one = show("moorage", bench(nova, 80))
        claim_ms = bare_claim_ms(nova)
        four = show("moorage", bench(nova, 160, callers=4))
    nova.command("seed", "--hosts", 10_000)
    with nova.moorage(folder):
        large = show("moorage", bench(nova, 80))
    print(f"One caller: {their_one['p50_ms'] / one['p50_ms']:.1f} times faster (target 10)")
    print(f"  and {one['p50_ms'] / claim_ms:.2f} times the bare claim, {claim_ms:.0f} ms (aim 1.5)")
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
