"""The agent's options, checked once and with their computed defaults filled in."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg, types

from moorage_rpc import config, option_names
from moorage_rpc.exceptions import InvalidConfiguration

SECTION = "moorage_agent"
L3, COMPUTE = "l3", "compute"
MIGRATE, EVACUATE, FORGET = "migrate_instance", "evacuate_instance", "forget_instance"
ACTIONS = {
    L3: ("apply_router", "remove_router"),
    COMPUTE: ("build_instance", "terminate_instance", MIGRATE, EVACUATE, FORGET),
}

_DAY = 86400

OPTS = [
    cfg.ListOpt(
        "roles",
        item_type=types.String(choices=list(ACTIONS)),
        help="l3, compute or both. Unset: those that have an executable, or else l3.",
    ),
    cfg.FloatOpt(
        "report_interval",
        min=0.05,
        max=_DAY,
        help="Seconds between reports. Unset: a tenth of the shorter down time.",
    ),
    cfg.FloatOpt(
        "resync_interval", default=60.0, min=0.1, max=_DAY, help="Seconds between full resyncs."
    ),
    cfg.IntOpt("sync_chunk_size", default=256, min=1, help="Routers fetched in one call, at most."),
    cfg.StrOpt("availability_zone", default="nova", help="The zone that the agent reports."),
    cfg.StrOpt(
        "agent_mode",
        default="legacy",
        choices=["legacy", "dvr", "dvr_snat", "dvr_no_external"],
        help="The L3 agent's mode.",
    ),
    cfg.BoolOpt(
        "handle_internal_only_routers",
        default=True,
        help="Whether the agent takes routers that have no gateway.",
    ),
    cfg.StrOpt(
        "gateway_external_network_id",
        help="The one external network that the agent serves. Unset: any.",
    ),
    cfg.StrOpt("apply_router", help="The executable that creates or updates a router."),
    cfg.StrOpt("remove_router", help="The executable that removes a router."),
    cfg.StrOpt("build_instance", help="The executable that builds a server."),
    cfg.StrOpt("terminate_instance", help="The executable that destroys a server."),
    cfg.StrOpt(MIGRATE, help="The executable that moves or resizes an instance."),
    cfg.StrOpt(EVACUATE, help="The executable that rebuilds an instance of a dead host here."),
    cfg.StrOpt(
        FORGET,
        help="The executable that stops and removes what is left here of an evacuated instance.",
    ),
    cfg.FloatOpt(
        "executable_timeout",
        default=120.0,
        min=0.1,
        max=_DAY,
        help="Seconds after which any other executable than the two below is killed.",
    ),
    cfg.FloatOpt(
        "migration_timeout",
        default=3600.0,
        min=0.1,
        max=_DAY,
        help="Seconds after which migrate_instance or evacuate_instance is killed.",
    ),
]

# The daemon's options, read here in case the two share a file.
_DOWN_TIMES = [
    cfg.FloatOpt("agent_down_time", default=75, min=1),
    cfg.FloatOpt("service_down_time", default=60, min=1),
]
_CONFIGURATIONS = ("agent_mode", "handle_internal_only_routers", "gateway_external_network_id")

# Where Neutron's L3 agent has these options. Such a value counts unless moorage's section has one.
_NEUTRON_SECTIONS = dict.fromkeys(_CONFIGURATIONS, "DEFAULT") | {"availability_zone": "agent"}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The agent's checked options."""

    host: str
    roles: frozenset[str]
    report_interval: float
    resync_interval: float
    sync_chunk_size: int
    availability_zone: str
    configurations: Mapping[str, Any]
    executables: Mapping[str, Path]
    timeouts: Mapping[str, float]  # for each executable

    def state(self, role: str) -> dict[str, Any]:
        """Returns what the agent reports about itself in a role."""
        state = {"host": self.host, "availability_zone": self.availability_zone}
        if role == COMPUTE:
            moves = {"moves": True, "evacuates": EVACUATE in self.executables}
            abilities = moves if MIGRATE in self.executables else {}
            return {**state, "agent_type": "compute", "configurations": abilities}
        return {**state, "agent_type": "L3 agent", "configurations": self.configurations}


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTS, SECTION)
    conf.register_opts(_DOWN_TIMES)


def load(conf: config.Configuration) -> Settings:
    """Reads the settings, and refuses a misspelt option or a bad value."""
    defaults = [*config.OPTS, *config.MESSAGING_DEFAULTS, *_DOWN_TIMES]
    option_names.check(conf, [("DEFAULT", defaults), *list_opts()])
    shared = config.values(conf, "DEFAULT", ["host"])
    _default_to_neutron_options(conf)
    own = _values(conf, SECTION, OPTS)
    down_time = min(_values(conf, "DEFAULT", _DOWN_TIMES).values())
    executables = {
        action: _executable(action, own[action])
        for actions in ACTIONS.values()
        for action in actions
        if own[action]
    }
    if EVACUATE in executables and (lacking := {MIGRATE, FORGET} - executables.keys()):
        raise InvalidConfiguration(f"[{SECTION}] {EVACUATE} needs {' and '.join(sorted(lacking))}")
    equipped = [role for role, actions in ACTIONS.items() if executables.keys() & set(actions)]
    return Settings(
        host=shared["host"],
        roles=frozenset(own["roles"] or equipped or [L3]),
        report_interval=own["report_interval"] or down_time / 10,
        resync_interval=own["resync_interval"],
        sync_chunk_size=own["sync_chunk_size"],
        availability_zone=own["availability_zone"],
        configurations={name: own[name] for name in _CONFIGURATIONS},
        executables=executables,
        timeouts={
            action: own[
                "migration_timeout" if action in (MIGRATE, EVACUATE) else "executable_timeout"
            ]
            for action in executables
        },
    )


def _default_to_neutron_options(conf: cfg.ConfigOpts) -> None:
    for opt in OPTS:
        if section := _NEUTRON_SECTIONS.get(opt.dest):
            conf.register_opt(opt, None if section == "DEFAULT" else section)
            conf.set_default(opt.dest, _values(conf, section, [opt])[opt.dest], SECTION)


def _values(conf: cfg.ConfigOpts, section: str, opts: Sequence[cfg.Opt]) -> dict[str, Any]:
    """Reads options. An empty number, which oslo.config reads as None, means the default."""
    found = config.values(conf, section, [opt.dest for opt in opts])
    return {opt.dest: opt.default if found[opt.dest] is None else found[opt.dest] for opt in opts}


def _executable(action: str, value: str) -> Path:
    path = Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 (Path's raises on a typo)
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise InvalidConfiguration(f"[{SECTION}] {action}: {path} is not an executable file")
    return path


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Lists the options for oslo-config-generator."""
    return [(SECTION, OPTS)]
