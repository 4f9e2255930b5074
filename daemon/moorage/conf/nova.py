"""Options for replacing nova-scheduler. [placement] takes keystoneauth's options."""

from oslo_config import cfg


def _prefilter(name: str, text: str) -> cfg.Opt:
    return cfg.BoolOpt(name, default=False, help=f"For Nova's requests: {text}")


def _initial_ratio(resource: str, default: float) -> cfg.Opt:
    return cfg.FloatOpt(
        f"initial_{resource}_allocation_ratio",
        default=default,
        min=0,
        help=f"The ratio of a node of Nova's that has none, unless {resource}_allocation_ratio "
        "is set.",
    )


def _database(purpose: str) -> list[cfg.Opt]:
    return [
        cfg.StrOpt("connection", secret=True, help=purpose),
        cfg.StrOpt("connection_parameters", secret=True, help="More of the URL's query: a=1&b=2."),
        cfg.IntOpt(
            "connection_recycle_time",
            default=3600,
            help="Seconds after which a connection is replaced.",
        ),
        cfg.IntOpt(
            "mysql_wsrep_sync_wait",
            help="Galera's wsrep_sync_wait for each connection. Unset: the server's.",
        ),
    ]


SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.FloatOpt(
            "report_interval",
            default=10,
            help="Seconds between the reports of Nova's services. If service_down_time is not "
            "longer, Nova's hosts are dead after 2.5 intervals.",
        ),
        cfg.StrOpt(
            "servicegroup_driver",
            default="db",
            help="Where Nova's services report that they are alive. moorage supports only db.",
        ),
        _initial_ratio("cpu", 4.0),
        _initial_ratio("ram", 1.0),
        _initial_ratio("disk", 1.0),
    ],
    "nova_scheduler": [
        cfg.BoolOpt("enabled", default=False, help="Take part in Nova's scheduling."),
        cfg.StrOpt(
            "mode",
            default="serve",
            choices=[
                ("serve", "Answer in place of nova-scheduler."),
                ("shadow", "See a copy of each request, claim nothing, and compare."),
            ],
            help="What to do with Nova's requests.",
        ),
        cfg.FloatOpt(
            "least_agreement",
            default=0.9,
            min=0,
            max=1,
            help="A shadow's health check fails if a smaller share of its recent decisions agree "
            "with Nova's.",
        ),
        cfg.BoolOpt(
            "write_to_nova",
            default=False,
            help="While serving, write to Nova's databases as nova-scheduler does: keep its row in "
            "`services` up, and discover hosts if nova.conf asks for that.",
        ),
        cfg.IntOpt(
            "ask_placement_below",
            default=50,
            min=0,
            help="A request asks Placement for all candidates, and does not use the cache, if the "
            "cloud has fewer resource providers than this.",
        ),
    ],
    "api_database": _database("Nova's API database."),
    "database": _database(
        "Nova's database. It fills in cells' URL templates, and this section's other options "
        "apply to every cell."
    ),
    "notifications": [
        cfg.StrOpt(
            "notification_format",
            default="unversioned",
            choices=["unversioned", "versioned", "both"],
            help="Which of nova-scheduler's notifications to send.",
        ),
        cfg.ListOpt(
            "versioned_notifications_topics",
            default=["versioned_notifications"],
            help="The topics of Nova's versioned notifications.",
        ),
    ],
    "scheduler": [
        cfg.IntOpt(
            "discover_hosts_in_cells_interval",
            default=-1,
            help="Seconds between searches for new hosts of Nova's; 0 means 60, and -1 never. "
            "It needs [nova_scheduler] write_to_nova.",
        ),
        cfg.IntOpt(
            "max_placement_results",
            min=1,
            help="For Nova's requests: the most candidates that the full query asks Placement for. "
            "Unset: all of them.",
        ),
        _prefilter("limit_tenants_to_placement_aggregate", "keep a project to its aggregates."),
        _prefilter("placement_aggregate_required_for_tenants", "refuse a project that has none."),
        _prefilter("enable_isolated_aggregate_filtering", "honour `trait:` keys of aggregates."),
        _prefilter("query_placement_for_image_type_support", "ask for the image's disk format."),
        cfg.BoolOpt(
            "query_placement_for_availability_zone",
            default=True,
            help="For Nova 27's requests: keep a request to its zone's aggregates in Placement. "
            "Without it, enable AvailabilityZoneFilter. Later releases always do so.",
        ),
        _prefilter("image_metadata_prefilter", "ask for the image's buses and models."),
        _prefilter(
            "query_placement_for_routed_network_aggregates",
            "keep to the hosts on a routed network's segments. It needs Nova's [neutron] section.",
        ),
    ],
    "workarounds": [
        _prefilter(
            "disable_fallback_pcpu_query", "never give a pinned server a host that has no PCPU."
        ),
    ],
}
