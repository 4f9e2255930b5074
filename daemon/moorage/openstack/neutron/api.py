"""Calls Neutron's API for agents, routers and their bindings."""

import re
from typing import Any, TypeVar

import msgspec
from oslo_config import cfg

from moorage.agents.records import L3, AgentMode, Configurations
from moorage.openstack import sessions
from moorage.openstack.http import all_pages, neutron_service, path
from moorage.records import Json, Label, Name, Record, parse
from moorage.routers.records import Router
from moorage_rpc.chunks import ChunkSize
from moorage_rpc.exceptions import CloudUnreachable, InvalidConfiguration, InvalidRequest

T = TypeVar("T")

_PAGE_SIZE, _SMALLEST_PAGE = 500, 20
_ROUTER_FIELDS = (
    *("id", "name", "project_id", "ha", "distributed", "status", "admin_state_up"),
    *("external_gateway_info", "availability_zone_hints"),
)


class _Settings(Record, frozen=True):
    agent_mode: AgentMode = "legacy"
    handle_internal_only_routers: bool = True
    gateway_external_network_id: Label | None = None
    routers: int | None = None  # how many it runs


class NeutronAgent(Record, frozen=True):
    """An L3 agent as Neutron shows it."""

    id: Name
    host: Name
    alive: bool
    admin_state_up: bool
    heartbeat_timestamp: str
    availability_zone: Label | None = None
    configurations: _Settings = _Settings()

    @property
    def settings(self) -> Configurations:
        return msgspec.convert(self.configurations, Configurations, from_attributes=True)


class _Replica(Record, frozen=True):
    host: str
    ha_state: str | None = None


Hosting = dict[str, str | None]  # a router's hosts, each with its HA state


class NeutronApi:
    """Neutron's scheduling API. Every failure raises `CloudUnreachable`."""

    def __init__(self, adapter: Any) -> None:
        self._call = neutron_service(adapter).expect
        self._router_pages = ChunkSize(_PAGE_SIZE, _SMALLEST_PAGE)

    def agents(self) -> list[NeutronAgent]:
        # Not filtered by `alive`, which Neutron applies after it has cut the page.
        found = _read(self._list("agents", agent_type=L3), list[NeutronAgent])
        if not found:  # Neutron gives an empty list to a user who is no admin
            raise CloudUnreachable("Neutron lists no L3 agent; the credentials must be an admin's")
        return found

    def routers(self) -> list[Router]:
        try:
            listed = self._list("routers", fields=_ROUTER_FIELDS, limit=self._router_pages.size)
        except CloudUnreachable:  # a proxy in front of Neutron turns a timeout into any error
            self._router_pages.shrink()
            raise
        self._router_pages.end_round()
        return [_router(each) for each in listed]

    def routers_on(self, agent_id: str) -> list[Router]:
        answer = self._call("GET", path("agents", agent_id, "l3-routers"), allow="AgentNotFound")
        return [] if answer is None else [*map(_router, _read(answer.get("routers"), list[Json]))]

    def hosting(self, router_id: str) -> Hosting | None:
        """Gives the router's hosts, or None if it has been deleted."""
        answer = self._call("GET", path("routers", router_id, "l3-agents"), allow="RouterNotFound")
        if answer is None:
            return None
        return {each.host: each.ha_state for each in _read(answer.get("agents"), list[_Replica])}

    def add(self, agent_id: str, router_id: str) -> None:
        self._call("POST", path("agents", agent_id, "l3-routers"), json={"router_id": router_id})

    def remove(self, agent_id: str, router_id: str) -> None:
        self._call("DELETE", path("agents", agent_id, "l3-routers", router_id))

    def set_admin_state(self, agent_id: str, is_up: bool) -> None:
        body = {"agent": {"admin_state_up": is_up}}
        self._call("PUT", path("agents", agent_id), json=body, allow="AgentNotFound")

    def _list(self, kind: str, **filters: Any) -> list[Json]:
        def get(query: Json) -> Json:
            return self._call("GET", path(kind), params=query) or {}

        return _read(list(all_pages(get, kind, {"limit": _PAGE_SIZE} | filters)), list[Json])


def _read(value: Any, kind: type[T]) -> T:
    try:
        return parse(value, kind)
    except InvalidRequest as error:
        raise CloudUnreachable(f"Neutron's answer cannot be read: {error}") from None


def _router(found: Json) -> Router:
    fields = {name: found[name] for name in _ROUTER_FIELDS if found.get(name) is not None}
    if gateway := fields.get("external_gateway_info"):
        fields["external_gateway_info"] = {"network_id": gateway.get("network_id")}
    # A project chooses the name, and a bad one must not stop all routers from being read.
    fields["name"] = re.sub(r"[\x00-\x1f]", " ", fields.get("name", ""))[:255]
    return _read({"ha": False} | fields, Router)


def connect(conf: cfg.ConfigOpts) -> NeutronApi:
    adapter = sessions.adapter(conf, "neutron_scheduler", "network")
    if not (adapter.auth or adapter.endpoint_override):
        raise InvalidConfiguration("[neutron_scheduler] needs auth_type, or endpoint_override")
    return NeutronApi(adapter)
