"""Replaces the functions in a value by their results."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from moorage.cli.heat.budget import Budget, PastLimit
from moorage.cli.heat.functions import PURE, follow
from moorage.cli.heat.placeholders import Placeholder, first_placeholder
from moorage.cli.heat.template import Template
from moorage.masking import MASK, texts_in
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.inputs import FileTooLarge

_UNSUPPORTED = (
    *("get_attr", "resource_facade", "digest", "yaql", "filter", "make_url", "map_replace"),
    *("list_concat_unique", "str_replace_strict", "str_replace_vstrict", "Ref"),
)
_OMITTED = object()  # what an `if` with two arguments gives when its condition is false


class UnresolvableError(InvalidRequest):
    """The template may be valid, but moorage cannot work the value out."""


class Needs(NamedTuple):
    """The parameters and resources that a value refers to."""

    parameters: set[str]  # those that have no value
    skipped: set[str]  # resources that moorage does not make
    resources: set[str]  # resources whose ids were used


@dataclasses.dataclass
class Hidden:
    """The hidden parameters, and what has been worked out from them."""

    names: set[str]
    is_masked: bool = False  # whether each gives a placeholder, except to a condition
    texts: set[str] = dataclasses.field(default_factory=set)


class Resolver:
    """Evaluates one template's functions and conditions."""

    def __init__(
        self,
        template: Template,
        values: Json,
        ids: dict[str, str],
        read_file: Callable[[str], str],
        hidden: Hidden,
        budget: Budget,
    ) -> None:
        self._template, self._values, self._budget = template, values, budget
        self._ids, self._read_file = ids, read_file
        self._open_conditions: set[str] = set()
        self._needs = Needs(set(), set(), set())
        self._hidden, self._is_masked = hidden, hidden.is_masked
        self._hidden_reads = 0
        hidden.texts |= texts_in([values.get(name) for name in hidden.names], with_keys=True)

    def evaluate(self, value: Any) -> tuple[Any, Needs]:
        self._needs = Needs(set(), set(), set())
        try:
            return self._resolve(value), self._needs
        except RecursionError:
            raise PastLimit("its conditions and functions are nested too deeply") from None

    def _resolve(self, value: Any) -> Any:
        return None if (result := self._walk(value)) is _OMITTED else result

    def _holds(self, condition: Any) -> bool | Placeholder:
        """Evaluates a condition on the real values, so that masking changes no branch."""
        before, self._is_masked = (self._is_masked, self._hidden_reads), False
        try:
            return self._verdict(condition)
        finally:
            self._is_masked, self._hidden_reads = before

    def _verdict(self, condition: Any) -> bool | Placeholder:
        self._budget.spend(1)
        match condition:
            case str(name):
                return self._named_condition(name)
            case {"not": inner}:
                verdict = self._holds(inner)
                return first_placeholder(verdict) or not verdict
            case {"and": list(parts)} | {"or": list(parts)}:
                verdicts, deciding = [self._holds(each) for each in parts], "or" in condition
                if deciding in verdicts:
                    return deciding
                return first_placeholder(verdicts) or not deciding
        if not isinstance(result := self._resolve(condition), bool | Placeholder):
            raise InvalidRequest(f"the condition {condition} is neither true nor false")
        return result

    def _named_condition(self, name: str) -> bool | Placeholder:
        if name not in self._template.conditions:
            raise InvalidRequest(f"there is no condition {name}")
        if name in self._open_conditions:
            raise InvalidRequest(f"the condition {name} depends on itself")
        self._open_conditions.add(name)
        try:
            return self._holds(self._template.conditions[name])
        finally:
            self._open_conditions.remove(name)

    def _walk(self, value: Any) -> Any:
        self._budget.spend(1, len(value) if isinstance(value, str) else 0)
        if isinstance(value, list):
            return [each for each in map(self._walk, value) if each is not _OMITTED]
        if not isinstance(value, dict):
            return value
        if len(value) == 1:
            [(name, arguments)] = value.items()
            if name in _UNSUPPORTED or name.startswith("Fn::"):
                raise UnresolvableError(f"the function {name} is not supported")
            if name == "if":
                return self._if(arguments)
            if name in PURE or name in ("get_param", "get_resource", "get_file"):
                reads = self._hidden_reads
                result = self._call(name, self._resolve(arguments))
                self._budget.spend_on(result)
                if (
                    self._hidden_reads > reads
                ):  # the result is secret, except the template's own text
                    self._hidden.texts |= texts_in(result, True) - texts_in(arguments, True)
                return result
        return {key: v for key, each in value.items() if (v := self._walk(each)) is not _OMITTED}

    def _if(self, arguments: Any) -> Any:
        if not (isinstance(arguments, list) and len(arguments) in (2, 3)):
            raise InvalidRequest("if: it takes a condition and one or two values")
        condition, then, otherwise = [*arguments, _OMITTED][:3]
        if isinstance(verdict := self._holds(condition), Placeholder):
            return Placeholder(f"<if of {verdict}>")
        return self._walk(then if verdict else otherwise)

    def _call(self, function: str, arguments: Any) -> Any:
        if unknown := first_placeholder(arguments):
            return Placeholder(f"<{function} of {unknown}>")
        match function, arguments:
            case ("get_param", str(name)):
                return self._get_param(name, [])
            case ("get_param", [str(name), *path]):
                return self._get_param(name, path)
            case ("get_resource", str(name)):
                return self._get_resource(name)
            case ("get_file", str(name)):
                return self._get_file(name)
        if function not in PURE:
            raise InvalidRequest(f"{function}: {arguments!r} is not a name")
        try:
            return PURE[function](arguments, self._budget)
        except (ValueError, LookupError, msgspec.ValidationError) as error:
            raise InvalidRequest(f"{function}: {error}") from None

    def _get_param(self, name: str, path: list[Any]) -> Any:
        if name in self._values:
            if name in self._hidden.names:
                self._hidden_reads += 1
                if self._is_masked:
                    return Placeholder(MASK)
            try:
                return follow(self._values[name], path)
            except LookupError:
                return ""  # as in Heat; templates rely on it for optional keys
        if name == "OS::project_id":
            raise UnresolvableError("the parameter OS::project_id is not supported")
        if name not in self._template.parameters:
            raise InvalidRequest(f"get_param: there is no parameter {name}")
        self._needs.parameters.add(name)
        return Placeholder(f"<{'.'.join(map(str, [name, *path]))}>")

    def _get_file(self, name: str) -> str:
        if "://" in name:
            raise UnresolvableError("get_file does not fetch URLs")
        try:
            return self._read_file(name)
        except FileTooLarge:
            raise PastLimit("get_file: the file is past the limit of 16 MiB") from None
        except InvalidRequest as error:
            raise UnresolvableError(f"get_file: {error}") from None

    def _get_resource(self, name: str) -> Any:
        if not (resource := self._template.resources.get(name)):
            raise InvalidRequest(f"get_resource: there is no resource {name}")
        if not self._holds(resource.condition):
            return None
        if name in self._ids:
            self._needs.resources.add(name)
            return self._ids[name]
        if resource.external_id is None:
            self._needs.skipped.add(name)
            return Placeholder(f"<{name}>")
        if "get_resource" in str(resource.external_id):  # it could lead back here
            raise InvalidRequest(f"the external_id of {name} cannot refer to a resource")
        return self._resolve(resource.external_id)
