"""Finds the settings that moorage reads, but that Nova has dropped and so ignores."""

from moorage.conf import placement
from moorage_rpc import config

Name = tuple[str, str]  # a section and an option


def _dropped() -> dict[Name, Name]:
    names = {("scheduler", "driver"): ("scheduler", "driver")}
    for section, opts in placement.SECTIONS.items():
        for opt in opts:
            current = section, opt.dest
            names |= dict.fromkeys(config.spellings(section, opt) - {current}, current)
    return names


_DROPPED = _dropped()


def leftovers(conf: config.Configuration) -> dict[Name, Name]:
    """Maps each dropped name that is set to the option of moorage's that it sets."""
    written = ((each.section, each.name) for each in conf.settings)
    return {name: _DROPPED[name] for name in written if name in _DROPPED}
