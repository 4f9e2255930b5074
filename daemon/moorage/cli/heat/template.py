"""The sections of a template and of an environment file."""

from typing import Any, Literal

from moorage.records import Json, Name, Record, T, parse
from moorage.scalars import conform
from moorage_rpc.exceptions import InvalidRequest


class Parameter(Record, frozen=True, forbid_unknown_fields=True):
    """An entry of a template's `parameters`."""

    type: Literal["string", "number", "boolean", "json", "comma_delimited_list"]
    default: Any = None
    hidden: bool = False
    constraints: list[Json] | None = None
    immutable: bool = False
    label: Any = None
    description: Any = None
    tags: Any = None


class Definition(Record, frozen=True, forbid_unknown_fields=True):
    """An entry of a template's `resources`."""

    type: str
    properties: Json | None = None
    condition: Any = True
    external_id: Any = None
    depends_on: Any = None
    description: Any = None
    metadata: Any = None
    update_policy: Any = None
    deletion_policy: Any = None


class Output(Record, frozen=True, forbid_unknown_fields=True):
    """An entry of a template's `outputs`."""

    value: Any = None
    condition: Any = True
    description: Any = None


class Environment(Record, frozen=True, forbid_unknown_fields=True):
    """An environment file."""

    parameters: Json | None = None
    parameter_defaults: Json | None = None
    resource_registry: Json | None = None
    parameter_merge_strategies: Json | None = None
    encrypted_param_names: list[str] | None = None
    event_sinks: Any = None


class _Sections(Record, frozen=True, forbid_unknown_fields=True):
    """A template's top level, before its entries are parsed."""

    heat_template_version: Any
    parameters: dict[Name, Any] | None = None
    resources: dict[Name, Any] | None = None
    conditions: Json | None = None
    description: Any = None
    parameter_groups: Any = None
    outputs: Json | None = None


class Template(Record, frozen=True):
    """A parsed template."""

    file: str
    parameters: dict[str, Parameter]
    resources: dict[str, Definition]
    conditions: Json
    outputs: dict[str, Output]


def parse_template(data: Any, file: str) -> Template:
    if not isinstance(data, dict) or "heat_template_version" not in data:
        raise InvalidRequest(f"{file}: not a HOT template: it has no heat_template_version")
    sections = parse(data, _Sections, file)

    def entries(section: Json | None, kind: type[T], noun: str) -> dict[str, T]:
        items = (section or {}).items()
        return {name: parse(_flags(each), kind, f"{file}: {noun} {name}") for name, each in items}

    return Template(
        file,
        entries(sections.parameters, Parameter, "parameter"),
        entries(sections.resources, Definition, "resource"),
        sections.conditions or {},
        entries(sections.outputs, Output, "output"),
    )


def _flags(entry: Any) -> Any:
    """Makes an entry's own flags plain. Its values stay as typed until their use is known."""
    if not isinstance(entry, dict):
        return entry
    return entry | {key: conform(entry[key]) for key in ("hidden", "immutable") if key in entry}
