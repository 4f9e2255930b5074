"""Runs three daemons under load and faults, and checks the end against the history."""

import argparse
import collections
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import timeliness
from tests.chaos.databases import DATABASES
from tests.chaos.faults import schedule
from tests.chaos.moves import ENDINGS
from tests.chaos.run import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--database", choices=DATABASES, required=True)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="fixes the schedule, not the timing")
    options = parser.parse_args()

    folder, began = Path(tempfile.mkdtemp(prefix="moorage-chaos-")), time.monotonic()
    print(f"{options.database}, seed {options.seed}; logs and history in {folder}", flush=True)
    steps = schedule(options.faults, options.seed)
    report = run(folder, options.database, steps, options.seed, is_clustered=True)
    print(f"Took {time.monotonic() - began:.0f} s")
    describe(report)
    return int(bool(report.breaches))


def describe(report):
    history, events = report.history, report.history.events("")
    print("Faults:", tally(each.kind for each in history.troubles if each.kind))
    print("Requests:", tally(request.outcome for request in history.requests.values()))
    print("Answered again:", sum(len(each.answers) > 1 for each in history.requests.values()))
    print("Events:", tally(event["type"] for event in events))
    print("Events sent again:", len(history.notifications) - len(events))
    print("Routers unbound:", tally(each["reason"] for each in history.events("router.unbound")))
    calls = collections.Counter(history.agent_calls)
    print("Moves:", tally(describe_move(each, calls) for each in history.events(*ENDINGS)))
    print("Moves whose agent was called again:", sum(count > 1 for count in calls.values()))
    print("Drains:", len(history.events("plan.end")), "Fences:", len(history.events("host.fenced")))
    failovers = list(timeliness.failovers(history))
    print(f"Deaths: {len(failovers)}, in {len(history.silences)} silences")
    print("Seconds to fail over:", spread(each.seconds for each in failovers))
    print("Of which no fault excuses:", spread(each.counted for each in failovers))
    for kind, seconds in report.replacements:
        print(f"Leader replaced after {kind}: {seconds:.1f} s")
    print(f"Breaches: {len(report.breaches)}", *report.breaches, sep="\n  ")


def describe_move(ending, agent_calls):
    outcome = "confirmed" if ending["type"].endswith(".end") else "reverted"
    place = " in place" if ending["from"] == ending["to"] else ""
    return f"{outcome}{place} {'with' if ending['move_id'] in agent_calls else 'without'} an agent"


def spread(numbers):
    numbers = list(numbers)
    return f"median {statistics.median(numbers):.1f}, most {max(numbers):.1f}"


def tally(words):
    counts = collections.Counter(words)
    return f"{counts.total()} ({', '.join(f'{n} {word}' for word, n in counts.most_common())})"


if __name__ == "__main__":
    sys.exit(main())
