"""Round trips to the database, and the time of a small call beside a long read.

Usage: python -m benchmarks.database [FOLDER], where FOLDER has the programs of another release.
"""

import collections
import concurrent.futures
import contextlib
import statistics
import sys
import threading
import time
from pathlib import Path

from benchmarks import rig, workload
from tests.harness import host
from tests.integration import programs, services
from tests.integration.link import Link
from tests.integration.rig import wait

HOSTS, FLAVORS, CALLS, DELAY = 50_000, 100, 300, 0.025


class Recorder(Link):
    """Keeps what the daemons send. Each piece is one round trip, since the statements are short."""

    def __init__(self, port, host):
        self.sent = collections.defaultdict(list)  # by connection
        super().__init__(port, host)

    def forwarded(self, data, is_client):
        if is_client:
            self.sent[threading.current_thread()].append(data)
        return data

    def trips_during(self, action):
        self.sent.clear()
        action()
        return sum(map(len, list(self.sent.values())))

    def trips_of_commits(self, words):
        """Gives the round trips of each transaction that had these words."""
        for pieces in list(self.sent.values()):
            begun = 0
            for number, piece in enumerate(pieces):
                begun = number if b"BEGIN" in piece or b"START TRANS" in piece else begun
                if piece.rstrip(b"\0").endswith((b"COMMIT", b"ROLLBACK")):
                    if any(words in each for each in pieces[begun : number + 1]):
                        yield number + 1 - begun
                    begun = number + 1


@contextlib.contextmanager
def daemon_on(url):
    folder = Path(sys.argv[1]) if sys.argv[1:] else programs.BIN
    with rig.bench(folder, moorage_database={"connection": url.render_as_string(False)}) as bench:
        bench.sync_database()
        bench.start()
        yield bench


def round_trips(url):
    link = Recorder(url.port, url.host)
    with contextlib.closing(link), daemon_on(url.set(host="127.0.0.1", port=link.port)) as bench:
        client, began = bench.client, time.monotonic()
        busy = link.trips_during(lambda: [client.ping(30) for _ in range(CALLS)])
        took = time.monotonic() - began
        idle = link.trips_during(lambda: time.sleep(5)) / 5 * took
        with link.delayed(DELAY):
            distant = rig.p50_ms([rig.seconds(client.ping, 30) for _ in range(15)])

        bench.spawn()  # so that a commit must also fetch what the other daemon has written
        wait(lambda: sum(each["consuming"] for each in client.list_daemons()) == 2, 60)
        link.sent.clear()
        for number in range(50):
            client.update_inventory([host(f"counted-{number}")])
        commits = list(link.trips_of_commits(b"counted-"))
    return (
        f"round trips: at most {max(commits)} a commit, {(busy - idle) / CALLS:.1f} a ping; "
        f"{1000 * DELAY:g} ms away, a ping takes {distant:.0f} ms"
    )


def beside_a_read(url):
    flavors = [{"vcpus": 1 + n % 8, "memory_mb": 512 + n, "root_gb": 1} for n in range(FLAVORS)]
    with daemon_on(url) as bench, concurrent.futures.ThreadPoolExecutor(1) as pool:
        bench.client.update_inventory(**workload.inventory(HOSTS))
        asked, times = workload.requests(10**6), []
        for _ in range(20):  # so that the caches are warm
            bench.client.select_destinations(**next(asked))
        read = pool.submit(rig.seconds, bench.client.call, "report_capacity", flavors=flavors)
        while not read.done():
            times.append(rig.seconds(bench.client.select_destinations, **next(asked)))
            time.sleep(0.05)
    return (
        f"beside a read of {read.result():.1f} s, a placement takes at most {max(times):.2f} s "
        f"(median {statistics.median(times):.3f} s of {len(times)})"
    )


if __name__ == "__main__":
    for kind in ("mysql", "postgresql"):
        for measure in (round_trips, beside_a_read):
            with services.database(kind) as new:
                print(f"{kind}: {measure(new)}", flush=True)
