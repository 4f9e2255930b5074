"""What instances' records cost: demanding calls, and this tree beside the released commit.

Usage: python -m benchmarks.instances [demands] [calls] [casts] [million]
"""

import contextlib
import functools
import os
import statistics
import sys

from benchmarks import drain, rig, stored, workload

CALLS, DRAINS, LISTS = 800, 5, 200
MANY, FEW, PAGE = 1_000_000, 10_000, 100


@contextlib.contextmanager
def serving(inventory, **options):
    with rig.bench(**options) as bench:
        bench.start()
        bench.client.update_inventory(**inventory)
        yield bench


@contextlib.contextmanager
def beside_released(size):
    inventory = workload.inventory(size)
    with (
        serving(inventory, **drain.PATIENT) as ours,
        serving(inventory, programs=rig.released_programs(), **drain.PATIENT) as released,
    ):
        yield ours, released


def placing(bench, requests):
    return [functools.partial(bench.client.select_destinations, **each) for each in requests]


def show(measure, unit, ours, other, theirs):
    print(f"{measure}: {ours:.2f} {unit}, {other} {theirs:.2f}: {ours / theirs:.2f} times")


def demands():
    # A plain call would avoid the hosts that have classes, so it gets a cloud with none.
    for size in (10_000, 100_000):
        with (
            serving(workload.racked_inventory(size)) as racked,
            serving(workload.inventory(size)) as plain,
        ):
            demanding_ms, plain_ms = rig.in_turns(
                placing(racked, workload.demanding_requests(CALLS, seed=2)),
                placing(plain, workload.requests(CALLS, seed=2)),
            )
        show(f"a demanding call, {size:,} hosts", "ms", demanding_ms, "a plain one", plain_ms)


def calls():
    for size in (10_000, 100_000):
        with beside_released(size) as both:
            ours, theirs = rig.in_turns(*(placing(each, workload.requests(CALLS)) for each in both))
        show(f"a plain call, {size:,} hosts", "ms", ours, "released", theirs)


def casts():
    def drained(bench, seed):
        before = bench.cpu_seconds()
        rate = drain.daemon_rate(bench, seed)
        return 1000 / rate, 1000 * (bench.cpu_seconds() - before) / drain.CASTS

    with beside_released(10_000) as both:
        rounds = [[drained(each, seed) for each in both] for seed in range(DRAINS)]
    show_medians(rounds, ("a queued cast", "ms"), ("its CPU time", "ms"))


def show_medians(rounds, *measures):
    """Each round has this tree's figures and the released commit's, one for each measure."""
    for number, (measure, unit) in enumerate(measures):
        ours, theirs = (statistics.median(pair[side][number] for pair in rounds) for side in (0, 1))
        show(measure, unit, ours, "released", theirs)


def million():
    def started(bench):
        return rig.seconds(bench.start), bench.cpu_seconds(), bench.memory_mib()

    with rig.bench() as ours, rig.bench(rig.released_programs()) as released, rig.bench() as few:
        stored.fill(released, MANY, stored.claim_rows)
        stored.fill(ours, MANY, stored.instance_rows)
        rounds = [[started(ours), started(released)]]
        print(f"with {MANY:,} instances")
        show_medians(rounds, ("a start", "s"), ("its CPU time", "s"), ("memory", "MiB"))

        released.stop()

        stored.fill(few, FEW, stored.instance_rows)
        few.start()
        compare_lists(ours, few)
        ours.stop()

        released.programs = ours.programs
        before = os.times().children_user + os.times().children_system
        took = rig.seconds(released.sync_database)
        cpu = os.times().children_user + os.times().children_system - before
        print(f"db sync from the released schema: {took:.0f} s, {cpu:.0f} s of CPU time")


def compare_lists(many, few):
    hosts = [{"host": f"cmp-{number % (FEW // stored.ON_HOST):06}"} for number in range(LISTS)]
    markers = [{"marker": f"{number:02x}", "limit": PAGE} for number in range(LISTS)]
    for measure, asked in (("one host's instances", hosts), ("one page", markers)):
        sides = (
            [functools.partial(bench.client.list_instances, **each) for each in asked]
            for bench in (many, few)
        )
        many_ms, few_ms = rig.in_turns(*sides)
        show(measure, "ms", many_ms, f"among {FEW:,}", few_ms)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (demands, calls, casts, million)}
    for name in sys.argv[1:] or parts:
        parts[name]()
