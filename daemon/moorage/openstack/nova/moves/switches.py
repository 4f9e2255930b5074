"""Disables, fences and enables Nova's hosts."""

from collections.abc import Collection

from moorage.evacuation.watch import FENCED
from moorage.messaging.methods import slow_write
from moorage.openstack.nova.moves.api import ComputeApi
from moorage.records import Json, Label

_REASON_LENGTH = 255


def is_fenced(disabled_reason: str | None) -> bool:
    return (disabled_reason or "").startswith(FENCED)


def close(api: ComputeApi, hosts: Collection[str], reason: str | None) -> None:
    """Disables the hosts that are enabled. An unknown name changes nothing."""
    for service in list(map(api.compute_service, hosts)):
        if service["status"] == "enabled":
            api.update_service(service, **_disabled(reason))


def mark_fenced(api: ComputeApi, host: str) -> None:
    """Disables a host and forces it down, so that Nova uses it no more even if it starts."""
    service = api.compute_service(host)
    reason = service["disabled_reason"]
    if not is_fenced(reason):
        reason = f"{FENCED}; before: {reason}"[:_REASON_LENGTH] if reason else FENCED
    api.update_service(service, forced_down=True, **_disabled(reason))


def _disabled(reason: str | None) -> Json:
    return {"status": "disabled"} | ({"disabled_reason": reason} if reason else {})


class SwitchEndpoint:
    """Its method replaces the daemon's own."""

    def __init__(self, api: ComputeApi) -> None:
        self._api = api

    @slow_write
    def update_host(self, host: str, disabled: bool, reason: Label | None = None) -> None:
        service = self._api.compute_service(host)
        was_fenced = is_fenced(service["disabled_reason"])
        if not disabled:
            if was_fenced:  # Nova refuses this until the host has cleaned up after its evacuation
                self._api.update_service(service, forced_down=False)
            self._api.update_service(service, status="enabled")
        elif not was_fenced:
            self._api.update_service(service, **_disabled(reason or service["disabled_reason"]))
