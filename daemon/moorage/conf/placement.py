"""Options of instance placement."""

from typing import Any

from oslo_config import cfg


def _moved(old_name: str | None = None) -> dict[str, Any]:
    """Accepts the option in [DEFAULT] too, where Nova once had it."""
    return {"deprecated_opts": [cfg.DeprecatedOpt(old_name, "DEFAULT")]}


def _ratio(resource: str, text: str, default: float) -> cfg.Opt:
    return cfg.FloatOpt(
        f"{resource}_allocation_ratio",
        default=default,
        min=0,
        help=f"How far {text} may be overcommitted on a host that states no ratio. "
        "As in Nova, 0 means the default.",
    )


def _multiplier(name: str, default: float, text: str, **more: Any) -> cfg.Opt:
    return cfg.FloatOpt(f"{name}_weight_multiplier", default=default, help=text, **more)


RATIOS = [_ratio("cpu", "vCPUs", 4.0), _ratio("ram", "RAM", 1.0), _ratio("disk", "disk", 1.0)]

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        *RATIOS,
        cfg.StrOpt(
            "default_availability_zone",
            default="nova",
            help="The zone of a host that is in no zone's aggregate.",
        ),
    ],
    "scheduler": [
        cfg.StrOpt(
            "driver",
            default="filter_scheduler",
            help="How one of the hosts that pass the filters is chosen: filter_scheduler, chance, "
            "another entry point in moorage.scheduler_drivers, or a class path.",
            **_moved("scheduler_driver"),
        ),
        cfg.IntOpt(
            "max_attempts",
            default=3,
            min=1,
            help="How many hosts one instance may try: the chosen host and its alternates.",
            **_moved("scheduler_max_attempts"),
        ),
        cfg.FloatOpt(
            "claim_expiry",
            default=3600.0,
            min=0,
            help="Seconds after which a claim goes missing, once its host sends a list of "
            "instances without it. 0 means never.",
        ),
    ],
    "filter_scheduler": [
        cfg.ListOpt(
            "enabled_filters",
            default=[
                "RetryFilter",
                "AvailabilityZoneFilter",
                "RamFilter",
                "ComputeFilter",
                "ComputeCapabilitiesFilter",
                "ImagePropertiesFilter",
                "ServerGroupAntiAffinityFilter",
                "ServerGroupAffinityFilter",
            ],
            help="The filters to run, in order, by name or class path. While this is unset, any "
            "other built-in filter also runs for a request that states its constraint.",
            **_moved("scheduler_default_filters"),
        ),
        cfg.ListOpt(
            "implied_filters",
            default=["AvailabilityZoneFilter", "RamFilter", "CoreFilter", "DiskFilter"],
            help="Filters that run after enabled_filters. One is left out if that list has it, "
            "or has its variant for aggregates, such as AggregateRamFilter.",
        ),
        cfg.MultiStrOpt(
            "available_filters",
            default=["nova.scheduler.filters.all_filters"],
            help="Class paths of further filters, which may then be enabled by class name.",
            **_moved("scheduler_available_filters"),
        ),
        cfg.ListOpt(
            "weight_classes",
            default=["all_weighers"],
            help="The weighers, by name or class path. all_weighers stands for all of Nova's.",
            **_moved("scheduler_weight_classes"),
        ),
        cfg.IntOpt(
            "host_subset_size",
            default=1,
            min=1,
            help="Choose at random among this many of the best hosts.",
            **_moved("scheduler_host_subset_size"),
        ),
        cfg.BoolOpt(
            "shuffle_best_same_weighed_hosts",
            default=False,
            help="Break a tie for the best weight at random, not by name.",
        ),
        cfg.IntOpt(
            "max_io_ops_per_host",
            default=8,
            min=0,
            help="IoOpsFilter refuses a host with this many builds and moves under way.",
            **_moved(),
        ),
        cfg.IntOpt(
            "max_instances_per_host",
            default=50,
            min=1,
            help="NumInstancesFilter refuses a host with this many instances.",
            **_moved(),
        ),
        cfg.ListOpt(
            "isolated_hosts",
            default=[],
            help="The hosts that IsolatedHostsFilter keeps for isolated_images.",
            **_moved(),
        ),
        cfg.ListOpt(
            "isolated_images",
            default=[],
            help="The ids of images that may run on isolated_hosts alone.",
            **_moved(),
        ),
        cfg.BoolOpt(
            "restrict_isolated_hosts_to_isolated_images",
            default=True,
            help="Keep every other image off isolated_hosts.",
            **_moved(),
        ),
        cfg.StrOpt(
            "aggregate_image_properties_isolation_namespace",
            help="AggregateImagePropertiesIsolation reads only metadata keys with this prefix.",
            **_moved(),
        ),
        cfg.StrOpt(
            "aggregate_image_properties_isolation_separator",
            default=".",
            help="The separator between that prefix and the rest of a key.",
            **_moved(),
        ),
        cfg.StrOpt(
            "image_properties_default_architecture",
            help="The architecture of an image that states none.",
        ),
        _multiplier("ram", 1.0, "Favours free RAM. Negative values pack.", **_moved()),
        _multiplier("cpu", 1.0, "Favours free vCPUs. Negative values pack."),
        _multiplier("disk", 1.0, "Favours free disk. Negative values pack.", **_moved()),
        _multiplier("io_ops", -1.0, "Favours builds and moves under way.", **_moved()),
        _multiplier("num_instances", 0.0, "Favours hosts with many instances."),
        _multiplier("cross_cell_move", 1e6, "Positive values keep a move of Nova's in its cell."),
        _multiplier("pci", 1.0, "Avoids hosts that have free PCI devices."),
        _multiplier("hypervisor_version", 1.0, "Favours newer hypervisors."),
        _multiplier(
            "soft_affinity", 1.0, "Draws a soft-affinity group together.", min=0, **_moved()
        ),
        _multiplier(
            "soft_anti_affinity", 1.0, "Spreads a soft-anti-affinity group.", min=0, **_moved()
        ),
        _multiplier("build_failure", 1000000.0, "Avoids hosts whose builds have failed."),
        _multiplier("image_props", 0.0, "Favours hosts whose instances have similar images."),
        cfg.ListOpt(
            "image_props_weight_setting",
            default=[],
            help="PROPERTY=WEIGHT pairs for ImagePropertiesWeigher. Unset: each counts 1.",
        ),
    ],
    "pci": [
        cfg.MultiStrOpt(
            "alias",
            default=[],
            help="A name by which flavors ask for PCI devices, as JSON with name, vendor_id and "
            "product_id, and perhaps device_type, numa_policy and live_migratable. Lines with one "
            "name are alternatives.",
        ),
    ],
    "compute": [
        cfg.BoolOpt(
            "packing_host_numa_cells_allocation_strategy",
            default=False,
            help="Try a host's fullest NUMA cell first, and not its emptiest.",
        ),
    ],
    "metrics": [
        cfg.FloatOpt("weight_multiplier", default=1.0, help="The multiplier of MetricsWeigher."),
        cfg.ListOpt(
            "weight_setting",
            default=[],
            help="METRIC=RATIO pairs. A host's raw weight is the sum of metric times ratio.",
        ),
        cfg.BoolOpt(
            "required",
            default=True,
            help="Refuse a request if a candidate lacks a metric; see MetricsFilter.",
        ),
        cfg.FloatOpt(
            "weight_of_unavailable",
            default=-10000.0,
            help="The raw weight of a host that lacks a metric, if metrics are not required.",
        ),
    ],
}
