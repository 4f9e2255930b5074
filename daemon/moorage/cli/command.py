"""Turns functions into commands.

`moorage --help` imports every command, so a command imports slow packages only when it runs.
"""

import argparse
import contextlib
import functools
import inspect
import json
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from cliff.command import Command

from moorage.cli import output
from moorage_rpc.text import shown

if TYPE_CHECKING:
    from oslo_config import cfg

    from moorage_rpc.client import Client

Function = TypeVar("Function", bound=Callable[..., Any])
Argument = tuple[tuple[str, ...], dict[str, Any]]
Show = Callable[[Any], None]


def arg(*names: str, **options: Any) -> Argument:
    """Holds the arguments for one call of `ArgumentParser.add_argument`."""
    return names, options


def repeated(*names: str, **options: Any) -> Argument:
    """Like `arg`, for an option that may be given many times."""
    return arg(*names, action="append", default=[], **options)


_FORMAT = arg(
    "-f", "--format", choices=["table", "json"], default="table", help="How to print the result."
)


class Session:
    """One run of a command, with the configuration and the client made on first use."""

    def __init__(self, options: argparse.Namespace, is_json: bool) -> None:
        self._config_arguments = [f"--config-file={path}" for path in options.config_file]
        self._config_arguments += [f"--config-dir={path}" for path in options.config_dir]
        self.is_json = is_json
        self.status = 0  # the exit status; a command may print a result and still fail
        self._timeout: float | None = options.timeout
        self._request_id: str = options.request_id or f"req-{uuid.uuid4()}"
        self.cleanups = contextlib.ExitStack()

    @functools.cached_property
    def conf(self) -> "cfg.ConfigOpts":
        from moorage.service import configuration

        return configuration.load(self._config_arguments)

    @functools.cached_property
    def client(self) -> "Client":
        from moorage_rpc.client import Client
        from moorage_rpc.transport import get_rpc_transport

        context = {"request_id": self._request_id}
        client = Client(get_rpc_transport(self.conf), self._timeout, context)
        client.ping()  # a call to a queue that no daemon reads would wait for a minute
        return self.cleanups.enter_context(client)


class Commands(dict[str, type[Command]]):
    """The commands of one file, by name."""

    def add(
        self, name: str, *arguments: Argument, show: Show = lambda result: None
    ) -> Callable[[Function], Function]:
        """Registers a function that takes a `Session` and the arguments, and returns plain data.

        `show` prints that data for people, and `-f json` prints it as it is.
        """

        def register(function: Function) -> Function:
            members = {"function": staticmethod(function), "arguments": arguments}
            members |= {"__doc__": inspect.getdoc(function), "show": staticmethod(show)}
            self[name] = type(function.__name__, (_FunctionCommand,), members)
            return function

        return register


class _FunctionCommand(Command):
    """The cliff command that runs a registered function."""

    function: Callable[..., Any]
    arguments: tuple[Argument, ...]
    show: Show

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        refuse = parser.error  # argparse repeats the words that it does not understand
        parser.error = lambda message: refuse(shown(message))  # type: ignore[method-assign]
        for names, options in (*self.arguments, _FORMAT):
            parser.add_argument(*names, **options)
        return parser

    def get_epilog(self) -> str:
        return ""  # cliff would search every installed package for the command's origin

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        arguments = vars(parsed_args)
        session = Session(self.app.options, is_json=arguments.pop("format") == "json")
        with session.cleanups:
            try:
                result = self.function(session, **arguments)
            except Exception as error:
                if self.app.options.debug or not str(error).endswith("\n"):
                    raise
                raise RuntimeError(str(error).strip()) from error  # oslo.messaging adds a newline
        if not session.is_json:
            output.page(result, self.show)
        elif result is not None:
            print(json.dumps(result, indent=2))
        return session.status
