"""Joins the values that several environment files give, as `parameter_merge_strategies` asks."""

from collections.abc import Mapping, Sequence
from typing import Any

from moorage.cli.heat.operands import as_text, kind_of
from moorage.cli.heat.parameter_types import as_parameter
from moorage.cli.heat.template import Environment
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

_STRATEGIES = "overwrite", "merge", "deep_merge"


def merged_sections(
    environments: Sequence[Environment], types: Mapping[str, str]
) -> tuple[Json, Json]:
    """Returns the `parameter_defaults` and the `parameters` of all files, for the names in `types`.

    The first file that gives a parameter a value fixes its strategy, for both sections.
    """
    defaults: Json = {}
    explicit: Json = {}
    strategies: dict[str, str] = {}
    for file in environments:
        asked = _asked(file)
        for values, section in (defaults, file.parameter_defaults), (explicit, file.parameters):
            for name, value in (section or {}).items():
                if name not in types or value is None:
                    continue
                first = asked.get(name, asked.get("default", "overwrite"))
                strategy = strategies.setdefault(name, first)
                try:
                    if asked.get(name, strategy) != strategy:
                        raise ValueError(
                            f"{asked[name]} conflicts with {strategy} in an earlier file"
                        )
                    values[name] = _merged(values.get(name), value, types[name], strategy)
                except ValueError as error:
                    raise InvalidRequest(f"parameter_merge_strategies: {name}: {error}") from None
    return defaults, explicit


def _asked(file: Environment) -> dict[str, str]:
    asked = {k: v for k, v in (file.parameter_merge_strategies or {}).items() if v is not None}
    for name, strategy in asked.items():
        if strategy not in _STRATEGIES:
            problem = f"{strategy} is not one of {', '.join(_STRATEGIES)}"
            raise InvalidRequest(f"parameter_merge_strategies: {name}: {problem}")
    return asked


def _merged(old: Any, new: Any, type_name: str, strategy: str) -> Any:
    if old is None or strategy == "overwrite":
        return new
    match type_name:
        case "string":
            return as_text(old, "each value") + as_text(new, "each value")
        case "comma_delimited_list" if old and isinstance(old, str) and isinstance(new, str):
            return f"{old},{new}"
        case "comma_delimited_list":
            return as_parameter(type_name, old) + as_parameter(type_name, new)
        case "json":
            old, parsed = as_parameter(type_name, old), as_parameter(type_name, new)
            return _merged_maps(old, parsed, strategy == "deep_merge") if old else new
    raise ValueError(f"two values of the type {type_name} cannot be merged; use overwrite")


def _merged_maps(old: Any, new: Any, is_deep: bool) -> Json:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        raise ValueError(f"only maps can be merged, not {kind_of(old)} and {kind_of(new)}")
    return old | {
        key: _deeply_merged(old.get(key), value) if is_deep else value
        for key, value in new.items()
        if value is not None
    }


def _deeply_merged(old: Any, new: Any) -> Any:
    if not old or not isinstance(new, dict | list | str):
        return new
    if kind_of(old) != kind_of(new):
        raise ValueError(f"a key has {kind_of(old)} in one file and {kind_of(new)} in another")
    return _merged_maps(old, new, True) if isinstance(new, dict) else old + new
