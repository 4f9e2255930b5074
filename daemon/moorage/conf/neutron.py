"""Options for working beside neutron-server. The section also takes keystoneauth's options."""

from oslo_config import cfg

SECTIONS: dict[str, list[cfg.Opt]] = {
    "neutron_scheduler": [
        cfg.BoolOpt(
            "enabled",
            default=False,
            help="Neutron owns the routers and L3 agents; read and move them through its API. "
            "Give an admin's credentials here, as keystoneauth takes them (auth_type, auth_url, "
            "...). [failover] mode is then observe unless it is set.",
        ),
        cfg.FloatOpt(
            "poll_interval",
            default=2.0,
            min=0.05,
            help="Seconds between two readings of the agents and their heartbeats.",
        ),
        cfg.FloatOpt(
            "survey_interval",
            default=300.0,
            min=1,
            help="Seconds between two readings of all routers. One agent's routers are also read "
            "when its count of them changes, or when it dies, returns or is drained.",
        ),
        cfg.IntOpt(
            "max_concurrent_moves",
            default=4,
            min=1,
            max=100,
            help="How many routers may move at once.",
        ),
    ],
}
