"""Keeps a missing file or module from removing a release's records. No I/O.

A release stores its sources: the files and modules that it was rendered from. While one of them
is missing, a render may add records, but may not change or remove the protected ones.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from moorage_rpc.exceptions import Conflict

VALUES, SHARED_VALUES = "values.yaml", "modules_dir/values.yaml"
TEMPLATES = "templates"  # any template; each one is a source too, as `templates/NAME`
GLOBAL_PREFIX = "global_hooks_dir/"  # of the global values' schemas
_MODULE_PREFIX = "module "

_RUNNING = ("servers", "routers")
_UNDER_SERVERS = ("servers", "networks", "hosts", "server_groups", "aggregates")
_RESTORE = "Restore it, or write {} in it if it is meant to be empty"


class MissingInput(NamedTuple):
    """An input that a render lacks, and the records that are protected until it is back."""

    reason: str
    remedy: str
    kinds: Collection[str] | None = None  # the kinds of record to protect; None means all


# `web-{{ n }}` with `n: 01` has named a stored record `web-1`, and would now replace it.
OF_TYPED_VALUES = MissingInput(
    "Since the upgrade, templates write a value such as 01, 1.50 or yes as it is typed",
    "Write 1, 1.5 or true to keep the record, or quote the value to change it",
    _RUNNING,
)


def sources_of(templates: Mapping[str, str], enabled_modules: Iterable[str]) -> set[str]:
    """Returns a render's sources, except its values. `templates` maps names to texts."""
    names = [name for name, text in templates.items() if text.strip()]
    sources = {f"{TEMPLATES}/{name}" for name in names} | ({TEMPLATES} if names else set())
    if _reads_enabled_modules(templates):
        sources |= {_MODULE_PREFIX + name for name in enabled_modules}
    return sources


def lost_since(
    earlier: Iterable[str] | None,
    sources: set[str],
    templates: Mapping[str, str],
    disabled_modules: Collection[str],
) -> set[str]:
    """Returns the earlier sources that are gone. If none were stored, assumes a template."""
    return {
        source
        for source in set([TEMPLATES] if earlier is None else earlier) - sources
        if not source.startswith(_MODULE_PREFIX)
        or (
            _reads_enabled_modules(templates)
            and source.removeprefix(_MODULE_PREFIX) not in disabled_modules
        )
    }


def outside_folder(sources: Iterable[str]) -> tuple[str, ...]:
    return tuple(s for s in sources if _is_shared(s) or s.startswith(_MODULE_PREFIX))


def of_values(sources: Iterable[str]) -> set[str]:
    """Keeps the sources of values: each `values.yaml`, and the schemas with their defaults."""
    return {s for s in sources if not s.startswith((TEMPLATES, _MODULE_PREFIX))}


def _is_shared(source: str) -> bool:
    return source == SHARED_VALUES or source.startswith(GLOBAL_PREFIX)


def _reads_enabled_modules(templates: Mapping[str, str]) -> bool:
    return any("enabledModules" in text for text in templates.values())


def of_lost_sources(
    sources: Collection[str], folder: Path, has_servers: bool
) -> Iterator[MissingInput]:
    for source in sorted(sources):
        if source == TEMPLATES:
            remedy = "Restore them, or add one that holds {} if none is meant to be left"
            yield MissingInput(f"The templates in {folder / source} are missing or empty", remedy)
        elif source.startswith(_MODULE_PREFIX):
            reason = f"The {source} has dropped out of enabledModules without being disabled"
            yield MissingInput(reason, "Restore it, or delete the record by hand", _RUNNING)
        elif source.startswith(f"{TEMPLATES}/"):
            # As when a whole module vanishes: routers may go, but servers and what they use stay.
            kinds = _UNDER_SERVERS if has_servers else ()
            yield MissingInput(f"{folder / source} is missing or empty", _RESTORE, kinds)
        else:
            path = source if _is_shared(source) else folder / source
            yield MissingInput(f"{path} is missing or empty", _RESTORE)


def of_unrun_hook(hook: str) -> MissingInput:
    reason = f"No patches are stored yet for {hook}, which has not run since the upgrade"
    return MissingInput(reason, "Wait for that run, or delete the record by hand", _RUNNING)


def check_changes(missing: Iterable[MissingInput], changes: Collection[tuple[str, str]]) -> None:
    """Raises if a protected record is among `changes`, which holds kinds and names."""
    for reason, remedy, kinds in missing:
        for kind, name in changes:
            if kinds is None or kind in kinds:
                raise Conflict(
                    f"{reason}. Nothing is applied, since {name} in {kind} "
                    f"would be changed or removed. {remedy}"
                )
