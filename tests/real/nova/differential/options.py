"""Random scheduler options, as the sections of a nova.conf."""

from nova.scheduler import weights

from tests.real.nova.differential import site_plugins
from tests.real.nova.differential.clouds import IMAGES, MULTIPLIERS, RELEASE

_USUAL_FILTERS = """ComputeFilter ComputeCapabilitiesFilter ImagePropertiesFilter
    ServerGroupAntiAffinityFilter ServerGroupAffinityFilter SameHostFilter DifferentHostFilter"""
_OTHER_FILTERS = """AggregateImagePropertiesIsolation AggregateInstanceExtraSpecsFilter
    AggregateIoOpsFilter AggregateMultiTenancyIsolation AggregateNumInstancesFilter
    AggregateTypeAffinityFilter AllHostsFilter IoOpsFilter IsolatedHostsFilter JsonFilter
    MetricsFilter NumInstancesFilter SimpleCIDRAffinityFilter SiteFilter SiteOnceFilter"""
_OTHER_FILTERS += " AvailabilityZoneFilter" * (RELEASE == 27)
_SITE = site_plugins.__name__

_CHOICES = {
    "DEFAULT": {
        "default_availability_zone": ["east", "main"],
        "initial_cpu_allocation_ratio": [16.0],
    },
    "scheduler": {
        "max_attempts": [1, 2, 5],
        "enable_isolated_aggregate_filtering": [True],
        "limit_tenants_to_placement_aggregate": [True],
        "placement_aggregate_required_for_tenants": [True, False, False],
        "query_placement_for_availability_zone": [False],
        "query_placement_for_image_type_support": [True],
        "image_metadata_prefilter": [True],
    },
    "filter_scheduler": {
        "host_subset_size": [1, 1, 3],
        "shuffle_best_same_weighed_hosts": [True],
        "max_io_ops_per_host": [4, 5],
        "max_instances_per_host": [5, 7],
        "isolated_hosts": ["h0,h1"],
        "isolated_images": [IMAGES[0]],
        "restrict_isolated_hosts_to_isolated_images": [False],
        "image_properties_default_architecture": ["x86_64"],
        "image_props_weight_setting": ["os_distro=3,hw_disk_bus=-1"],
        **{name: [0, 0.5, 3] if "affinity" in name else [-2, 0, 0.5, 3] for name in MULTIPLIERS},
        "pci_weight_multiplier": [2, 0, 0.5, 3],  # Nova allows no negative value here either
    },
    "compute": {"packing_host_numa_cells_allocation_strategy": [True]},
    "workarounds": {"disable_fallback_pcpu_query": [True]},
    "metrics": {
        "weight_setting": ["cpu.percent=-1", "cpu.frequency=0.5,cpu.percent=2"],
        "weight_multiplier": [-1, 0, 2],
        "weight_of_unavailable": [-5, 100],
    },
}


def random_options(dice, has_topology):
    options = {section: dice.settings(choices, 0.2) for section, choices in _CHOICES.items()}
    options["DEFAULT"]["service_down_time"] = 3600  # no service reports during the test
    # Nova requires the metrics even if their multiplier is 0. moorage does not.
    is_weighed = options["metrics"].get("weight_multiplier") != 0
    options["metrics"]["required"] = dice.chance(0.15) and is_weighed
    own = options["filter_scheduler"]
    own |= dice.settings({"image_props_weight_multiplier": [-2, 3]}, 0.12)
    own["track_instance_changes"] = False
    own["available_filters"] = [
        "nova.scheduler.filters.all_filters",
        *(f"{_SITE}.{name}" for name in ("SiteFilter", "SiteOnceFilter")),
    ]
    if has_topology or dice.chance(0.8):
        names = dice.some(_USUAL_FILTERS.split(), 0.9) + dice.some(_OTHER_FILTERS.split(), 0.13)
        names += ["NUMATopologyFilter", "PciPassthroughFilter"] * (has_topology or dice.chance(0.3))
        dice.shuffle(names)
        own["enabled_filters"] = ",".join(names)
    if dice.chance(0.4):
        every = sorted(f"{each.__module__}.{each.__name__}" for each in weights.all_weighers())
        names = dice.some(every, 0.5) or every[:1]
        own["weight_classes"] = ",".join(names + dice.some([f"{_SITE}.SiteWeigher"], 0.5))
    return options


def as_text(*option_sets):
    lines = []
    for section, options in (each for sections in option_sets for each in sections.items()):
        lines.append(f"[{section}]")
        for name, value in options.items():
            lines += [f"{name} = {each}" for each in (value if type(value) is list else [value])]
    return "\n".join(lines) + "\n"
