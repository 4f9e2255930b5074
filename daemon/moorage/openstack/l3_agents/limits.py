"""Checks routers against what Neutron's own L3 agent can run. Nothing here does I/O."""

import ipaddress
import re

from moorage.routers.records import Route, Router
from moorage_rpc.exceptions import InvalidRequest

# The agent puts the id into the names of a namespace, files and folders.
_SAFE_ID = re.compile(r"\w[\w.-]{0,127}", re.ASCII)


def is_served(router: Router) -> bool:
    """Says whether agents should run the router. They delete one that a sync leaves out."""
    return (
        router.admin_state_up
        and router.status != "ALLOCATING"
        and bool(_SAFE_ID.fullmatch(router.id))
        and bool(router.ha_vr_id or not router.ha)
    )


def is_valid_route(route: Route) -> bool:
    try:
        network = ipaddress.ip_network(route.destination)
        nexthop = ipaddress.ip_address(route.nexthop)
    except ValueError:
        return False
    return network.version == nexthop.version and "%" not in route.destination + route.nexthop


def check_request(old: Router | None, new: Router, is_bound: bool) -> None:
    """Refuses what an agent cannot run. Unchanged fields pass, so old routers can be updated."""
    if old is None and not _SAFE_ID.fullmatch(new.id):
        raise InvalidRequest(
            f"Router {new.id}: a stock agent needs an id of at most 128 letters, digits, "
            "_ . and -, with no . or - in front"
        )
    for route in new.routes:
        if not is_valid_route(route) and route not in (old.routes if old else ()):
            raise InvalidRequest(
                f"Router {new.id}: the route to {route.destination} via {route.nexthop} needs "
                "a CIDR and an address of the same IP version"
            )
    if not isinstance((new.external_gateway_info or {}).get("enable_snat", True), bool):
        raise InvalidRequest(f"Router {new.id}: external_gateway_info.enable_snat is not a boolean")
    is_running = old and is_bound and is_served(old) and new.admin_state_up
    if old and is_running and _ha_network(old) != _ha_network(new):
        raise InvalidRequest(
            f"Router {new.id}: a stock agent cannot change `ha`, or an HA router's project, "
            "while the router runs; set admin_state_up to false first"
        )


def _ha_network(router: Router) -> str | None:
    return router.project_id if router.ha else None
