"""Gives each resource its type, after the environments' `resource_registry`."""

from collections.abc import Sequence

from moorage.cli.heat.template import Environment, Template
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest


def resource_types(template: Template, environments: Sequence[Environment]) -> dict[str, str]:
    """Maps resources to types. Those with an `external_id` exist already, and are left out."""
    merged = {k: v for each in environments for k, v in (each.resource_registry or {}).items()}
    registry = {key: value for key, value in merged.items() if value}  # null undoes a mapping
    if "resources" in registry:
        raise InvalidRequest(
            "resource_registry: the section resources, with its types, hooks and "
            "restricted_actions for single resources, is not supported"
        )
    return {
        name: _mapped(each.type, registry)
        for name, each in template.resources.items()
        if each.external_id is None
    }


def _mapped(kind: str, registry: Json) -> str:
    seen = set()
    while kind in registry and kind not in seen:
        seen.add(kind)
        kind = str(registry[kind])
    for pattern in registry:
        if pattern.endswith("*") and kind.startswith(pattern[:-1]):
            raise InvalidRequest(
                f"resource_registry: {pattern} matches {kind}, and wildcards are not supported"
            )
    if kind in seen and registry[kind] != kind:
        raise InvalidRequest(f"resource_registry: {kind} is mapped in a circle")
    return kind
