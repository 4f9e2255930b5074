"""The options that every moorage program shares, and the reading of configuration files."""

import argparse
import os
import re
import socket
import sys
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import oslo_messaging.opts
from oslo_config import cfg
from oslo_messaging._metrics import client as metrics
from oslo_utils import netutils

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


# Not the copies that `list_opts` makes. Reading a deprecated option changes it, and oslo.config
# then refuses to register another copy.
MESSAGING_OPTS = oslo_messaging.opts._opts

MESSAGING_SECTIONS = ("oslo_messaging_rabbit", "oslo_messaging_notifications")

_FILE_OPTIONS = {
    ("DEFAULT", name) for name in ("config_file", "config_dir", "config_source", "shell_completion")
}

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
        self.files: list[tuple[str, str]] = []  # the path and the text of each
        self.ignored: set[tuple[str, str]] = set()  # the names that `ignore` took out
        self.arguments: list[str] = []  # those that name no file
        super().__init__()

    def register_opt(self, opt: cfg.Opt, group: Any = None, *more: Any, **named: Any) -> bool:
        self.options.setdefault((getattr(group, "name", group) or "DEFAULT", opt.dest), opt)
        return bool(super().register_opt(opt, group, *more, **named))

    class StrSubWrapper(cfg.ConfigOpts.StrSubWrapper):
        """Resolves `$name`, also where it names another service's option in a shared file."""

        def __getitem__(self, key: str) -> Any:
            try:
                return super().__getitem__(key)
            except (cfg.NoSuchOptError, cfg.NoSuchGroupError):
                section, _, name = key.rpartition(".")
                local = getattr(self.group, "name", self.group)
                for where in [section] if section else [local, "DEFAULT"]:
                    for each in reversed(self.conf.settings):
                        if (each.section, each.name) == (where, name):
                            group = self.group if where == local else None
                            return self.conf._substitute(each.value, group, self.namespace)
                if key == "my_ip":  # Nova's default
                    return netutils.get_my_ipv4()
                raise


def spellings(section: str, opt: cfg.Opt) -> set[tuple[str, str]]:
    """Returns each section and name under which a file can set the option."""
    older = {(old.group or section, old.name or opt.dest) for old in opt.deprecated_opts}
    return {(section, opt.dest), *older}


def new_config() -> Configuration:
    """Creates a configuration with the shared and messaging options, and no file read."""
    conf = Configuration()
    conf.register_opts(OPTS)
    for group, opts in MESSAGING_OPTS:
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
    named, conf.arguments = parser.parse_known_args(argv)
    for path in _paths(named.config_file, named.config_dir):
        try:
            conf.files.append((path, inputs.read_text(Path(path).expanduser())))
        except InvalidRequest as error:
            raise InvalidConfiguration(str(error)) from None
    _parse(conf)
    for section in MESSAGING_SECTIONS:
        values(conf, section, conf[section])
    values(conf, "DEFAULT", ["state_path", "control_exchange"])
    for section in ("DEFAULT", "oslo_messaging_notifications"):
        _check_transport_url(conf, section)
    return conf


def copy_of(conf: Configuration) -> Configuration:
    """Creates an independent configuration with the same options, files and overrides."""
    copy = new_config()
    # The options that name files are registered when the files are read.
    options = {key: opt for key, opt in conf.options.items() if key not in _FILE_OPTIONS}
    for (section, _), opt in options.items():
        copy.register_opt(opt, None if section == "DEFAULT" else section)
    copy.files = conf.files
    _parse(copy)
    for section, name in options:
        group = None if section == "DEFAULT" else section
        if "override" in (info := conf._get_opt_info(name, group)):
            copy.set_override(name, info["override"], group)
    return copy


def ignore(conf: Configuration, names: Collection[tuple[str, str]]) -> None:
    """Reads the files again, as if they did not set the options of these sections and names."""
    conf.ignored.update(names)
    conf.files = [(path, config_files.without(path, text, names)) for path, text in conf.files]
    _parse(conf)


def keep_own_value(conf: Configuration, name: str, paths: Collection[str]) -> None:
    """Makes `$name` in these files mean the value that they give it, whatever other files set."""
    pattern = re.compile(rf"\$\$|\\\$|(\${name}\b|\$\{{(?:DEFAULT\.)?{name}\}})")
    own = [file for file in conf.files if file[0] in paths]
    settings = (each for file in own for each in config_files.settings_in(*file))
    stated = [each.value for each in settings if (each.section, each.name) == ("DEFAULT", name)]
    if not (stated and any(pattern.search(text) for _, text in own)):
        return
    filled = {
        path: pattern.sub(lambda found: stated[-1] if found[1] else found[0], text)
        for path, text in own
    }
    conf.files = [(path, filled.get(path, text)) for path, text in conf.files]
    _parse(conf)


def _parse(conf: Configuration) -> None:
    conf.settings = [each for file in conf.files for each in config_files.settings_in(*file)]
    _check_flags(conf)
    conf.settings += config_files.environment_settings()
    # oslo.config cannot be told an encoding and trips on a BOM, so it is given clean copies.
    with tempfile.TemporaryDirectory() as folder:
        copies = {f"{folder}/{number}.conf": file for number, file in enumerate(conf.files)}
        for copy, (path, text) in copies.items():
            try:
                Path(copy).write_text(text)
            except UnicodeEncodeError:
                raise InvalidConfiguration(f"{path}: its text needs a UTF-8 locale") from None
        try:
            arguments = [*(f"--config-file={copy}" for copy in copies), *conf.arguments]
            conf(arguments, project="moorage", default_config_files=[], default_config_dirs=[])
        except cfg.Error as error:
            raise InvalidConfiguration(str(error)) from None
    conf.set_override("config_file", [path.replace("$", "$$") for path, _ in conf.files])


def values(conf: cfg.ConfigOpts, section: str, names: Iterable[str]) -> dict[str, Any]:
    """Reads some options. The error for a bad value gives its place, and does not quote it."""
    found = {}
    for name in names:
        try:
            found[name] = conf[name] if section == "DEFAULT" else conf[section][name]
        except (cfg.NoSuchOptError, cfg.NoSuchGroupError, cfg.TemplateSubstitutionError):
            problem = "a $ in its value names no option; write a plain one as $$"
            raise option_error(conf, section, name, problem) from None
        except RecursionError:
            raise option_error(conf, section, name, "a $ in its value leads to itself") from None
        except (cfg.Error, ValueError) as error:
            raise option_error(conf, section, name, _expected(str(error))) from None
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
                place = f"{setting.value_at}: [DEFAULT] {setting.name}"
                problem = setting.swallowed() or "it must be true or false"
                raise InvalidConfiguration(f"{place}: {problem}") from None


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
            raise option_error(conf, section, "transport_url", problem)


def _expected(complaint: str) -> str:
    for pattern, words in _EXPECTED.items():
        if found := re.search(pattern, complaint):
            return found.expand(words)
    return "its value is not valid"


def option_error(conf: cfg.ConfigOpts, section: str, name: str, problem: str) -> Exception:
    place = ""
    if isinstance(conf, Configuration):
        names = spellings(section, conf.options[section, name])
        given = [each for each in conf.settings if (each.section, each.name) in names]
        if given:
            place, problem = f"{given[-1].value_at}: ", given[-1].swallowed() or problem
    return InvalidConfiguration(f"{place}[{section}] {name}: {problem}")


def state_path(conf: cfg.ConfigOpts) -> Path:
    return Path(conf.state_path).expanduser().absolute()
