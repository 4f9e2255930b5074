"""One use of a template: its parameters' values and its resources. A nested one has its own."""

from pathlib import Path
from typing import Any

from moorage.cli.heat import parameters
from moorage.cli.heat.budget import PastLimit
from moorage.cli.heat.placeholders import (
    Placeholder,
    first_placeholder,
    placeholder,
    select,
    unavailable,
)
from moorage.cli.heat.reading import Reading, stable_id
from moorage.cli.heat.resolver import Resolver
from moorage.cli.heat.resources import class_of
from moorage.cli.heat.resources.base import Resource
from moorage.cli.heat.resources.skipped import Absent, External
from moorage.cli.heat.sources import beside
from moorage.cli.heat.template import Definition, Template
from moorage.records import Json, parse
from moorage.scalars import conform
from moorage.servers.errors import at
from moorage.servers.stacks.records import MOST_RESOURCES
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.inputs import FileTooLarge

_DEEPEST = 16  # Heat allows 5 by default
_FACADE_KEYS = ("metadata", "deletion_policy", "update_policy")


class Scope:
    """See `resolver.Names`."""

    def __init__(
        self, reading: Reading, template: Template, given: Json, owner: Resource | None = None
    ) -> None:
        """`owner` is the resource that this template stands for, and `given` its properties."""
        self.reading, self.template, self._owner = reading, template, owner
        self.resolver = Resolver(self, reading.stack.secrets, reading.budget)
        self._files: list[str] = [*(owner.scope._files if owner else ()), template.file]
        self._resources: dict[str, Resource] = {}
        stack, environments = reading.stack, reading.sources.environments
        read = parameters.nested_parameter_values if owner else parameters.parameter_values
        self._values = read(template, environments, given, reading.budget)
        for name in given if owner else ():
            stack.secrets.add_converted(given[name], self._values.get(name))
        for name in parameters.hidden_names(template, environments):
            if not isinstance(value := self._values.get(name), Placeholder):
                stack.secrets.add_hidden(value)
        known = {k: v for k, v in self._values.items() if first_placeholder(v) is None}
        digests = parameters.immutable_digests(template, known)
        stack.immutable |= {self._full(name): digest for name, digest in digests.items()}
        self._values |= {
            "OS::stack_name": owner.default_name if owner else stack.name,
            "OS::stack_id": stable_id(stack.name, *([owner.name] if owner else [])),
            "OS::project_id": unavailable("OS::project_id", "the parameter OS::project_id"),
        }

    def nested(self, file: str, properties: Json, owner: Resource) -> "Scope":
        return Scope(self.reading, self.reading.sources.template(file), properties, owner)

    def resources(self) -> list[Resource]:
        return [self.resource(name) for name in self.template.resources]

    def resource(self, name: str) -> Resource:
        if name not in self._resources:
            if not (definition := self.template.resources.get(name)):
                raise InvalidRequest(f"there is no resource {name}")
            self._resources[name] = self.add(name, definition, self._owner)
        return self._resources[name]

    def add(self, name: str, definition: Definition, parent: Resource | None) -> Resource:
        """Makes the reader of one resource: an entry of the template, or a member of a group."""
        path, known = (*(parent.path if parent else ()), name), self.reading.resources
        if len(path) > _DEEPEST:
            raise PastLimit(f"it is past the limit of {_DEEPEST} levels of templates and groups")
        if len(known) >= MOST_RESOURCES:
            raise PastLimit(f"the template is past the limit of {MOST_RESOURCES:,} resources")
        place = f"{self.template.file}: resource {'.'.join(path)}"
        kind = self.reading.sources.type_of(definition.type, self.template, self._files)
        with at(f"{place}, condition"):
            verdict = self.resolver.holds(definition.condition)
        reader = External if definition.external_id is not None else class_of(kind)
        resource = (reader if verdict else Absent)(self, path, kind, definition, parent)
        if known.setdefault(resource.name, resource) is not resource:
            raise InvalidRequest(f"{place}: another resource has the same full name")
        resource.need_now("its condition", verdict)
        return resource

    def dependencies(self, resource: Resource) -> list[Resource]:
        given = resource.definition.depends_on or []
        with at(f"{resource.place}, depends_on"):
            names = conform(given if isinstance(given, list) else [given], list[str])
            return [self.resource(name) for name in parse(names, list[str])]

    def output(self, name: str) -> Any:
        output = self.template.outputs[name]
        with at(f"{self.template.file}: output {name}"):
            return self.resolver.evaluate({"if": [output.condition, output.value, None]})

    def parameter(self, name: str, path: list[Any]) -> Any:
        if name in self._values:
            return select(self._values[name], path, missing="")  # templates rely on that
        if name not in self.template.parameters:
            raise InvalidRequest(f"get_param: there is no parameter {name}")
        return placeholder("unset", self._full(name), *path)

    def reference(self, name: str) -> Any:
        return self.resource(name).used().reference()

    def attribute(self, name: str, path: list[Any]) -> Any:
        return self.resource(name).used().attribute(path)

    def file(self, name: str) -> str:
        if "://" in (path := beside(self.template.file, name)):
            return unavailable("get_file", f"{name}, and moorage fetches no URL")
        try:
            return self.reading.sources.text(Path(path))
        except FileTooLarge:
            raise PastLimit("get_file: the file is past the limit of 16 MiB") from None
        except InvalidRequest as error:
            return unavailable("get_file", f"a file that cannot be read: {error}")

    def facade(self, key: str) -> Any:
        """Gives a key of the resource that this template stands for."""
        spelled = {each.replace("_", ""): each for each in _FACADE_KEYS}
        if not (self._owner and (field := spelled.get(key.replace("_", "").lower()))):
            raise InvalidRequest(
                f"resource_facade: only a nested template has one, with {', '.join(_FACADE_KEYS)}"
            )
        value = self._owner.evaluate(getattr(self._owner.definition, field))
        return value or ("Delete" if field == "deletion_policy" else {})

    def _full(self, parameter: str) -> str:
        return f"{self._owner.name}.{parameter}" if self._owner else parameter
