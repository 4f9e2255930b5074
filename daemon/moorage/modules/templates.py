"""Renders a module's templates to records."""

import re
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jinja2
import jinja2.sandbox
import markupsafe

from moorage import documents
from moorage.records import Json, parse
from moorage_rpc.exceptions import InvalidRequest

Rendered = dict[str, list[Json]]


class _Renderer(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """Text from an expression stays text: a marker stands in for it while the YAML is parsed."""

    def __init__(self, folder: Path) -> None:
        self._mark, self._texts = f"t{uuid.uuid4().hex}", list[str]()

        @jinja2.pass_context  # which also keeps Jinja from working constants out beforehand
        def finalize(context: Any, value: Any) -> Any:
            return self._finalize(value)

        super().__init__(
            loader=jinja2.FileSystemLoader(folder, encoding="utf-8-sig"),
            undefined=jinja2.StrictUndefined,
            autoescape=True,  # marks what macros, `tojson` and `safe` give as YAML already
            finalize=finalize,
            keep_trailing_newline=True,
        )

    def getattr(self, obj: Any, attribute: str) -> Any:
        """So that `values.items` is the setting of that name, if there is one."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def _finalize(self, value: Any) -> Any:
        if isinstance(value, markupsafe.Markup | jinja2.Undefined):
            return value
        if not isinstance(value, str):
            return jinja2.utils.htmlsafe_json_dumps(value)
        self._texts.append(value)
        return f"{self._mark}n{len(self._texts) - 1}t"

    def restored(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self.restored(key): self.restored(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.restored(item) for item in data]
        if isinstance(data, str):
            return re.sub(rf"{self._mark}n(\d+)t", lambda found: self._texts[int(found[1])], data)
        return data


def render(
    module_folder: Path, kinds: Collection[str], values: Json, global_values: Json
) -> Rendered:
    folder = module_folder / "templates"
    renderer = _Renderer(folder)
    try:
        # Listing the module's folder first tells a module without templates from a vanished one.
        names = (
            [p.name for p in folder.iterdir()] if folder in list(module_folder.iterdir()) else []
        )
    except OSError as error:
        raise InvalidRequest(f"{error.filename}: {error.strerror}") from None
    rendered: Rendered = {}
    for name in sorted(n for n in names if n.endswith((".yaml", ".yml")) and n[0] not in "._"):
        path = folder / name
        try:
            text = renderer.get_template(name).render(values=values, global_values=global_values)
        except Exception as error:  # an expression can raise anything
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise InvalidRequest(f"{path}{line}: {error}") from None
        for document in renderer.restored(documents.load_all(text, path)):
            for kind, records in parse(document, dict[str, list[Json] | None], str(path)).items():
                if kind not in kinds:
                    raise InvalidRequest(f"{path}: {kind} is not one of {', '.join(kinds)}")
                rendered.setdefault(kind, []).extend(records or ())
    return rendered
