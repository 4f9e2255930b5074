"""The options that every moorage program shares, and the reading of configuration files."""

import argparse
import os
import re
import socket
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import oslo_messaging.opts
from oslo_config import cfg
from oslo_messaging._metrics import client as metrics

from moorage_rpc import config_files, inputs, targets
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest

_STATE_HOME = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")

OPTS = [
    cfg.StrOpt(
        "host",
        default=socket.gethostname(),
        sample_default="<the machine's name>",
        help="The name of this machine in notifications and agent reports.",
    ),
    cfg.StrOpt(
        "state_path",
        default=str(_STATE_HOME / "moorage"),
        sample_default="<$XDG_STATE_HOME or ~/.local/state>/moorage",
        help="The folder for the SQLite database and, without a broker, the daemon's socket.",
    ),
]

# oslo.messaging registers these two itself. These copies give moorage's defaults and help.
MESSAGING_DEFAULTS = [
    cfg.StrOpt(
        "transport_url",
        secret=True,
        help="The broker, as rabbit://USER:PASSWORD@HOST:PORT[,...]/VHOST. "
        "Unset: no broker, and the programs find each other under state_path.",
    ),
    cfg.StrOpt(
        "control_exchange",
        default=targets.EXCHANGE,
        help="The exchange for notifications and for messages to agents.",
    ),
]


MESSAGING_SECTIONS = ("oslo_messaging_rabbit", "oslo_messaging_notifications")

# Replacements for oslo.config's error messages, which quote the value and so perhaps a secret.
_EXPECTED = {
    r"is not valid: Valid values are (\[.*?\]), but found": r"it must be one of \1",
    r"is not valid: Should be (\w+ than or equal to \S+)$": r"it must be \1",
    r"is not valid: invalid literal for int": "it must be a whole number",
    r"is not valid: could not convert string to float": "it must be a number",
    r"is not valid: Unexpected boolean value": "it must be true or false",
}


class Configuration(cfg.ConfigOpts):
    """A configuration that also lists its options, and knows where each was set."""

    def __init__(self) -> None:
        self.options: dict[tuple[str, str], cfg.Opt] = {}  # by section and name
        self.settings: list[config_files.Setting] = []  # later ones win
        super().__init__()

    def register_opt(self, opt: cfg.Opt, group: Any = None, *more: Any, **named: Any) -> bool:
        self.options.setdefault((getattr(group, "name", group) or "DEFAULT", opt.dest), opt)
        return bool(super().register_opt(opt, group, *more, **named))


def spellings(section: str, opt: cfg.Opt) -> set[tuple[str, str]]:
    """Returns each section and name under which a file can set the option."""
    older = {(old.group or section, old.name or opt.dest) for old in opt.deprecated_opts}
    return {(section, opt.dest), *older}


def new_config() -> Configuration:
    """Creates a configuration with the shared and messaging options, and no file read."""
    conf = Configuration()
    conf.register_opts(OPTS)
    for group, opts in oslo_messaging.opts.list_opts():
        conf.register_opts(opts, group)
    # oslo.messaging 14 reads these options, but does not list them.
    conf.register_opts(metrics.oslo_messaging_metrics, "oslo_messaging_metrics")
    for opt in MESSAGING_DEFAULTS:
        conf.set_default(opt.dest, opt.default)
    return conf


def read_config(conf: Configuration, argv: Sequence[str] = ()) -> Configuration:
    """Reads the command line and the files that it names, or else the default files."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config-file", action="append")
    parser.add_argument("--config-dir", action="append")
    named, other_arguments = parser.parse_known_args(argv)
    paths = _paths(named.config_file, named.config_dir)
    # oslo.config cannot be told an encoding and trips on a BOM, so it is given clean copies.
    with tempfile.TemporaryDirectory() as folder:
        copies = {f"{folder}/{number}.conf": path for number, path in enumerate(paths)}
        for copy, path in copies.items():
            try:
                text = inputs.read_text(Path(path).expanduser())
                conf.settings += config_files.settings_in(path, text)
                Path(copy).write_text(text)
            except InvalidRequest as error:
                raise InvalidConfiguration(str(error)) from None
            except UnicodeEncodeError:
                raise InvalidConfiguration(f"{path}: its text needs a UTF-8 locale") from None
        _check_flags(conf)
        conf.settings += config_files.environment_settings()
        try:
            arguments = [*(f"--config-file={copy}" for copy in copies), *other_arguments]
            conf(arguments, project="moorage", default_config_files=[], default_config_dirs=[])
        except cfg.Error as error:
            raise InvalidConfiguration(str(error)) from None
    conf.set_override("config_file", [path.replace("$", "$$") for path in paths])  # not the copies
    for section in MESSAGING_SECTIONS:
        values(conf, section, conf[section])
    values(conf, "DEFAULT", ["state_path", "control_exchange"])
    for section in ("DEFAULT", "oslo_messaging_notifications"):
        _check_transport_url(conf, section)
    return conf


def values(conf: cfg.ConfigOpts, section: str, names: Iterable[str]) -> dict[str, Any]:
    """Reads some options. The error for a bad value gives its place, and does not quote it."""
    found = {}
    for name in names:
        try:
            found[name] = conf[name] if section == "DEFAULT" else conf[section][name]
        except (cfg.NoSuchOptError, cfg.NoSuchGroupError, cfg.TemplateSubstitutionError):
            problem = "a $ in its value names no option; write a plain one as $$"
            raise _option_error(conf, section, name, problem) from None
        except (cfg.Error, ValueError) as error:
            raise _option_error(conf, section, name, _expected(str(error))) from None
    return found


def _paths(files: list[str] | None, folders: list[str] | None) -> list[str]:
    """Lists the files to read, later ones winning: default folders, files, named folders."""
    files = files or cfg.find_config_files("moorage", "moorage")
    found = [
        path
        for folder in folders or cfg.find_config_dirs("moorage", Path(sys.argv[0]).name)
        for path in config_files.files_in(folder)
    ]
    return [*files, *found] if folders else [*found, *files]


def _check_flags(conf: Configuration) -> None:
    """Checks the boolean flags first, since oslo.config would print a bad value and exit."""
    for setting in conf.settings:
        opt = conf.options.get((setting.section, setting.name))
        is_checkable = setting.section == "DEFAULT" and "$" not in setting.value
        if is_checkable and isinstance(opt, cfg.BoolOpt):
            try:
                opt.type(setting.value)
            except ValueError:
                problem = f"[DEFAULT] {setting.name}: it must be true or false"
                raise InvalidConfiguration(f"{setting.value_at}: {problem}") from None


def _check_transport_url(conf: Configuration, section: str) -> None:
    """Checks a broker's URL first, since the libraries' errors could quote its password."""
    if url := values(conf, section, ["transport_url"])["transport_url"]:
        try:
            oslo_messaging.TransportURL.parse(conf, url)
            is_valid = "://" in url and ("@" in url) == ("@" in urlsplit(url).netloc)
        except (ValueError, oslo_messaging.InvalidTransportURL):
            is_valid = False
        if not is_valid:
            problem = (
                "it is not a valid URL. Check its port and query, and percent-encode any "
                "/ # ? or , in the password."
            )
            raise _option_error(conf, section, "transport_url", problem)


def _expected(complaint: str) -> str:
    for pattern, words in _EXPECTED.items():
        if found := re.search(pattern, complaint):
            return found.expand(words)
    return "its value is not valid"


def _option_error(conf: cfg.ConfigOpts, section: str, name: str, problem: str) -> Exception:
    place = ""
    if isinstance(conf, Configuration):
        names = spellings(section, conf.options[section, name])
        given = [each for each in conf.settings if (each.section, each.name) in names]
        place = f"{given[-1].value_at}: " if given else ""
    return InvalidConfiguration(f"{place}[{section}] {name}: {problem}")


def state_path(conf: cfg.ConfigOpts) -> Path:
    return Path(conf.state_path).expanduser().absolute()
