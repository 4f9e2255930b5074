"""Gives each parameter its value, in its type and within its constraints."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from moorage import scalars
from moorage.cli.heat.budget import Budget
from moorage.cli.heat.constraints import meets
from moorage.cli.heat.merging import merged_sections
from moorage.cli.heat.operands import kind_of
from moorage.cli.heat.parameter_types import as_nested_parameter, as_parameter, as_property
from moorage.cli.heat.placeholders import first_placeholder
from moorage.cli.heat.template import Environment, Parameter, Template
from moorage.records import Json
from moorage.servers.errors import at
from moorage_rpc.exceptions import InvalidRequest

_TYPE_NAMES = "string", "number", "boolean", "json", "comma_delimited_list"
_Conversion = Callable[[str, Any], Any]


def hidden_names(template: Template, environments: Sequence[Environment]) -> set[str]:
    encrypted = {name for each in environments for name in each.encrypted_param_names or ()}
    return encrypted | {name for name, each in template.parameters.items() if each.hidden}


def parameter_values(
    template: Template, environments: Sequence[Environment], given: Json, budget: Budget
) -> Json:
    """Returns the checked value of each parameter that has one. Later sources win."""
    _refuse_unknown(template, *(each.parameters or {} for each in environments), given)
    defaults, explicit = merged_sections(environments, _types(template))
    chosen = defaults | explicit | {name: v for name, v in given.items() if v is not None}
    return _values(template, hidden_names(template, environments), chosen, {}, budget)


def nested_parameter_values(
    template: Template, environments: Sequence[Environment], properties: Json, budget: Budget
) -> Json:
    """Like `parameter_values`, for a nested template with the properties that its parent gives.

    As in Heat, a property that is null is the empty value of its type, and not the default.
    """
    _refuse_unknown(template, properties)
    outer = [msgspec.structs.replace(each, parameters=None) for each in environments]
    defaults, _ = merged_sections(outer, _types(template))
    return _values(template, hidden_names(template, environments), defaults, properties, budget)


def converted(type_name: str | None, value: Any) -> Any:
    """Returns the value of an `OS::Heat::Value` in its type, or raises `InvalidRequest`."""
    if type_name is None:
        return value
    if type_name not in _TYPE_NAMES:
        raise InvalidRequest(f"the type {type_name} is not one of {', '.join(_TYPE_NAMES)}")
    try:
        return as_property(type_name, value)
    except ValueError:
        raise InvalidRequest(
            f"the value, {kind_of(value)}, is not of the type {type_name}"
        ) from None


def immutable_digests(template: Template, values: Json) -> dict[str, str]:
    """Hashes the immutable parameters, so that the daemon sees a change but no value."""
    return {
        name: hashlib.sha256(
            json.dumps(scalars.conform(value), sort_keys=True).encode()
        ).hexdigest()
        for name, value in values.items()
        if template.parameters[name].immutable
    }


def _types(template: Template) -> dict[str, str]:
    return {name: each.type for name, each in template.parameters.items()}


def _refuse_unknown(template: Template, *sources: Json) -> None:
    if unknown := {name for source in sources for name in source} - template.parameters.keys():
        raise InvalidRequest(f"{template.file}: has no parameter {', '.join(sorted(unknown))}")


def _values(
    template: Template, hidden: set[str], chosen: Json, properties: Json, budget: Budget
) -> Json:
    values = {}
    for name, parameter in template.parameters.items():
        given = properties.get(name, chosen.get(name, parameter.default))
        if given is not None or name in properties:
            convert = as_nested_parameter if name in properties else as_parameter
            with at(f"{template.file}: parameter {name}"):
                values[name] = _checked(parameter, given, convert, name in hidden, budget)
    return values


def _checked(
    parameter: Parameter, given: Any, convert: _Conversion, is_hidden: bool, budget: Budget
) -> Any:
    def refusal(problem: str) -> InvalidRequest:
        shown = "the value" if is_hidden else _shown(given)
        return InvalidRequest(f"{shown} {problem}")

    try:
        value = convert(parameter.type, given)
    except ValueError:
        raise refusal(f"is not of the type {parameter.type}") from None
    budget.spend_on(value)
    for constraint in () if first_placeholder(value) else parameter.constraints or ():
        for kind, rule in constraint.items():
            # The rule may list the secret.
            named = kind if is_hidden else f"{kind} {scalars.conform(rule)}"
            try:
                is_met = meets(value, parameter.type, kind, rule, budget)
            except ValueError as error:
                raise InvalidRequest(f"{named} is not a valid constraint: {error}") from None
            if not is_met:
                raise refusal(f"breaks the constraint {named}")
    return value


def _shown(value: Any) -> str:
    if isinstance(value, str | list | dict):
        return repr(scalars.conform(value))
    return "null" if value is None else str(value)
