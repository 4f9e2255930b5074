"""Refuses the parts of an addon-operator module that moorage would otherwise pass over."""

import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path

from moorage.modules import hook_files, templates
from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest

_MANIFESTS = (".yaml", ".yml", ".json")
_NAMED = 5


def refuse(module_folder: Path) -> None:
    """Raises if the folder has such parts, and names them. Call it outside a transaction."""
    if found := list(_parts(module_folder)):
        more = [f"and {len(found) - _NAMED} more"] if len(found) > _NAMED else []
        raise InvalidRequest(". ".join([*found[:_NAMED], *more]))


def _parts(folder: Path) -> Iterator[str]:
    for path in hook_files.go_hooks(folder / "hooks").values():
        yield f"{path} cannot be run: {hook_files.why_unrunnable(path)}"
    for path in _files(folder / "crds", _MANIFESTS):
        if not path.name.startswith("doc-"):  # translations, which are not installed
            yield f"{path} defines a Kubernetes resource, which moorage cannot install"
    for path in _files(folder / "charts", (*_MANIFESTS, ".tgz")):
        if path.name == "Chart.yaml" or path.suffix == ".tgz":
            yield f"{path} is a Helm subchart, which moorage cannot render"
    yield from _unrendered(folder / "templates")
    if (ignore := folder / ".helmignore").is_file():
        patterns = inputs.read_text(ignore).split("\n")
        for name in templates.names_in(folder):
            if any(_is_ignored(name, pattern.strip().rstrip("/")) for pattern in patterns):
                yield f"{ignore} leaves out templates/{name}, which moorage would render"


def _unrendered(folder: Path) -> Iterator[str]:
    """Names the templates that Helm would render, and that are neither rendered nor included."""
    paths = list(_files(folder, (*_MANIFESTS, ".tpl")))
    rendered = templates.names_in(folder.parent) if paths else []
    for path in paths:
        first, *below = path.relative_to(folder).parts
        if first in rendered or any(part.startswith("_") for part in (first, *below)):
            continue
        # An include may compute a file's name, so naming its folder is enough.
        mention, others = first + "/" * bool(below), (each for each in paths if each != path)
        if not any(mention in inputs.read_text(each) for each in others):
            yield f"{path} would not be rendered; make it templates/NAME.yaml, or include it"


def _is_ignored(template: str, pattern: str) -> bool:
    """Matches as Helm does: a pattern with no slash fits a name at any depth."""
    names = ["templates", f"templates/{template}" if "/" in pattern else template]
    return any(fnmatch.fnmatch(name, pattern.removeprefix("/")) for name in names)


def _files(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.endswith(suffixes) and not name.startswith("."):
                yield Path(parent, name)
