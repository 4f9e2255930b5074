"""Runs three daemons under load and faults, and checks the end against the history."""

import argparse
import collections
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.databases import DATABASES
from tests.chaos.faults import schedule
from tests.chaos.run import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--database", choices=DATABASES, required=True)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="fixes the schedule, not the timing")
    options = parser.parse_args()

    folder, began = Path(tempfile.mkdtemp(prefix="moorage-chaos-")), time.monotonic()
    print(f"{options.database}, seed {options.seed}; logs and history in {folder}", flush=True)
    report = run(folder, options.database, schedule(options.faults, options.seed), options.seed)
    print(f"Took {time.monotonic() - began:.0f} s")
    describe(report)
    return int(bool(report.breaches))


def describe(report):
    history, events = report.history, report.history.events("")
    print("Faults:", tally(kind for _, kind, _, _ in report.faults))
    print("Requests:", tally(request.outcome for request in history.requests.values()))
    print("Answered again:", sum(len(each.answers) > 1 for each in history.requests.values()))
    print("Events:", tally(event["type"] for event in events))
    print("Events sent again:", len(history.notifications) - len(events))
    print("Routers unbound:", tally(each["reason"] for each in history.events("router.unbound")))
    for kind, seconds in report.replacements:
        print(f"Leader replaced after {kind}: {seconds:.1f} s")
    print(f"Breaches: {len(report.breaches)}", *report.breaches, sep="\n  ")


def tally(words):
    counts = collections.Counter(words)
    return f"{counts.total()} ({', '.join(f'{n} {word}' for word, n in counts.most_common())})"


if __name__ == "__main__":
    sys.exit(main())
