"""What a template asks for, and a reader of one resource's properties."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from moorage.records import Json
from moorage.servers.heat.resolver import Resolver, UnreadableError, UnsupportedError
from moorage_rpc.exceptions import InvalidRequest


@dataclasses.dataclass
class Stack:
    """The arguments of the calls to make, by resource name."""

    file: str
    name: str
    ids: dict[str, str]  # what `get_resource` gives
    networks: dict[str, Json] = dataclasses.field(default_factory=dict)
    ports: dict[str, Json] = dataclasses.field(default_factory=dict)
    floating_ips: dict[str, Json] = dataclasses.field(default_factory=dict)
    servers: dict[str, Json] = dataclasses.field(default_factory=dict)
    skipped: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    obstacles: list[str] = dataclasses.field(default_factory=list)  # valid, but cannot be applied
    unset: set[str] = dataclasses.field(default_factory=set)  # parameters that it needs

    def place(self, resource: str) -> str:
        return f"{self.file}: resource {resource}"

    def resource_with(self, id: Any) -> str:
        return next((name for name, each in self.ids.items() if each == id), "")

    def refuse_if_incomplete(self) -> None:
        if self.unset:
            names = ", ".join(sorted(self.unset))
            raise InvalidRequest(f"{self.file}: these parameters need a value: {names}")
        if self.obstacles:
            raise InvalidRequest(self.obstacles[0])


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place before the words of a refusal."""
    try:
        yield
    except InvalidRequest as error:
        raise InvalidRequest(f"{place}: {error}") from None


class Properties:
    """Resolves a property only when it is asked for, so the others may hold anything."""

    def __init__(self, stack: Stack, name: str, id: str, raw: Json, resolver: Resolver) -> None:
        self.name, self.id, self.place = name, id, stack.place(name)
        self.unread = dict(raw)
        self._stack, self._resolver = stack, resolver

    def get(self, *spellings: str) -> Any:
        """A property that matters. Empty text counts as absent."""
        keys = [key for key in spellings if key in self.unread]
        if len(keys) > 1:
            raise InvalidRequest(f"{self.place}: give {keys[0]} or {keys[1]}, not both")
        if not keys:
            return None
        with at(f"{self.place}, property {keys[0]}"):
            value, needs = self._resolver.evaluate(self.unread.pop(keys[0]))
        self._stack.unset |= needs.parameters
        for resource in sorted(needs.resources):
            self.block(f"{keys[0]} needs the resource {resource}, which is skipped")
        return None if value == "" else value

    def require(self, *spellings: str) -> Any:
        if (value := self.get(*spellings)) is None:
            raise InvalidRequest(f"{self.place}: the property {spellings[0]} is required")
        return value

    def if_possible(self, key: str) -> Any:
        """A property that is only passed on. One that cannot be worked out stays unread."""
        with at(f"{self.place}, property {key}"):
            try:
                _, needs = self._resolver.evaluate(self.unread.get(key))
            except UnsupportedError:
                return None
            except UnreadableError as error:  # the networks can be checked without it
                del self.unread[key]
                self.block(f"{key}: {error}")
                return None
        return None if needs.resources else self.get(key)

    def warn(self, words: str) -> None:
        self._stack.warnings.append(f"{self.place}: {words}")

    def block(self, words: str) -> None:
        self._stack.obstacles.append(f"{self.place}: {words}")


def present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, "")}
