"""Resources that are only a value: configurations for `user_data`, random strings and values."""

import hashlib
import json
from functools import partial
from typing import Any

from moorage.cli.heat import random_strings, user_data
from moorage.cli.heat.parameters import converted
from moorage.cli.heat.placeholders import Placeholder, first_placeholder, made_from
from moorage.cli.heat.reading import stable_id
from moorage.cli.heat.resources.base import Resource, present
from moorage.records import Json, parse
from moorage.scalars import conform
from moorage.servers.errors import at
from moorage_rpc.exceptions import InvalidRequest


def config_text(reader: Resource, given: Any) -> Any:
    """Gives the text of the configuration with this id. Anything else stands for itself."""
    config = reader.referent("configuration", given) if isinstance(given, str) else None
    return config.attribute(["config"]) if config else given


class SoftwareConfig(Resource):
    is_needed = False

    def read(self) -> None:
        self._text = self.text()
        self.reading.budget.spend_on(self._text)

    def text(self) -> Any:
        for key in ("group", "inputs", "outputs", "options"):  # only a deployment uses these
            self.unread.pop(key, None)
        return conform(self.take("config"), str) or ""

    def reference(self) -> str:
        config_id = stable_id(self.stack.name, self.name)  # a name could also be a script's text
        self.prepared().answer_to("configuration", config_id)
        return config_id

    def attributes(self) -> Json:
        return {"config": self._text}


class CloudConfig(SoftwareConfig):
    def text(self) -> Any:
        given = self.take("cloud_config")
        if isinstance(given, Placeholder):
            return given
        settings = self.shaped(given, Json, "cloud_config") or {}
        return made_from(self.stack.secrets.call(user_data.cloud_config, settings, True), settings)


class MultipartMime(SoftwareConfig):
    def text(self) -> Any:
        self.unread.pop("group", None)
        given = self.take("parts")
        parts = [self._with_text(each) for each in self.shaped(given, list, "parts") or ()]
        if any(isinstance(each, Placeholder) for each in [given, *parts]):
            return made_from(f"<{self.name}>", [given, parts])
        return made_from(self.stack.secrets.call(self._joined, parts, True), parts)

    def _joined(self, parts: list[Any]) -> str:
        place, schema = f"{self.place}, property parts", list[user_data.Part]
        try:
            return user_data.multipart(parse(conform(parts, schema), schema, place))
        except ValueError as error:
            raise InvalidRequest(f"{place}: {error}") from None

    def _with_text(self, part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        return present(part) | {"config": config_text(self, part.get("config")) or ""}


class RandomString(Resource):
    is_needed = False

    def read(self) -> None:
        keys = random_strings.RandomStringSpec.__struct_fields__
        given = present({key: self.take(key) for key in keys})
        if first_placeholder(given) is not None:
            self._value = made_from(f"<{self.name}>", given)
            return
        given = conform(given, random_strings.RandomStringSpec)
        spec = parse(given, random_strings.RandomStringSpec, self.place)
        if self.reading.is_offline:
            self._value = self.later()
            return
        meaning = json.dumps([spec.size, spec.groups, spec.salt])  # however it is spelt
        digest = hashlib.sha256(meaning.encode()).hexdigest()
        stored = self.reading.facts.generated
        if stored.get(self.name, {}).get("digest") != digest:
            stored[self.name] = {"value": random_strings.generate(spec), "digest": digest}
        self.stack.generated[self.name] = stored[self.name]
        self._value = stored[self.name]["value"]
        self.stack.secrets.add_generated(self._value)

    def reference(self) -> str:
        return self.prepared()._value

    def attributes(self) -> Json:
        return {"value": self._value}


class Value(Resource):
    is_needed = False

    def read(self) -> None:
        kind, self._value = self.take("type"), self.evaluate(self.unread.pop("value", None))
        if first_placeholder([kind, self._value]) is None:
            with at(self.place):
                self._value = self.stack.secrets.call(partial(converted, kind), self._value)

    def attributes(self) -> Json:
        return {"value": self._value}
