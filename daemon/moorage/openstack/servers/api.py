"""Nova, Neutron and Glance over HTTP. It tells a refusal from an outage, and repeats nothing."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qs, quote, urlsplit

import keystoneauth1.exceptions
import openstack.exceptions

from moorage import request_ids
from moorage.records import Json
from moorage_rpc.exceptions import CloudRefused, CloudUnreachable, MoorageError

NOVA, NEUTRON, GLANCE = "Nova", "Neutron", "Glance"
MICROVERSION = "2.61"  # the first that lists flavors with their extra specs

_SERVICE_TYPES = {NOVA: "compute", NEUTRON: "network", GLANCE: "image"}
_PASSING_STATUSES = (401, 408, 429)
_VALUES_PER_QUERY = 50  # keeps a URL short enough for any proxy


class Refused(CloudRefused):
    def __init__(self, message: str, status: int, kind: str) -> None:
        super().__init__(message)
        self.status, self.kind = status, kind


class Crashed(CloudUnreachable):
    """A 500: the service is there, and the call may or may not be at fault."""


class Outdated(MoorageError):
    """A 412: the port or floating IP has changed since the look, and the call did nothing."""


class Request(NamedTuple):
    service: str
    method: str
    path: str
    body: Json | None = None
    revision: int | None = None  # Neutron acts only if the resource still has this revision_number


def path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


class Api:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def send(self, request: Request, **query: Any) -> Json:
        service, method, where, body, revision = request
        headers = {} if revision is None else {"If-Match": f"revision_number={revision}"}
        try:
            # The proxy is made on first use, which may ask Keystone and the service.
            answer = getattr(self._connection, _SERVICE_TYPES[service]).request(
                where,
                method,
                json=body,
                headers=headers,
                params=query,
                microversion=MICROVERSION if service == NOVA else None,
                # Whatever clouds.yaml says: a blind repeat could create a thing twice.
                connect_retries=0,
                status_code_retries=0,
                global_request_id=request_ids.for_header(),
                log=False,  # user data may hold secrets
            )
        except (
            keystoneauth1.exceptions.ClientException,
            openstack.exceptions.SDKException,
        ) as error:
            raise CloudUnreachable(f"{service} did not answer: {error}") from None
        if not answer.ok:
            raise _error(request, answer)
        return dict(answer.json()) if answer.content else {}

    def project_id(self) -> str | None:
        """That of the credentials, if they came from Keystone."""
        try:
            return cast("str | None", self._connection.session.get_project_id())
        except keystoneauth1.exceptions.ClientException as error:
            raise CloudUnreachable(f"Keystone did not answer: {error}") from None

    def show(self, service: str, collection: str, id: str) -> Json | None:
        try:
            [found] = self.send(Request(service, "GET", path(collection, id))).values()
        except Refused as error:
            if error.status != 404:
                raise
            return None
        return dict(found)

    def find(self, service: str, where: str, **query: Any) -> list[Json]:
        """Every page of a listing."""
        key, found = where.split("/")[1].replace("-", "_"), []
        while True:
            page = self.send(Request(service, "GET", where), **query)
            found += page[key]
            links = [link["href"] for link in page.get(f"{key}_links", ()) if link["rel"] == "next"]
            if not (link := next(iter(links), page.get("next"))) or not page[key]:
                return found
            # Behind a proxy the link may name an address that cannot be reached from here.
            query |= parse_qs(urlsplit(link).query)

    def find_any(self, where: str, field: str, values: Iterable[str]) -> list[Json]:
        """What Neutron has with one of these values. No value is no match, not no filter."""
        remaining, found = iter(sorted(set(values))), []
        while batch := list(itertools.islice(remaining, _VALUES_PER_QUERY)):
            found += [e for e in self.find(NEUTRON, where, **{field: batch}) if e[field] in batch]
        return found


def _error(request: Request, answer: Any) -> Exception:
    status, kind, reason = answer.status_code, "", answer.reason
    try:
        [fault] = answer.json().values()
        kind, reason = fault.get("type", ""), fault["message"]
    except (ValueError, AttributeError, KeyError):
        # A proxy's page must not pass for the service's word that a thing is gone.
        if status == 404:
            return CloudUnreachable(f"{request.service} is not at its URL: {request.path} gave 404")
    message = f"{request.service} answered {status}: {reason}"
    if status == 412 and request.revision is not None:
        return Outdated(message)
    if status == 500:
        return Crashed(message)
    if status > 500 or status in _PASSING_STATUSES:
        return CloudUnreachable(message)
    return Refused(message, status, kind)
