"""Nested templates, and what they have in common with groups."""

from typing import Any

from moorage.cli.heat.placeholders import select
from moorage.cli.heat.resources.base import Resource
from moorage.servers.errors import at
from moorage_rpc.exceptions import InvalidRequest


class Holder(Resource):
    """A resource that holds others. Its attribute `resource.NAME` leads to one of them."""

    def child(self, name: str) -> Resource:
        raise NotImplementedError

    def attribute(self, path: list[Any]) -> Any:
        self.prepared()
        if not (path and str(path[0]).startswith("resource.")):
            return self.own_attribute(path)
        name, *attribute = str(path[0]).split(".", 2)[1:]
        rest = [*attribute, *path[1:]]
        return self.child(name).attribute(rest) if rest else self.child(name).reference()

    def own_attribute(self, path: list[Any]) -> Any:
        raise NotImplementedError


class NestedTemplate(Holder):
    """A resource whose type is a file. Its properties are that template's parameters."""

    def read(self) -> None:
        if "://" in self.kind:
            raise InvalidRequest(f"{self.place}: moorage fetches no URL, so save {self.kind} first")
        properties = {}
        for key in list(self.unread):
            with at(f"{self.place}, property {key}"):
                properties[key] = self.evaluate(self.unread.pop(key))
        with at(self.place):
            self._inner = self.scope.nested(self.kind, properties, self)

    def children(self) -> list[Resource]:
        return self._inner.resources()

    def child(self, name: str) -> Resource:
        return self._inner.resource(name)

    def reference(self) -> Any:
        inner = self.prepared()._inner
        return inner.output("OS::stack_id") if "OS::stack_id" in inner.template.outputs else self.id

    def own_attribute(self, path: list[Any]) -> Any:
        outputs = self._inner.template.outputs
        if not path:
            return {name: self._inner.output(name) for name in outputs}
        if (name := str(path[0])) not in outputs:
            return self.unavailable(f"the output {name}, which {self.kind} does not have", path)
        return select(self._inner.output(name), path[1:])
