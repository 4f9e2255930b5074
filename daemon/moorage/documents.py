"""Reads YAML as plain JSON data. An error gives a position, and quotes no value of the file."""

import json
import math
import re
from pathlib import Path
from typing import Any

import yaml

from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_MESSAGE_BYTES
from moorage_rpc.text import not_utf8, position

# Text that is pasted from a web page has these where YAML needs a plain space.
_PASTED_SPACE = re.compile(r"^[ -]*\xa0|:\xa0", re.MULTILINE)


def _mistake(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(None, None, problem, node.start_mark)


class _Loader(yaml.SafeLoader):
    """Closer to YAML 1.2 than PyYAML is: `040` is 40, and `1:20` and dates are text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            value = super().construct_object(node, deep)
        except (ValueError, LookupError):  # whose text quotes the value
            raise _mistake(node, "the value is not of its type; put it in quotes") from None
        if isinstance(value, bytes | set) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise _mistake(node, "JSON has no such value; put it in quotes")
        return value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _mistake(key, f"{key.value} is given twice")
                if key.style is None and key.value.startswith("\xa0"):
                    raise _mistake(key, "a key is wrongly indented")
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value:
            return node.value
        if node.tag.endswith("float"):
            return self.construct_yaml_float(node)
        is_decimal = node.value.lstrip("+-").isdigit()
        return int(node.value) if is_decimal else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


class VersionLoader(_Loader):
    """For a file whose fractions are versions: `1.10` stays text, and does not become 1.1."""


VersionLoader.add_constructor("tag:yaml.org,2002:float", lambda _, node: node.value)


def load_all(text: str, place: object, loader: type[_Loader] = _Loader) -> list[Any]:
    """The documents that are not empty."""
    try:
        documents = [each for each in yaml.load_all(text, loader) if each is not None]
        parts, size = [], 0
        for part in json.JSONEncoder(allow_nan=False).iterencode(documents):
            parts.append(part)
            if (size := size + len(part)) > MAX_MESSAGE_BYTES:  # aliases can multiply a small file
                raise ValueError("it is past the limit of 16 MiB")
        return list(json.loads("".join(parts)))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        problem = _describe(error, text)
        if found := _PASTED_SPACE.search(text):
            line = text.count("\n", 0, found.start()) + 1
            problem = f"line {line} has a no-break space; {problem}"
        raise InvalidRequest(f"{place}: not valid YAML: {problem}") from None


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
    """PyYAML's words, without what it has found in the file."""
    words = re.sub(r", but (found|got) .*", "", words)
    if words.startswith(("expected", "could not find expected")):
        return words  # these quote only YAML's own punctuation
    return re.sub(r""" ?['"].*['"]""", "", words)


def load(text: str, place: object, loader: type[_Loader] = _Loader) -> Any:
    """The one document, or `{}` if there is none."""
    documents = load_all(text, place, loader)
    if len(documents) > 1:
        raise InvalidRequest(f"{place}: has {len(documents)} YAML documents, not one")
    return documents[0] if documents else {}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InvalidRequest(not_utf8(path, error)) from None
