"""The records of L3 and compute agents."""

from typing import Literal

from moorage.records import Label, Name, Record
from moorage_rpc.targets import COMPUTE_AGENT_TOPIC

L3: Literal["L3 agent"] = "L3 agent"
COMPUTE: Literal["compute"] = "compute"

AgentType = Literal["L3 agent", "compute"]
AgentMode = Literal["legacy", "dvr", "dvr_snat", "dvr_no_external"]


class Configurations(Record, frozen=True):
    """The settings that decide which routers an L3 agent may host, or what a compute agent does."""

    agent_mode: AgentMode = "legacy"
    handle_internal_only_routers: bool = True
    gateway_external_network_id: Label | None = None  # empty: any external network
    moves: bool = False  # whether a compute agent migrates instances
    evacuates: bool = True  # whether one that `moves` also rebuilds those of a dead host


class AgentState(Record, frozen=True):
    """The contents of an agent's heartbeat."""

    host: Name
    agent_type: AgentType
    availability_zone: Label | None = None
    start_flag: bool | None = None
    configurations: Configurations | None = None

    def __post_init__(self) -> None:
        if len(f"{COMPUTE_AGENT_TOPIC}.{self.host}".encode()) > 255:
            raise ValueError("host is too long for an AMQP routing key; the limit is 239 bytes")


class Agent(Record, frozen=True):
    """An agent that has reported at least once."""

    id: str
    host: str
    agent_type: AgentType
    availability_zone: str
    configurations: Configurations
    alive: bool = True  # the leader sets this; it does not follow from the clock alone
    admin_state_up: bool = True
    enabled_in_neutron: bool | None = None  # None: it reports to moorage, not to a neutron-server
    holds_foreign_routers: bool = False  # runs another database's routers, so it may not sync

    @property
    def can_evacuate(self) -> bool:
        return self.alive and self.configurations.moves and self.configurations.evacuates

    @property
    def is_mirrored(self) -> bool:
        """Whether this is a copy of another service's record."""
        return self.enabled_in_neutron is not None


class Heartbeat(Record, frozen=True):
    """An agent's last heartbeat. It is stored apart, so that each one is only a small write."""

    id: str
    received_at: float
    stamp: str | None = None  # Neutron's timestamp, if Neutron received the heartbeat
    gaps: tuple[float, ...] = ()  # the seconds between Neutron's last few timestamps


class AgentFilters(Record, frozen=True, forbid_unknown_fields=True):
    """The filters of `list_agents`. An empty one matches every agent."""

    host: list[str] | None = None
    agent_type: list[str] | None = None
    agent_modes: list[str] | None = None

    def match(self, agent: Agent) -> bool:
        return (
            (not self.host or agent.host in self.host)
            and (not self.agent_type or agent.agent_type in self.agent_type)
            and (not self.agent_modes or agent.configurations.agent_mode in self.agent_modes)
        )
