"""Options of servers."""

from oslo_config import cfg

SECTIONS: dict[str, list[cfg.Opt]] = {
    "servers": [
        cfg.StrOpt(
            "backend",
            default="builtin",
            choices=[
                ("builtin", "moorage's own networks and ports."),
                (
                    "nova_network",
                    "The same, but subnet, port and port_extra_properties are refused.",
                ),
            ],
            help="What a server's networks may say.",
        ),
        cfg.FloatOpt(
            "agent_timeout",
            default=300.0,
            min=0.1,
            help="Seconds to wait for a compute agent to build or terminate an instance.",
        ),
    ],
}
