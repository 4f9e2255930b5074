"""Keeps secrets out of messages that quote a request, such as an agent's or Nova's errors."""

import base64
import contextlib
import itertools
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from moorage_rpc.exceptions import MoorageError

MASK = "******"

# A quote may be cut short, so any run of this many characters of a secret counts as a part of it.
_RUN = 12
_LONGEST_MESSAGE = 100_000  # masking takes memory for each character


def texts_in(value: Any, with_keys: bool = False) -> set[str]:
    """The strings and numbers of plain data, as text."""
    if isinstance(value, dict):
        value = [*value.values(), *(value if with_keys else ())]
    if isinstance(value, list | tuple):
        return {text for each in value for text in texts_in(each, with_keys)}
    return set() if value is None or isinstance(value, bool) else {str(value)} - {""}


def masked(message: str, secrets: Collection[str]) -> str:
    """The message with a mask wherever it quotes a secret: as it is, escaped or in base64."""
    runs: dict[str, list[int]] = {}
    for start in range(len(message) - _RUN + 1):
        runs.setdefault(message[start : start + _RUN].lower(), []).append(start)
    covered: set[int] = set()
    for form in {form.lower() for secret in secrets for form in _quoted_forms(secret)}:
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


def without_secrets(value: Any, secrets: Collection[str]) -> Any:
    """Plain data with a mask in the place of each text that is a secret."""
    if isinstance(value, dict):
        return {key: without_secrets(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each, secrets) for each in value]
    return MASK if value in secrets else value


@contextlib.contextmanager
def masking(secrets: Collection[str]) -> Iterator[None]:
    """Masks the secrets in an error that is raised inside."""
    try:
        yield
    except MoorageError as error:
        text = str(error)
        if len(text) > _LONGEST_MESSAGE:  # cut at a space, so that no short secret is cut in two
            text = f"{text[:_LONGEST_MESSAGE].rpartition(' ')[0]} ..."
        error.args = (masked(text, secrets),)
        raise error from None  # its cause would show them in a traceback


def _quoted_forms(secret: str) -> set[str]:
    encoded = base64.b64encode(secret.encode(errors="replace")).decode()
    return {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], encoded} - {""}
