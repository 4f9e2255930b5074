"""The options that every moorage program shares, and the reading of configuration files."""

import argparse
import os
import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path

import oslo_messaging.opts
from oslo_config import cfg

from moorage_rpc import targets
from moorage_rpc.exceptions import InvalidConfiguration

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

# oslo.messaging registers these two itself. Here they only give moorage's defaults and words.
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


def new_config() -> cfg.ConfigOpts:
    """An unread configuration that knows the shared options and oslo.messaging's."""
    conf = cfg.ConfigOpts()
    conf.register_opts(OPTS)
    for group, opts in oslo_messaging.opts.list_opts():
        conf.register_opts(opts, group)
    for opt in MESSAGING_DEFAULTS:
        conf.set_default(opt.dest, opt.default)
    return conf


def read_config(conf: cfg.ConfigOpts, argv: Sequence[str] = ()) -> cfg.ConfigOpts:
    """Reads the command line and the files that it names, or else the default files."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-file", action="append")
    named, other_arguments = parser.parse_known_args(argv)
    paths = named.config_file or cfg.find_config_files("moorage", "moorage")
    # oslo.config cannot be told an encoding and trips on a BOM, so it is given clean copies.
    with tempfile.TemporaryDirectory() as folder:
        copies = {f"{folder}/{number}.conf": path for number, path in enumerate(paths)}
        for copy, path in copies.items():
            try:
                Path(copy).write_text(read_text(path))
            except UnicodeEncodeError:
                raise InvalidConfiguration(f"{path}: its text needs a UTF-8 locale") from None
        try:
            conf(
                [*(f"--config-file={copy}" for copy in copies), *other_arguments],
                project="moorage",
                default_config_files=[],
            )
        except cfg.Error as error:
            message = str(error)
            for copy, path in copies.items():
                message = message.replace(copy, path)
            raise InvalidConfiguration(message) from None
    conf.set_override("config_file", paths)  # the copies are gone
    return conf


def read_text(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidConfiguration(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InvalidConfiguration(f"{path}: not UTF-8 text ({error})") from None


def state_path(conf: cfg.ConfigOpts) -> Path:
    return Path(conf.state_path).expanduser().absolute()
