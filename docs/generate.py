"""Writes the references that come from the code. A test fails when they are stale."""

import collections
import contextlib
import inspect
import itertools
import tempfile
from pathlib import Path

import sqlalchemy

import moorage.conf
from moorage.cli.main import Moorage
from moorage.components import Components
from moorage.db import engine, schema
from moorage.db.database import Database
from moorage.db.leadership import Membership
from moorage.db.store import Store
from moorage.openstack.nova import agreement
from moorage.openstack.nova.view import monitor
from moorage.placement.capacity import ZONE_FIELDS
from moorage.service import endpoints
from moorage.service.monitoring.health import Health
from moorage.service.monitoring.metrics import Metrics
from moorage_rpc import exceptions
from moorage_rpc.events import COMMON_FIELDS, EVENTS

REFERENCE = Path(__file__).with_name("reference")
NOTICE = "<!-- Written by `make docs` from the code. -->\n"
COMMANDS = """\
# Commands

`moorage [--config-file FILE] [--config-dir DIR] [--timeout SECONDS] [--request-id ID] \
COMMAND [-f json]`

`moorage help COMMAND` explains the arguments. The exit status is 0 on success, 1 on failure, and 2
for a command line that cannot be read. On a terminal, a long table goes to `$PAGER`. With
bash-completion installed, `source <(moorage complete)` completes commands and their options.

| Command | What it does |
|---|---|"""
OPTIONS = """\
# Options

A later configuration file overrides an earlier one. An environment variable such as
`OS_FAILOVER__MODE` overrides every file. The [sample file](../../etc/moorage.conf.sample) also
gives the options' older names. oslo.log's options apply too, and so do
[some of oslo.messaging's](../operations/rabbitmq.md)."""
METRICS = """\
# Metrics

[Monitoring](../operations/monitoring.md) says how to use them. The counters, the histogram,
`moorage_healthy`, `moorage_leader` and `moorage_shadow_*` describe the daemon that serves them. The
other gauges describe the whole cloud. `moorage_nova_*` need `[nova_scheduler] enabled`, and
`moorage_shadow_*` its shadow mode.

| Metric | Type | Labels | Meaning |
|---|---|---|---|"""


def one_line(text):
    return " ".join((text or "").split()).replace("|", r"\|")


@contextlib.contextmanager
def empty_daemon():
    conf = moorage.conf.new()
    conf([], default_config_files=[])
    with tempfile.TemporaryDirectory() as folder:
        source = engine.create_engine(sqlalchemy.make_url(f"sqlite:///{folder}/moorage.sqlite"))
        schema.sync(source)
        with contextlib.closing(Store(Database(source))) as store:
            yield Components(store, conf), Membership(store, "", "")


def methods():
    with empty_daemon() as parts:
        served = endpoints.methods(*parts).values()
    yield "# RPC methods\n\n[Calling moorage](../extending/rpc.md) says how to reach them."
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
    yield COMMANDS
    app = Moorage()
    for name, entry in sorted(app.command_manager):
        command = entry.load()(app, None)
        usage = one_line(command.get_parser(name).format_usage()).removeprefix("usage: ")
        usage = usage.replace(" [-h]", "").replace(" [-f {table,json}]", "")
        yield f"| `{usage}` | {one_line(command.get_description())} |"


def options():
    yield OPTIONS
    sections = collections.defaultdict(list)
    for section, opts in moorage.conf.list_opts():
        sections[section] += opts
    for section, opts in sections.items():
        yield f"\n## [{section}]\n\n| Option | Default | Meaning |\n|---|---|---|"
        for opt in opts:
            default = opt.sample_default or opt.default
            shown = ", ".join(default) if isinstance(default, list) else default
            choices = getattr(opt.type, "choices", None) or {}
            words = " ".join([opt.help, *(f"`{name}`: {text}" for name, text in choices.items())])
            cell = "" if shown in (None, "") else f"`{shown}`"
            yield f"| `{opt.dest}` | {cell} | {one_line(words)} |"


def notifications():
    yield "# Notifications\n"
    yield "[Calling moorage](../extending/rpc.md#notifications) says how they are sent."
    yield f"Every payload also has {listed(COMMON_FIELDS)}.\n"
    yield "| Event | Meaning | Payload |\n|---|---|---|"
    for name, event in EVENTS.items():
        yield f"| `{name}` | {event.meaning} | {listed(event.fields)} |"


def metric_families():
    with empty_daemon() as (components, membership):
        health = Health(membership, components.agents, [], [])
        health.note_renewal()
        zone = {"zone": "nova", "resources": {}}
        zone |= {name + end: 0 for name in ZONE_FIELDS.values() for end in ("", "_used")}
        overview = components.overview()._replace(zones=[zone])  # for the labels of its metrics
        components.overview = lambda: overview
        cells = [monitor.CellReport("cell1", None, False, 0, 0, 0)]
        of_nova = [*monitor.gauges(cells, True), *agreement.Recent(0).gauges()]
        served = Metrics(components, membership, health, [lambda: of_nova])
        served.count_request("ping", "ok", 0)
        served.count_refusal("RamFilter")
        families = [each for each in served.registry.collect() if each.name.startswith("moorage")]
    return sorted(families, key=lambda family: family.name)


def metrics():
    yield METRICS
    for each in metric_families():
        name = f"{each.name}_total" if each.type == "counter" else each.name
        labels = listed(sorted(set(each.samples[0].labels if each.samples else ["queue"]) - {"le"}))
        yield f"| `{name}` | {each.type} | {labels} | {each.documentation} |"


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def pages():
    for page in (methods, commands, options, notifications, metrics):
        yield REFERENCE / f"{page.__name__}.md", NOTICE + "\n".join(page()) + "\n"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
