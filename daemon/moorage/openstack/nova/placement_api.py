"""Calls Placement, which stays the authority on each host's free capacity."""

import contextlib
from typing import Any, Literal

from oslo_config import cfg

from moorage.openstack import sessions
from moorage.openstack.http import Service
from moorage.openstack.nova.query import Parameters
from moorage.records import Json
from moorage_rpc.exceptions import CloudUnreachable

MICROVERSION = "1.36"

_CLAIM_TRIES = 10  # a lost race does not mean that the host is full, so it is retried often


def connect(conf: cfg.ConfigOpts) -> Any:
    """A keystoneauth adapter for Nova's own [placement] section. It connects on first use."""
    return sessions.adapter(conf, "placement", "placement")


class PlacementApi:
    """Calls Placement for one request, and passes that request's id on."""

    def __init__(self, adapter: Any, request_id: str | None = None) -> None:
        def request(*call: str, **options: Any) -> Any:
            version = f"placement {MICROVERSION}"
            headers = {"OpenStack-API-Version": version, "Accept": "application/json"}
            return adapter.request(*call, headers=headers, **options)

        self._service = Service("Placement", request, global_request_id=request_id)

    def candidates(self, parameters: Parameters) -> dict[str, Json]:
        """Returns the first allocation request of each provider tree, by the uuid of its root."""
        found = self._service.expect("GET", "/allocation_candidates", params=parameters) or {}
        roots = {
            uuid: each["root_provider_uuid"] for uuid, each in found["provider_summaries"].items()
        }
        by_root: dict[str, Json] = {}
        for request in found["allocation_requests"]:
            for provider in request["allocations"]:
                by_root.setdefault(roots[provider], request)
        return by_root

    def of_provider(self, uuid: str, part: Literal["traits", "aggregates"]) -> set[str]:
        """Returns a provider's traits or aggregates. For a deleted one, the claim will fail."""
        found = self._service.expect("GET", f"/resource_providers/{uuid}/{part}", allow=404)
        return set((found or {}).get(part, ()))

    def allocations(self, consumer: str) -> Json:
        return self._service.expect("GET", f"/allocations/{consumer}") or {}

    def claim(self, consumer: str, request: Json, owner: Json) -> Json | None:
        """Gives what the consumer had before, for `undo`, or None if the host is full.

        What it has already stays beside the new: an evacuated instance holds both hosts.
        """
        before: Json = {"allocations": {}, "consumer_generation": None}
        for _ in range(_CLAIM_TRIES):
            body = request | owner | {"consumer_generation": before.get("consumer_generation")}
            body["allocations"] = request["allocations"] | _resources_only(before["allocations"])
            try:
                answer = self._service.send("PUT", f"/allocations/{consumer}", json=body)
                if answer.status not in (204, 400, 409):
                    raise CloudUnreachable(answer.error or f"Placement answered {answer.status}")
            except CloudUnreachable:  # the claim may have landed, and only its answer been lost
                with contextlib.suppress(CloudUnreachable):
                    self._take_back(consumer, request, before, owner)
                raise
            if answer.status == 204:
                return before
            if answer.error_type != "placement.concurrent_update":
                return None
            if "consumer generation" in answer.error:
                before = self.allocations(consumer)
        return None

    def undo(self, consumer: str, before: Json, owner: Json) -> None:
        if not before["allocations"]:
            self._service.expect("DELETE", f"/allocations/{consumer}", allow=404, may_repeat=True)
            return
        generation = self.allocations(consumer).get("consumer_generation")
        body = {
            "allocations": _resources_only(before["allocations"]),
            "consumer_generation": generation,
        }
        self._service.expect("PUT", f"/allocations/{consumer}", json=body | owner)

    def _take_back(self, consumer: str, request: Json, before: Json, owner: Json) -> None:
        """Undoes the claim only if it has landed, since `before` may not be known yet."""
        held = self.allocations(consumer)["allocations"]
        if held.keys() == request["allocations"].keys() | before["allocations"].keys():
            self.undo(consumer, before, owner)


def _resources_only(allocations: Json) -> Json:
    return {uuid: {"resources": each["resources"]} for uuid, each in allocations.items()}
