"""Says which part of a request or a template an error is about."""

import contextlib
from collections.abc import Iterator

from moorage_rpc.exceptions import MoorageError


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place before the message of an error that is raised inside."""
    try:
        yield
    except MoorageError as error:
        raise type(error)(f"{place}: {error}") from None
