"""Converts a value to a parameter's type. Each function raises `ValueError` if it cannot."""

import math
from collections.abc import Callable
from typing import Any

from oslo_utils import strutils

from moorage import scalars
from moorage.cli.heat.operands import as_text, from_json, in_heat, is_boolean, printed
from moorage.cli.heat.placeholders import Placeholder, first_placeholder


def as_number(value: Any) -> float:
    if is_boolean(value) or not isinstance(value, str | int | float):
        raise ValueError
    number: float = scalars.conform(value)
    if isinstance(value, str):
        try:
            number = int(value)
        except ValueError:
            number = float(value)
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError
    return number


def _boolean(value: Any) -> bool:
    return bool(strutils.bool_from_string(str(in_heat(value)), strict=True))


def _json(value: Any) -> Any:
    return from_json(value) if isinstance(value, str) and value else value


def _list(value: Any) -> list[str]:
    if isinstance(value, list):
        return [first_placeholder(each) or printed(each) for each in value]
    if "," in (text := as_text(value)):
        return [each.strip() for each in text.split(",")]  # Heat keeps the spaces
    return [text] if text else []


_TYPES: dict[str, Callable[[Any], Any]] = {
    "string": lambda value: first_placeholder(value) or printed(value),
    "number": as_number,
    "boolean": _boolean,
    "json": _json,
    "comma_delimited_list": _list,
}


def as_parameter(type_name: str, value: Any) -> Any:
    return value if isinstance(value, Placeholder) else _TYPES[type_name](value)


def as_property(type_name: str, value: Any) -> Any:
    """Converts the value of a property. Null is the empty value, and a list keeps its items."""
    match type_name, value:
        case _, None:
            empty = {"string": "", "number": 0, "boolean": False, "json": {}}
            return empty.get(type_name, [])
        case "string", _:
            return as_text(value)
        case "comma_delimited_list", list():
            return value
        case "json", int() | float():
            raise ValueError
    return as_parameter(type_name, value)


def as_nested_parameter(type_name: str, value: Any) -> Any:
    """Converts a property for a nested template.

    Heat hands a list over as one text, so an item that has commas becomes several items.
    """
    value = as_property(type_name, value)
    if type_name != "comma_delimited_list" or not isinstance(value, list):
        return value
    if value and all(isinstance(each, dict) for each in value):
        value = [
            first_placeholder(each) or f".member.{index}.{key}={printed(each)}"
            for index, member in enumerate(value)
            for key, each in member.items()
        ]
    items: list[str] = []
    for each in value:
        text = "" if each is None else as_text(each)
        items += [text] if isinstance(text, Placeholder) else _list(text) or [""]
    return [] if items == [""] else items
