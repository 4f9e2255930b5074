"""The program `moorage`."""

import argparse
import importlib.metadata
import logging
import sys
from typing import Any

from cliff.app import App
from cliff.commandmanager import CommandManager

from moorage.cli.commands import ALL


class Moorage(App):
    NAME = "moorage"
    CONSOLE_MESSAGE_FORMAT = "moorage: %(message)s"

    def __init__(self) -> None:
        commands = CommandManager("moorage.cli")
        for name, command in ALL.items():
            commands.add_command(name, command)
        super().__init__(
            "Places instances on hosts, binds routers to agents, and keeps them running there.",
            importlib.metadata.version("moorage"),
            commands,
            deferred_help=True,
        )

    def build_option_parser(
        self,
        description: str | None,
        version: str | None,
        argparse_kwargs: dict[str, Any] | None = None,
    ) -> argparse.ArgumentParser:
        parser = super().build_option_parser(description, version, {"allow_abbrev": False})
        parser.add_argument(
            "--config-file",
            action="append",
            default=[],
            metavar="FILE",
            help="A configuration file; later ones win. Default: moorage.conf in ~/.moorage, ~, "
            "/etc/moorage or /etc.",
        )
        parser.add_argument(
            "--timeout", type=float, metavar="SECONDS", help="How long to wait for each reply."
        )
        parser.add_argument(
            "--request-id",
            metavar="ID",
            help="Marks the log lines and notifications that it causes. Default: a new one.",
        )
        return parser

    def configure_logging(self) -> None:
        super().configure_logging()  # type: ignore[no-untyped-call, unused-ignore]
        if not self.options.debug:  # libraries tell of each retry, and the error says it all
            logging.getLogger().setLevel(logging.CRITICAL)
            self.LOG.setLevel(logging.INFO)


def main() -> int:
    return Moorage().run(sys.argv[1:] or ["--help"])
