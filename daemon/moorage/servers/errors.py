"""Says which part of a request or a template an error is about."""

import contextlib
from collections.abc import Iterator

from moorage_rpc.exceptions import InvalidRequest, MoorageError


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place before the message of an error that is raised inside."""
    try:
        yield
    except MoorageError as error:
        raise type(error)(f"{place}: {error}") from None


def no_ipv4(floating_id: str | None, place: str) -> InvalidRequest:
    return InvalidRequest(
        f"floating_ip {floating_id} must lead to an IPv4 address, and {place} has none"
    )
