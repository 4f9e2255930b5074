"""Commands that show the cloud's status and follow its events."""

import fnmatch
import itertools
import json
import math
import sys
from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg
from moorage.cli.commands.plans import show_plans
from moorage_rpc.events import COMMON_FIELDS, EVENTS
from moorage_rpc.exceptions import InvalidRequest

commands = Commands()

_BAR = 20


def _bar(count: int, most: int) -> str:
    return f"{count:{len(str(most))}} {'#' * math.ceil(_BAR * count / max(1, most))}"


def _use(used: float, total: float) -> str:
    return f"{used:.0f}/{total:.0f} ({used / total:.0%})" if total else "-"


def _show_zones(zones: list[output.Row]) -> None:
    classes = sorted({name for zone in zones for name in zone["resources"]})
    rows = (
        [
            zone["zone"],
            f"{zone['hosts_up']}/{zone['hosts']}",
            *(_use(zone[f"{name}_used"], zone[name]) for name in ("vcpus", "memory_mb", "disk_gb")),
            *(each and _use(**each) for each in map(zone["resources"].get, classes)),
        ]
        for zone in zones
    )
    output.print_table(["zone", "hosts up", "vcpus", "ram mb", "disk gb", *classes], rows)


def _cell_state(cell: output.Row) -> str:
    return ("DOWN" if cell["problem"] else "up") + (", disabled" if cell["disabled"] else "")


_show_cells = output.table(
    cell=lambda cell: cell["name"],
    state=_cell_state,
    hosts_up=lambda cell: f"{cell['hosts_up']}/{cell['hosts']}",
    instances=lambda cell: cell["instances"],
)


def _show_status(status: dict[str, Any]) -> None:
    output.table("id", "leader", "consuming")(status["daemons"])
    if status["zones"]:
        print()
        _show_zones(status["zones"])
    if status["cells"]:
        print()
        _show_cells(status["cells"])
    if counts := [f"{count} {state}" for state, count in status["instances"].items() if count]:
        print(f"\nInstances: {', '.join(counts)}.")
    if status["plans"]:
        print()
        show_plans(status["plans"])
    if agents := status["agents"]:
        most = max(agent["routers"] for agent in agents)
        print()
        output.table(
            l3_agent=lambda agent: agent["host"],
            state=lambda a: ("alive" if a["alive"] else "DEAD") + ("" if a["open"] else ", closed"),
            routers=lambda agent: _bar(agent["routers"], most),
        )(agents)
    print()
    if status["warnings"]:
        output.lines(f"Warning: {each}" for each in status["warnings"])
        print()
    if status["stuck"]:
        output.print_table(["stuck", "why"], (each.values() for each in status["stuck"]))
    else:
        print(f"Nothing is stuck. Tasks under way: {status['tasks']}.")


@commands.add(
    "status", arg("--watch", action="store_true", help="Refresh every second."), show=_show_status
)
def status(session: Session, watch: bool) -> Any:
    """Show the daemons, each zone's use, the instances and routers, and what is stuck and why."""
    if watch:
        output.watch(session.client.show_status, _show_status, session.is_json)
    return session.client.show_status()


@commands.add(
    "events",
    arg("patterns", nargs="*", metavar="TYPE", help="Only these, such as 'router.*'."),
    arg("--request", metavar="ID", help="Only those that this request causes."),
    arg("--count", type=int, metavar="N", help="Stop after this many."),
)
def events(session: Session, patterns: list[str], request: str | None, count: int | None) -> None:
    """Print notifications as they come, one on each line. Other listeners still get them."""
    from moorage.messaging import follow

    if count is not None and count < 1:
        raise InvalidRequest("--count must be at least 1")
    for pattern in patterns:
        if not fnmatch.filter(EVENTS, pattern):
            raise InvalidRequest(f"No event is called {pattern}; there are {', '.join(EVENTS)}")
    wanted = {name for pattern in patterns or ["*"] for name in fnmatch.filter(EVENTS, pattern)}
    received = follow.follow(session.conf, lambda: print("Listening.", file=sys.stderr))
    matching = (
        event
        for event in received
        if event["event_type"] in wanted and request in (None, event["payload"]["request_id"])
    )
    for event in itertools.islice(matching, count):
        print(json.dumps(event) if session.is_json else _line(event), flush=True)


def _line(event: dict[str, Any]) -> str:
    payload = event["payload"]
    own = {name: value for name, value in payload.items() if name not in COMMON_FIELDS}
    cells = f"{event['timestamp'][:19]}Z", event["event_type"], payload["request_id"], own
    return "  ".join(map(output.text, cells))
