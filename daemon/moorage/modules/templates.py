"""Renders a module's templates to records."""

import functools
import io
import json
import re
import uuid
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import jinja2.sandbox
import markupsafe

from moorage import documents, masking, scalars
from moorage.records import Json, parse
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_MESSAGE_BYTES

Rendered = dict[str, list[Json]]

_MAX_RECORDS = 20_000
_RECORD_BYTES = 64 * 2**20


class Render(NamedTuple):
    """The result of rendering one module's templates."""

    records: Rendered
    texts: dict[str, str]  # of the templates that were used, included ones too, by name
    typed: Sequence[tuple[scalars.Path, str]] = ()  # what the records lose on their way as JSON


class _Loader(jinja2.FileSystemLoader):
    """Loads templates, and keeps the text of each one that is used."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, encoding="utf-8-sig")
        self.texts: dict[str, str] = {}

    def get_source(self, environment: jinja2.Environment, template: str) -> Any:
        source = super().get_source(environment, template)
        self.texts[template] = source[0]
        return source


class _Renderer(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """Puts markers in place of expressions' text, so that the text is never parsed as YAML."""

    def __init__(self, loader: _Loader) -> None:
        self._mark, self._texts = f"t{uuid.uuid4().hex}", list[str]()

        @jinja2.pass_context  # also keeps Jinja from evaluating constants at compile time
        def finalize(context: Any, value: Any) -> Any:
            return self._finalize(value)

        super().__init__(
            loader=loader,
            undefined=jinja2.StrictUndefined,
            autoescape=True,  # marks the output of macros, `tojson` and `safe` as YAML
            finalize=finalize,
            keep_trailing_newline=True,
        )
        # A `scalars.Boolean` is an integer to Python.
        self.policies["json.dumps_function"] = functools.partial(_on_plain, json.dumps)
        tests: dict[str, Any] = self.tests
        for name in "true", "false", "boolean", "integer", "sameas":
            tests[name] = functools.partial(_on_plain, tests[name])

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefers a map's key to its method, so that `values.items` can be a setting."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def _finalize(self, value: Any) -> Any:
        if isinstance(value, markupsafe.Markup | jinja2.Undefined):
            return value
        if not isinstance(value, str):
            return jinja2.utils.htmlsafe_json_dumps(value, _as_yaml)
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


def _on_plain(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return function(*scalars.conform(arguments), **options)


def _as_yaml(value: Any) -> str:
    """Writes a value as JSON, but for the scalars that were typed in another way."""
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else _as_yaml(key) for key in value)
        pairs = zip(map(json.dumps, keys), map(_as_yaml, value.values()), strict=True)
        return "{" + ", ".join(map(": ".join, pairs)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_yaml, value)) + "]"
    return str(value) if isinstance(value, scalars.Integer | scalars.Float) else json.dumps(value)


def _retyped(value: Any, text: Any) -> Any:
    """Gives each scalar its text from `scalars.texts_of`, unless a hook has changed it since."""
    if isinstance(value, dict) and isinstance(text, dict):
        return {key: _retyped(each, text.get(key)) for key, each in value.items()}
    if isinstance(value, list) and isinstance(text, list):
        return [*map(_retyped, value, text), *value[len(text) :]]
    if isinstance(value, int | float) and isinstance(text, str):
        typed = documents.load_typed(text, "as_typed")
        return typed if repr(scalars.conform(typed)) == repr(value) else value
    return value


def names_in(module_folder: Path) -> list[str]:
    folder = module_folder / "templates"
    try:
        # Listing the module's folder first tells a module without templates from a vanished one.
        exists = folder in list(module_folder.iterdir())
        names = [path.name for path in folder.iterdir()] if exists else []
    except OSError as error:
        raise InvalidRequest(f"{error.filename}: {error.strerror}") from None
    return sorted(n for n in names if n.endswith((".yaml", ".yml")) and n[0] not in "._")


def render(
    module_folder: str | Path, kinds: Collection[str], variables: Json, as_typed: Json
) -> Render:
    """Renders a module's templates. A template may never end, so call this in the sandbox."""
    folder = Path(module_folder, "templates")
    renderer = _Renderer(loader := _Loader(folder))
    rendered: Rendered = {}
    sensitive = [{"global": variables["global_values"]}, variables["values"]]
    variables = _retyped(variables, as_typed)
    for name in names_in(folder.parent):
        path = folder / name
        with masking.masking_values(sensitive, but=path):
            text = _text(renderer, path, variables)
            for document in renderer.restored(documents.load_all_typed(text, path)):
                lists = parse(document, dict[str, list[Json] | None], str(path))
                for kind, records in lists.items():
                    if kind not in kinds:
                        raise InvalidRequest(f"{path}: {kind} is not one of {', '.join(kinds)}")
                    rendered.setdefault(kind, []).extend(records or ())
    # The records are stored in one commit, for which all requests wait.
    if sum(map(len, rendered.values())) > _MAX_RECORDS:
        raise InvalidRequest(f"{folder}: it is past the limit of {_MAX_RECORDS:,} records")
    typed, rendered = list(scalars.unusual(rendered)), scalars.conform(rendered)
    if len(json.dumps([rendered, typed])) > _RECORD_BYTES:
        raise InvalidRequest(f"{folder}: its records are past the limit of 64 MiB")
    return Render(rendered, loader.texts, typed)


def _text(renderer: _Renderer, path: Path, variables: Json) -> str:
    text = io.StringIO()
    try:
        for part in renderer.get_template(path.name).generate(variables):
            if text.tell() + len(part) > MAX_MESSAGE_BYTES:
                raise ValueError("its text is past the limit of 16 MiB")
            text.write(part)
    except jinja2.TemplateSyntaxError as error:
        raise InvalidRequest(f"{path}, line {error.lineno}: {error}") from None
    except jinja2.TemplateNotFound as error:
        raise InvalidRequest(f"{path}: the template {error.name} cannot be found") from None
    except MemoryError:
        raise
    except Exception as error:  # an expression can raise anything
        raise InvalidRequest(f"{path}: {error}") from None
    return text.getvalue()
