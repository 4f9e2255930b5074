"""Looks up a setting that a flavor writes as `hw:NAME`, and an image as `hw_NAME`."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, TypeVar

from oslo_utils import strutils

T = TypeVar("T")


class Setting(NamedTuple):
    """One extra spec or image property. It is false if it is absent or empty."""

    key: str  # with the record that it is in
    text: str

    def __bool__(self) -> bool:
        return bool(self.text)

    @property
    def is_on(self) -> bool:
        return bool(strutils.bool_from_string(self.text))

    def error(self, problem: str) -> ValueError:
        stated = f"{self.key}={self.text[:50]}" if self else self.key
        return ValueError(f"{stated}: {problem}")

    def parsed(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.text)
        except ValueError as error:
            raise self.error(str(error)) from None


class Settings(NamedTuple):
    """A flavor's extra specs and an image's properties."""

    extra_specs: Mapping[str, str]
    properties: Mapping[str, str]

    def spec(self, key: str, choices: Collection[str] = ()) -> Setting:
        return _one_of(Setting(f"extra_specs.{key}", self.extra_specs.get(key, "")), choices)

    def image(self, key: str, choices: Collection[str] = ()) -> Setting:
        return _one_of(Setting(f"image.properties.{key}", self.properties.get(key, "")), choices)

    def both(self, name: str, choices: Collection[str] = ()) -> tuple[Setting, Setting]:
        return self.spec(f"hw:{name}", choices), self.image(f"hw_{name}", choices)

    def agreed(self, name: str, choices: Collection[str]) -> Setting:
        """Returns the flavor's or the image's setting. They must not differ."""
        flavor, image = self.both(name, choices)
        if flavor and image and flavor.text != image.text:
            raise conflict(flavor, image)
        return flavor or image

    def switch(self, name: str) -> Setting | None:
        """Returns the flavor's or the image's switch, if it is on. They must not differ."""
        flavor, image = self.both(name)
        if flavor and image and flavor.is_on != image.is_on:
            raise conflict(flavor, image)
        return next((each for each in (flavor, image) if each.is_on), None)


def conflict(first: Setting, second: Setting) -> ValueError:
    return second.error(f"it cannot go with {first.key}={first.text[:50]}")


def whole_number(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 13):
        raise ValueError("it is not a whole number of at most 12 digits")
    return int(text)


def _one_of(setting: Setting, choices: Collection[str]) -> Setting:
    if setting and choices and setting.text not in choices:
        raise setting.error(f"use one of {', '.join(choices)}")
    return setting
