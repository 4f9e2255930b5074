"""Refuses values that oslo.config would read otherwise than their writer meant them."""

import math
import re
from collections.abc import Iterable, Set

from oslo_config import cfg

from moorage_rpc import config
from moorage_rpc.config_files import INDENTED, Setting
from moorage_rpc.exceptions import InvalidConfiguration

_NEVER_EMPTY = {
    *(("DEFAULT", name) for name in ("host", "state_path", "default_availability_zone")),
    ("moorage_agent", "availability_zone"),
}
_FREE_TEXT = re.compile(r"^logging_|^(instance|instance_uuid|log_date)_format$")  # oslo.log's
_SLIPS_IN_TEXT = {
    r"\n": "the indented line below it would become part of its value",
    r"^[=>#;].": "a stray =, >, # or ; would begin its value",
    r'^[^"]*"[^"]*$': "it has a quote that is not closed",
}
_SLIPS_IN_LIST = {
    r"\n": "it lacks a comma between two of its lines",
    r"""^["'\[]|["']$""": "write a list as a,b with no quotes or brackets",
}


def check_settings(conf: config.Configuration, known: Set[tuple[str, str]], read: Set[str]) -> None:
    """Raises for a setting that hides another, and for a bad value in a section that is read."""
    for each in conf.settings:
        is_read = each.section in read and (each.section, each.name) in known
        problem = INDENTED if _hides_another(each, known, read) else None
        if is_read and not _FREE_TEXT.search(each.name):
            problem = problem or each.swallowed()
        if problem:
            raise InvalidConfiguration(f"{each.name_at}: [{each.section}] {each.name}: {problem}")
        if is_read and (each.section, each.name) in conf.options:
            config.values(conf, each.section, [each.name])


def check_own(conf: config.Configuration, section: str, opts: Iterable[cfg.Opt]) -> None:
    """Raises for a slip in one of moorage's own options, whose values are plain."""
    for opt in opts:
        if (section, opt.dest) in conf.options and not (opt.secret or opt.multi):
            value = config.values(conf, section, [opt.dest])[opt.dest]
            is_missing = value == "" and (section, opt.dest) in _NEVER_EMPTY
            if problem := "it is empty" if is_missing else _slip(value):
                raise config.option_error(conf, section, opt.dest, problem)


def _slip(value: object) -> str | None:
    if isinstance(value, float) and math.isnan(value):
        return "it must be a number"
    slips, items = (_SLIPS_IN_LIST, value) if isinstance(value, list) else (_SLIPS_IN_TEXT, [value])
    return next((slips[slip] for slip in slips for e in items if re.search(slip, str(e))), None)


def _hides_another(setting: Setting, known: Set[tuple[str, str]], sections: Set[str]) -> bool:
    """Says whether an option or section of moorage's is indented below a setting."""
    for line in setting.value.lower().split("\n")[1:]:
        name, *value = re.split("[=:]", line.replace("-", "_"))
        if value and (setting.section, name.strip()) in known:
            return True
        if any(name == f"[{section.lower()}]" for section in sections):
            return True
    return False
