"""Checks the rights of [nova_moves] for `moorage doctor`, and changes nothing."""

import uuid
from collections.abc import Iterator

from oslo_config import cfg

from moorage.openstack.http import path
from moorage.openstack.mode import Finding
from moorage.openstack.nova.moves.api import ComputeApi
from moorage.records import Json

_SUBJECT = "Nova's API"
_NO_SERVICE = path("os-services", str(uuid.UUID(int=0)))
# Each right, with a call that needs it. Nova checks its policy before it looks for the service.
_CALLS: dict[str, tuple[str, str, Json]] = {
    "list compute services": ("GET", "/os-services", {"params": {"binary": "nova-compute"}}),
    "disable a host": ("PUT", _NO_SERVICE, {"json": {"status": "disabled"}}),
    "see all projects' servers": ("GET", "/servers", {"params": {"all_tenants": 1, "limit": 1}}),
    "list migrations": ("GET", "/os-migrations", {"params": {"limit": 1}}),
}


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    api, faults = ComputeApi(conf), list[Finding]()
    for right, (method, where, options) in _CALLS.items():
        answer = api.service.send(method, where, **options)
        if answer.error and answer.status != 404:
            verdict = "unsupported" if answer.status in (403, 406) else "unreachable"
            faults.append((_SUBJECT, verdict, f"[nova_moves] cannot {right}. {answer.error}"))
    yield from faults or [(_SUBJECT, "ok", f"[nova_moves] may {', '.join(_CALLS)}")]
    auth = api.adapter.auth
    if (
        hasattr(auth, "get_access")
        and "admin" not in auth.get_access(api.adapter.session).role_names
    ):
        needs = "Nova's default policy needs it to name a move's target, and to evacuate"
        yield _SUBJECT, "note", f"The account lacks the role admin. {needs}"
