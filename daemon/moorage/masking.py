"""Keeps secrets out of texts that reach the log, `status` and notifications.

A known secret becomes `******` wherever a text quotes any long part of it. A module's value, which
may or may not be a secret, becomes `<its.place>` where a text quotes it whole.
"""

import base64
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from moorage_rpc.exceptions import MoorageError

MASK = "******"

# A quote may be cut short, so any run of this many characters of a secret counts as a part of it.
_RUN = 12
_LONGEST_MESSAGE = 100_000  # masking takes memory for each character
_SECRET_NAME = re.compile(r"pass|secret|token|credential|key$|user_?data", re.IGNORECASE)
# Shorter values would be found by chance, inside other words.
_SHORTEST_SECRET, _SHORTEST_VALUE = 4, 8


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def texts_in(value: Any, with_keys: bool = False) -> set[str]:
    """Gives the strings and numbers of plain data, as text."""
    if isinstance(value, dict):
        value = [*value.values(), *(value if with_keys else ())]
    if isinstance(value, list | tuple):
        return {text for each in value for text in texts_in(each, with_keys)}
    return set() if value is None or isinstance(value, bool) else {str(value)} - {""}


def masked(message: str, secrets: Collection[str]) -> str:
    """Masks each quote of a secret: as it is, escaped or in base64."""
    runs: dict[str, list[int]] = {}
    for start in range(len(message) - _RUN + 1):
        runs.setdefault(message[start : start + _RUN].lower(), []).append(start)
    covered: set[int] = set()
    encoded = [base64.b64encode(each.encode(errors="replace")).decode() for each in secrets]
    forms = [*encoded, *(form for secret in secrets for form in _escaped_forms(secret))]
    for form in {form.lower() for form in forms if form}:
        if len(form) < _RUN:
            for found in re.finditer(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", message, re.I):
                covered.update(range(*found.span()))
        for offset in range(len(form) - _RUN + 1):
            for start in runs.pop(form[offset : offset + _RUN], ()):
                covered.update(range(start, start + _RUN))
    stretches = itertools.groupby(range(len(message)), covered.__contains__)
    return "".join(
        MASK if is_secret else "".join(message[at] for at in places)
        for is_secret, places in stretches
    )


def masked_values(message: str, data: Any, only_secrets: bool = False) -> str:
    """Replaces each value of `data` by its place, such as `<shop.dbPassword>`.

    A value may be a secret whatever its name is, so all long texts count unless `only_secrets`.
    """
    places: dict[str, str] = {}
    for place, value in _leaves(data, ""):
        if (secret := is_secret(place)) or (isinstance(value, str) and not only_secrets):
            text, shortest = str(value), _SHORTEST_SECRET if secret else _SHORTEST_VALUE
            forms = map(str.strip, (*_escaped_forms(text), *text.splitlines()))
            places |= {form: place for form in forms if len(form) >= shortest and form in message}
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(pattern, lambda found: f"<{places[found[0]]}>", message) if places else message


def without_secrets(value: Any, secrets: Collection[str]) -> Any:
    """Masks each text of plain data that is a secret."""
    if isinstance(value, dict):
        return {key: without_secrets(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each, secrets) for each in value]
    return MASK if value in secrets else value


def masking(secrets: Collection[str]) -> contextlib.AbstractContextManager[None]:
    """Masks the secrets in an error that is raised inside."""

    def mask(text: str) -> str:
        if len(text) > _LONGEST_MESSAGE:  # cut at a space, so that no short secret is cut in two
            text = f"{text[:_LONGEST_MESSAGE].rpartition(' ')[0]} ..."
        return masked(text, secrets)

    return _rewriting_errors(mask, "")


def masking_values(
    data: Any, only_secrets: bool = False, but: object = ""
) -> contextlib.AbstractContextManager[None]:
    """Applies `masked_values` to an error that is raised inside. A leading `but` stays whole."""
    return _rewriting_errors(lambda text: masked_values(text, data, only_secrets), str(but))


@contextlib.contextmanager
def _rewriting_errors(rewrite: Callable[[str], str], prefix: str) -> Iterator[None]:
    try:
        yield
    except MoorageError as error:
        rest = str(error).removeprefix(prefix)
        error.args = (str(error).removesuffix(rest) + rewrite(rest),)
        raise error from None  # its cause would show the secrets in a traceback


def _escaped_forms(text: str) -> tuple[str, ...]:
    return text, repr(text)[1:-1], json.dumps(text)[1:-1]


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
