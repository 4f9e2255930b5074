"""Finds options that look misspelt or misplaced.

An unknown option cannot be refused, since Nova's and Neutron's files have many.
"""

import difflib
from collections.abc import Iterator

from oslo_config import cfg, iniparser

import moorage.conf
from moorage_rpc import config


class _Names(iniparser.BaseParser):
    """The section and name of each option in a file."""

    def __init__(self, text: str) -> None:
        self._section = ""
        self.found: list[tuple[str, str]] = []
        self.parse(text.split("\n"))

    def new_section(self, section: str) -> None:
        self._section = section if section == "DEFAULT" else section.lower()

    def assignment(self, key: str, value: list[str]) -> None:
        self.found.append((self._section, key))


def find_slips(conf: cfg.ConfigOpts) -> Iterator[str]:
    """A warning for each ignored option that is much like one of moorage's."""
    opts = [(section, opt) for section, each in moorage.conf.list_opts() for opt in each]
    current = [(section, opt.dest) for section, opt in opts]
    known = set(current) | {
        (old.group or section, old.name or opt.dest)
        for section, opt in opts
        for old in opt.deprecated_opts
    }
    for path in conf.config_file:
        for section, name in _Names(config.read_text(path)).found:
            if (section, name) not in known and (meant := _meant(section, name, current)):
                yield f"{path}: [{section}] {name} is ignored; did you mean {meant}?"


def _meant(section: str, name: str, options: list[tuple[str, str]]) -> str | None:
    neighbours = [other for home, other in options if home == section]
    likeness = max(0.75, 1 - 2 / len(name))  # two letters may differ, or one in a short name
    if close := difflib.get_close_matches(name.lower(), neighbours, 1, likeness):
        return close[0]
    # In a section that moorage does not read, such as [database], the same name is no slip.
    homes = [home for home, other in options if other == name and neighbours]
    return f"[{homes[0]}] {name}" if homes else None
