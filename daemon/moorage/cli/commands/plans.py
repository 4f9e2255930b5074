"""Commands that drain hosts and rebalance instances, and follow their plans."""

from collections.abc import Callable, Iterator
from typing import Any

from moorage.cli import output, progress
from moorage.cli.command import Commands, Session, arg
from moorage.cli.request_options import scheduler, size_or_name
from moorage_rpc.exceptions import InvalidRequest, PlanNotFound

commands = Commands()

_SCORES = {
    "drain": "Instances on the drained hosts",
    "consolidate": "Empty hosts",
    "balance": "Highest use of memory, in percent",
    "make-room": "Instances of the flavor that fit",
}
_PLAN_ID = arg("plan_id", metavar="PLAN", help="The plan's id.")
_WAIT = arg("--wait", action="store_true", help="Show the progress, and fail if it falls short.")
_OPTIONS = (
    arg("--max-moves", type=int, metavar="N", help="Move no more instances than this."),
    arg("--dry-run", action="store_true", help="Only show the moves and the gain."),
    _WAIT,
    arg("--cancel", action="store_true", help="Stop such a plan. Drained hosts stay disabled."),
    arg("--plot", metavar="FILE", help="Draw the hosts before and after: .png, .svg or .pdf."),
    arg("--inventory", metavar="FILE", help="Make a dry run on this file, with no daemon."),
)


def _describe_gain(plan: output.Row) -> str:
    before, after = output.text(plan["before"]), output.text(plan["after"])
    end = "" if plan["after"] is None else f", {after} after"
    return f"{_SCORES[plan['goal']]}: {before} before{end}"


def _mishaps(plan: output.Row) -> int:
    return sum(move.get("state") in ("failed", "refused") for move in plan["moves"])


def _describe_state(plan: output.Row) -> str:
    state = plan.get("state", "running")
    joint = ", and waits for" if state == "running" else ":"
    because = f"{joint} {output.text(plan['reason'])}" if plan.get("reason") else ""
    return f"The plan {plan['plan_id']} is {state}{because}."


def _show_plan(plan: output.Row | None) -> None:
    if plan is None:
        return
    if plan["moves"]:
        output.table("instance", "from", "to", *(["state", "reason"] * ("state" in plan)))(
            plan["moves"]
        )
        print()
    if plan["left"]:
        output.print_table(["cannot move", "reason"], map(dict.values, plan["left"]))
        print()
    bound = output.text(plan["bound"])
    proof = "No bound was proven in time" if plan["bound"] is None else f"No plan can beat {bound}"
    mishaps = _mishaps(plan)
    others = f", and {mishaps} failed or refused" if mishaps else ""
    print(f"Moves: {len(plan['moves']) - mishaps}{others}. {_describe_gain(plan)}. {proof}.")
    if plan["plan_id"]:
        print(_describe_state(plan))


def _wait_for(session: Session, plan_id: str) -> Any:
    def states() -> Iterator[tuple[int, int, str]]:
        is_running = True
        while is_running:
            [plan] = [each for each in session.client.list_plans() if each["plan_id"] == plan_id]
            counts, is_running = plan["counts"], plan["state"] == "running"
            words = f"Waiting for {plan['reason']}" if plan["reason"] else "Moving"
            total = counts["done"] + counts["moving"] + counts["waiting"]
            yield counts["done"], total, words if is_running else plan["state"].capitalize()

    session.client.show_plan(plan_id)  # which refuses an unknown id
    progress.follow(states())
    plan = session.client.show_plan(plan_id)
    is_short = plan["left"] if plan["goal"] == "drain" else _mishaps(plan)
    session.status = int(plan["state"] != "done" or bool(is_short))
    return plan


def _cancel(session: Session, is_meant: Callable[[output.Row], bool], kind: str) -> None:
    running = [each for each in session.client.list_plans() if each["state"] == "running"]
    if not (plans := list(filter(is_meant, running))):
        raise PlanNotFound(f"No plan to {kind} is running")
    for plan in plans:
        session.client.cancel_plan(plan["plan_id"])


def _check(
    cancel: bool, wait: bool, dry_run: bool, inventory: str | None, plot: str | None
) -> None:
    if cancel and (wait or dry_run or inventory or plot):
        raise InvalidRequest("--cancel goes with none of --dry-run, --inventory, --plot and --wait")
    if wait and (dry_run or inventory):
        raise InvalidRequest("--wait needs a plan that runs, and so no --dry-run or --inventory")


def _start(
    session: Session, goal: str, ask: Callable[[], Any], wait: bool, plot: str | None
) -> Any:
    figure = None
    if plot:
        from moorage.cli.plot import Plot

        figure = Plot(plot)
    plan = ask() | {"goal": goal}
    memory_use = plan.pop("memory_use")
    if figure:
        figure.save_plan(_describe_gain(plan), memory_use)
    return _wait_for(session, plan["plan_id"]) if wait else plan


@commands.add(
    "host drain",
    arg("hosts", nargs="+", metavar="HOST", help="Their names."),
    *_OPTIONS,
    show=_show_plan,
)
def host_drain(session: Session, hosts: list[str], max_moves: int | None, **options: Any) -> Any:
    """Disable hosts, and move their instances away in the fewest moves."""
    _check(**options)
    if options["cancel"]:
        is_meant = lambda plan: not set(hosts).isdisjoint(plan["hosts"])  # noqa: E731
        return _cancel(session, is_meant, f"drain {' or '.join(hosts)}")

    def ask() -> Any:
        asked = scheduler(session, options["inventory"])
        return asked.drain_hosts(hosts, max_moves, options["dry_run"])

    return _start(session, "drain", ask, options["wait"], options["plot"])


@commands.add(
    "instance rebalance",
    arg(
        "goal",
        choices=["consolidate", "balance", "make-room"],
        help="Empty the most hosts, lower the highest use of memory, or fit the most of a flavor.",
    ),
    arg(
        "--flavor",
        type=size_or_name,
        metavar="VCPUSxMBxGB",
        help="The size to make room for, or the name of one of Nova's flavors.",
    ),
    *_OPTIONS,
    show=_show_plan,
)
def instance_rebalance(
    session: Session, goal: str, flavor: Any, max_moves: int | None, **options: Any
) -> Any:
    """Move instances to reach a goal, within --max-moves."""
    _check(**options)
    if options["cancel"]:
        return _cancel(session, lambda plan: plan["goal"] == goal, goal)
    if max_moves is None:
        raise InvalidRequest("Give --max-moves: how many instances may be moved")

    def ask() -> Any:
        asked = scheduler(session, options["inventory"])
        sized = asked.show_flavor(flavor) if isinstance(flavor, str) else flavor
        return asked.rebalance_instances(goal, max_moves, sized, options["dry_run"])

    return _start(session, goal, ask, options["wait"], options["plot"])


show_plans = output.table(
    "plan_id",
    "goal",
    "hosts",
    "state",
    began=lambda plan: output.moment(plan["created_at"]),
    moves=lambda plan: {state: count for state, count in plan["counts"].items() if count},
    reason=lambda plan: plan["reason"],
)


@commands.add("plan list", show=show_plans)
def plan_list(session: Session) -> Any:
    """List the running plans, and those of the last week."""
    return session.client.list_plans()


@commands.add("plan show", _PLAN_ID, _WAIT, show=_show_plan)
def plan_show(session: Session, plan_id: str, wait: bool) -> Any:
    """Show each move of a plan with its state, and what cannot move."""
    return _wait_for(session, plan_id) if wait else session.client.show_plan(plan_id)


@commands.add("plan cancel", _PLAN_ID)
def plan_cancel(session: Session, plan_id: str) -> None:
    """Begin no further move of a plan."""
    session.client.cancel_plan(plan_id)
