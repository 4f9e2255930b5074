from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from moorage.agents.records import COMPUTE, L3, Agent
from moorage.db.transaction import Transaction
from moorage.records import Json, Positive
from moorage.routers.origins import Origin
from moorage.routers.records import RouterSpec
from moorage.service.cloud import Cloud
from moorage.service.endpoints.paging import page
from moorage.service.methods import heartbeat, listing

NewRouters = Annotated[list[RouterSpec], msgspec.Meta(max_length=100_000)]


class RoutersEndpoint:
    """Routers"""

    def __init__(self, cloud: Cloud) -> None:
        self._routers, self._scheduling, self._agents = (
            cloud.routers,
            cloud.scheduling,
            cloud.agents,
        )
        self._origins = cloud.origins
        self._get, self._hosts = cloud.routers.get, cloud.routers.bindings.hosts

    def create_routers(self, tx: Transaction, routers: NewRouters) -> list[Json]:
        """Stores and schedules routers, and gives `[{id, hosts}]`. A repeat is no error."""
        self._scheduling.create(tx, routers)
        return [{"id": each.id, "hosts": self._hosts(each.id)} for each in routers]

    @listing
    def list_routers(self, limit: Positive | None = None, marker: str | None = None) -> list[Json]:
        """The routers by id, each with its `hosts`. `marker` is the id to follow."""
        return [
            self._routers.view(router) | {"hosts": self._hosts(router.id)}
            for router in page(self._routers.records.all(), lambda router: router.id, limit, marker)
        ]

    def update_router(self, tx: Transaction, router_id: str, router: Json) -> Json:
        """Changes the given fields and tells the agents. It leaves one that no longer suits it."""
        return self._routers.view(self._scheduling.update(tx, self._get(router_id), router))

    def delete_router(self, tx: Transaction, router_id: str) -> None:
        """Deletes a router, and tells its agents."""
        self._scheduling.delete(tx, self._get(router_id))

    def router_added_to_agent(self, tx: Transaction, router_id: str, host: str) -> None:
        """Validates and binds by hand. A binding that exists is no error."""
        self._scheduling.bind_by_hand(tx, self._get(router_id), self._agent_on(host))

    def router_removed_from_agent(self, tx: Transaction, router_id: str, host: str) -> None:
        """Unbinds. The router stays so until it is scheduled by request or an agent syncs."""
        self._scheduling.unbind_by_hand(tx, self._get(router_id), self._agent_on(host))

    def add_router_to_l3_agent(self, tx: Transaction, agent_id: str, router_id: str) -> None:
        """`router_added_to_agent`, by the agent's id."""
        self._scheduling.bind_by_hand(tx, self._get(router_id), self._agents.get(agent_id))

    def remove_router_from_l3_agent(self, tx: Transaction, agent_id: str, router_id: str) -> None:
        """`router_removed_from_agent`, by the agent's id."""
        self._scheduling.unbind_by_hand(tx, self._get(router_id), self._agents.get(agent_id))

    def schedule_router(
        self, tx: Transaction, router_id: str, candidates: list[str] | None = None
    ) -> list[str]:
        """Gives the router the bindings that it lacks, among these hosts, and returns its hosts."""
        self._scheduling.schedule(tx, self._get(router_id), candidates)
        return self._hosts(router_id)

    def reschedule_router(
        self, tx: Transaction, router_id: str, candidates: list[str] | None = None
    ) -> list[str]:
        """Moves the router to hosts that do not have it, and returns its hosts."""
        self._scheduling.reschedule(tx, self._get(router_id), candidates)
        return self._hosts(router_id)

    def auto_schedule_routers(
        self, tx: Transaction, host: str, router_ids: list[str] | None = None
    ) -> list[str]:
        """Gives the agent the routers that lack one and that it may host, and returns their ids."""
        return self._scheduling.adopt(tx, self._agents.on_host(L3, host), router_ids)

    def update_ha_routers_states(
        self, tx: Transaction, host: str, states: dict[str, Literal["active", "standby", "unknown"]]
    ) -> None:
        """An agent says which of its replicas are active, so that a drain moves those last."""
        self._scheduling.note_ha_states(tx, host, states)

    def sync_routers(self, host: str, router_ids: list[str] | None = None) -> list[Json]:
        """The full records of the agent's routers, without those in status `ALLOCATING`."""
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
        """`{origin, routers}`: a sync, with null for `routers` if the database is the wrong one."""
        agent = self._agents.on_host(L3, host)
        may_sync = self._origins.check(tx, agent, origin, held_ids)
        routers = self._routers.sync(host, router_ids) if may_sync else None
        return {"origin": self._origins.current(), "routers": routers}

    def list_l3_agents_hosting_router(self, router_id: str) -> Json:
        """`{"agents": [...]}`, each with its `binding_index`, `ha_port` and `ha_state`."""
        return {"agents": self._routers.hosting(self._get(router_id))}

    @listing
    def list_routers_on_l3_agent(self, agent_id: str) -> Json:
        """`{"routers": [...]}`"""
        agent = self._agents.get(agent_id)
        routers = self._routers.on_host(agent.host) if agent.agent_type == L3 else []
        return {"routers": [self._routers.view(router) for router in routers]}

    def list_router_ids_on_host(self, host: str, router_ids: list[str] | None = None) -> list[str]:
        """The ids of the routers that are bound to the host's L3 agent."""
        return [router.id for router in self._routers.on_host(host, router_ids)]

    def get_hosts_to_notify(self, router_id: str) -> list[str]:
        """The hosts that have the router: by a binding or, if distributed, for their servers."""
        return self._routers.bindings.hosts_to_notify(self._get(router_id))

    def explain_router(self, router_id: str) -> Json:
        """`{hosts, parked, agents: [{host, eligible, reason}], moves}`"""
        return self._routers.explain(self._get(router_id))

    def _agent_on(self, host: str) -> Agent:
        """Its L3 agent, or else its compute agent, which is then refused for what it is."""
        found = self._agents.find(L3, host) or self._agents.find(COMPUTE, host)
        return found or self._agents.on_host(L3, host)
