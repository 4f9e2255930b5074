"""The RPC methods for routers and their bindings."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from moorage.agents.records import COMPUTE, L3, Agent
from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import heartbeat, listing
from moorage.records import Json, Positive
from moorage.routers.origins import Origin
from moorage.routers.records import RouterSpec
from moorage.service.endpoints.paging import page

NewRouters = Annotated[list[RouterSpec], msgspec.Meta(max_length=100_000)]


class RoutersEndpoint:
    """Routers"""

    def __init__(self, components: Components) -> None:
        self._routers, self._scheduling = components.routers, components.scheduling
        self._agents, self._origins = components.agents, components.origins
        self._get, self._hosts = components.routers.get, components.routers.bindings.hosts

    def create_routers(self, tx: Transaction, routers: NewRouters) -> list[Json]:
        """Stores and schedules routers; a repeat is no error. Returns `[{id, hosts}]`."""
        self._scheduling.create(tx, routers)
        return [{"id": each.id, "hosts": self._hosts(each.id)} for each in routers]

    @listing
    def list_routers(self, limit: Positive | None = None, marker: str | None = None) -> list[Json]:
        """Lists routers by id, each with its `hosts`, starting after the id `marker`."""
        return [
            self._routers.view(router) | {"hosts": self._hosts(router.id)}
            for router in page(self._routers.records.all(), lambda router: router.id, limit, marker)
        ]

    def update_router(self, tx: Transaction, router_id: str, router: Json) -> Json:
        """Changes the given fields, and moves the router off unsuitable agents. Returns it."""
        return self._routers.view(self._scheduling.update(tx, self._get(router_id), router))

    def delete_router(self, tx: Transaction, router_id: str) -> None:
        """Deletes a router, and tells its agents."""
        self._scheduling.delete(tx, self._get(router_id))

    def router_added_to_agent(self, tx: Transaction, router_id: str, host: str) -> None:
        """Binds a router to the host's agent, if that may host it. A repeat is no error."""
        self._scheduling.bind_by_hand(tx, self._get(router_id), self._agent_on(host))

    def router_removed_from_agent(self, tx: Transaction, router_id: str, host: str) -> None:
        """Unbinds a router. It is bound again only on request, or when an agent syncs."""
        self._scheduling.unbind_by_hand(tx, self._get(router_id), self._agent_on(host))

    def add_router_to_l3_agent(self, tx: Transaction, agent_id: str, router_id: str) -> None:
        """Binds a router as `router_added_to_agent` does, but takes the agent's id."""
        self._scheduling.bind_by_hand(tx, self._get(router_id), self._agents.get(agent_id))

    def remove_router_from_l3_agent(self, tx: Transaction, agent_id: str, router_id: str) -> None:
        """Unbinds a router as `router_removed_from_agent` does, but takes the agent's id."""
        self._scheduling.unbind_by_hand(tx, self._get(router_id), self._agents.get(agent_id))

    def schedule_router(
        self, tx: Transaction, router_id: str, candidates: list[str] | None = None
    ) -> list[str]:
        """Adds a router's missing bindings, on `candidates` if given. Returns its hosts."""
        self._scheduling.schedule(tx, self._get(router_id), candidates)
        return self._hosts(router_id)

    def reschedule_router(
        self, tx: Transaction, router_id: str, candidates: list[str] | None = None
    ) -> list[str]:
        """Moves a router to other hosts, among `candidates` if given. Returns its hosts."""
        self._scheduling.reschedule(tx, self._get(router_id), candidates)
        return self._hosts(router_id)

    def auto_schedule_routers(
        self,
        tx: Transaction,
        host: str,
        router_ids: list[str] | None = None,
        limit: Positive | None = None,
    ) -> list[str]:
        """Binds up to `limit` routers that lack an agent to this one. Returns their ids."""
        return self._scheduling.adopt(tx, self._agents.on_host(L3, host), router_ids, limit)

    def update_ha_routers_states(
        self, tx: Transaction, host: str, states: dict[str, Literal["active", "standby", "unknown"]]
    ) -> None:
        """Records which of an agent's replicas are active, so that a drain moves those last."""
        self._scheduling.note_ha_states(tx, host, states)

    def sync_routers(self, host: str, router_ids: list[str] | None = None) -> list[Json]:
        """Returns the full records of an agent's routers, except those in `ALLOCATING`."""
        return self._routers.sync(host, router_ids)

    @heartbeat
    def fetch_routers(
        self,
        tx: Transaction,
        host: str,
        router_ids: list[str] | None = None,
        origin: Origin | None = None,
        held_ids: Sequence[str] = (),
    ) -> Json:
        """Syncs an agent, unless its routers came from another database.

        Returns `{origin, routers}`. `routers` is null if the agent may not sync.
        """
        agent = self._agents.on_host(L3, host)
        may_sync = self._origins.check(tx, agent, origin, held_ids)
        routers = self._routers.sync(host, router_ids) if may_sync else None
        return {"origin": self._origins.current(), "routers": routers}

    def list_l3_agents_hosting_router(self, router_id: str) -> Json:
        """Lists a router's agents as `{agents}`, with `binding_index`, `ha_port`, `ha_state`."""
        return {"agents": self._routers.hosting(self._get(router_id))}

    @listing
    def list_routers_on_l3_agent(self, agent_id: str) -> Json:
        """Lists the routers that are bound to an agent. Returns `{routers}`."""
        agent = self._agents.get(agent_id)
        routers = self._routers.on_host(agent.host) if agent.agent_type == L3 else []
        return {"routers": [self._routers.view(router) for router in routers]}

    def list_router_ids_on_host(
        self,
        host: str,
        router_ids: list[str] | None = None,
        with_distributed: bool = False,
        limit: Positive | None = None,
        marker: str | None = None,
    ) -> list[str]:
        """Lists the ids of the routers that are bound to the host's L3 agent, after `marker`.

        `with_distributed` adds the distributed routers that the host's servers need.
        """
        find = self._routers.to_run_on if with_distributed else self._routers.on_host
        return page((router.id for router in find(host, router_ids)), str, limit, marker)

    def get_hosts_to_notify(self, router_id: str) -> list[str]:
        """Lists the hosts to which a router is bound, or whose servers need it if distributed."""
        return self._routers.bindings.hosts_to_notify(self._get(router_id))

    def explain_router(self, router_id: str) -> Json:
        """Shows which agents could take a router, and its recent moves.

        Returns `{hosts, parked, agents: [{host, eligible, reason}], moves}`. `parked` is true if
        the router was unbound by hand.
        """
        return self._routers.explain(self._get(router_id))

    def _agent_on(self, host: str) -> Agent:
        """Returns the host's L3 agent, or else its compute agent, to get a clearer refusal."""
        found = self._agents.find(L3, host) or self._agents.find(COMPUTE, host)
        return found or self._agents.on_host(L3, host)
