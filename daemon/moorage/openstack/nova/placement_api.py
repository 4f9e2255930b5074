"""Placement, which stays the authority on what a host has left."""

import contextlib
from typing import Any, Literal

import keystoneauth1.exceptions
from oslo_config import cfg

from moorage.openstack import sessions
from moorage.openstack.nova.query import Parameters
from moorage.records import Json
from moorage_rpc.exceptions import CloudUnreachable

MICROVERSION = "1.36"

_CLAIM_TRIES = 10  # a lost race says nothing about room, so it is not given up lightly


def connect(conf: cfg.ConfigOpts) -> Any:
    """A keystoneauth adapter for Nova's own [placement] section. It connects on first use."""
    return sessions.adapter(conf, "placement", "placement")


class PlacementApi:
    """Placement as seen by one request, whose id it passes on."""

    def __init__(self, adapter: Any, request_id: str | None = None) -> None:
        self._adapter, self._request_id = adapter, request_id

    def candidates(self, parameters: Parameters) -> dict[str, Json]:
        """The first allocation request of each provider tree, by the uuid of its root."""
        found = self._expect(
            self._ask("GET", "/allocation_candidates", params=parameters), 200
        ).json()
        roots = {
            uuid: each["root_provider_uuid"] for uuid, each in found["provider_summaries"].items()
        }
        by_root: dict[str, Json] = {}
        for request in found["allocation_requests"]:
            for provider in request["allocations"]:
                by_root.setdefault(roots[provider], request)
        return by_root

    def of_provider(self, uuid: str, part: Literal["traits", "aggregates"]) -> set[str]:
        """Empty for a provider that has gone, whose claim will then fail."""
        found = self._expect(self._ask("GET", f"/resource_providers/{uuid}/{part}"), 200, 404)
        return set(found.json().get(part, ()))

    def allocations(self, consumer: str) -> Json:
        return dict(self._expect(self._ask("GET", f"/allocations/{consumer}"), 200).json())

    def claim(self, consumer: str, request: Json, owner: Json) -> Json | None:
        """Gives what the consumer had before, for `undo`, or None if the host has no room.

        What it has already stays beside the new: an evacuated instance holds both hosts.
        """
        before: Json = {"allocations": {}, "consumer_generation": None}
        for _ in range(_CLAIM_TRIES):
            body = request | owner | {"consumer_generation": before.get("consumer_generation")}
            body["allocations"] = request["allocations"] | _resources_only(before["allocations"])
            try:
                answer = self._ask("PUT", f"/allocations/{consumer}", json=body)
                self._expect(answer, 204, 400, 409)
            except CloudUnreachable:  # the claim may have landed, and only its answer been lost
                with contextlib.suppress(CloudUnreachable):
                    self._take_back(consumer, request, before, owner)
                raise
            if answer.status_code == 204:
                return before
            error = answer.json()["errors"][0]
            if error.get("code") != "placement.concurrent_update":
                return None
            if "consumer generation" in error["detail"]:
                before = self.allocations(consumer)
        return None

    def undo(self, consumer: str, before: Json, owner: Json) -> None:
        if not before["allocations"]:
            self._expect(self._ask("DELETE", f"/allocations/{consumer}"), 204, 404)
            return
        generation = self.allocations(consumer).get("consumer_generation")
        body = {
            "allocations": _resources_only(before["allocations"]),
            "consumer_generation": generation,
        }
        self._expect(self._ask("PUT", f"/allocations/{consumer}", json=body | owner), 204)

    def _take_back(self, consumer: str, request: Json, before: Json, owner: Json) -> None:
        """Only if the claim is there: `before` may not be known yet, and must not be wiped."""
        held = self.allocations(consumer)["allocations"]
        if held.keys() == request["allocations"].keys() | before["allocations"].keys():
            self.undo(consumer, before, owner)

    def _ask(self, method: str, path: str, **options: Any) -> Any:
        headers = {
            "OpenStack-API-Version": f"placement {MICROVERSION}",
            "Accept": "application/json",
        }
        if self._request_id:
            headers["X-OpenStack-Request-Id"] = self._request_id
        try:
            return self._adapter.request(path, method, headers=headers, raise_exc=False, **options)
        except keystoneauth1.exceptions.ClientException as error:
            raise CloudUnreachable(f"Placement cannot be reached: {error}") from None

    def _expect(self, answer: Any, *statuses: int) -> Any:
        if answer.status_code not in statuses:
            raise CloudUnreachable(f"Placement answered {answer.status_code}: {answer.text[:500]}")
        return answer


def _resources_only(allocations: Json) -> Json:
    return {uuid: {"resources": each["resources"]} for uuid, each in allocations.items()}
