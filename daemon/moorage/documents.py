"""Reads YAML and JSON as plain data. Errors give a position, and quote no value of the file."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import yaml

from moorage import scalars
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_FILE_NESTING, MAX_MESSAGE_BYTES
from moorage_rpc.text import position

_MAX_VALUES = 2_000_000
_NOT_SPACE = re.compile(r"\S")
_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # libyaml's is optional
# Text that is pasted from a web page has these where YAML needs a plain space.
_PASTED_SPACE = re.compile(r"^[ -]*\xa0|:\xa0", re.MULTILINE)


def _error_at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(None, None, problem, node.start_mark)


class _Loader(yaml.SafeLoader):
    """Follows YAML 1.2 more closely than PyYAML: `040` is 40, and `1:20` and dates are text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            value = super().construct_object(node, deep)
        except (ValueError, LookupError):  # their messages quote the value
            raise _error_at(node, "the value is not of its type; put it in quotes") from None
        if isinstance(value, bytes | set) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise _error_at(node, "JSON has no such value; put it in quotes")
        return value

    def construct_mapping(self, node: yaml.Node, deep: bool = False) -> dict[Any, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise _error_at(node, "the value is not of its type")
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _error_at(key, f"{key.value} is given twice")
                if key.style is None and key.value.startswith("\xa0"):
                    raise _error_at(key, "a key is wrongly indented")
                seen.add(key.value)
        self.flatten_mapping(node)
        return {self._key(key): self.construct_object(value, deep) for key, value in node.value}

    def _key(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise _error_at(node, "a key must be text")
        return self.construct_text(node)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        """Joins the pairs of escapes with which JSON writes a character above U+FFFF."""
        text = str(self.construct_scalar(node))
        return text if text.isascii() else str(json.loads(json.dumps(text)))

    def construct_boolean(self, node: yaml.ScalarNode) -> scalars.Boolean:
        return scalars.Boolean(self.construct_yaml_bool(node), node.value)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if ":" in self.construct_text(node):
            return node.value
        if node.tag.endswith("float"):
            return scalars.Float(self.construct_yaml_float(node), node.value)
        digits = node.value.replace("_", "")
        is_decimal = digits.lstrip("+-").isdigit()
        number = int(digits if is_decimal else str(self.construct_yaml_int(node)))
        return scalars.Integer(number, node.value)


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_boolean)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_text)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)


def load_all_typed(text: str, place: object) -> list[Any]:
    """Parses YAML, and returns the documents that are not empty. See `load_typed`."""
    try:
        _check_size(text)
        return [_unshared(each) for each in yaml.load_all(text, _Loader) if each is not None]
    except _PastLimit as error:
        raise InvalidRequest(f"{place}: it is past the limit of {error}") from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        problem = _describe(error, text)
        if found := _PASTED_SPACE.search(text):
            line = text.count("\n", 0, found.start()) + 1
            problem = f"line {line} has a no-break space; {problem}"
        raise InvalidRequest(f"{place}: not valid YAML: {problem}") from None


def _unshared(data: Any) -> Any:
    """Copies the collections, so that a change to one does not show in its aliases."""
    if isinstance(data, dict):
        return {key: _unshared(value) for key, value in data.items()}
    return [_unshared(item) for item in data] if isinstance(data, list | tuple) else data


class _PastLimit(Exception):
    """A text is too large or too deeply nested. The message is the limit."""


def _check_size(text: str) -> None:
    """Checks the limits before parsing, since aliases and merge keys can multiply a file."""
    if len(text) > MAX_MESSAGE_BYTES:
        raise _PastLimit("16 MiB")
    try:
        _measure(yaml.parse(text, _FAST_LOADER))
    except (yaml.YAMLError, UnicodeError):  # the loader's parser decides, and has clearer errors
        _measure(yaml.parse(text, yaml.SafeLoader))


def _measure(events: Iterable[yaml.Event]) -> None:
    """Adds up the text's size and depth as they would be with its aliases expanded."""
    values = characters = 0
    anchored: dict[str, tuple[int, int, int]] = {}  # each anchor's values, characters and depth
    opened: list[tuple[str | None, int, int]] = []  # open collections: anchor and sums before
    levels = [0]  # the greatest depth below each open collection
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            if event.anchor:
                anchored[event.anchor] = 1, len(event.value), 0
        elif isinstance(event, yaml.AliasEvent):
            size = anchored.get(event.anchor or "", (0, 0, 0))  # else the loader will refuse it
            values, characters = values + size[0], characters + size[1]
            levels[-1] = max(levels[-1], size[2])
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
            levels.append(0)
            values += 1
            if event.anchor:  # inside itself, an alias is nested without end
                anchored[event.anchor] = 0, 0, MAX_FILE_NESTING
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, values_before, characters_before), depth = opened.pop(), levels.pop() + 1
            levels[-1] = max(levels[-1], depth) if opened else 0
            if anchor:
                anchored[anchor] = values - values_before, characters - characters_before, depth
        if values > _MAX_VALUES or characters > MAX_MESSAGE_BYTES:
            raise _PastLimit(f"{_MAX_VALUES:,} values or 16 MiB, with its aliases expanded")
        if len(opened) + levels[-1] > MAX_FILE_NESTING:
            raise _PastLimit(f"{MAX_FILE_NESTING} levels of nesting")


def _describe(error: Exception, text: str) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        return f"{position(text[: error.position])}: a control character is not allowed"
    if not (isinstance(error, yaml.MarkedYAMLError) and error.problem_mark):
        return str(error)
    index = error.problem_mark.index
    problem = _unquoted(error.problem or "")
    if text[index : index + 1] == "\t":
        problem = "a tab is not allowed here"
    elif text[index : index + 1] in tuple("@`%*!"):
        problem += "; a value that begins with punctuation needs quotes"
    if error.context and error.context_mark and error.context_mark.index != index:
        problem += f" ({_unquoted(error.context)} at {position(text[: error.context_mark.index])})"
    return f"{position(text[:index])}: {problem}"


def _unquoted(words: str) -> str:
    """Removes from PyYAML's message whatever it quotes from the file."""
    words = re.sub(r", but (found|got) .*", "", words)
    if words.startswith(("expected", "could not find expected")):
        return words  # these quote only YAML's own punctuation
    return re.sub(r""" ?['"].*['"]""", "", words)


def load_typed(text: str, place: object) -> Any:
    """Parses one YAML document, or returns `{}` if there is none.

    Keys are text. Numbers and booleans are those of `scalars`, whose `conform` makes them plain.
    """
    documents = load_all_typed(text, place)
    if len(documents) > 1:
        raise InvalidRequest(f"{place}: has {len(documents)} YAML documents, not one")
    return documents[0] if documents else {}


def load(text: str, place: object, schema: Any = Any) -> Any:
    """Parses one YAML document as plain data. Where the schema wants text, it is kept as typed."""
    return scalars.conform(load_typed(text, place), schema, place)


def json_values(
    text: str, refusal: Callable[[int, Exception], Exception], **options: Any
) -> Iterator[tuple[int, Any]]:
    """Yields the line and value of each JSON text in a series. `options` are the decoder's."""
    decoder, line, start, end = json.JSONDecoder(**options), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise refusal(line, error) from None
        yield line, value
