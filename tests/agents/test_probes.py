"""The count of silence in each kind of trouble, on a model of the queue and its consumers."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.agents.probes import ConsumerState, Rounds
from moorage.agents.silence import Doubt, Proof


class Queue:
    """Deals each round to its consumers in turn. Whoever is not `working` keeps its share."""

    def __init__(self):
        self.now, self.rounds = 100, Rounds(0)
        self.proof = Proof("heartbeats", 1, 15, kept_seconds=1000)
        self.daemons = {name: ConsumerState(90, 100) for name in "ab"}
        self.consumers, self.working, self.ghosts, self.held = ["a", "b"], {"a", "b"}, 0, []
        self.run(11)

    def run(self, seconds, checks=True):
        for _ in range(seconds):
            self.now += 1
            sent = self.rounds.begin(self.now, len(self.consumers) + self.ghosts)
            probes = [(n, True) for n in sent.lasting] + [(n, False) for n in sent.expiring]
            for (number, lasts), name in zip(probes, itertools.cycle(self.consumers)):
                if name in self.working:
                    self.rounds.note_applied(self.now, name, [number])
                elif lasts:
                    self.held.append(number)
            for name in self.working & self.daemons.keys():
                self.daemons[name] = self.daemons[name]._replace(settled_at=self.now)
            if checks:
                self.proof = self.rounds.judge(self.proof, self.now, self.daemons)

    def give_back(self):
        self.rounds.note_applied(self.now, "a", self.held)
        self.held = []

    def freeze(self):
        """The lease ends after 5 s, and the broker drops the connection after 9."""
        self.working.remove("b")
        self.run(5)
        del self.daemons["b"]
        self.run(4)
        self.consumers.remove("b")
        self.give_back()

    def thaw(self):
        self.daemons["b"] = ConsumerState(self.now, self.now)
        self.consumers.append("b")
        self.working.add("b")

    @property
    def counted(self):
        return sum(to - since for since, to in self.proof.windows)


@pytest.fixture
def queue():
    queue = Queue()
    assert (queue.counted, queue.proof.doubt) == (10, None)
    return queue


def test_a_daemon_that_keeps_freezing_only_pauses_the_count(queue):
    for _ in range(3):
        before = queue.counted
        queue.freeze()
        assert (queue.counted, bool(queue.proof.doubt)) == (before, True)
        queue.run(3)
        queue.thaw()
        queue.run(3)
    assert queue.counted == 10 + 3 * 5


def test_a_check_that_waits_for_the_store_loses_no_time(queue):
    queue.run(9, checks=False)
    queue.run(1)
    assert (queue.counted, queue.proof.doubt) == (20, None)


def test_nothing_is_acted_on_after_a_freeze_until_the_waiting_heartbeats_are_in(queue):
    queue.run(2, checks=False)
    queue.now += 7
    assert not queue.proof.is_current(queue.now)
    queue.proof = queue.rounds.judge(queue.proof, queue.now, queue.daemons)
    assert (queue.counted, queue.proof.is_current(queue.now)) == (12, False)
    queue.run(1)
    assert queue.proof.is_current(queue.now)


def test_a_database_that_is_always_slow_does_not_keep_the_proof_from_use(queue):
    for _ in range(4):
        queue.run(1, checks=False)
        queue.now += 2
        queue.proof = queue.rounds.judge(queue.proof, queue.now + 6, queue.daemons)
    assert queue.proof.is_current(queue.now + 6 + 3)


def test_probes_that_an_outage_has_lost_are_not_waited_for(queue):
    queue.working.clear()
    queue.run(2)
    queue.now += 2
    queue.rounds.note_refusal(queue.now)
    queue.working.update("ab")
    queue.run(3)
    assert (queue.counted, queue.proof.doubt) == (3, None)


def test_a_backlog_in_which_heartbeats_expire_pauses_the_count(queue):
    queue.working.clear()
    queue.run(30)
    assert queue.proof.doubt == Doubt.PROBES_LATE
    queue.give_back()
    queue.working.update("ab")
    queue.run(5)
    assert queue.counted == 14


def test_a_stranger_that_swallows_probes_begins_the_count_again(queue):
    queue.consumers.append("stranger")
    queue.run(22)
    assert queue.proof.obstacle(queue.now) == Doubt.STRANGER
    assert queue.counted == 10
    queue.consumers.remove("stranger")
    queue.run(20)
    assert queue.counted == 19


def test_the_consumers_of_a_dead_node_delay_the_count_but_cost_no_time(queue):
    queue.ghosts = 2
    queue.run(9)
    assert queue.counted == 10
    queue.run(3)
    assert (queue.counted, queue.proof.doubt) == (22, None)


def test_a_stalled_daemon_that_gets_no_probe_still_stops_the_count(queue):
    queue.consumers, queue.ghosts = ["a"], 1  # it has given way, and gets only the overflow
    queue.working.remove("b")
    queue.run(8)
    assert (queue.counted, queue.proof.doubt) == (10, Doubt.DAEMON_STALLED)


def test_a_new_leader_carries_the_count_on(queue):
    queue.now, queue.rounds = queue.now + 6, Rounds(10**6)
    queue.run(5)
    assert queue.counted == 14


@pytest.mark.parametrize("outage", ["all links broke", "the broker refused"])
def test_an_outage_begins_the_count_again(queue, outage):
    queue.now += 2
    if outage == "all links broke":
        queue.rounds.note_disconnection(None)
        queue.daemons = {name: ConsumerState(queue.now, queue.now) for name in "ab"}
    else:
        queue.rounds.note_refusal(queue.now)
    queue.run(5)
    assert 3 <= queue.counted <= 5


def test_outages_that_keep_coming_are_an_obstacle():
    proof = Proof("heartbeats", 1, 20)
    for now in range(100, 160, 10):
        proof = proof.after_outage(now).with_window(now, now + 10).checked(now + 10, None, 2)
    assert proof.obstacle(160) == Doubt.REPEATED_OUTAGES


def test_the_down_time_after_one_long_outage_is_no_obstacle():
    proof = Proof("heartbeats", 1, 20, kept_seconds=60)
    for now in range(100, 200):
        proof = proof.after_outage(now).checked(now, Doubt.BROKER_AWAY, 2)
    assert proof.obstacle(199) == Doubt.BROKER_AWAY
    for now in range(200, 300):
        proof = proof.with_window(now - 1, now).checked(now, None, 2)
        if now == 245:  # the compute agents' down time has not passed, and that does not matter
            proof = proof.after_outage(now)
        assert proof.obstacle(now, longest_silence=now - 100) is None


@pytest.mark.parametrize(
    ("counted_of_ten", "silence", "obstacle"),
    [(9, 200, None), (7, 0, None), (7, 100, Doubt.REPEATED_PAUSES), (3, 0, Doubt.REPEATED_PAUSES)],
)
def test_pauses_that_keep_coming_are_an_obstacle(counted_of_ten, silence, obstacle):
    proof = Proof("heartbeats", 1, 75)
    for now in range(100, 1001, 10):
        proof = proof.with_window(now - counted_of_ten, now).checked(now, None, 2)
    assert proof.obstacle(1000, silence) == obstacle


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 5)), max_size=30), st.integers(1, 20))
def test_an_agent_is_dead_exactly_when_the_counted_time_makes_a_down_time(steps, down_time):
    proof, now, counted = Proof("heartbeats", 1, 20), 0, set()
    for pause, length in steps:
        proof = proof.with_window(now + pause, now + pause + length)
        counted.update(range(now + pause, now + pause + length))
        now += pause + length
    for last_heard in range(now):
        silence = sum(second >= last_heard for second in counted)
        assert (last_heard <= proof.dead_before(down_time)) == (silence >= down_time)
