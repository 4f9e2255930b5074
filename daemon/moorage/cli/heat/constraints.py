"""Checks a parameter's value against one constraint."""

import re
from typing import Any

from moorage.cli.heat.budget import Budget
from moorage.cli.heat.operands import as_text, in_heat, printed
from moorage.cli.heat.parameter_types import as_number, as_parameter


def meets(value: Any, type_name: str, kind: str, rule: Any, budget: Budget) -> bool:
    """Says whether a converted value meets a constraint. A bad one raises `ValueError`."""
    match kind, type_name:
        case "allowed_values", "string" | "number" | "boolean" | "comma_delimited_list":
            with budget.matching():
                return _is_allowed(value, type_name, rule)
        case "allowed_pattern", "string":
            with budget.matching():
                return _matches(value, rule)
        case "length", "string" | "comma_delimited_list" | "json":
            return isinstance(value, str | list | dict) and _is_within(len(value), rule)
        case "range", "number":
            return _is_within(value, rule)
        case "modulo", "number":
            return _leaves_offset(value, rule)
        case "description" | "custom_constraint", _:  # the build checks a custom one, in the cloud
            return True
        case "allowed_values" | "allowed_pattern" | "length" | "range" | "modulo", _:
            raise ValueError(f"it does not apply to the type {type_name}")
    raise ValueError("there is no such kind")


def _is_allowed(value: Any, type_name: str, rule: Any) -> bool:
    if not isinstance(rule, list):
        raise ValueError("it takes a list")
    is_list = type_name == "comma_delimited_list"
    try:
        allowed = [printed(each) if is_list else as_parameter(type_name, each) for each in rule]
    except ValueError:
        raise ValueError(f"each value must be of the type {type_name}") from None
    typed, parsed = set(allowed), {in_heat(each) for each in allowed}
    return all(each in typed or in_heat(each) in parsed for each in (value if is_list else [value]))


def _matches(text: str, rule: Any) -> bool:
    try:
        return bool(re.fullmatch(as_text(rule, "the pattern"), text))
    except (re.error, OverflowError, RecursionError):
        raise ValueError("it is not a regular expression") from None


def _numbers(rule: Any, *keys: str) -> list[float | None]:
    problem = ValueError(f"it takes a map of the numbers {' and '.join(keys)}")
    if not isinstance(rule, dict) or rule.keys() - set(keys):
        raise problem
    try:
        return [None if rule.get(key) is None else as_number(rule[key]) for key in keys]
    except ValueError:
        raise problem from None


def _is_within(number: float, rule: Any) -> bool:
    least, most = _numbers(rule, "min", "max")
    if least is None and most is None:
        raise ValueError("it needs min or max")
    return (least is None or least <= number) and (most is None or number <= most)


def _leaves_offset(number: float, rule: Any) -> bool:
    step, offset = _numbers(rule, "step", "offset")
    if step is None or offset is None or step % 1 or offset % 1:
        raise ValueError("it needs step and offset, as whole numbers")
    if not (0 <= offset < step or step < offset <= 0):
        raise ValueError("offset must be nearer to 0 than step, and have the same sign")
    return number == int(number) and int(number) % int(step) == offset
