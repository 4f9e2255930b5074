"""The default failover mode and the database check for when Neutron owns the routers."""

from oslo_config import cfg

from moorage.agents.records import L3
from moorage.agents.registry import Agents
from moorage.conf.explicit import is_set
from moorage.routers.queries import Routers
from moorage_rpc.exceptions import InvalidConfiguration


def failover_mode(conf: cfg.ConfigOpts) -> str:
    """Returns `observe`, unless the operator has chosen a mode.

    `allow_automatic_l3agent_failover` has no say, because here it is Neutron's own option.
    """
    return str(conf.failover.mode) if is_set(conf, "mode", "failover") else "observe"


def refuse_other_owner(agents: Agents, routers: Routers) -> None:
    """Raises if the stored routers are Neutron's and the mode is off, or the other way round."""
    are_neutrons = any(agent.is_mirrored for agent in agents.of_type(L3))
    if (agents.of_type(L3) or routers.records.all()) and are_neutrons != routers.are_mirrored:
        whose = "Neutron's" if are_neutrons else "moorage's own"
        raise InvalidConfiguration(
            f"[neutron_scheduler] enabled = {str(routers.are_mirrored).lower()}, but the database "
            f"holds {whose} routers or L3 agents. Use another database or state_path."
        )
