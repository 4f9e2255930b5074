"""Finds where each option is set, so that an error can point there instead of quoting it."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from oslo_config import iniparser

from moorage_rpc.exceptions import InvalidConfiguration

INDENTED = "an indented option below it would become part of its value; remove the indent"

_COMMENT = re.compile(r"\s[#;]|[#;]\s")
_QUOTED = re.compile(r"""^'[^']*'|(".*?")""")
# A list may begin on the next line, and goes on after a comma.
_INDENTED_OPTION = re.compile(r"[^,]\n([\w-]+ *=|\[[\w-]+\]$)", re.MULTILINE)
_VARIABLE = re.compile(r"OS_([A-Z0-9_]+?)__([A-Z0-9_]+)")


class Setting(NamedTuple):
    """One assignment of an option, in a file or an environment variable."""

    section: str  # as oslo.config compares it: DEFAULT, or in lower case
    name: str
    value: str
    name_at: str
    value_at: str
    has_comment: bool = False  # on its first line, outside quotes

    def swallowed(self) -> str | None:
        """Says what oslo.config has taken for a part of the value, though it hardly is one."""
        first, *others = self.value.split("\n")
        if self.has_comment or any(line.startswith(("#", ";")) for line in others):
            return (
                "a comment would become part of its value; "
                "give the comment an unindented line, or put the value in quotes"
            )
        if _INDENTED_OPTION.search(self.value):
            return INDENTED
        if first.startswith(tuple("“”„‘’")):  # noqa: RUF001
            return "curly quotes would become part of its value; remove them"
        return None


def files_in(folder: str) -> list[str]:
    """Lists the files of a `--config-dir`, in the order in which they are read."""
    try:
        paths = sorted(map(str, Path(folder).expanduser().iterdir()))
    except OSError as error:
        raise InvalidConfiguration(f"{folder}: {error.strerror}") from None
    return [path for path in paths if path.endswith(".conf") and Path(path).name[0] != "."]


def settings_in(path: str, text: str) -> list[Setting]:
    return _parsed(path, text).settings


def without(path: str, text: str, names: Collection[tuple[str, str]]) -> str:
    """Empties the lines that set the options of these sections and names."""
    parser = _parsed(path, text)
    for setting, indexes in zip(parser.settings, parser.spans, strict=True):
        if (setting.section, setting.name) in names:
            parser.lines[indexes] = [""] * len(parser.lines[indexes])
    return "\n".join(parser.lines)


def _parsed(path: str, text: str) -> "_Parser":
    parser = _Parser(path, [*text.split("\n"), ""])
    try:
        parser.parse(parser.lines)
    except iniparser.ParseError as error:
        indent = len(error.line) - len(error.line.lstrip())
        place = f"{path}, line {error.lineno}, column {indent + 1}"
        raise InvalidConfiguration(f"{place}: {error.msg}") from None
    return parser


def environment_settings() -> Iterator[Setting]:
    for variable, value in os.environ.items():
        if found := _VARIABLE.fullmatch(variable):
            place = f"the variable {variable}"
            yield Setting(_normalized(found[1]), found[2].lower(), value, place, place)


def _normalized(section: str) -> str:
    return section if section == "DEFAULT" else section.lower()


class _Parser(iniparser.BaseParser):
    """oslo.config's INI parser, extended to note the line and column of each setting."""

    def __init__(self, path: str, lines: list[str]) -> None:
        self.lines, self._path, self._section = lines, path, ""
        self.settings: list[Setting] = []
        self.spans: list[slice] = []  # the lines of each setting

    def new_section(self, section: str) -> None:
        self._section = _normalized(section)

    def assignment(self, key: str, value: list[str]) -> None:
        index = self.lineno - 1 - len(value)  # the parser is on the line after the option
        line, place = self.lines[index], f"{self._path}, line {index + 1}, column"
        if not self._section:
            raise InvalidConfiguration(f"{place} 1: a [section] must come before any option")
        written = re.split("[=:]", line, maxsplit=1)[1].lstrip()
        places = f"{place} 1", f"{place} {len(line) - len(written) + 1}"
        self.spans.append(slice(index, index + len(value)))
        has_comment = bool(_COMMENT.search(_QUOTED.sub("x", written.rstrip())))
        self.settings.append(Setting(self._section, key, "\n".join(value), *places, has_comment))
