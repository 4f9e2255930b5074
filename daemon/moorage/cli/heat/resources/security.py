"""Security groups. A port carries a group's label, and its server carries the rules."""

import functools
from typing import Any

from moorage.cli.heat.placeholders import Placeholder
from moorage.cli.heat.resources.base import Resource, present
from moorage.records import Json
from moorage.scalars import conform

_AWS_KEYS = {
    "IpProtocol": "protocol",
    "FromPort": "port_range_min",
    "ToPort": "port_range_max",
    "CidrIp": "remote_ip_prefix",
    "SourceSecurityGroupId": "remote_group_id",
    "SourceSecurityGroupName": "remote_group_id",
}
_RULE_KEYS = (
    *("direction", "ethertype", "protocol", "port_range_min", "port_range_max"),
    "remote_ip_prefix",
)
_ALL_EGRESS = [{"direction": "egress", "ethertype": each} for each in ("IPv4", "IPv6")]


def rules_of(server: Resource, names: list[Any]) -> Json:
    """Gives the rules of those of the named groups that the template defines."""
    found = {name: server.referent("security group", name) for name in map(str, names)}
    groups = {k: group.prepared() for k, group in found.items() if isinstance(group, SecurityGroup)}
    for group in groups.values():
        server.stack.security_groups.add(group.name)
    return {name: group.all_rules() for name, group in groups.items()}


class SecurityGroup(Resource):
    """`OS::Neutron::SecurityGroup`."""

    is_needed = False

    def connect(self) -> None:
        self.answer_to("security group", self.default_name, *filter(None, [self._given_name]))

    @functools.cached_property
    def _given_name(self) -> Any:
        return self.take("name")

    def read(self) -> None:
        self.take("description")
        self._rules = [self._rule(each) for each in self._list("rules")]

    def _list(self, key: str) -> list[Any]:
        given = self.take(key)
        return [given] if isinstance(given, Placeholder) else self.shaped(given, list, key) or []

    def _rule(self, given: Any) -> Any:
        if not (rule := self.shaped(given, Json, "rules")):
            return given
        rule = {key: v for key, v in present(rule).items() if key != "description"}
        if rule.pop("remote_mode", None) != "remote_group_id":
            return present(rule | {"remote_group_id": None})
        remote = rule.get("remote_group_id", self.default_name)  # by default, the group itself
        return present(rule | {"remote_ip_prefix": None, "remote_group_id": remote})

    def all_rules(self) -> list[Any]:
        """Lists its own rules, and those that separate resources give it."""
        names = dict.fromkeys([self.default_name, str(self._given_name)])
        others = (each for n in names for each in self.reading.referents.get(("rule", n), ()))
        rules = (each for each in others if isinstance(each, SecurityGroupRule))
        added = [each.taken() for each in sorted(rules, key=lambda rule: rule.name)]
        # As in Neutron, a group allows all that goes out, unless its own rules say what may.
        is_limited = any(
            isinstance(r, dict) and r.get("direction") == "egress" for r in self._rules
        )
        return list(conform([*self._rules, *added, *(() if is_limited else _ALL_EGRESS)]))

    def reference(self) -> str:
        return self.default_name


class AwsSecurityGroup(SecurityGroup):
    def read(self) -> None:
        self.take("GroupDescription")
        self._rules = [
            self._converted(each, direction)
            for direction in ("ingress", "egress")
            for each in self._list(f"SecurityGroup{direction.title()}")
        ]

    def _converted(self, given: Any, direction: str) -> Any:
        if not (rule := self.shaped(given, Json, f"SecurityGroup{direction.title()}")):
            return given
        rule = {_AWS_KEYS.get(key, key): value for key, value in present(rule).items()}
        # AWS writes -1 for any port or protocol.
        return {key: value for key, value in rule.items() if str(value) != "-1"} | {
            "direction": direction
        }


class SecurityGroupRule(Resource):
    """A rule that is a resource of its own. It is skipped unless a server has its group."""

    def read(self) -> None:
        self._group, self.is_skipped = self.take("security_group"), True
        self.answer_to("rule", self._group)

    def finish(self) -> None:
        if not self.referent("security group", self._group):
            self.warn("skipped, since moorage changes no security group outside the template")

    def taken(self) -> Json:
        """Gives the rule, for a server."""
        self.is_skipped = False
        return self._rule

    @functools.cached_property
    def _rule(self) -> Json:
        self.take("description")
        with self.as_reader():
            rule = {key: self.take(key) for key in _RULE_KEYS}
            rule |= {"remote_group_id": self.take("remote_group")}
        return {"protocol": "tcp"} | present(rule)  # only this type has a default protocol
