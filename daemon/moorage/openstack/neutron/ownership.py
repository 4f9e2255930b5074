"""Routers are either moorage's or Neutron's, and neither may change the other's."""

from typing import Any, NoReturn

from moorage.agents.records import L3
from moorage.agents.registry import Agents
from moorage.routers.queries import Routers
from moorage.routers.scheduling import Scheduling
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest


class LeftToNeutron(Scheduling):
    """Schedules nothing by itself, and refuses each request."""

    def __init__(self) -> None:
        pass

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise InvalidRequest(
            "Neutron owns the routers and L3 agents ([neutron_scheduler] enabled); use its API"
        )

    create = update = delete = bind_by_hand = unbind_by_hand = _refuse
    schedule = reschedule = adopt = note_ha_states = empty = _refuse


def refuse_other_owner(agents: Agents, routers: Routers, is_beside_neutron: bool) -> None:
    """A survey would overwrite moorage's own routers, and a failover would misroute Neutron's."""
    are_neutrons = any(agent.enabled_in_neutron is not None for agent in agents.of_type(L3))
    if (agents.of_type(L3) or routers.records.all()) and are_neutrons != is_beside_neutron:
        whose = "Neutron's" if are_neutrons else "moorage's own"
        raise InvalidConfiguration(
            f"[neutron_scheduler] enabled = {str(is_beside_neutron).lower()}, but the database "
            f"holds {whose} routers or L3 agents. Use another database or state_path."
        )
