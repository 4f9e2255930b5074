"""Key pairs and server groups. Each is made only for a server that names it."""

import functools
from typing import Any

from moorage.cli.heat.placeholders import select
from moorage.cli.heat.resources.base import Resource, present
from moorage.placement import records
from moorage.records import Json
from moorage.scalars import conform


class KeyPair(Resource):
    is_needed = False

    @functools.cached_property
    def label(self) -> Any:
        return conform(self.take("name"), str) or self.default_name

    def connect(self) -> None:
        self.answer_to("key pair", self.label)

    def read(self) -> None:
        what = f"the public_key of {self.name}: moorage generates no key pair"
        self._public_key = self.take("public_key") or self.unavailable(what, ["public_key"])
        self.unread.pop("save_private_key", None)  # it applies only to a generated pair
        self.unread.pop("type", None)

    def reference(self) -> Any:
        return self.label

    def attributes(self) -> Json:
        return {"public_key": self._public_key}


class ServerGroup(Resource):
    is_needed = False

    def read(self) -> None:
        policies = self.get("policies") or ["anti-affinity"]
        if len(self.shaped(policies, list, "policies") or ()) > 1:
            self.refuse("a group has one policy")
        fields = {
            "uuid": self.id,
            "name": self.get("name") or self.default_name,
            "policy": select(policies, [0]),
            "rules": self.get("rules"),
        }
        self.stack.server_groups[self.name] = conform(present(fields), records.ServerGroup)
        if self.is_retained:
            self.refuse("a server group cannot be retained")

    def reference(self) -> str:
        return self.prepared().id
