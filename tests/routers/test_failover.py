import pytest

from moorage.routers.drivers import LeastRoutersScheduler
from moorage.routers.movers import MOVES_PER_COMMIT
from moorage_rpc.exceptions import Conflict


class Fence:
    def __init__(self):
        self.hosts, self.is_broken, self.meanwhile = [], False, lambda: None

    def __call__(self, run, stage, agent):
        self.hosts.append(agent["host"])
        yield self.meanwhile
        if self.is_broken:
            raise Conflict("No answer from the power switch")


@pytest.fixture
def fence(watch, monkeypatch):
    monkeypatch.setattr(watch.app.components.modules.global_hooks, "fence", fence := Fence())
    return fence


def test_routers_move_after_the_down_time_and_not_before(watch):
    watch.silent.add("a")
    watch.run(9)
    assert watch.loads() == [2, 2, 2]
    watch.run(1)
    assert (watch.loads(), watch.waits()) == ([0, 3, 3], [])


def test_an_agent_that_looks_dead_is_no_target(make_watch):
    watch = make_watch("abcd")
    watch.silent.add("a")
    watch.run(4)
    watch.silent.add("b")
    watch.run(6)
    assert watch.loads() == [0, 2, 3, 3]


def test_the_brake_holds_until_enough_agents_return(watch):
    watch.kill("ab")
    watch.run(3)
    assert watch.loads() == [2, 2, 2]
    assert [event["hosts"] for event in watch.app.events("failover.held")] == [["a", "b"]]
    assert watch.app.call("show_failover")["brake"]
    watch.revive("b")
    assert watch.loads() == [0, 3, 3]


def test_closed_agents_do_not_count_towards_the_brake(watch):
    watch.app.call("update_agent", agent_id=watch.ids["b"], admin_state_up=False)
    watch.kill("ab")
    assert watch.loads() == [0, 0, 6]


@pytest.mark.parametrize("was_declared_dead", [False, True])
def test_an_outage_is_followed_by_a_whole_down_time_of_grace(watch, was_declared_dead):
    watch.app.call("pause_failover", seconds=15)
    watch.kill("a" if was_declared_dead else "")
    watch.silent.add("a")
    watch.run(12, is_broker_up=False)
    watch.run(9)
    assert watch.loads() == [2, 2, 2]
    watch.run(1)
    assert watch.loads() == [0, 3, 3]


@pytest.mark.parametrize(
    ("sections", "mode"),
    [
        ({"failover": {"mode": "observe"}}, "observe"),
        ({"DEFAULT": {"allow_automatic_l3agent_failover": False}}, "off"),
    ],
)
def test_when_it_may_not_act_it_shows_what_it_would_do(make_watch, sections, mode):
    watch = make_watch(**sections)
    watch.kill("a")
    status = watch.app.call("show_failover")
    assert (status["mode"], watch.loads()) == (mode, [2, 2, 2])
    assert [move["to"] for move in status["dead"][0]["moves"]] == ["b", "c"]


@pytest.mark.parametrize("seconds", [12, None], ids=["runs out", "is resumed"])
def test_a_pause_holds_until_it(watch, seconds):
    watch.app.call("pause_failover", seconds=seconds)
    watch.kill("a")
    assert watch.waits() == ["the end of the pause"]
    if seconds is None:
        watch.app.call("resume_failover")
    watch.run(3)
    assert watch.loads() == [0, 3, 3]


def test_routers_stay_until_the_fence_succeeds(watch, fence):
    fence.is_broken = True
    watch.kill("a")
    assert watch.loads() == [2, 2, 2]
    assert "power switch" in watch.app.call("show_failover")["dead"][0]["waiting_for"]
    fence.is_broken = False
    watch.run(10)
    assert (watch.loads(), fence.hosts) == ([0, 3, 3], ["a", "a"])


def test_an_agent_that_returns_during_the_fence_keeps_its_routers(watch, fence):
    fence.meanwhile = lambda: watch.app.agent("a")
    watch.kill("a")
    assert (fence.hosts, watch.loads(), watch.waits()) == (["a"], [2, 2, 2], [])


def test_a_skipped_failover_stays_off_until_it_is_resumed(watch, fence):
    fence.is_broken = True
    watch.kill("a")
    watch.app.call("skip_task", task_id=watch.app.tasks()[0]["id"])
    fence.is_broken = False
    watch.run(10)
    assert watch.loads() == [2, 2, 2]
    watch.app.call("resume_failover")
    watch.run(1)
    assert watch.loads() == [0, 3, 3]


def test_the_work_stops_between_batches_if_the_agent_returns(make_watch):
    watch = make_watch("ab", routers=2 * MOVES_PER_COMMIT + 10)
    watch.app.call("pause_failover")
    watch.kill("a")
    watch.app.call("resume_failover")
    watch.app.call("retry_task", task_id=watch.app.tasks()[0]["id"])
    watch.app.turn()
    watch.revive("a")
    assert (watch.loads()[0], watch.waits()) == (5, [])


def test_a_router_with_nowhere_to_go_holds_no_other_back_and_moves_later(watch, fence):
    app = watch.app
    app.agent("x", agent_mode="dvr_snat")
    app.routers("stuck", distributed=True)
    app.routers("free")  # the emptiest agent is x, which then says no more
    watch.run(11)
    assert (app.bindings()["stuck"], app.bindings()["free"]) == (["x"], ["a"])
    app.agent("y", agent_mode="dvr_snat")
    watch.run(1)
    assert (app.bindings()["stuck"], fence.hosts) == (["y"], ["x"])


def test_a_machine_is_not_fenced_while_nothing_can_move(watch, fence):
    watch.app.agent("x", agent_mode="dvr_snat")
    watch.app.routers("stuck", distributed=True)
    watch.run(11)
    assert (watch.waits(), fence.hosts) == (["an agent that can take its routers"], [])


def test_an_ha_router_regains_its_redundancy_at_the_same_index(make_watch):
    watch = make_watch("abcd", routers=0)
    watch.app.routers("r", ha=True)
    watch.kill("b")
    assert watch.app.bindings() == {"r": ["a", "d", "c"]}
    assert len(watch.app.call("list_ports")) == 3


def test_a_returning_agent_is_told_once_what_it_lost(watch):
    watch.kill("a")
    watch.app.forget_sent()
    watch.revive("a")
    watch.kill("a")
    watch.revive("a")
    removals = [("router_removed_from_agent", {"router_id": each}) for each in ("r0", "r3")]
    assert watch.app.told("a") == removals


def test_a_waiting_task_ends_when_a_drain_has_done_its_work(watch):
    watch.app.call("pause_failover")
    watch.kill("a")
    watch.app.call("drain_agent", host="a")
    watch.run(2)
    assert (watch.loads(), watch.waits()) == ([0, 3, 3], [])


def test_a_broken_driver_fails_the_task_and_not_the_check(watch, monkeypatch):
    monkeypatch.setattr(LeastRoutersScheduler, "__call__", lambda *_: 1 / 0)
    watch.kill("a")
    assert "ZeroDivisionError" in watch.app.tasks()[0]["last_error"]
    monkeypatch.undo()
    watch.run(10)
    assert watch.loads() == [0, 3, 3]


def test_agents_that_take_no_bindings_do_not_hide_an_outage_from_the_brake(watch):
    for _ in range(12):
        watch.silent.update("ab")
        for number in range(10):
            watch.app.agent(f"compute-{number}", agent_mode="dvr")
        watch.run(1)
    assert watch.loads() == [2, 2, 2]
    assert all("the brake" in reason for reason in watch.waits())
