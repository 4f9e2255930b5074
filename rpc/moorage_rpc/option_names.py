"""Refuses options that are misspelt or misplaced, which oslo.config would silently ignore.

In a section that only moorage uses, any unknown option is a mistake. The other sections are shared
with Nova, Neutron and plug-ins, so there only a near miss of one of moorage's names counts.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence, Set

from oslo_config import cfg

from moorage_rpc import config, option_values
from moorage_rpc.config_files import Setting
from moorage_rpc.exceptions import InvalidConfiguration

_SHARED_SECTIONS = {
    *("DEFAULT", "scheduler", "filter_scheduler", "metrics", "database", "api_database"),
    *("placement", "notifications", "pci", "compute", "workarounds", *config.MESSAGING_SECTIONS),
}

# Options that Nova, Neutron or oslo have, or once had, and that look like mistakes for moorage's.
_FOREIGN = {
    "DEFAULT": "agent_mode agent_timeout driver "
    "gateway_external_network_id handle_internal_only_routers report_interval resync_interval",
    "agent": "availability_zone report_interval",
    "api_database": "backend",
    "audit_middleware_notifications": "transport_url",
    "cells": "ram_weight_multiplier",
    "database": "backend",
    "placement_database": "connection connection_parameters connection_recycle_time "
    "mysql_wsrep_sync_wait",
    # Some releases of Kolla's templates put these two here.
    "service_providers": "transport_url",
    "spice": "ram_allocation_ratio",
}

Options = Sequence[tuple[str, list[cfg.Opt]]]  # as oslo-config-generator takes them
Spellings = Set[tuple[str, str]]  # sections and names


def unknown(conf: config.Configuration) -> list[Setting]:
    """Returns the settings that no registered option reads."""
    known = _known(conf)
    return [each for each in conf.settings if (each.section, each.name) not in known]


def mistakes(conf: config.Configuration, own: Options, also_known: Spellings) -> list[str]:
    names = _Names(conf, own, also_known)
    return [
        f"{each.name_at}: {problem}"
        for each in unknown(conf)
        if (each.section, each.name) not in also_known
        and not _is_foreign(each.section, each.name)
        and (problem := names.problem(each.section, each.name))
    ]


def check(conf: config.Configuration, own: Options, also_known: Spellings = frozenset()) -> None:
    """Raises for the settings that are mistakes, and for a bad value in a section that is read."""
    if found := mistakes(conf, own, also_known):
        raise InvalidConfiguration(" ".join(found))
    sections = _SHARED_SECTIONS.union(section for section, _ in own)
    option_values.check_settings(conf, _known(conf) | also_known, sections)
    for section, opts in own:
        option_values.check_own(conf, section, opts)


def _known(conf: config.Configuration) -> set[tuple[str, str]]:
    return set().union(*(config.spellings(key[0], opt) for key, opt in conf.options.items()))


def _is_foreign(section: str, name: str) -> bool:
    """Returns whether the option is Nova's, Neutron's, or a plug-in's in `cfg.CONF`."""
    if name in _FOREIGN.get(section, "").split():
        return True
    if section == "DEFAULT":
        return name in cfg.CONF
    return section in cfg.CONF and name in cfg.CONF[section]


class _Names:
    """The known option names by section, for suggesting what a setting was meant to be."""

    def __init__(self, conf: config.Configuration, own: Options, also_known: Spellings) -> None:
        self._homes = defaultdict[str, list[str]](list)  # the sections of each of moorage's options
        self._by_section: dict[str, set[str]] = {each: set() for each in _SHARED_SECTIONS}
        for section, opts in own:
            self._by_section.setdefault(section, set())
            for opt in opts:
                self._homes[opt.dest].append(section)
                for group, name in config.spellings(section, opt):
                    self._by_section.setdefault(group, set()).add(name)
        # In [DEFAULT] only moorage's names count: the libraries' are too similar to Nova's.
        for section, name in (*conf.options, *also_known):
            if section != "DEFAULT":
                self._by_section.get(section, set()).add(name)

    def problem(self, section: str, written: str) -> str | None:
        """Describes the mistake in an unknown setting, or returns None if it may be foreign."""
        if section not in self._by_section and (meant := _closest(section, self._by_section)):
            return f"[{section}] is an unknown section; did you mean [{meant}]?"
        # Where `=` is missing, the parser takes part of the value for the name.
        name = re.split(r"[^\w-]", written)[0]
        meant = _closest(written, self._by_section.get(section, ()))
        meant = meant or _closest(name, self._by_section.get(section, ()))
        if meant == name:
            return f"[{section}] {name} needs = before its value."
        if meant := meant or self._home(section, _plain(name)):
            return f"[{section}] {name} is unknown; did you mean {meant}?"
        if section in self._by_section.keys() - _SHARED_SECTIONS:
            return f"[{section}] {name} is unknown."
        return None

    def _home(self, section: str, name: str) -> str | None:
        """Names the sections in which moorage has an option of this name."""
        homes = self._homes.get(name, [])
        if section not in self._by_section:
            # Anyone may have a `mode` or a `poll_interval` in a section of their own.
            words = set(_plain(section).split("_"))
            is_distinctive = name.count("_") > 1 or ("_" in name and "DEFAULT" in homes)
            alike = [home for home in homes if is_distinctive or words & set(home.split("_"))]
            homes = (alike or homes) if "moorage" in words else alike
        return " or ".join(f"[{home}] {name}" for home in homes) or None


def _plain(name: str) -> str:
    return re.sub(r"[\s.-]+", "_", name.strip().lower())


def _closest(written: str, names: Collection[str]) -> str | None:
    """Finds a name that differs only in case, separators, or two letters (one if short)."""
    by_plain, plain = {_plain(name): name for name in names}, _plain(written)
    likeness = max(0.75, 1 - 2 / max(1, len(plain)))
    close = difflib.get_close_matches(plain, by_plain, 1, likeness)
    return by_plain[close[0]] if close else None
