"""Options for replacing nova-scheduler. [placement] takes keystoneauth's options."""

from oslo_config import cfg


def _prefilter(name: str, text: str) -> cfg.Opt:
    return cfg.BoolOpt(name, default=False, help=f"For Nova's requests: {text}")


SECTIONS: dict[str, list[cfg.Opt]] = {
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
        cfg.IntOpt(
            "ask_placement_below",
            default=50,
            min=0,
            help="A request asks Placement for all candidates, and does not use the cache, if the "
            "cloud has fewer resource providers than this for each instance in the request.",
        ),
    ],
    "api_database": [cfg.StrOpt("connection", secret=True, help="Nova's API database. Only read.")],
    "database": [
        cfg.StrOpt(
            "connection", secret=True, help="Nova's database. Fills in cells' URL templates."
        )
    ],
    "scheduler": [
        cfg.IntOpt(
            "discover_hosts_in_cells_interval",
            default=-1,
            help="Not supported: moorage discovers no hosts. `moorage doctor` warns if it is set.",
        ),
        _prefilter("limit_tenants_to_placement_aggregate", "keep a project to its aggregates."),
        _prefilter("placement_aggregate_required_for_tenants", "refuse a project that has none."),
        _prefilter("enable_isolated_aggregate_filtering", "honour `trait:` keys of aggregates."),
        _prefilter("query_placement_for_image_type_support", "ask for the image's disk format."),
        _prefilter("image_metadata_prefilter", "ask for the image's buses and models."),
        _prefilter(
            "query_placement_for_routed_network_aggregates", "not supported; start-up fails."
        ),
    ],
}
