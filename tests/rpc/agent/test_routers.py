import dataclasses

import oslo_messaging
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage_rpc.agent.memory import RouterStore
from moorage_rpc.agent.reporter import Reporter
from moorage_rpc.agent.routers import RouterSync
from moorage_rpc.agent.settings import Settings
from moorage_rpc.client import Client
from moorage_rpc.exceptions import ExecutableFailed, InvalidConfiguration, InvalidRequest

SETTINGS = Settings("net-1", frozenset(["l3"]), 1, 60, 2, "nova", {}, {}, {})


class World:
    """A daemon, a machine and a clock around one keeper."""

    def __init__(self, folder):
        self.bound, self.machine, self.broken = {}, {}, set()
        self.calls, self.runs, self.now, self.away = [], [], 0, False
        self.memory = RouterStore(folder, "net-1")
        self.restart()

    def restart(self):
        self.keeper = RouterSync(SETTINGS, self, self, self.memory, lambda: self.now)
        self.keeper.resync(True)

    def bind(self, *ids, **fields):
        self.bound |= {each: {"id": each, **fields} for each in ids}

    def work(self, after=0):
        self.now += after
        for _ in range(4):
            try:
                self.keeper.step()
            except ConnectionError:
                assert self.away

    def _answer(self, call, answer):
        if self.away:
            raise ConnectionError
        self.calls.append(call)
        return answer

    def auto_schedule_routers(self, host, limit):
        return self._answer("schedule", [])

    def list_router_ids_on_host(self, host, **paging):
        return self._answer("list", list(self.bound))

    def fetch_routers(self, host, ids, origin, held_ids):
        routers = [self.bound[each] for each in ids if each in self.bound]
        return self._answer(
            ids, {"origin": {"database_id": "d", "revision": 1}, "routers": routers}
        )

    def run(self, action, record):
        self.runs.append((action, record["id"]))
        self.machine[record["id"]] = "half made"
        if record["id"] in self.broken:
            raise ExecutableFailed("broken")
        self.machine[record["id"]] = record
        if action == "remove_router":
            del self.machine[record["id"]]


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    world.bind("a", "b", "c")
    world.work()
    yield world
    world.memory.close()


def test_only_the_first_resync_takes_routers_and_unchanged_ones_are_left_alone(world):
    world.work(after=60)
    assert world.calls == ["schedule", *2 * ["list", ["a", "b"], ["c"]]]
    assert len(world.runs) == 3


def test_a_hint_removes_nothing_until_the_daemon_confirms_it(world):
    del world.bound["a"]
    world.away = True
    world.keeper.hint(["a", "b", "unknown"])
    world.work()
    assert set(world.machine) == {"a", "b", "c"}
    world.away = False
    world.work()
    assert world.runs[3:] == [("remove_router", "a")]


def test_a_failure_is_retried_after_growing_pauses(world):
    world.bind("d")
    world.broken.add("d")
    world.keeper.hint(["d"])
    tries = []
    for _ in range(8):
        world.work(after=1)
        tries.append(world.runs.count(("apply_router", "d")))
    assert tries == [1, 2, 2, 3, 3, 3, 3, 4]


def test_a_second_agent_for_the_host_is_refused(world, tmp_path):
    with pytest.raises(InvalidConfiguration, match="another agent for net-1"):
        RouterStore(tmp_path, "net-1")


EVENTS = st.sampled_from(["bind", "unbind", "hint", "break", "mend", "outage", "restart"])


@given(st.lists(st.tuples(EVENTS, st.sampled_from("abc"), st.integers(0, 2)), max_size=25))
def test_the_machine_ends_with_exactly_the_bound_routers(tmp_path_factory, events):
    world = World(tmp_path_factory.mktemp("agent"))
    for event, router, number in events:
        match event:
            case "bind":
                world.bind(router, name=number)
            case "unbind":
                world.bound.pop(router, None)
            case "hint":
                world.keeper.hint([router])
            case "break":
                world.broken.add(router)
            case "mend":
                world.broken.discard(router)
            case "outage":
                world.away = not world.away
            case "restart":
                world.restart()
        world.work(after=30 * number)
    world.away, world.broken = False, set()
    world.work(after=60)
    assert world.machine == world.bound
    assert set(world.memory.ids()) == set(world.bound)
    world.memory.close()


class SlowDaemon:
    """The real methods, except that a call about more than `most` routers fails."""

    def __init__(self, app, folder, most, error, mode="legacy"):
        self.app, self.most, self._error, self.now = app, most, error, 0
        self.machine, self.sizes, self.too_slow = [], [], set()
        app.agent("net-1", agent_mode=mode)
        self.memory = RouterStore(folder, "net-1")
        settings = dataclasses.replace(
            SETTINGS, sync_chunk_size=32, configurations={"agent_mode": mode}
        )
        client = Client.__new__(Client)
        client.call = self._call
        self.keeper = RouterSync(settings, client, self, self.memory, lambda: self.now)
        self.keeper.resync(True)

    def _call(self, method, **arguments):
        asked = arguments["router_ids"] or ()
        size = len(asked) or arguments.get("limit") or len(self.app.call("list_routers"))
        if asked:
            self.sizes.append(size)
        if size > self.most or self.too_slow.intersection(asked):
            self.now += 60
            raise self._error
        return self.app.call(method, **arguments)

    def run(self, action, record):
        self.machine.append(record["id"])

    def work(self, seconds):
        for _ in range(seconds):
            self.keeper.step()
            self.now += 1


TIMEOUT = oslo_messaging.MessagingTimeout("No reply")
PAST_LIMIT = InvalidRequest("The request is past the limit of 9 s; split it")
IDS = [f"r{number:02}" for number in range(40)]


@pytest.fixture
def make_slow(make_app, tmp_path):
    made = []

    def make(most, error=TIMEOUT, mode="legacy"):
        app = make_app(DEFAULT={"router_auto_schedule": False})
        app.routers(*IDS)
        made.append(SlowDaemon(app, tmp_path, most, error, mode))
        return made[0]

    yield make
    made[0].memory.close()


@pytest.mark.parametrize(
    ("most", "error", "mode"),
    [
        (10, TIMEOUT, "legacy"),
        (10, PAST_LIMIT, "legacy"),
        (10, TIMEOUT, "dvr_snat"),
        (1, TIMEOUT, "legacy"),
    ],
    ids=["timeouts", "the daemon's own limit", "an agent for distributed routers", "one at a time"],
)
def test_a_sync_finishes_when_every_large_call_fails(make_slow, most, error, mode):
    slow = make_slow(most, error, mode)
    slow.work(100)
    assert sorted(slow.machine) == IDS


def test_chunks_halve_at_a_timeout_and_grow_with_each_resync_that_has_none(make_slow):
    slow = make_slow(40)
    slow.work(2)
    slow.most, slow.sizes = 10, []
    slow.keeper.hint(IDS)
    slow.work(20)
    assert slow.sizes[:4] == [32, 16, 8, 8]
    slow.most, firsts = 40, []
    for _ in range(9):
        slow.sizes, slow.now = [], slow.now + 60
        slow.work(6)
        firsts.append(slow.sizes[0])
    assert firsts == sorted(firsts)
    assert firsts[0] <= 12
    assert firsts[-1] == 32


def test_a_router_whose_fetch_never_succeeds_holds_up_no_other(make_slow):
    slow = make_slow(40)
    slow.too_slow = {"r00"}
    slow.work(60)
    assert sorted(slow.machine) == IDS[1:]


class ScriptedDaemon:
    def __init__(self, answers):
        self.answers, self.flags, self.now = iter(answers), [], 0

    def report_state(self, state):
        self.flags.append(state["start_flag"])
        answer = next(self.answers)
        self.now += 100 if answer == "late" else 1
        if answer == "error":
            raise AttributeError
        return "alive" if answer == "late" else answer


REPORTS = {
    "steady": (["alive", "alive"], [True], 1),
    "no daemon at first": (["error", "new", "alive"], [True], 2),
    "revived": (["new", "revived"], [True, True], 1),
    "forgotten": (["new", "new"], [True, False], 1),
    "daemon away": (["new", "error", "alive", "alive"], [True, False], 1),
    "broker away": (["new", "late", "alive"], [True, False], 1),
}


@pytest.mark.parametrize(("answers", "resyncs", "start_flags"), REPORTS.values(), ids=REPORTS)
def test_which_answers_to_reports_bring_a_resync(answers, resyncs, start_flags):
    daemon, asked = ScriptedDaemon(answers), []
    reporter = Reporter(daemon, {"agent_type": "L3 agent"}, 1, asked.append, lambda: daemon.now)
    for _ in answers:
        reporter.report()
    assert (asked, sum(daemon.flags)) == (resyncs, start_flags)
