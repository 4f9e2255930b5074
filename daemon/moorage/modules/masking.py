"""Keeps values out of texts that reach the log, `status` and notifications."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from moorage_rpc.exceptions import MoorageError

_SECRET_NAME = re.compile(r"pass|secret|token|credential|key$|user_?data", re.IGNORECASE)
# Shorter texts would be found by chance, inside other words.
_SHORTEST_SECRET, _SHORTEST_VALUE = 4, 8


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def values_in(data: Any, only_secrets: bool = False) -> dict[str, str]:
    """The texts to mask, each with the place where it stands, such as `shop.dbPassword`.

    A value may be a secret whatever its name is, so all long texts count unless `only_secrets`.
    """
    found: dict[str, str] = {}
    for place, value in _leaves(data, ""):
        if (secret := is_secret(place)) or (isinstance(value, str) and not only_secrets):
            text, shortest = str(value), _SHORTEST_SECRET if secret else _SHORTEST_VALUE
            forms = text, json.dumps(text)[1:-1], repr(text)[1:-1], *text.splitlines()
            found |= {form.strip(): place for form in forms if len(form.strip()) >= shortest}
    return found


def masked(text: str, values: dict[str, str]) -> str:
    """The text with `<place>` for each value, which still tells the operator what stood there."""
    if not (present := sorted((each for each in values if each in text), key=len, reverse=True)):
        return text
    return re.sub("|".join(map(re.escape, present)), lambda found: f"<{values[found[0]]}>", text)


@contextlib.contextmanager
def in_errors(data: Any, only_secrets: bool = False, but: object = "") -> Iterator[None]:
    """Masks the values of `data` in an error. A leading `but`, the culprit's path, stays whole."""
    try:
        yield
    except MoorageError as error:
        rest = str(error).removeprefix(str(but))
        start = str(error).removesuffix(rest)
        raise type(error)(start + masked(rest, values_in(data, only_secrets))) from None


def _leaves(data: Any, place: str) -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict):
        for key, value in data.items():
            if key != "enabledModules":
                yield from _leaves(value, f"{place}.{key}" if place else key)
    elif isinstance(data, list):
        for value in data:
            yield from _leaves(value, place)
    elif data is not None and not isinstance(data, bool):
        yield place, data
