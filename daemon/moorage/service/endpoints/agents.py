"""The RPC methods for agents."""

from moorage.agents.records import AgentFilters, AgentState
from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import heartbeat, listing
from moorage.records import Json


class AgentsEndpoint:
    """Agents"""

    def __init__(self, components: Components) -> None:
        self._agents = components.agents

    @heartbeat
    def report_state(
        self, tx: Transaction, agent_state: AgentState, time: str | None = None
    ) -> str:
        """Records a heartbeat, and ignores `time`. Returns `new`, `alive` or `revived`."""
        return self._agents.report(tx, agent_state)

    @listing
    def list_agents(
        self, active: bool | None = None, filters: AgentFilters | None = None
    ) -> list[Json]:
        """Lists agents. `active` selects those that are alive and open or, if false, the rest."""
        return [
            self._agents.view(agent)
            for agent in sorted(self._agents.records.all(), key=lambda a: (a.host, a.agent_type))
            if active in (None, agent.alive and agent.admin_state_up)
            and (filters is None or filters.match(agent))
        ]

    def update_agent(self, tx: Transaction, agent_id: str, admin_state_up: bool) -> Json:
        """Opens or closes an agent to new work, and moves nothing. Returns the agent."""
        agent = self._agents.change(tx, self._agents.get(agent_id), admin_state_up=admin_state_up)
        return self._agents.view(agent)
