"""Gives each parameter its value, in its type and within its constraints."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from oslo_utils import strutils

from moorage.cli.heat.budget import Budget
from moorage.cli.heat.template import Environment, Parameter, Template
from moorage.records import Json, is_too_deep
from moorage.servers.errors import at
from moorage_rpc.exceptions import InvalidRequest

_BAD_RULE = ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError


def hidden_names(template: Template, environments: Sequence[Environment]) -> set[str]:
    encrypted = {name for each in environments for name in each.encrypted_param_names or ()}
    return encrypted | {name for name, each in template.parameters.items() if each.hidden}


def parameter_values(
    template: Template, environments: Sequence[Environment], given: Json, budget: Budget
) -> Json:
    """Returns the checked value of each parameter that has one. Later sources win."""
    for each in environments:
        if any(way != "overwrite" for way in (each.parameter_merge_strategies or {}).values()):
            raise InvalidRequest("parameter_merge_strategies: only overwrite is supported")
    hidden = hidden_names(template, environments)
    explicit = [*(each.parameters or {} for each in environments), given]
    if unknown := {name for source in explicit for name in source} - template.parameters.keys():
        raise InvalidRequest(f"{template.file}: has no parameter {', '.join(sorted(unknown))}")
    sources = [
        {name: each.default for name, each in template.parameters.items()},
        *(each.parameter_defaults or {} for each in environments),
        *explicit,
    ]
    chosen = {name: v for source in sources for name, v in source.items() if v is not None}
    return {
        name: _checked(
            parameter, chosen[name], f"{template.file}: parameter {name}", name in hidden, budget
        )
        for name, parameter in template.parameters.items()
        if name in chosen
    }


def immutable_digests(template: Template, values: Json) -> dict[str, str]:
    """Hashes the immutable parameters, so that the daemon sees a change but no value."""
    return {
        name: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
        for name, value in values.items()
        if template.parameters[name].immutable
    }


def _checked(parameter: Parameter, given: Any, place: str, is_hidden: bool, budget: Budget) -> Any:
    shown = "the value" if is_hidden else repr(given)
    convert = _TYPES[parameter.type]
    try:
        value = convert(given)
    except (ValueError, TypeError, RecursionError):
        raise InvalidRequest(f"{place}: {shown} is not of the type {parameter.type}") from None
    for constraint in parameter.constraints or ():
        for kind, rule in constraint.items():
            named = kind if is_hidden else f"{kind} {rule}"  # the rule may list the secret
            try:
                with at(place):
                    is_met = _meets(value, kind, rule, convert, budget)
            except (*_BAD_RULE, re.error):
                raise InvalidRequest(f"{place}: {named} is not a valid constraint") from None
            if not is_met:
                raise InvalidRequest(f"{place}: {shown} breaks the constraint {named}")
    return value


def _meets(value: Any, kind: str, rule: Any, convert: Callable[[Any], Any], budget: Budget) -> bool:
    match kind:
        case "allowed_values" if isinstance(value, list):
            return set(value) <= set(convert(rule))
        case "allowed_values":
            return value in map(convert, rule)
        case "allowed_pattern":
            with budget.matching():
                return bool(re.fullmatch(rule, value))
        case "length" | "range":
            size = len(value) if kind == "length" else value
            return bool(float(rule.get("min", size)) <= size <= float(rule.get("max", size)))
        case "modulo":
            return bool(value % _number(rule["step"]) == _number(rule["offset"]))
        case "description" | "custom_constraint":  # the build checks a custom one, in the cloud
            return True
    raise ValueError


def _string(value: Any) -> str:
    if isinstance(value, dict | list):
        raise TypeError
    return str(value)


def _number(value: Any) -> float:
    if not math.isfinite(number := float(str(value))):
        raise ValueError
    return int(value) if str(value).lstrip("+-").isdigit() else number


def _boolean(value: Any) -> bool:
    return bool(strutils.bool_from_string(value, strict=True))


def _json(value: Any) -> Any:
    if isinstance(value, str) and is_too_deep(value := json.loads(value or "{}")):
        raise ValueError
    return value


def _list(value: Any) -> list[str]:
    if isinstance(value, list):
        return [str(each) for each in value]
    return [each.strip() for each in _string(value).split(",")] if value != "" else []


_TYPES: dict[str, Callable[[Any], Any]] = {
    "string": _string,
    "number": _number,
    "boolean": _boolean,
    "json": _json,
    "comma_delimited_list": _list,
}
