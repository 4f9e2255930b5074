"""What the readers of all types of resource have in common."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

from moorage.cli.heat.placeholders import (
    Placeholder,
    placeholder,
    select,
    subjects_in,
    unavailable,
)
from moorage.cli.heat.resolver import is_function
from moorage.cli.heat.template import Definition
from moorage.records import Json, parse
from moorage.scalars import conform
from moorage.servers.errors import at
from moorage_rpc.exceptions import InvalidRequest

if TYPE_CHECKING:
    from moorage.cli.heat.scope import Scope

_DELETION_POLICIES = ("none", "delete", "retain")


class Resource:
    """Reads one resource, in three passes over all of them: `read`, `connect` and `finish`.

    A property is evaluated on first use. One that no pass has used is refused, unless it is empty
    or is listed here.
    """

    is_needed: ClassVar[bool] = True  # false if it is read only for a resource that refers to it
    ignored: ClassVar[tuple[str, ...]] = ()  # properties with no effect on what is built
    defaults: ClassVar[Json] = {}  # unread properties, with the value that matches what is built
    has_evaluated_children: ClassVar[bool] = False  # true if their functions are its own

    def __init__(
        self,
        scope: "Scope",
        path: tuple[str, ...],
        kind: str,
        definition: Definition,
        parent: "Resource | None",
    ) -> None:
        self.scope, self.reading, self.stack = scope, scope.reading, scope.reading.stack
        self.path, self.kind, self.definition, self.parent = path, kind, definition, parent
        self.name = ".".join(path)
        self.place = f"{scope.template.file}: resource {self.name}"
        self.id = self.reading.id_of(self.name)
        self.default_name = "-".join([self.stack.name, *path])
        self.uses: set[Resource] = set()  # what its functions refer to
        self.is_skipped = True  # until it is read
        self._is_begun = False
        self._failure: InvalidRequest | None = None
        self.stack.places[self.name] = self.place

    # The parts that each type may replace

    def read(self) -> None:
        """Reads the properties, and adds any request to the stack."""

    def connect(self) -> None:
        """Adds this resource to another one's request."""

    def finish(self) -> None:
        """Completes the request with what other resources say."""

    def children(self) -> list["Resource"]:
        return []

    def reference(self) -> Any:
        """Gives the result of `get_resource`."""
        return self.id

    def attribute(self, path: list[Any]) -> Any:
        """Gives the result of `get_attr`."""
        name = str(path[0]) if path else ""
        values = self.prepared().attributes()
        if name not in values:
            what = f"the attribute {name}" if name else "every attribute"
            return self.unavailable(f"{what} of {self.name}, which moorage does not know", path)
        return select(values[name], path[1:])

    def attributes(self) -> Json:
        return {}

    # Reading

    def prepared(self) -> Self:
        """Reads the resource, unless that is done already."""
        if self in self.reading.readers:
            circle = [each.name for each in self.reading.readers]
            raise InvalidRequest(f"resources need each other in a circle: {', '.join(circle)}")
        if self._failure:  # an output has met it before, and did not stop the reading
            raise self._failure
        if not self._is_begun:
            self._is_begun, self.is_skipped = True, False
            try:
                with self.as_reader():
                    self.read()
            except InvalidRequest as error:
                self._failure, self.is_skipped = error, True
                raise
        return self

    @contextlib.contextmanager
    def as_reader(self) -> Iterator[None]:
        """Notes the resources that are referred to inside as needed by this one."""
        self.reading.readers.append(self)
        try:
            yield
        finally:
            self.reading.readers.pop()

    def used(self) -> Self:
        """Notes that the resource which is being read needs this one."""
        for reader in self.reading.readers[-1:]:
            reader.uses.add(self)
        return self

    def answer_to(self, noun: str, *names: Any) -> None:
        """Lets other resources find this one by an id or a name that they are given."""
        for name in names:
            self.reading.referents.setdefault((noun, str(name)), set()).add(self)

    def referent(self, noun: str, name: Any) -> "Resource | None":
        """Finds the resource that answers to an id or a name, and refuses an ambiguous one."""
        found = self.reading.referents.get((noun, str(name)), set())
        if len(found) > 1 and not isinstance(name, Placeholder):
            one, other, *_ = sorted(each.name for each in found)
            raise InvalidRequest(f"{self.place}: {one} and {other} have the same {noun}, {name}")
        return next(iter(found)) if len(found) == 1 else None

    def evaluate(self, raw: Any) -> Any:
        is_done = self.parent and self.parent.has_evaluated_children
        return raw if is_done else self.scope.resolver.evaluate(raw)

    @functools.cached_property
    def unread(self) -> Json:
        """The properties that have not been used yet."""
        raw = self.definition.properties or {}
        if not is_function(raw):
            return dict(raw)
        with at(f"{self.place}, properties"):
            return dict(self.shaped(self.evaluate(raw), Json) or {})

    def take(self, *spellings: str) -> Any:
        """Evaluates a property, or gives None if it is absent or empty text."""
        keys = [key for key in spellings if key in self.unread]
        with at(f"{self.place}, property {keys[0]}" if keys else self.place):
            values = [self.evaluate(self.unread.pop(key)) for key in keys]
        if len(given := [each for each in values if each not in (None, "")]) > 1:
            raise InvalidRequest(f"{self.place}: give {keys[0]} or {keys[1]}, not both")
        return given[0] if given else None

    def get(self, *spellings: str) -> Any:
        """Acts as `take`, for a value that goes into a request."""
        return self.need(spellings[0], self.take(*spellings))

    def require(self, *spellings: str) -> Any:
        if (value := self.get(*spellings)) is None:
            raise InvalidRequest(f"{self.place}: the property {spellings[0]} is required")
        return value

    def shaped(self, value: Any, schema: Any, key: str = "") -> Any:
        """Checks a value's type, and leaves its contents as they are. A placeholder gives None."""
        if value is None or isinstance(value, Placeholder):
            return None
        parse(value, schema, f"{self.place}, property {key}" if key else "")
        return value

    # Reporting

    def need(self, key: str, value: Any) -> Any:
        """Keeps the stack from being applied if the value can never be known."""
        self.stack.unset |= subjects_in(value, "unset")
        for what in sorted(subjects_in(value, "unavailable")):
            self.refuse(f"{key} needs {what}")
        return value

    def need_now(self, key: str, value: Any) -> Any:
        """Acts as `need`, for a value that decides which resources there are."""
        for other in sorted(subjects_in(value, "later")):
            self.refuse(f"{key} cannot depend on what is known only once {other} is made")
        return self.need(key, value)

    def later(self, *path: Any) -> Placeholder:
        return placeholder("later", self.name, *path)

    def unavailable(self, what: str, path: list[Any]) -> Placeholder:
        return unavailable(".".join(map(str, [self.name, *path])), what)

    def warn(self, message: str) -> None:
        self.stack.warnings.append(f"{self.place}: {message}")

    def refuse(self, message: str) -> None:
        self.stack.obstacles.append(f"{self.place}: {message}")

    def refuse_unread(self) -> None:
        """Refuses what the resource says and no pass has read, unless that changes nothing."""
        if ignored := [key for key in self.unread if key in self.ignored]:
            self.warn(f"ignored: {', '.join(ignored)}")
        for key in [key for key in self.unread if key not in ignored]:
            value, default = conform(self.take(key)), self.defaults.get(key)
            if default is not None and subjects_in(value, "unset"):
                self.need(key, value)
            elif value not in (None, [], {}) and str(value).lower() != str(default).lower():
                unless = "" if default is None else f" unless it is {default}"
                self.refuse(f"the property {key} is not supported{unless}")

    @functools.cached_property
    def is_retained(self) -> bool:
        """Whether its `deletion_policy`, or a parent's, keeps it when it leaves the stack."""
        with at(f"{self.place}, deletion_policy"):
            policy = self.need_now(
                "deletion_policy", self.evaluate(self.definition.deletion_policy)
            )
        if not isinstance(policy, Placeholder) and str(policy).lower() not in _DELETION_POLICIES:
            self.refuse("deletion_policy is not supported unless it is Delete or Retain")
        return str(policy).lower() == "retain" or bool(self.parent and self.parent.is_retained)


def present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, "")}
