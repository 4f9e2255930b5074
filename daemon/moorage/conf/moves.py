"""Options of plans and evacuation. [nova_moves] also takes keystoneauth's options."""

from oslo_config import cfg

SECTIONS: dict[str, list[cfg.Opt]] = {
    "moves": [
        cfg.IntOpt(
            "max_per_host",
            default=1,
            min=1,
            help="A plan starts no move at a host that so many moves are leaving or reaching.",
        ),
        cfg.IntOpt(
            "max_total",
            default=10,
            min=1,
            help="A plan starts no move while so many are under way in all.",
        ),
        cfg.FloatOpt(
            "rest_time",
            default=600.0,
            min=0,
            help="Seconds after a move in which no plan moves that instance again, unless its "
            "host is being drained.",
        ),
        cfg.FloatOpt(
            "planning_time",
            default=20.0,
            min=0.1,
            max=40,
            help="Seconds after which the planner gives the best plan that it has found.",
        ),
    ],
    "evacuation": [
        cfg.StrOpt(
            "mode",
            default="off",
            choices=[
                ("off", "Nothing."),
                ("observe", "Only report when it would fence the host."),
                ("act", "Fence the host, and rebuild its instances elsewhere."),
            ],
            help="What to do about a dead compute host.",
        ),
        cfg.FloatOpt(
            "max_down_fraction",
            default=0.2,
            min=0,
            max=1,
            help="The brake: evacuate nothing in a zone while more than one of its open hosts, and "
            "a larger share of them than this, look dead.",
        ),
    ],
    "nova_moves": [
        cfg.BoolOpt(
            "enabled",
            default=False,
            help="Have plans and evacuation move Nova's servers, through its API.",
        ),
        cfg.FloatOpt(
            "poll_interval", default=2.0, min=0.05, help="Seconds between polls of a migration."
        ),
    ],
}
