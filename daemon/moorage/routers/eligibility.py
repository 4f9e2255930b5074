"""The rules for which agent may host which router."""

from moorage.agents.records import L3, Agent
from moorage.routers.records import Router
from moorage_rpc.exceptions import (
    Conflict,
    DVRL3CannotAssignToDvrAgent,
    InvalidL3Agent,
    RouterL3AgentMismatch,
)

Objection = tuple[type[Conflict], str]


def takes_bindings(agent: Agent) -> bool:
    return agent.configurations.agent_mode not in ("dvr", "dvr_no_external")


def mismatch(router: Router, agent: Agent) -> Objection | None:
    """Returns why the agent's configuration rules the router out, if it does."""
    settings, network_id = agent.configurations, router.external_network_id
    mode, served_network = settings.agent_mode, settings.gateway_external_network_id
    if agent.agent_type != L3:
        return InvalidL3Agent, "is no L3 agent"
    if not takes_bindings(agent):
        return DVRL3CannotAssignToDvrAgent, f"is in mode {mode}, which takes no bindings"
    if router.distributed and mode == "legacy":
        return RouterL3AgentMismatch, "is in mode legacy, and the router is distributed"
    if not network_id and not settings.handle_internal_only_routers:
        return InvalidL3Agent, "takes no router without a gateway"
    if network_id and served_network not in (None, "", network_id):
        return InvalidL3Agent, f"serves only the external network {served_network}"
    return None


def objection(router: Router, agent: Agent, may_be_closed: bool = False) -> Objection | None:
    """Returns why the router may not be bound to the agent now."""
    if found := mismatch(router, agent):
        return found
    if agent.holds_foreign_routers:
        return InvalidL3Agent, "runs routers of another database; see `moorage status`"
    is_open = agent.admin_state_up or may_be_closed
    return None if is_open else (InvalidL3Agent, "is closed to new routers")
