"""Reads a table with a row for each host: a spreadsheet, or `openstack hypervisor list`."""

import difflib
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec import inspect

from moorage.cli import summaries
from moorage.cli.spreadsheet import NOTES, Header, Row
from moorage.placement.records import ZONE, Host
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

_SIZES = ("vcpus", "memory_mb")
_HYPERVISOR_COLUMNS = ("id", "state")  # its other columns have the names of a host's fields
_FORMULA_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")
_NO_SIZES = (
    "the list of hypervisors has no sizes. They need --long, and a microversion before 2.88: "
    "openstack --os-compute-api-version 2.87 hypervisor list --long"
)


class HostRow(NamedTuple):
    """What one row says of a host. An amount of 0 or an empty value says that it has none."""

    place: str
    fields: Json
    resources: dict[str, int]
    metadata: dict[str, str]
    defaults: Json  # for a host that is not stored yet


def _cell_reader(kind: inspect.Type) -> Callable[[Row, str], Any] | None:
    """Chooses how to read a field from a cell. A list or a map has no reader."""
    match kind:
        case inspect.UnionType():
            return next(filter(None, map(_cell_reader, kind.types)), None)
        case inspect.IntType():
            return functools.partial(Row.count, is_signed=kind.ge is None)
        case inspect.FloatType():
            return Row.decimal
        case inspect.BoolType():
            return Row.flag
        case inspect.StrType():
            return Row.text
    return None


def _plain_fields() -> dict[str, Callable[[Row, str], Any]]:
    host = inspect.type_info(Host)
    assert isinstance(host, inspect.StructType)
    return {field.name: read for field in host.fields if (read := _cell_reader(field.type))}


_FIELDS = _plain_fields()
COLUMNS = (*_FIELDS, ZONE, "traits")


def read_hosts(header: Header, rows: Iterable[Row]) -> list[HostRow]:
    columns = _Columns(header)
    hosts = [columns.read(row) for row in rows]
    if not hosts:
        raise InvalidRequest(f"{header.place}: no host follows the header")
    _refuse_sums(hosts)
    return hosts


class _Columns:
    """The checked columns of a table of hosts."""

    def __init__(self, header: Header) -> None:
        names = header.columns.keys()
        self._lists_hypervisors = "hypervisor_hostname" in names and not names.isdisjoint(
            _HYPERVISOR_COLUMNS
        )
        self._name = "hypervisor_hostname" if self._lists_hypervisors else "host"
        self._fields = {name: read for name, read in _FIELDS.items() if name in names}
        self._has_traits = "traits" in names
        self._resources = header.with_prefix("resources")
        self._metadata = header.with_prefix("aggregate")
        self._untitled = [index for index, name in enumerate(header.names) if not name]
        self._texts = [name for name in names if name not in NOTES]
        self._check(header)
        if ZONE in names:
            self._metadata[ZONE] = ZONE

    def _check(self, header: Header) -> None:
        known = {*COLUMNS, *self._resources.values(), *self._metadata.values()}
        known.update(_HYPERVISOR_COLUMNS if self._lists_hypervisors else ())
        for name, index in header.columns.items():
            if name not in known and name not in NOTES:
                reason = f"unknown column {header.titles[index][:80]!r}. {_advice(name)}"
                raise InvalidRequest(f"{header.place}, column {index + 1}: {reason}")
        header.refuse_repeats(known)
        header.require([self._name])
        if ZONE in self._metadata and ZONE in header.columns:
            raise InvalidRequest(f"{header.place}: the header has {ZONE} twice")

    def read(self, row: Row) -> HostRow:
        self._check_row(row)
        fields = {name: read(row, name) for name, read in self._fields.items() if row.text(name)}
        if self._has_traits:
            fields["traits"] = row.capitals("traits")
        if state := row.optional("state").lower():
            if state not in ("up", "down"):
                raise row.error("state", "the value is not up or down")
            fields.setdefault("forced_down", state == "down")
        resources = dict.fromkeys(self._resources, 0) | row.amounts(self._resources)
        metadata = {key: row.optional(name) for key, name in self._metadata.items()}
        defaults = {"local_gb": None} if self._lists_hypervisors else {}
        return HostRow(row.place, fields, resources, metadata, defaults)

    def _check_row(self, row: Row) -> None:
        if not (name := row.text(self._name)):
            raise row.error(self._name, "it is blank. Name the host, or delete a row of totals")
        if summaries.is_label(name):
            raise row.error(self._name, "this is a row of totals, not a host. Delete it")
        for column in self._texts:
            if _FORMULA_ERROR.fullmatch(text := row.optional(column)):
                raise row.error(column, "the value is the error of a formula")
            if not "".join(text.split()).isprintable():
                raise row.error(column, "the value has an invisible character. Type it again")
        if name.startswith("#"):
            raise row.error(self._name, "CSV has no comments. Delete the row, or the #")
        for index in self._untitled:
            if any(row.cells[index : index + 1]):
                raise row.error(str(index + 1), "it has a value, but no name in the header")
        if self._lists_hypervisors and not all(map(row.optional, _SIZES)):
            raise InvalidRequest(f"{row.place}: {_NO_SIZES}")


def _advice(name: str) -> str:
    if alike := difflib.get_close_matches(name, COLUMNS, 1):
        return f"Did you mean {alike[0]}?"
    return "Delete it, or call it resources:CLASS or aggregate:KEY"


def _refuse_sums(hosts: list[HostRow]) -> None:
    """Refuses a row that adds up those above it, whatever word or language labels it."""
    sums = summaries.RunningSums()
    for row in hosts:
        name = row.fields.get("host", "")
        summed = sums.add(*(row.fields.get(size, 0) for size in _SIZES))
        # A host may well be twice as large as two others, so its name must be unlike a host's.
        is_label = " " in name or summaries.hints_at_total(name)
        may_be_label = summed > 2 and row is hosts[-1] and not re.search(r"\d", name)
        if summed > 1 and (is_label or may_be_label):
            reason = (
                "its sizes are the totals of the rows above. Delete it, or move it if it is a host"
            )
            raise InvalidRequest(f"{row.place}, column host: {reason}")
