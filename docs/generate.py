"""Writes the references that come from the code. A test fails when they are stale."""

import inspect
import itertools
from pathlib import Path

import sqlalchemy

import moorage.conf
from moorage.cli.main import Moorage
from moorage.db import engine
from moorage.db.database import Database
from moorage.db.leadership import Membership
from moorage.db.store import Store
from moorage.service import endpoints
from moorage.service.cloud import Cloud
from moorage_rpc import exceptions

NOTICE = "<!-- Written by `make docs` from the code. -->\n"


def one_line(text):
    return " ".join((text or "").split()).replace("|", r"\|")


def methods():
    conf = moorage.conf.new()
    conf([], default_config_files=[])
    store = Store(Database(engine.create_engine(sqlalchemy.make_url("sqlite://"))))
    served = endpoints.methods(Cloud(store, conf), Membership(store, "", "")).values()
    yield "# RPC methods\n\n[Calling moorage](rpc.md) says how to reach them."
    for endpoint, group in itertools.groupby(served, lambda method: method.function.__self__):
        yield f"\n## {inspect.getdoc(endpoint)}\n\n| Method | What it does |\n|---|---|"
        for method in group:
            parameters = inspect.signature(method.function).parameters.values()
            shown = ", ".join(
                str(p.replace(annotation=p.empty)) for p in parameters if p.name != "tx"
            )
            yield f"| `{method.name}({shown})` | {one_line(method.function.__doc__)} |"
    yield "\n## Errors\n\n| Class in `moorage_rpc.exceptions` | Base | Meaning |\n|---|---|---|"
    for name, error in vars(exceptions).items():
        if isinstance(error, type):
            yield f"| `{name}` | `{error.__base__.__name__}` | {one_line(error.__doc__)} |"


def commands():
    yield "# Commands\n\n`moorage [--config-file FILE] [--timeout SECONDS] COMMAND [-f json]`\n"
    yield "`moorage help COMMAND` explains the arguments. The exit status is 0 on success, 1 on"
    yield "failure, and 2 for a command line that cannot be read.\n"
    yield "| Command | What it does |\n|---|---|"
    app = Moorage()
    for name, entry in sorted(app.command_manager):
        command = entry.load()(app, None)
        usage = one_line(command.get_parser(name).format_usage()).removeprefix("usage: ")
        usage = usage.replace(" [-h]", "").replace(" [-f {table,json}]", "")
        yield f"| `{usage}` | {one_line(command.get_description())} |"


def pages():
    for name, lines in {"methods.md": methods(), "commands.md": commands()}.items():
        yield Path(__file__).with_name(name), NOTICE + "\n".join(lines) + "\n"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
