"""Remembers a stack's secrets, and every text that a function has made from one."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from moorage.masking import MASK, texts_in
from moorage.scalars import conform
from moorage_rpc.exceptions import InvalidRequest


class _Secret(NamedTuple):
    shown: str  # what people may see of the text
    sources: frozenset[str]  # the hidden values and random strings that it was made from


class Secrets:
    def __init__(self) -> None:
        self._known: dict[str, _Secret] = {}
        self._keys: set[str] = set()  # of hidden maps; other maps may well have the same

    @property
    def texts(self) -> Collection[str]:
        """What no error may quote. The collection grows as secrets are added."""
        return self._known.keys()

    def add_hidden(self, value: Any) -> None:
        """Adds a hidden parameter's value, which is never shown."""
        texts = texts_in([value, conform(value)])  # a number as typed, and as printed
        self._known |= {text: _Secret(MASK, frozenset([text])) for text in texts}
        self._keys |= texts_in(value, with_keys=True) - texts

    def add_converted(self, given: Any, value: Any) -> None:
        """Adds the parts of a value, if it is a secret that has been given another type."""
        if self.shown(given) != given and value != given:
            self.add_hidden(value)
        else:
            self.call(lambda _: value, given)

    def add_generated(self, text: str) -> None:
        """Adds a random string. Outputs show it, since nobody could learn it otherwise."""
        self._known[text] = _Secret(text, frozenset([text]))

    def call(self, function: Callable[[Any], Any], arguments: Any, only_joins: bool = False) -> Any:
        """Calls a function, and takes the new texts in its result for secrets if it was given one.

        If it `only_joins` texts, its result may be shown with just the hidden parts masked.
        """
        result = function(arguments)
        given = texts_in(arguments, with_keys=True) if self._known else set()
        if sources := self._sources(given):
            masked = self.shown(arguments)
            shown = None if masked == arguments else MASK
            if shown and only_joins:
                with contextlib.suppress(ValueError, InvalidRequest):  # it may need what is masked
                    shown = function(masked)
            taken_from_keys = texts_in(result) & (self._keys - texts_in(arguments))
            for text in (texts_in(result, with_keys=True) - given) | taken_from_keys:
                self._known[text] = _Secret(shown or text, sources)
        return result

    def shown(self, value: Any) -> Any:
        """Masks what is hidden in plain data."""
        if isinstance(value, dict):
            items = ((key, self.shown(each)) for key, each in value.items())
            return {
                MASK if key in self._keys and each != value[key] else self.shown(key): each
                for key, each in items
            }
        if isinstance(value, list):
            return [self.shown(each) for each in value]
        secret = None if value is None or isinstance(value, bool) else self._known.get(str(value))
        return secret.shown if secret and secret.shown != value else value

    def within(self, value: Any) -> list[str]:
        """Lists the secrets that the daemon must mask in an error about this value."""
        texts = texts_in(value, with_keys=True)
        return sorted(self._sources(texts) | {text for text in texts if text in self._known})

    def _sources(self, texts: set[str]) -> frozenset[str]:
        found = (self._known[text].sources for text in texts if text in self._known)
        return frozenset[str]().union(*found)
