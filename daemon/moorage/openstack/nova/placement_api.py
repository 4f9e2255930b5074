"""Calls Placement, which stays the authority on each host's free capacity."""

import random
import time
from collections.abc import Mapping
from typing import Any

from oslo_config import cfg
from oslo_log import log

from moorage.openstack import sessions
from moorage.openstack.http import Answer, Service
from moorage.openstack.nova.query import Parameters
from moorage.records import Json
from moorage_rpc.exceptions import CloudRefused, CloudUnreachable

LOG = log.getLogger(__name__)

MICROVERSION = "1.36"

_CLAIM_TRIES = 6  # a lost race does not mean that the host is full, so it is retried
_RACE_PAUSE_SECONDS = 0.05
_RACE = "placement.concurrent_update"
_NOTHING_HELD: Json = {"allocations": {}, "consumer_generation": None}


class ClaimFailed(CloudUnreachable):
    """Placement failed at a claim, and does not hold it now. Another host may work."""


def connect(conf: cfg.ConfigOpts) -> Any:
    """A keystoneauth adapter for Nova's own [placement] section. It connects on first use."""
    ignored_by_nova = dict.fromkeys(["version", "min_version", "max_version"])
    return sessions.adapter(conf, "placement", "placement", **ignored_by_nova)


class PlacementApi:
    """Calls Placement for one request, and passes that request's id on."""

    def __init__(self, adapter: Any, request_id: str | None = None) -> None:
        def request(*call: str, **options: Any) -> Any:
            version = f"placement {MICROVERSION}"
            headers = {"OpenStack-API-Version": version, "Accept": "application/json"}
            return adapter.request(*call, headers=headers, **options)

        self._service = Service("Placement", request, global_request_id=request_id)
        # What a consumer had before a failed claim, by the providers that it has if that lands.
        self._before_failure: dict[tuple[str, frozenset[str]], Json] = {}

    def candidates(self, parameters: Parameters) -> Json:
        """Returns `{allocation_requests, provider_summaries}`."""
        answer = self._service.send("GET", "/allocation_candidates", params=parameters)
        if answer.error:
            raise (CloudRefused if answer.status == 400 else CloudUnreachable)(answer.error)
        return answer.body

    def summaries(self) -> Json:
        """Returns, in one call, the use and traits of each provider in a tree with RAM to spare."""
        return dict(self.candidates([("resources", "MEMORY_MB:1")])["provider_summaries"])

    def providers(self) -> list[Json]:
        return list(self._get("/resource_providers")["resource_providers"])

    def traits(self) -> frozenset[str]:
        return frozenset(self._get("/traits")["traits"])

    def of_provider(self, uuid: str, part: str) -> Any:
        """Returns a provider's inventories, usages, traits or aggregates, or None if it is gone."""
        found = self._service.expect("GET", f"/resource_providers/{uuid}/{part}", allow=404)
        return found and found[part]

    def allocations(self, consumer: str) -> Json:
        return self._get(f"/allocations/{consumer}")

    def claim(self, consumer: str, request: Json, owner: Json) -> Json | None:
        """Gives what the consumer had before, for `undo`, or None if the host is full.

        What it has already stays beside the new: an evacuated instance holds both hosts.
        """
        before = _NOTHING_HELD
        for number in range(_CLAIM_TRIES):
            body = request | owner | {"consumer_generation": before.get("consumer_generation")}
            body["allocations"] = request["allocations"] | _resources_only(before["allocations"])
            claims = {consumer: request}
            answer = self._send_claim(
                "PUT", f"/allocations/{consumer}", body, claims, before, owner
            )
            if answer.status == 204:
                return before
            if answer.error_type != _RACE:
                return None
            if "consumer generation" in answer.error:
                before = self._held_before(consumer)
            else:
                time.sleep(random.uniform(0, _RACE_PAUSE_SECONDS * 2**number))
        return None

    def claim_all(self, requests: Mapping[str, Json], owner: Json) -> Json | None:
        """Claims for several new consumers in one call, all or none. Returns as `claim` does."""
        new = owner | {"consumer_generation": None}
        body = {consumer: request | new for consumer, request in requests.items()}
        answer = self._send_claim("POST", "/allocations", body, requests, _NOTHING_HELD, owner)
        return _NOTHING_HELD if answer.status == 204 else None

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

    def _held_before(self, consumer: str) -> Json:
        """Reads a consumer's allocations, without a failed claim that has landed after all."""
        held = self.allocations(consumer)
        before = self._before_failure.get((consumer, frozenset(held["allocations"])), held)
        return held | {"allocations": before["allocations"]}

    def _get(self, path: str) -> Json:
        return self._service.expect("GET", path) or {}

    def _send_claim(
        self,
        method: str,
        path: str,
        body: Json,
        claims: Mapping[str, Json],
        before: Json,
        owner: Json,
    ) -> Answer:
        try:
            answer = self._service.send(method, path, json=body)
            if answer.status in (204, 400, 409):
                return answer
            failure = answer.error or f"Placement answered {answer.status}"
        except CloudUnreachable as error:
            failure = str(error)
        # The claim may have landed, and only its answer been lost. Or it may still be running.
        expected = {
            consumer: frozenset([*request["allocations"], *before["allocations"]])
            for consumer, request in claims.items()
        }
        self._before_failure |= dict.fromkeys(expected.items(), before)
        try:
            for consumer, providers in expected.items():
                if self.allocations(consumer)["allocations"].keys() != providers:
                    break  # one call makes all its claims or none
                self.undo(consumer, before, owner)
        except CloudUnreachable:
            LOG.error("Allocations of %s may be left in Placement: %s", ", ".join(claims), failure)
            raise CloudUnreachable(failure) from None
        raise ClaimFailed(failure)


def _resources_only(allocations: Json) -> Json:
    return {uuid: {"resources": each["resources"]} for uuid, each in allocations.items()}
