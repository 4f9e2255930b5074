"""The program `moorage`."""

import argparse
import difflib
import importlib.metadata
import itertools
import logging
import os
import sys
from typing import Any

from cliff.app import App
from cliff.commandmanager import CommandManager

from moorage.cli.commands import ALL
from moorage_rpc import safe_logging


class Moorage(App):
    """The cliff application, with moorage's commands and global options."""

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
            "--config-dir",
            action="append",
            default=[],
            metavar="DIR",
            help="A folder whose *.conf files are read last, in order of name.",
        )
        parser.add_argument(
            "--timeout", type=float, metavar="SECONDS", help="How long to wait for each reply."
        )
        parser.add_argument(
            "--request-id",
            metavar="ID",
            help="The id in this command's log lines and notifications. Default: a new one.",
        )
        return parser

    def configure_logging(self) -> None:
        super().configure_logging()  # type: ignore[no-untyped-call, unused-ignore]
        safe_logging.install()
        if not self.options.debug:  # libraries log each retry, but the final error is enough
            logging.getLogger().setLevel(logging.CRITICAL)
            self.LOG.setLevel(logging.INFO)

    def initialize_app(self, argv: list[str]) -> None:
        if not argv:  # cliff would open a shell
            self.options.deferred_help = True

    def run_subcommand(self, argv: list[str]) -> int:
        """Explains an incomplete or unknown command. cliff would guess, on standard output."""
        wants_help = argv[0] == "help" and len(argv) > 1
        words = argv[1:] if wants_help else argv
        try:
            self.command_manager.find_command(words)
        except ValueError:
            if len(words) == 1 and (verbs := _verbs_of(words[0])):
                print(verbs, file=self.stdout if wants_help else self.stderr)
                return 0 if wants_help else 2
            self.LOG.error(_why_unknown(words))
            return 2
        return super().run_subcommand(argv)


def _verbs_of(noun: str) -> str:
    names = sorted(name for name in ALL if name.startswith(f"{noun} "))
    width = max(map(len, names), default=0)
    return "\n".join(f"moorage {name:{width}}  {ALL[name].__doc__}" for name in names)


def _why_unknown(words: list[str]) -> str:
    name = " ".join(itertools.takewhile(lambda word: not word.startswith("-"), words[:2]))
    if not name:
        return f"{words[0]} is not a global option; a command's own options go after it"
    close = difflib.get_close_matches(name, ALL, n=1)
    hint = f"did you mean '{close[0]}'?" if close else "see 'moorage --help'"
    return f"'{name}' is not a command; {hint}"


def main() -> int:
    status = Moorage().run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # Python flushes again as it exits, and would complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
