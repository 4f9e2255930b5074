"""Says where in a request or a template a refusal belongs."""

import contextlib
from collections.abc import Iterator

from moorage_rpc.exceptions import MoorageError


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place before the words of a refusal."""
    try:
        yield
    except MoorageError as error:
        raise type(error)(f"{place}: {error}") from None
