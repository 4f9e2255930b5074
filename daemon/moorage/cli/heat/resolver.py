"""Replaces the functions in a value by their results."""

import contextlib
import textwrap
from typing import Any, Protocol

import msgspec

from moorage.cli.heat.budget import Budget
from moorage.cli.heat.functions import PURE
from moorage.cli.heat.hidden import Secrets
from moorage.cli.heat.placeholders import (
    Placeholder,
    causes_in,
    first_placeholder,
    made_from,
    unavailable,
)
from moorage.cli.heat.template import Template
from moorage.scalars import Boolean
from moorage_rpc.exceptions import InvalidRequest

_REFERENCES = ("get_param", "get_resource", "get_attr", "get_file", "resource_facade")
_OLD_REFERENCES = ("Ref", "Fn::ResourceFacade")
# These put texts together and never look into them, so a result can show its placeholders.
_JOINING = (
    *("str_replace", "str_replace_strict", "str_replace_vstrict", "list_join"),
    *("Fn::Replace", "Fn::Join", "Fn::Base64"),
)
_LONGEST_QUOTE = 100
_OMITTED = object()  # what an `if` with two arguments gives when its condition is false


class Names(Protocol):
    """What a template's functions can refer to."""

    template: Template

    def parameter(self, name: str, path: list[Any]) -> Any: ...

    def reference(self, name: str) -> Any: ...

    def attribute(self, name: str, path: list[Any]) -> Any: ...

    def file(self, name: str) -> str: ...

    def facade(self, key: str) -> Any: ...


def is_function(value: Any) -> bool:
    if not (isinstance(value, dict) and len(value) == 1):
        return False
    [name] = value
    return name in PURE or name in (*_REFERENCES, "Ref", "if", "yaql") or name.startswith("Fn::")


def _keeps_placeholders(function: str, arguments: Any) -> bool:
    """Says whether a function would only put the placeholders that it is given in its result."""
    if function == "repeat" and isinstance(arguments, dict):
        return first_placeholder(arguments | {"template": None}) is None
    return function in ("list_concat", "map_merge")


class Resolver:
    """Evaluates one template's functions and conditions."""

    def __init__(self, names: Names, secrets: Secrets, budget: Budget) -> None:
        self._names, self._secrets, self._budget = names, secrets, budget
        self._open_conditions: set[str] = set()

    def evaluate(self, value: Any) -> Any:
        return None if (result := self._walk(value)) is _OMITTED else result

    def holds(self, condition: Any) -> bool | Placeholder:
        self._budget.spend(1)
        match condition:
            case str(name):
                return self._named_condition(name)
            case {"not": inner}:
                verdict = self.holds(inner)
                return first_placeholder(verdict) or not verdict
            case {"and": list(parts)} | {"or": list(parts)}:
                verdicts, deciding = [self.holds(each) for each in parts], "or" in condition
                if deciding in verdicts:
                    return deciding
                return first_placeholder(verdicts) or not deciding
        if isinstance(result := self.evaluate(condition), Placeholder):
            return result
        if not isinstance(result, bool | Boolean):
            raise InvalidRequest(f"the condition {condition} is neither true nor false")
        return bool(result)

    def _named_condition(self, name: str) -> bool | Placeholder:
        if name not in self._names.template.conditions:
            raise InvalidRequest(f"there is no condition {name}")
        if name in self._open_conditions:
            raise InvalidRequest(f"the condition {name} depends on itself")
        self._open_conditions.add(name)
        try:
            return self.holds(self._names.template.conditions[name])
        finally:
            self._open_conditions.remove(name)

    def _walk(self, value: Any) -> Any:
        self._budget.spend(1, len(value) if isinstance(value, str) else 0)
        if isinstance(value, list):
            return [each for each in map(self._walk, value) if each is not _OMITTED]
        if not isinstance(value, dict):
            return value
        if not is_function(value):
            return {k: v for k, each in value.items() if (v := self._walk(each)) is not _OMITTED}
        [(name, arguments)] = value.items()
        if name == "if":
            return self._if(arguments)
        if name in PURE:
            result = self._compute(name, self.evaluate(arguments))
        elif name in _REFERENCES + _OLD_REFERENCES:
            result = self._look_up(name, self.evaluate(arguments))
        else:
            return unavailable(name, f"the function {name}, which is not supported")
        self._budget.spend_on(result)
        return result

    def _if(self, arguments: Any) -> Any:
        if not (isinstance(arguments, list) and len(arguments) in (2, 3)):
            raise InvalidRequest("if: it takes a condition and one or two values")
        condition, then, otherwise = [*arguments, _OMITTED][:3]
        if isinstance(verdict := self.holds(condition), Placeholder):
            return self._unknown("if", verdict)
        return self._walk(then if verdict else otherwise)

    def _compute(self, function: str, arguments: Any) -> Any:
        def call(given: Any) -> Any:
            try:
                return PURE[function](given, self._budget)
            except (LookupError, msgspec.ValidationError) as error:
                raise ValueError(str(error)) from None

        only_joins = function in _JOINING
        if first_placeholder(arguments) is None:
            try:
                return self._secrets.call(call, arguments, only_joins)
            except ValueError as error:
                raise InvalidRequest(f"{function}: {error}") from None
        if only_joins or _keeps_placeholders(function, arguments):
            with contextlib.suppress(ValueError):  # a placeholder may stand for a list or a map
                result = self._secrets.call(call, arguments, only_joins)
                return made_from(result, arguments) if only_joins else result
        return self._unknown(function, arguments)

    def _look_up(self, function: str, arguments: Any) -> Any:
        if first_placeholder(arguments) is not None:
            return self._unknown(function, arguments)
        names = self._names
        match function, arguments:
            case ("get_resource", str(name)):
                return names.reference(name)
            case ("Ref", str(name)) if name in names.template.resources:
                return names.reference(name)
            case ("get_param" | "Ref", str(name)):
                return names.parameter(name, [])
            case ("get_param", [str(name), *path]):
                return names.parameter(name, path)
            case ("get_attr", [str(name), *path]):
                return names.attribute(name, path)
            case ("get_file", str(name)):
                return names.file(name)
            case ("resource_facade" | "Fn::ResourceFacade", str(key)):
                return names.facade(key)
        raise InvalidRequest(f"{function}: {arguments!r} does not name anything")

    def _unknown(self, function: str, arguments: Any) -> Placeholder:
        """Stands for the result of a function that cannot work on a placeholder."""
        first = self._secrets.shown(first_placeholder(arguments))
        text = textwrap.shorten(first, _LONGEST_QUOTE, placeholder="...")
        return Placeholder(f"<{function} of {text}>", causes_in(arguments))
