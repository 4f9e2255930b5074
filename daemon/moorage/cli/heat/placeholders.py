"""Placeholders for values that are not known yet, and valid stand-ins for checking the rest."""

from typing import Any

from moorage.servers.spec import POLICIES

# Something valid for each key whose rules a placeholder's text would break. None is "absent".
_STAND_INS = {
    "fixed_ip": "192.0.2.1",
    "allocate_network": "auto",
    **dict.fromkeys(("mac_address", "value_specs", "port_extra_properties", "networks")),
    **dict.fromkeys(("metadata", "scheduler_hints", "tags", "config_drive", *POLICIES)),
    "security_groups": (),
}


class Placeholder(str):
    """A value that is not known yet. Its text has the form `<name>`."""

    __slots__ = ()


def first_placeholder(value: Any) -> Placeholder | None:
    if isinstance(value, Placeholder):
        return value
    if isinstance(value, dict):
        value = list(value.values())
    return next(filter(None, map(first_placeholder, value)), None) if type(value) is list else None


def with_stand_ins(value: Any, key: str = "") -> Any:
    if isinstance(value, Placeholder):
        return _STAND_INS.get(key, str(value))
    if isinstance(value, dict):
        return {name: with_stand_ins(each, name) for name, each in value.items()}
    return [with_stand_ins(each) for each in value] if isinstance(value, list) else value
