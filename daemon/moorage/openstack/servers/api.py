"""Calls Nova, Neutron and Glance, and tells a refusal from an outage. It retries nothing."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import keystoneauth1.exceptions
import openstack.exceptions

from moorage.openstack.http import NO_RETRIES, Service, all_pages, path
from moorage.records import Json
from moorage_rpc.exceptions import CloudRefused, CloudUnreachable, MoorageError

NOVA, NEUTRON, GLANCE = "Nova", "Neutron", "Glance"
MICROVERSION = "2.61"  # the first that lists flavors with their extra specs

_SERVICE_TYPES = {NOVA: "compute", NEUTRON: "network", GLANCE: "image"}
_TEMPORARY_STATUSES = (401, 408, 429)
_VALUES_PER_QUERY = 50  # keeps a URL short enough for any proxy


class Refused(CloudRefused):
    def __init__(self, message: str, status: int, kind: str) -> None:
        super().__init__(message)
        self.status, self.kind = status, kind


class Crashed(CloudUnreachable):
    """A 500: the service is there, and the call may or may not be at fault."""


class Outdated(MoorageError):
    """A 412: the port or floating IP has changed since it was read, and the call did nothing."""


class Request(NamedTuple):
    service: str
    method: str
    path: str
    body: Json | None = None
    revision: int | None = None  # Neutron acts only if the resource still has this revision_number


class Api:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def send(self, request: Request, query: Json | None = None) -> Json:
        name, method, where, body, revision = request
        headers = {} if revision is None else {"If-Match": f"revision_number={revision}"}
        service = Service(name, functools.partial(self._request, name), **NO_RETRIES)
        answer = service.send(method, where, json=body, headers=headers, params=query)
        if not answer.error:
            return answer.body
        if answer.status == 412 and revision is not None:
            raise Outdated(answer.error)
        if answer.status == 500:
            raise Crashed(answer.error)
        if answer.status > 500 or answer.status in _TEMPORARY_STATUSES:
            raise CloudUnreachable(answer.error)
        raise Refused(answer.error, answer.status, answer.error_type)

    def project_id(self) -> str | None:
        """Gives the credentials' project, if they came from Keystone."""
        try:
            return cast("str | None", self._connection.session.get_project_id())
        except keystoneauth1.exceptions.ClientException as error:
            raise CloudUnreachable(f"Keystone cannot be reached: {error}") from None

    def show(self, service: str, collection: str, id: str) -> Json | None:
        try:
            [found] = self.send(Request(service, "GET", path(collection, id))).values()
        except Refused as error:
            if error.status != 404:
                raise
            return None
        return dict(found)

    def find(self, service: str, where: str, **query: Any) -> list[Json]:
        """Gives all items of a listing."""
        get = functools.partial(self.send, Request(service, "GET", where))
        return list(all_pages(get, where.split("/")[1].replace("-", "_"), query))

    def find_any(self, where: str, field: str, values: Iterable[str]) -> list[Json]:
        """Lists what Neutron has with one of these values. With no values, nothing matches."""
        remaining, found = iter(sorted(set(values))), []
        while batch := list(itertools.islice(remaining, _VALUES_PER_QUERY)):
            found += [e for e in self.find(NEUTRON, where, **{field: batch}) if e[field] in batch]
        return found

    def _request(self, name: str, *call: str, **options: Any) -> Any:
        try:
            # openstacksdk makes a service's adapter on first use, which may ask Keystone.
            adapter = getattr(self._connection, _SERVICE_TYPES[name])
            version = MICROVERSION if name == NOVA else None
            return adapter.request(*call, microversion=version, **options)
        except openstack.exceptions.SDKException as error:
            raise CloudUnreachable(f"{name} cannot be reached: {error}") from None
