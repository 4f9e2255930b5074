"""What a template asks for, and the part of it that can be sent to the daemon."""

import dataclasses
from collections.abc import Collection
from typing import Any

from moorage.cli.heat.hidden import Secrets
from moorage.cli.heat.placeholders import subjects_in
from moorage.masking import masked, texts_in
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

_MOST_LISTED = 20  # obstacles or warnings, since each member of a group may repeat one
_FREE_TEXT = ("user_data", "metadata", "description", "admin_pass")


@dataclasses.dataclass
class Stack:
    """The requests of a template, each under the full name of its resource."""

    file: str
    name: str
    secrets: Secrets = dataclasses.field(default_factory=Secrets)
    places: dict[str, str] = dataclasses.field(default_factory=dict)  # of resources, for messages
    networks: dict[str, Json] = dataclasses.field(default_factory=dict)
    ports: dict[str, Json] = dataclasses.field(default_factory=dict)
    floating_ips: dict[str, Json] = dataclasses.field(default_factory=dict)
    server_groups: dict[str, Json] = dataclasses.field(default_factory=dict)
    servers: dict[str, Json] = dataclasses.field(default_factory=dict)
    security_groups: set[str] = dataclasses.field(default_factory=set)  # those that servers have
    depends_on: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # in build order
    retained: list[str] = dataclasses.field(default_factory=list)
    external: dict[str, Any] = dataclasses.field(default_factory=dict)  # each `external_id`
    immutable: dict[str, str] = dataclasses.field(default_factory=dict)  # parameters' digests
    generated: Json = dataclasses.field(default_factory=dict)
    outputs: Json = dataclasses.field(default_factory=dict)
    skipped: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    obstacles: list[str] = dataclasses.field(default_factory=list)  # why it cannot be applied
    unset: set[str] = dataclasses.field(default_factory=set)  # parameters that lack a value

    @property
    def parts(self) -> dict[str, dict[str, Json]]:
        """All requests but the servers. Each kind may refer to those before it."""
        kinds = "networks", "ports", "floating_ips", "server_groups"
        return {kind: getattr(self, kind) for kind in kinds}

    def refuse_obstacles(self) -> None:
        if self.obstacles:
            raise InvalidRequest("; ".join(self.abridged(self.obstacles)))

    def abridged(self, messages: list[str]) -> list[str]:
        """Gives the first few different messages, with secrets masked."""
        different = list(dict.fromkeys(messages))
        first = [masked(each, self.secrets.texts) for each in different[:_MOST_LISTED]]
        more = len(different) - len(first)
        return [*first, f"and {more:,} more"] if more else first

    def refuse_unset(self) -> None:
        if self.unset:
            names = ", ".join(sorted(self.unset))
            nested = "; a nested template's comes from a property or from parameter_defaults"
            advice = (
                nested if any(name.rpartition(".")[0] in self.places for name in self.unset) else ""
            )
            raise InvalidRequest(f"{self.file}: these parameters need a value: {names}{advice}")

    @property
    def awaited(self) -> set[str]:
        """The resources that must be made before the requests can be completed."""
        return subjects_in([self.parts, self.servers], "later")

    def later(self, lenient: Collection[str] = ()) -> list[str]:
        """Lists the resources that need a value which is not known yet, or such a resource.

        The `lenient` servers are only to be checked, so their free text may stay unknown.
        """
        later, absent = dict[str, None](), set[str]()
        for name, request in (each for kind in self.parts.values() for each in kind.items()):
            if subjects_in(request, "later") or absent & texts_in(request):
                later[name] = None
                records = [request, *request.get("subnets", ())]
                absent |= texts_in(
                    [[r.get(key) for key in ("id", "uuid", "name")] for r in records]
                )
        for name, others in self.depends_on.items():
            fixed = {k: v for k, v in self.servers[name].items() if k not in _FREE_TEXT}
            if (
                subjects_in(fixed if name in lenient else self.servers[name], "later")
                or absent & texts_in(fixed | {"name": None})
                or any(each in later for each in others)
            ):
                later[name] = None
        return list(later)

    def request(self, later: Collection[str] = (), earlier: Collection[str] = ()) -> Json:
        """Builds the argument of `apply_stack`, without the resources of other steps."""
        unsent = {*later, *earlier}

        def now(requests: Json) -> Json:
            return {name: each for name, each in requests.items() if name not in unsent}

        # Heat resizes by default, which keeps the disks. A replacement would lose them.
        servers = {
            name: {"flavor_update_policy": "RESIZE", "hidden_values": self._hidden_in(each)} | each
            for name, each in now(self.servers).items()
        }
        parts = {kind: now(requests) for kind, requests in self.parts.items()}
        quotable = [parts, *(each | {"user_data": None} for each in self.servers.values())]
        return parts | {
            "name": self.name,
            "servers": servers,
            "earlier": list(earlier),
            "later": list(later),
            "depends_on": {
                name: [self.servers[each]["name"] for each in others]
                for name, others in now(self.depends_on).items()
                if others
            },
            "retained": self.retained,
            "external": [str(each) for each in self.external.values()],
            "immutable": self.immutable,
            "generated": self.generated,
            "hidden_values": self.secrets.within(quotable),
        }

    def _hidden_in(self, server: Json) -> list[str]:
        # The daemon masks all `user_data` by itself, and a second copy would double the message.
        return [each for each in self.secrets.within(server) if each != server.get("user_data")]
