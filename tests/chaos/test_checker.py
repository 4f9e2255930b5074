"""Each rule is shown a history that breaks it."""

import pytest

from tests.chaos import checker, faults
from tests.chaos.cluster import DAEMONS
from tests.chaos.history import (
    ABSENCE,
    ACKNOWLEDGED,
    DOUBT,
    HARMLESS,
    OUTAGE,
    QUEUED,
    REFUSED,
    UNKNOWN,
    Arrival,
    History,
    Request,
    Silence,
    Trouble,
)
from tests.chaos.load import INSTANCE_MB, SLOTS
from tests.chaos.moves import APART, HOST_MB


class Story:
    """A history and an end state that agree, until a case says otherwise."""

    def __init__(self):
        self.history, self.held, self.routers, self.servers = History(), {}, [], []
        self.also_held = {}  # by a host, though the instance's record does not say so

    def ask(self, method, name, outcome=ACKNOWLEDGED, **fields):
        request = Request(f"{method} {name}", method, [name], outcome=outcome, **fields)
        self.history.requests[request.id] = request

    def announce(self, event_type, timestamp="1970-01-01 00:01:40", **payload):
        number = len(self.history.notifications)
        payload |= {"event_id": number, "sequence": number}
        self.history.notifications.append(
            {
                "event_type": event_type,
                "timestamp": timestamp,
                "received_at": 130,
                "payload": payload,
            }
        )

    def place(self, name, host="a", **fields):
        self.ask("select_destinations", name, **fields)
        where = {"instance_uuids": [name], "destinations": [{"host": host}]}
        self.announce("scheduler.select_destinations.end", **where)
        self.held[name] = host

    def release(self, name, at):
        self.ask("release_instances", name, sent_at=at)
        del self.held[name]

    def overfill(self, released_at):
        for number in range(SLOTS + 1):
            self.place(str(number))
        self.release("0", released_at)

    def declare_dead(self, silent_since, **fields):
        self.history.silences.append(Silence("a", silent_since))
        self.announce("agent.down", host="a", **fields)

    def fail_over(self, silent_since, *troubles, has_lost_all=True):
        """A router leaves at 100. Each trouble is an effect, a node, a start and an end."""
        self.history.silences.append(Silence("a", silent_since, 130, True, has_lost_all))
        self.history.troubles += [Trouble("", *each) for each in troubles]
        self.announce("router.bound", **BOUND)
        self.announce("router.unbound", reason="failover", **BOUND)

    def arrive(self, name, host, move_id=None):
        self.history.arrivals.append(Arrival(move_id, name, host, INSTANCE_MB))
        self.held[name] = host

    def move(self, *stages, is_made=True):
        """Moves an instance from a to b, and announces these stages."""
        self.arrive("i", "a")
        self.ask("move_instance", "i", answers=[{"move_id": "m"}])
        for stage in stages:
            self.announce(f"instance.move.{stage}", move_id="m", instance_uuid="i", to="b")
        if is_made:
            self.arrive("i", "b", "m")

    def broken_rules(self):
        hosts, held = [], [*self.held.items(), *self.also_held.items()]
        for host in {host for _, host in held}:
            names = [name for name, holder in held if holder == host]
            use = {"memory_mb": SLOTS * INSTANCE_MB, "memory_mb_used": len(names) * INSTANCE_MB}
            hosts.append({"host": host, "instances": names, **use})
        alike = {"state": "running", "memory_mb": INSTANCE_MB}
        instances = [{"uuid": name, "host": host, **alike} for name, host in self.held.items()]
        state = checker.State(hosts, self.routers, self.servers, [], instances)
        return {breach.split(":")[0] for breach in checker.breaches(self.history, state)}


BOUND = {"router_id": "r", "host": "a"}
BUILDING = {"id": "i", "name": "s", "status": "BUILD"}
CASES = {
    "a placement": (lambda s: s.place("i"), None),
    "an unknown request that came to nothing": (
        lambda s: s.ask("apply_server", "s", UNKNOWN),
        None,
    ),
    "a slot reused after its release": (lambda s: s.overfill(released_at=99), None),
    "a true death": (lambda s: s.declare_dead(silent_since=90), None),
    "a vanished claim": (lambda s: (s.place("i"), s.held.clear()), "lost"),
    "a vanished cast": (lambda s: s.ask("create_routers", "r", QUEUED), "lost"),
    "an ignored release": (lambda s: (s.place("i"), s.ask("release_instances", "i")), "lost"),
    "two decisions": (lambda s: (s.place("i"), s.place("i")), "doubled"),
    "a claim nobody asked for": (lambda s: s.held.update(i="a"), "invented"),
    "an internal error": (lambda s: s.ask("apply_server", "s", REFUSED, answers=["?"]), "invented"),
    "a claim that moved": (lambda s: (s.place("i"), s.held.update(i="b")), "misplaced"),
    "a host too full for a while": (lambda s: s.overfill(released_at=101), "overfilled"),
    "anti-affinity on one host": (
        lambda s: [s.place(name, group="anti-affinity-0") for name in "ij"],
        "broken_group",
    ),
    "affinity on two hosts": (
        lambda s: [s.place(name, name, group="affinity-0") for name in "ab"],
        "broken_group",
    ),
    "a hasty death": (lambda s: s.declare_dead(silent_since=99), "false_failover"),
    "a hasty death by a stepped clock": (
        lambda s: s.declare_dead(99, timestamp="1970-01-01 01:01:40"),
        "false_failover",
    ),
    "a failover in time": (lambda s: s.fail_over(80), None),
    "a late failover": (lambda s: s.fail_over(78), "late_failover"),
    "a failover that left a router": (
        lambda s: s.fail_over(90, has_lost_all=False),
        "late_failover",
    ),
    "a failover after an outage": (lambda s: s.fail_over(60, (OUTAGE, None, 77, 78)), None),
    "a failover that was due before the outage": (
        lambda s: s.fail_over(50, (OUTAGE, None, 77, 78)),
        "late_failover",
    ),
    "a failover after all daemons were away": (
        lambda s: s.fail_over(60, *((ABSENCE, name, 77, 78) for name in DAEMONS)),
        None,
    ),
    "a count that one daemon's absence began again": (
        lambda s: s.fail_over(60, (ABSENCE, DAEMONS[0], 77, 78)),
        "late_failover",
    ),
    "a count that doubt paused": (lambda s: s.fail_over(70, (DOUBT, None, 80, 88)), None),
    "a count that a sick daemon paused for good": (
        lambda s: s.fail_over(60, (ABSENCE, DAEMONS[0], 60, 100)),
        "late_failover",
    ),
    "a count that a harmless fault paused": (
        lambda s: s.fail_over(70, (HARMLESS, None, 80, 88)),
        "late_failover",
    ),
    "a binding only announced": (lambda s: s.announce("router.bound", **BOUND), "stray_binding"),
    "a server never built": (
        lambda s: (s.ask("apply_server", "s"), s.servers.append(BUILDING)),
        "unfinished_server",
    ),
    "a confirmed move": (lambda s: s.move("start", "end"), None),
    "a reverted move": (lambda s: s.move("start", "error", is_made=False), None),
    "a move that never began": (lambda s: s.move(), "unpaired_move"),
    "a move that never ended": (lambda s: s.move("start"), "unpaired_move"),
    "a move that ended twice": (lambda s: s.move("start", "end", "end"), "unpaired_move"),
    "a move nobody asked for": (
        lambda s: (s.move("start", "end"), s.history.requests.clear()),
        "unpaired_move",
    ),
    "a success that was reverted": (lambda s: s.move("start", "error"), "untrue_move"),
    "a failure that was confirmed": (
        lambda s: s.move("start", "end", is_made=False),
        "untrue_move",
    ),
    "a record left on the source": (
        lambda s: (s.move("start", "end"), s.held.update(i="a")),
        "stray_instance",
    ),
    "an instance lost in a move": (
        lambda s: (s.move("start", "end"), s.held.clear()),
        "stray_instance",
    ),
    "an instance missing for a while": (
        lambda s: s.announce("instance.missing", instance_uuid="i", reason=""),
        "stray_instance",
    ),
    "a source left held": (
        lambda s: (s.move("start", "end"), s.also_held.update(i="a")),
        "held_host",
    ),
    "a move to a full host": (
        lambda s: [s.arrive(str(number), "a") for number in range(HOST_MB // INSTANCE_MB + 1)],
        "unsafe_move",
    ),
    "a move that joins a group": (lambda s: [s.arrive(name, "a") for name in APART], "unsafe_move"),
}


@pytest.mark.parametrize(("tell", "rule"), CASES.values(), ids=CASES)
def test_the_checker_names_the_broken_rule(tell, rule):
    tell(story := Story())
    assert story.broken_rules() == ({rule} if rule else set())


@pytest.mark.parametrize("count", [1, 19, 20, 21, 200])
def test_a_seed_fixes_a_schedule_of_the_length_asked_for(count):
    steps = faults.schedule(count, seed=7)
    assert len(steps) == count
    assert steps == faults.schedule(count, seed=7)


def test_a_full_run_has_every_kind_of_fault():
    assert {step.kind for step in faults.schedule(200, seed=7)} == faults.KINDS.keys()
