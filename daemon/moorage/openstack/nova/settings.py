"""Gives nova.conf the meaning that it has to Nova, and refuses what moorage cannot honour."""

import os
from collections.abc import Iterator
from typing import Any, cast

from oslo_config import cfg

from moorage.conf import dropped
from moorage.conf.explicit import is_set
from moorage_rpc import config
from moorage_rpc.exceptions import InvalidConfiguration

# The values of [upgrade_levels] scheduler that make Nova call with an RPC version before 4.5.
_OLD_RPC = ("1.", "2.", "3.", "4.0", "4.1", "4.2", "4.3", "4.4")
_OLD_RELEASES = (
    *("grizzly", "havana", "icehouse", "juno", "kilo"),
    *("liberty", "mitaka", "newton", "ocata", "pike"),
)
_LISTS = (".all_filters", ".all_weighers", ".all")  # moorage would take them for Nova's lists


def as_nova_reads(conf: cfg.ConfigOpts) -> cfg.ConfigOpts:
    """Returns the configuration for Nova's requests. moorage's own requests keep `conf`."""
    own = cast(config.Configuration, conf)
    leftovers, derived = dropped.leftovers(own), dict(_derived(own))
    if not (leftovers or derived):
        return conf
    novas = config.copy_of(own)
    config.ignore(novas, leftovers)
    for name, value in derived.items():
        novas.set_override(name, value)
    return novas


def _derived(conf: cfg.ConfigOpts) -> Iterator[tuple[str, Any]]:
    """Yields the options of [DEFAULT] whose value Nova takes from another option."""
    if conf.service_down_time <= conf.report_interval:
        yield "service_down_time", int(2.5 * conf.report_interval)
    for name in ("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio"):
        if not (is_set(conf, name) and conf[name]) and conf[name] != conf[f"initial_{name}"]:
            yield name, conf[f"initial_{name}"]


def ignored(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Describes the settings that moorage knows, but that Nova has dropped."""
    own = cast(config.Configuration, conf)
    for section, name in dropped.leftovers(own):
        yield f"[{section}] {name} applies only to moorage's own requests, as Nova has dropped it"
    for section, name in sorted(own.ignored):
        yield f"[{section}] {name} is ignored: Nova has dropped it, and it is not valid"


def refuse_unsupported(conf: cfg.ConfigOpts) -> None:
    """Raises one error that names every option that moorage cannot honour."""
    if found := list(unsupported(conf)):
        raise InvalidConfiguration(" ".join(found))


def unsupported(conf: cfg.ConfigOpts) -> Iterator[str]:
    if not conf.transport_url:
        yield "[nova_scheduler] and [nova_moves] need Nova's transport_url."
    if conf.evacuation.mode != "off" and not conf.nova_moves.enabled:
        yield "[evacuation] mode needs [nova_moves] enabled, since the servers are Nova's."
    if conf.servicegroup_driver != "db":
        yield (
            "[DEFAULT] servicegroup_driver: only db is supported. With another driver, Nova's "
            "database does not say which hosts are alive."
        )
    for name in ("available_filters", "weight_classes"):
        for path in conf.filter_scheduler[name]:
            if path.endswith(_LISTS) and not path.startswith(("nova.scheduler.", "moorage.")):
                yield f"[filter_scheduler] {name}: name each class, in place of {path}."
    if conf.nova_scheduler.write_to_nova and not conf.database.connection:
        yield "[nova_scheduler] write_to_nova needs Nova's [database] connection."
    pin = _written(conf, "upgrade_levels", "scheduler")
    if pin.startswith(_OLD_RPC) or pin in _OLD_RELEASES:
        yield f"[upgrade_levels] scheduler: {pin} is before RPC 4.5, the one that moorage serves."
    for name in ("cafile", "certfile", "keyfile"):
        path = _written(conf, "placement", name)
        is_unused = name == "cafile" and _written(conf, "placement", "insecure").lower() == "true"
        if path and "$" not in path and not is_unused and not os.access(path, os.R_OK):
            yield f"[placement] {name}: {path} cannot be read."


def _written(conf: cfg.ConfigOpts, section: str, name: str) -> str:
    """Returns the text of an option that need not be registered."""
    settings = cast(config.Configuration, conf).settings
    return next((s.value for s in reversed(settings) if (s.section, s.name) == (section, name)), "")
