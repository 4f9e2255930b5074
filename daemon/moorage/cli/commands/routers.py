"""Commands for routers and their bindings."""

from typing import Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg
from moorage.cli.commands.agents import show_agents
from moorage_rpc.exceptions import InvalidRequest

commands = Commands()

ROUTER = arg("router", help="The router's id.")
HOST = arg("host", help="The L3 agent's host.")
_ONLY = arg("routers", nargs="*", metavar="ROUTER", help="Only these routers.")


@commands.add(
    "router create",
    arg("ids", nargs="*", metavar="ROUTER", help="The ids of the new routers."),
    arg("--file", help="JSON or YAML with a list of routers."),
    arg("--project", default="", help="Their project."),
    arg("--ha", action="store_const", const=True, help="Run them on several agents."),
    arg("--gateway", help="The id of their external network."),
    show=output.table("id", "hosts"),
)
def router_create(
    session: Session,
    ids: list[str],
    file: str | None,
    project: str,
    gateway: str | None,
    ha: bool | None,
) -> Any:
    """Create and schedule routers."""
    from moorage.records import conformed
    from moorage.routers.records import RouterSpec

    shared = {"project_id": project, "external_gateway_info": gateway and {"network_id": gateway}}
    routers = [{"id": each, "ha": ha, **shared} for each in ids]
    if file:
        data = files.read_filled(file)
        listed = data["routers"] if isinstance(data, dict) and "routers" in data else data
        routers += conformed(listed, list[RouterSpec], file)
    if not routers:
        raise InvalidRequest("Name at least one router, or give --file")
    return session.client.create_routers(routers)


@commands.add(
    "router list", show=output.table("id", "name", "ha", "distributed", "status", "hosts")
)
def router_list(session: Session) -> Any:
    """List the routers, and where they are bound."""
    return session.client.list_routers()


@commands.add(
    "router update",
    ROUTER,
    arg("fields", help='The fields to change, as JSON: \'{"name": "edge"}\'.'),
    show=output.fields,
)
def router_update(session: Session, router: str, fields: str) -> Any:
    """Change a router, and tell its agents."""
    return session.client.update_router(router, files.decode(fields, "fields"))


@commands.add("router delete", ROUTER)
def router_delete(session: Session, router: str) -> None:
    """Delete a router, and tell its agents."""
    session.client.delete_router(router)


@commands.add("router bind", ROUTER, HOST)
def router_bind(session: Session, router: str, host: str) -> None:
    """Bind a router to an agent by hand."""
    session.client.router_added_to_agent(router, host)


@commands.add("router unbind", ROUTER, HOST)
def router_unbind(session: Session, router: str, host: str) -> None:
    """Take a router from an agent, and leave it unbound."""
    session.client.router_removed_from_agent(router, host)


@commands.add("router agents", ROUTER, show=lambda found: show_agents(found["agents"]))
def router_agents(session: Session, router: str) -> Any:
    """List the agents that host a router."""
    return session.client.list_l3_agents_hosting_router(router)


@commands.add("router ids", HOST, _ONLY, show=output.lines)
def router_ids(session: Session, host: str, routers: list[str]) -> Any:
    """List the ids of the routers on a host."""
    return session.client.list_router_ids_on_host(host, routers)


@commands.add("router adopt", HOST, _ONLY, show=output.lines)
def router_adopt(session: Session, host: str, routers: list[str]) -> Any:
    """Bind the unbound routers to an agent, as its own sync would."""
    return session.client.auto_schedule_routers(host, routers)


@commands.add("router sync", HOST, _ONLY, show=output.table("id", "name", "ha", "routes"))
def router_sync(session: Session, host: str, routers: list[str]) -> Any:
    """Show the records that an agent gets when it syncs."""
    return session.client.sync_routers(host, routers)


_CANDIDATES = arg("candidates", nargs="*", metavar="HOST", help="Only these hosts.")


@commands.add("router schedule", ROUTER, _CANDIDATES, show=output.lines)
def router_schedule(session: Session, router: str, candidates: list[str]) -> Any:
    """Bind a router to as many agents as it still needs."""
    return session.client.schedule_router(router, candidates)


@commands.add("router reschedule", ROUTER, _CANDIDATES, show=output.lines)
def router_reschedule(session: Session, router: str, candidates: list[str]) -> Any:
    """Move a router to other agents."""
    return session.client.reschedule_router(router, candidates)


@commands.add("router hosts", ROUTER, show=output.lines)
def router_hosts(session: Session, router: str) -> Any:
    """List the hosts that are told when a router changes."""
    return session.client.get_hosts_to_notify(router)


@commands.add(
    "router state",
    ROUTER,
    HOST,
    arg("state", choices=["active", "standby", "unknown"], help="The replica's state."),
)
def router_state(session: Session, router: str, host: str, state: str) -> None:
    """Say whether a replica of an HA router is active, as a keepalived script would."""
    session.client.update_ha_routers_states(host, {router: state})


def _show_why(found: dict[str, Any]) -> None:
    parked = " It was unbound by hand, and is not rebound automatically." if found["parked"] else ""
    print(f"{found['id']} is on {', '.join(found['hosts']) or 'no agent'}.{parked}\n")
    output.table("host", "routers", "eligible", "reason")(found["agents"])
    if found["moves"]:
        print()
        moves = [move | {"at": output.moment(move["at"])} for move in found["moves"]]
        output.table("from", "to", "reason", "request_id", "at")(moves)


@commands.add("router why", ROUTER, show=_show_why)
def router_why(session: Session, router: str) -> Any:
    """Show why each agent is or is not eligible for a router, and its recent moves."""
    return session.client.explain_router(router)
