"""Options of router scheduling and failover."""

from oslo_config import cfg

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.StrOpt(
            "router_scheduler_driver",
            default="least_routers",
            help="How an agent is chosen: least_routers, chance, another entry point in "
            "moorage.router_drivers, or a class path.",
        ),
        cfg.BoolOpt(
            "router_auto_schedule",
            default=True,
            help="Bind new routers at once, and waiting ones when an agent appears.",
        ),
        cfg.BoolOpt(
            "allow_automatic_l3agent_failover",
            default=True,
            help="Move the routers of a dead L3 agent.",
        ),
    ],
    "failover": [
        cfg.FloatOpt(
            "check_interval",
            default=1.0,
            min=0.05,
            help="Seconds between two checks of the agents' heartbeats.",
        ),
    ],
}
