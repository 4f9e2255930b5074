"""Reads flavors in moorage's words, or as Nova's API and `openstack flavor` give them."""

import ast
import re
from collections.abc import Iterable
from typing import Any

from moorage.cli import summaries
from moorage.cli.spreadsheet import NOTES, Header, Row, column_name
from moorage.placement.request import Flavor
from moorage.records import Json, conformed, parse, plain
from moorage_rpc.exceptions import InvalidRequest

_COUNTS = {
    "vcpus": "vcpus",
    **dict.fromkeys(["memory_mb", "ram", "ram_mb"], "memory_mb"),
    **dict.fromkeys(["root_gb", "disk", "disk_gb"], "root_gb"),
    **dict.fromkeys(["ephemeral_gb", "ephemeral", "os_flv_ext_data:ephemeral"], "ephemeral_gb"),
    **dict.fromkeys(["swap", "swap_mb"], "swap"),
}
FIELDS = _COUNTS | {"name": "name", "extra_specs": "extra_specs", "properties": "extra_specs"}
# Nova's other fields, none of which bears on where an instance fits.
_IGNORED = {
    *("id", "flavorid", "original_name", "links", "location", "rxtx_factor", "vcpu_weight"),
    *("is_public", "os_flavor_access:is_public", "access_project_ids", "projects", "tenants"),
    *("disabled", "os_flv_disabled:disabled", "created_at", "updated_at", "deleted_at", "deleted"),
    *("is_disabled", *NOTES),
}
_PAIR = re.compile(r"([^=]+)='(.*?)'(?:, |$)")


def from_document(data: Any, path: str) -> dict[str, Json]:
    """Reads a map from names to flavors, a list of flavors that have names, or one of those."""
    if isinstance(data, dict) and "flavors" in data and not _has(data["flavors"], "vcpus"):
        data = data["flavors"]
    elif isinstance(data, dict) and data.keys() == {"flavor"} and _has(data["flavor"], "name"):
        data = data["flavor"]
    if _has(data, "name"):
        data = [data]
    if isinstance(data, dict):
        return _by_name(path, (_flavor(v, f"{path}: {name}", name) for name, v in data.items()))
    items = enumerate(parse(data or [], list[Any], path), 1)
    return _by_name(path, (_flavor(each, f"{path}, item {number}") for number, each in items))


def _has(data: Any, field: str) -> bool:
    """Tells a flavor with this field from a map in which a flavor has that name."""
    return isinstance(data, dict) and isinstance(data.get(field), str | int | float)


def from_table(header: Header, rows: Iterable[Row], path: str) -> dict[str, Json]:
    fields = _fields(filter(None, header.names), header.place)
    return _by_name(path, (_flavor(_cells(row, fields), row.place) for row in rows))


def _cells(row: Row, fields: dict[str, str]) -> Json:
    if summaries.is_total(row.optional("name")):
        raise row.error("name", "this is a row of totals, not a flavor. Delete it")
    filled = [name for name in fields.values() if row.text(name)]
    return {name: row.count(name) if name in _COUNTS else row.text(name) for name in filled}


def _fields(keys: Iterable[str], place: str) -> dict[str, str]:
    """Maps each of a flavor's fields to the key that gives it."""
    found: dict[str, str] = {}
    for key in keys:
        if field := FIELDS.get(name := column_name(key)):
            if field in found:
                raise InvalidRequest(f"{place}: {found[field]} and {key} both give {field}")
            found[field] = key
        elif name not in _IGNORED:
            known = ", ".join(dict.fromkeys(FIELDS.values()))
            raise InvalidRequest(f"{place}: {key[:80]} is unknown; a flavor has {known}")
    return found


def _flavor(given: Any, place: str, name: str | None = None) -> Json:
    keys = _fields(parse(given, dict[str, Any], place), place)
    # Nova gives a flavor without swap as `"swap": ""`.
    fields = {field: given[key] for field, key in keys.items() if given[key] not in (None, "")}
    if isinstance(specs := fields.get("extra_specs"), str):
        fields["extra_specs"] = _properties(specs, place)
    fields = conformed(fields | ({} if name is None else {"name": name}), Flavor, place)
    if "name" not in fields:
        raise InvalidRequest(f"{place}: the flavor needs a name")
    return dict(plain(parse(fields, Flavor)))


def _properties(text: str, place: str) -> Any:
    """Reads the two ways in which the `openstack` command writes a map as text."""
    if not _PAIR.sub("", text):
        return dict(_PAIR.findall(text))
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise InvalidRequest(f"{place}: write its properties as key='value', key='value'") from None


def _by_name(path: str, flavors: Iterable[Json]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for flavor in flavors:
        if found.setdefault(flavor["name"], flavor) != flavor:
            raise InvalidRequest(f"{path}: two different flavors are called {flavor['name']}")
    return found
