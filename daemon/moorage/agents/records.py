"""What is known of an agent."""

from typing import Literal

from moorage.records import Label, Name, Record
from moorage_rpc.targets import COMPUTE_AGENT_TOPIC

L3: Literal["L3 agent"] = "L3 agent"
COMPUTE: Literal["compute"] = "compute"

AgentType = Literal["L3 agent", "compute"]
AgentMode = Literal["legacy", "dvr", "dvr_snat", "dvr_no_external"]


class Configurations(Record, frozen=True):
    agent_mode: AgentMode = "legacy"
    handle_internal_only_routers: bool = True
    gateway_external_network_id: Label | None = None  # empty: any external network


class AgentState(Record, frozen=True):
    """What an agent reports."""

    host: Name
    agent_type: AgentType
    availability_zone: Label | None = None
    start_flag: bool | None = None
    configurations: Configurations | None = None

    def __post_init__(self) -> None:
        if len(f"{COMPUTE_AGENT_TOPIC}.{self.host}".encode()) > 255:
            raise ValueError("host is too long for an AMQP routing key; the limit is 239 bytes")


class Agent(Record, frozen=True):
    id: str
    host: str
    agent_type: AgentType
    availability_zone: str
    configurations: Configurations
    alive: bool = True  # the leader's verdict, not a function of the clock
    admin_state_up: bool = True
    enabled_in_neutron: bool | None = None  # None: it reports to moorage, not to a neutron-server
    holds_foreign_routers: bool = False  # of another database; it gets no sync and no new router


class Heartbeat(Record, frozen=True):
    """Kept apart from the agent, so that a steady heartbeat is a small write and no event."""

    id: str
    received_at: float
    stamp: str | None = None  # Neutron's, if it was Neutron that received it
    gaps: tuple[float, ...] = ()  # between the last few of Neutron's stamps


class AgentFilters(Record, frozen=True, forbid_unknown_fields=True):
    host: list[str] | None = None
    agent_type: list[str] | None = None
    agent_modes: list[str] | None = None

    def match(self, agent: Agent) -> bool:
        return (
            (not self.host or agent.host in self.host)
            and (not self.agent_type or agent.agent_type in self.agent_type)
            and (not self.agent_modes or agent.configurations.agent_mode in self.agent_modes)
        )
