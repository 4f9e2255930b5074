"""Calls the HTTP API of an OpenStack service."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

import keystoneauth1.exceptions

from moorage import request_ids
from moorage.records import Json
from moorage_rpc.exceptions import CloudUnreachable

NO_RETRIES = {"connect_retries": 0, "status_code_retries": 0}


class Answer(NamedTuple):
    status: int
    body: Json
    error: str = ""  # for a status of 400 or more, a message with the service's reason
    error_type: str = ""  # the service's name for the error, if it gives one


def path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


class Service:
    """One service's API. It raises `CloudUnreachable` if the service itself does not answer."""

    def __init__(self, name: str, request: Callable[..., Any], **options: Any) -> None:
        """`request` is a keystoneauth adapter's method of that name. Each call gets `options`."""
        self._name, self._request, self._options = name, request, options

    def send(self, method: str, where: str, may_repeat: bool = False, **options: Any) -> Answer:
        """Makes a call, and gives the answer even if it is an error."""
        options = {"global_request_id": request_ids.for_header(), **self._options, **options}
        if method != "GET" and not may_repeat:  # a configured retry could make a change twice
            options |= NO_RETRIES
        try:
            # Bodies are not logged, since user data may hold secrets.
            response = self._request(where, method, raise_exc=False, log=False, **options)
            # keystoneauth does not try again while another thread is replacing the token.
            if response.status_code == 401:
                response = self._request(where, method, raise_exc=False, log=False, **options)
        except keystoneauth1.exceptions.ClientException as error:
            raise CloudUnreachable(f"{self._name} cannot be reached: {error}") from None
        status, body = response.status_code, _json_object(response)
        answered = f"{self._name} answered {status}"
        if response.ok:
            if body is None:
                raise CloudUnreachable(f"{answered}, not with a JSON object")
            return Answer(status, body)
        match list((body or {}).values()):
            case [{"message": reason} as fault]:  # Nova's, Neutron's and Keystone's form
                return Answer(status, {}, f"{answered}: {reason}", fault.get("type", ""))
            case [[{"detail": reason} as fault, *_]]:  # Placement's
                return Answer(status, {}, f"{answered}: {reason}", fault.get("code", ""))
        if status == 404:  # it may be a proxy's, so it does not prove that a thing is gone
            raise CloudUnreachable(f"{self._name} is not at its URL: {where} gave 404")
        return Answer(status, {}, f"{answered}: {response.reason}")

    def expect(self, method: str, where: str, allow: str | int = 0, **options: Any) -> Json | None:
        """Gives the body, or None for an error whose type or status is `allow`. Others raise."""
        answer = self.send(method, where, **options)
        if answer.error and allow not in (answer.error_type, answer.status):
            raise CloudUnreachable(answer.error)
        return None if answer.error else answer.body


def neutron_service(adapter: Any) -> Service:
    """Returns Neutron's API, whether or not the catalog's URL has its version."""

    def request(where: str, method: str, **options: Any) -> Any:
        root = (adapter.get_endpoint() or "").rstrip("/").removesuffix("/v2.0")
        return adapter.request(f"{root}/v2.0{where}", method, **options)

    return Service("Neutron", request)


def all_pages(get: Callable[[Json], Json], key: str, query: Json) -> Iterator[Json]:
    """Gives the items of a listing. `get` fetches the page for a query."""
    while True:
        page = get(query)
        if not isinstance(page.get(key), list):
            raise CloudUnreachable(f"The answer to a listing has no list of {key}")
        yield from page[key]
        links = (each["href"] for each in page.get(f"{key}_links", ()) if each["rel"] == "next")
        link = next(links, page.get("next")) or ""  # the second is Glance's form
        # Only the marker is taken: behind a proxy the link may name an unreachable host.
        marker = dict(parse_qsl(urlsplit(link).query)).get("marker")
        if not marker or marker == query.get("marker"):
            return
        query = query | {"marker": marker}


def _json_object(response: Any) -> Json | None:
    try:
        body = (response.json() or {}) if response.content else {}
    except ValueError:
        return None
    return body if isinstance(body, dict) else None
