"""Commands for failover and maintenance."""

from collections.abc import Iterator
from typing import Any

from moorage.cli import output, progress, times
from moorage.cli.command import Commands, Session, arg
from moorage.cli.commands.routers import HOST
from moorage_rpc.exceptions import InvalidRequest

commands = Commands()

_RATE = arg("--rate", type=float, help="At most this many routers a second.")
_DRY_RUN = arg("--dry-run", action="store_true", help="Only show the moves.")
_WAIT = arg("--wait", action="store_true", help="Show the progress, and return at the end.")

_show_moves = output.table("router_id", "from", "to")


def _follow(session: Session, queue: str, moves: list[dict[str, Any]]) -> None:
    sources = {move["from"] for move in moves if move["from"]}
    planned = {(move["router_id"], move["from"]) for move in moves}

    def states() -> Iterator[tuple[int, int, str]]:
        while tasks := [
            t for q in session.client.list_queues() if q["name"] == queue for t in q["tasks"]
        ]:
            ids_on = session.client.list_router_ids_on_host
            done = planned - {(each, host) for host in sources for each in ids_on(host)}
            reason = tasks[0]["waiting_for"]
            yield len(done), len(moves), f"Waiting for {reason}" if reason else "Moving"
        yield len(moves), len(moves), "Done"

    progress.follow(states())


@commands.add(
    "agent drain",
    HOST,
    _RATE,
    _DRY_RUN,
    _WAIT,
    arg("--cancel", action="store_true", help="Stop a drain. The agent stays closed."),
    show=lambda moves: None if moves is None else _show_moves(moves),
)
def agent_drain(
    session: Session, host: str, rate: float | None, dry_run: bool, wait: bool, cancel: bool
) -> Any:
    """Close an L3 agent, and move its routers away."""
    if cancel and dry_run:
        raise InvalidRequest("--cancel has no dry run")
    if cancel:
        session.client.cancel_drain(host)
        return None
    moves = session.client.drain_agent(host, rate, dry_run)
    if wait and not dry_run:
        _follow(session, f"drain/{host}", moves)
        session.status = int(bool(session.client.list_router_ids_on_host(host)))
    return moves


@commands.add("agent restore", HOST, _RATE, _DRY_RUN, _WAIT, show=_show_moves)
def agent_restore(
    session: Session, host: str, rate: float | None, wait: bool, dry_run: bool
) -> Any:
    """Open an L3 agent, and bring back the routers that a drain or a failover took."""
    moves = session.client.restore_agent(host, rate, dry_run)
    if wait and not dry_run:
        _follow(session, f"drain/{host}", moves)
    return moves


@commands.add("router rebalance", _RATE, _DRY_RUN, _WAIT, show=_show_moves)
def router_rebalance(session: Session, rate: float | None, dry_run: bool, wait: bool) -> Any:
    """Even out the agents' load with the fewest moves."""
    moves = session.client.rebalance_routers(dry_run, rate)
    if wait and not dry_run:
        _follow(session, "rebalance", moves)
    return moves


@commands.add(
    "failover pause",
    arg(
        "--for",
        dest="seconds",
        type=times.duration,
        metavar="TIME",
        help="Such as 30m. Default: until resumed.",
    ),
)
def failover_pause(session: Session, seconds: float | None) -> None:
    """Pause all failover and evacuation."""
    session.client.pause_failover(seconds)


@commands.add("failover resume")
def failover_resume(session: Session) -> None:
    """End a pause, and let skipped failovers begin again."""
    session.client.resume_failover()


def _show_failover(status: dict[str, Any]) -> None:
    evacuation = status["evacuation"]
    labels = {"mode": "router failover", "brake": "router brake", "quiet": "quiet L3 agents"}
    shown = {labels.get(name, name): value for name, value in status.items() if name != "dead"}
    output.fields(shown | {"evacuation": evacuation["mode"]})
    if status["dead"]:
        print()
        show = output.table("host", "routers", "waiting_for", movable=lambda d: len(d["moves"]))
        show(status["dead"])
    if evacuation["dead"]:
        print()
        output.print_table(
            ["dead compute host", "waiting for"], map(dict.values, evacuation["dead"])
        )


@commands.add("failover status", show=_show_failover)
def failover_status(session: Session) -> Any:
    """Show whether failover and evacuation would act, and what holds them back."""
    return session.client.show_failover()
