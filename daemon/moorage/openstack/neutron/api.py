"""The calls to Neutron's API, and the little that moorage reads of their answers."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlsplit

import keystoneauth1.exceptions
import msgspec

from moorage import request_ids
from moorage.agents.records import L3, AgentMode, Configurations
from moorage.records import Json, Label, Name, Record, parse
from moorage.routers.records import Router
from moorage_rpc.exceptions import CloudUnreachable, InvalidRequest

T = TypeVar("T")

_PAGE_SIZE = 500
_ROUTER_FIELDS = (
    *("id", "name", "project_id", "ha", "distributed", "status", "admin_state_up"),
    *("external_gateway_info", "availability_zone_hints"),
)


class _Settings(Record, frozen=True):
    agent_mode: AgentMode = "legacy"
    handle_internal_only_routers: bool = True
    gateway_external_network_id: Label | None = None
    routers: int | None = None  # how many it runs


class Sighting(Record, frozen=True):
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
    """Every failure is one error, `CloudUnreachable`."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter

    def agents(self) -> list[Sighting]:
        # Not filtered by `alive`, which Neutron applies after it has cut the page.
        found = _read(list(self._pages("agents", agent_type=L3)), list[Sighting])
        if not found:  # which is also what a user who is no admin gets
            raise CloudUnreachable("Neutron lists no L3 agent; the credentials must be an admin's")
        return found

    def routers(self) -> list[Router]:
        return [_router(each) for each in self._pages("routers", fields=_ROUTER_FIELDS)]

    def routers_on(self, agent_id: str) -> list[Router]:
        answer = self._ask("GET", "agents", agent_id, "l3-routers", gone="AgentNotFound")
        return [_router(each) for each in _list_in(answer, "routers")] if answer else []

    def hosting(self, router_id: str) -> Hosting | None:
        """None if the router has been deleted."""
        answer = self._ask("GET", "routers", router_id, "l3-agents", gone="RouterNotFound")
        if answer is None:
            return None
        replicas = _read(_list_in(answer, "agents"), list[_Replica])
        return {each.host: each.ha_state for each in replicas}

    def add(self, agent_id: str, router_id: str) -> None:
        self._ask("POST", "agents", agent_id, "l3-routers", json={"router_id": router_id})

    def remove(self, agent_id: str, router_id: str) -> None:
        self._ask("DELETE", "agents", agent_id, "l3-routers", router_id)

    def set_admin_state(self, agent_id: str, is_up: bool) -> None:
        body = {"agent": {"admin_state_up": is_up}}
        self._ask("PUT", "agents", agent_id, json=body, gone="AgentNotFound")

    def _pages(self, kind: str, **filters: Any) -> Iterator[Json]:
        query: Json = {**filters, "limit": _PAGE_SIZE}
        while True:
            page = self._ask("GET", kind, params=query) or {}
            yield from _list_in(page, kind)
            links = [each for each in page.get(f"{kind}_links", ()) if each["rel"] == "next"]
            # Only the marker is taken: behind a proxy the link may name another host.
            marker = links and dict(parse_qsl(urlsplit(links[0]["href"]).query)).get("marker")
            if not marker or marker == query.get("marker"):
                return
            query["marker"] = marker

    def _ask(self, method: str, *path: str, gone: str = "", **options: Any) -> Json | None:
        """None for the error named by `gone`. A bare 404 may be a proxy's, and proves nothing."""
        try:
            root = (self._adapter.get_endpoint() or "").rstrip("/").removesuffix("/v2.0")
            url = "/".join([root, "v2.0", *(quote(part, safe="") for part in path)])
            answer = self._adapter.request(
                url, method, raise_exc=False, global_request_id=request_ids.for_header(), **options
            )
        except keystoneauth1.exceptions.ClientException as error:
            raise CloudUnreachable(f"Neutron cannot be reached: {error}") from None
        try:
            body = _read(answer.json() or {}, Json) if answer.content else {}
        except ValueError:
            raise CloudUnreachable(f"Neutron answered {answer.status_code}, not in JSON") from None
        if answer.ok:
            return body
        problem = body.get("NeutronError")
        problem = problem if isinstance(problem, dict) else {"message": answer.text[:300]}
        if gone and problem.get("type") == gone:
            return None
        raise CloudUnreachable(f"Neutron answered {answer.status_code}: {problem.get('message')}")


def _read(value: Any, kind: type[T]) -> T:
    try:
        return parse(value, kind)
    except InvalidRequest as error:
        raise CloudUnreachable(f"Neutron's answer cannot be read: {error}") from None


def _list_in(answer: Json, key: str) -> list[Json]:
    return _read(answer.get(key), list[Json])


def _router(found: Json) -> Router:
    fields = {name: found[name] for name in _ROUTER_FIELDS if found.get(name) is not None}
    if gateway := fields.get("external_gateway_info"):
        fields["external_gateway_info"] = {"network_id": gateway.get("network_id")}
    # Any project may choose a name, and none may keep the others' routers from being read.
    fields["name"] = re.sub(r"[\x00-\x1f]", " ", fields.get("name", ""))[:255]
    return _read({"ha": False} | fields, Router)
