"""Resource groups and scaling groups."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, ClassVar

from msgspec.structs import replace

from moorage.cli.heat.budget import PastLimit
from moorage.cli.heat.placeholders import Placeholder, first_placeholder, made_from, select
from moorage.cli.heat.resources.base import Resource
from moorage.cli.heat.resources.nested import Holder
from moorage.cli.heat.template import Definition
from moorage.records import Count, Json, Positive, Record, parse
from moorage.scalars import conform
from moorage.servers.stacks.records import MOST_RESOURCES
from moorage_rpc.exceptions import InvalidRequest


class _Batches(Record, frozen=True, forbid_unknown_fields=True):
    """An entry of a group's `update_policy`."""

    max_batch_size: Positive = 1
    pause_time: float = 0
    min_in_service: Count = 0  # always met: a server's new instance is built before the old ends


class _Group(Holder):
    """Copies of one resource, which are named by number."""

    has_evaluated_children = True
    definition_key: ClassVar[str]

    def read(self) -> None:
        given = self.take(self.definition_key)
        if isinstance(given, dict):
            self.need_now(self.definition_key, given.get("type"))
        elif isinstance(self.need_now(self.definition_key, given), Placeholder):
            given = {"type": given}
        place = f"{self.place}, property {self.definition_key}"
        definition, self._members = parse(given, Definition, place), dict[str, Resource]()
        names = self.names()
        for name in () if isinstance(given["type"], Placeholder) else names:
            self.reading.budget.spend_on(given)
            self._members[name] = self.scope.add(name, self.copy(definition, name), self)
        self._order_in_batches()

    def names(self) -> Iterable[str]:
        raise NotImplementedError

    def copy(self, definition: Definition, name: str) -> Definition:
        return definition

    def size(self, key: str, default: int | None) -> int:
        """Reads a number of members. While a parameter has no value, one member is shown."""
        given = self.need_now(key, self.take(key))
        if isinstance(given, Placeholder):
            return 1
        value = default if given is None else conform(given)
        if (size := parse(value, Count, f"{self.place}, property {key}")) > MOST_RESOURCES:
            raise PastLimit(f"{self.place}: {key} is past the limit of {MOST_RESOURCES:,}")
        return int(size)

    def policies(self) -> Any:
        return self.evaluate(self.definition.update_policy)

    def _order_in_batches(self) -> None:
        """Makes each member wait for an earlier one, so that only a batch changes at a time."""
        policies = self.need_now("update_policy", self.policies() or {})
        if first_placeholder(policies) is not None:
            return
        members, place = self.children(), f"{self.place}, update_policy"
        for batches in parse(conform(policies), dict[str, _Batches], place).values():
            if batches.pause_time:
                self.refuse("pause_time is not supported unless it is 0")
            for earlier, member in zip(members, members[batches.max_batch_size :], strict=False):
                member.uses.add(earlier)

    def children(self) -> list[Resource]:
        return list(self._members.values())

    def child(self, name: str) -> Resource:
        if name not in self._members:
            raise InvalidRequest(f"the group {self.name} has no member {name}")
        return self._members[name]

    def each(self, path: list[Any]) -> Json:
        """Gives an attribute of each member, or with no path its reference."""
        members = self._members.items()
        return {name: m.attribute(path) if path else m.reference() for name, m in members}

    def own_attribute(self, path: list[Any]) -> Any:
        match path:
            case ["refs", *rest]:
                return select(list(self.each([]).values()), rest)
            case ["refs_map", *rest]:
                return select(self.each([]), rest)
            case ["current_size"]:
                return len(self._members)
            case ["attributes" | "outputs", _, *_]:
                return self.each(path[1:])
            case ["outputs_list", _, *_]:
                return list(self.each(path[1:]).values())
            case [_, *_]:
                return list(self.each(path).values())
        return Resource.attribute(self, path)


class ResourceGroup(_Group):
    definition_key = "resource_def"
    ignored = ("removal_policies_mode",)

    def names(self) -> Iterable[str]:
        given = self.need_now("removal_policies", self.take("removal_policies"))
        schema = list[dict[str, list[str]]]
        place = f"{self.place}, property removal_policies"
        policies = parse(conform(given, schema), schema, place) if isinstance(given, list) else []
        removed = {name for each in policies for name in each.get("resource_list", ())}
        if not all(name.isdigit() for name in removed):
            self.refuse("removal_policies must name members by their numbers")
        numbers = (name for name in map(str, itertools.count()) if name not in removed)
        self._variable = str(self.need_now("index_var", self.take("index_var")) or "%index%")
        return itertools.islice(numbers, self.size("count", 1))

    def copy(self, definition: Definition, name: str) -> Definition:
        return replace(definition, properties=self._numbered(definition.properties, name))

    def _numbered(self, value: Any, number: str) -> Any:
        if isinstance(value, dict):
            return {key: self._numbered(each, number) for key, each in value.items()}
        if isinstance(value, list):
            return [self._numbered(each, number) for each in value]
        if not (isinstance(value, str) and self._variable in value):
            return value
        numbered = functools.partial(_replaced, self._variable, number)
        return made_from(self.stack.secrets.call(numbered, value, only_joins=True), value)


def _replaced(old: str, new: str, text: str) -> str:
    return text.replace(old, new)


class AutoScalingGroup(_Group):
    """A group at its desired size. Nothing scales it but another apply."""

    definition_key = "resource"
    ignored = ("cooldown",)

    def names(self) -> Iterable[str]:
        least, most = self.size("min_size", None), self.take("max_size")
        size = self.size("desired_capacity", least)
        if not (self.stack.unset or isinstance(most, Placeholder)):
            most = parse(conform(most), Count, f"{self.place}, property max_size")
            if not least <= size <= most:
                raise InvalidRequest(f"{self.place}: its size must be from min_size to max_size")
        return map(str, range(size))

    def policies(self) -> Any:
        batches = self.take("rolling_updates")
        return {"rolling_updates": batches} if batches else super().policies()
