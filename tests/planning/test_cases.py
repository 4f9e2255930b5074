"""Plans for whole clouds, checked by a judge that shares no code with the planner."""

import pytest

from benchmarks.peers import greedy
from tests.planning import judge
from tests.planning.clouds import GOALS, REFERENCE, Planner, generate, read_case


def judged(case, seconds=40):
    plan = Planner(case).plan(case["job"], seconds)
    verdict = judge.judge(case, plan["moves"])
    assert verdict["valid"], verdict
    assert (plan["before"], plan["after"]) == (verdict["before"], verdict["score"])
    if plan["bound"] is not None:
        assert (
            judge.rank(case, verdict)[0] >= judge.rank(case, verdict | {"score": plan["bound"]})[0]
        )
    return plan, verdict


@pytest.mark.parametrize("name", [name for name in REFERENCE if "1000" not in name])
def test_a_plan_is_as_good_as_any_can_be(name):
    case, best = read_case(name), REFERENCE[name]["bound"]
    plan, verdict = judged(case)
    slack = {"drain": 0, "balance": 0.25}.get(case["job"]["kind"], 1)
    assert abs(plan["after"] - best["score"]) <= slack
    assert abs(plan["bound"] - best["score"]) <= slack
    assert verdict["moves"] <= 1.02 * best.get("moves", case["job"]["max_moves"])


@pytest.mark.parametrize("goal", GOALS)
def test_many_flavors_and_gpus_get_a_plan_that_greed_does_not_beat(goal):
    case = generate(1, 30, goal, is_varied=True)
    _, verdict = judged(case, seconds=4)
    assert judge.rank(case, verdict)[0] <= judge.rank(case, judge.judge(case, greedy.plan(case)))[0]


@pytest.mark.parametrize("seconds", [0, 0.02, 0.1])
@pytest.mark.parametrize(
    "name", ["drain-200-tight", "consolidate-200", "balance-200", "make-room-200"]
)
def test_a_plan_that_runs_out_of_time_is_still_valid(name, seconds):
    plan, _ = judged(read_case(name), seconds)
    assert seconds or (plan["moves"], plan["bound"]) == ([], None)


def test_planning_changes_nothing_and_gives_the_same_plan_again():
    case = read_case("drain-50-tight")
    planner = Planner(case)
    numbers, instances = planner.cluster.table.numbers.copy(), dict(planner.cluster.instances)
    first = planner.plan(case["job"])
    assert (planner.cluster.table.numbers == numbers).all()
    assert planner.cluster.instances == instances
    assert planner.plan(case["job"]) == first
