"""Commands for agents."""

import time
from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg
from moorage_rpc.exceptions import AgentNotFound, InvalidRequest

commands = Commands()

_TYPES = {"l3": "L3 agent", "compute": "compute"}
_AGENT = arg("agent", help="The agent's host or id.")
_TYPE = arg("--type", dest="kind", choices=_TYPES, help="Which kind of agent.")

_show_routers = output.table("id", "name", "project_id", "ha", "distributed", "status")
show_agents = output.table(
    "host",
    "agent_type",
    "alive",
    open=lambda agent: agent["admin_state_up"],
    zone=lambda agent: agent["availability_zone"],
    last_heard=lambda agent: f"{max(0, time.time() - agent['heartbeat_at']):.0f} s ago",
    id=lambda agent: agent["id"],
)


def find_agent(session: Session, name: str, kind: str | None) -> str:
    """Returns the id of the one agent that has this host or id."""
    agents = session.client.list_agents(filters={"agent_type": [_TYPES[kind]]} if kind else None)
    found: list[str] = [agent["id"] for agent in agents if name in (agent["host"], agent["id"])]
    if not found:
        raise AgentNotFound(f"No agent has the host or id {name}")
    if len(found) > 1:
        raise InvalidRequest(f"{name} has several agents; choose one with --type")
    return found[0]


@commands.add(
    "agent list",
    _TYPE,
    arg("--host", action="append", help="Only this host; may be repeated."),
    arg("--active", action="store_const", const=True, help="Only those alive and open."),
    show=show_agents,
)
def agent_list(
    session: Session, kind: str | None, host: list[str] | None, active: bool | None
) -> Any:
    """List the agents."""
    filters = {"host": host or [], "agent_type": [_TYPES[kind]] if kind else []}
    return session.client.list_agents(active, filters)


@commands.add(
    "agent report",
    arg("host", help="The agent's host."),
    arg("--type", dest="kind", choices=_TYPES, default="l3", help="Default: l3."),
    arg("--zone", help="Its availability zone."),
    arg("--mode", default="legacy", help="legacy, dvr, dvr_snat or dvr_no_external."),
    show=print,
)
def agent_report(session: Session, host: str, kind: str, zone: str | None, mode: str) -> str:
    """Send one heartbeat on behalf of an agent."""
    state = {"host": host, "agent_type": _TYPES[kind], "availability_zone": zone}
    return session.client.report_state({**state, "configurations": {"agent_mode": mode}})


@commands.add("agent open", _AGENT, _TYPE)
def agent_open(session: Session, agent: str, kind: str | None) -> Any:
    """Open an agent to new work."""
    return session.client.update_agent(find_agent(session, agent, kind), True)


@commands.add("agent close", _AGENT, _TYPE)
def agent_close(session: Session, agent: str, kind: str | None) -> Any:
    """Close an agent to new work. It keeps the work that it has."""
    return session.client.update_agent(find_agent(session, agent, kind), False)


@commands.add("agent routers", _AGENT, show=lambda found: _show_routers(found["routers"]))
def agent_routers(session: Session, agent: str) -> Any:
    """List the routers of an L3 agent."""
    return session.client.list_routers_on_l3_agent(find_agent(session, agent, "l3"))


@commands.add("agent delete", _AGENT, _TYPE)
def agent_delete(session: Session, agent: str, kind: str | None) -> None:
    """Forget an agent, and schedule its routers elsewhere."""
    session.client.delete_agent(find_agent(session, agent, kind))


@commands.add(
    "db accept",
    arg("hosts", nargs="*", metavar="HOST", help="Only these L3 agents. Default: all."),
    show=lambda hosts: output.print_table(["accepted_for"], ([host] for host in hosts)),
)
def db_accept(session: Session, hosts: list[str]) -> Any:
    """Declare this database the right one, so that agents remove the routers that it lacks."""
    return session.client.accept_database(hosts or None)
