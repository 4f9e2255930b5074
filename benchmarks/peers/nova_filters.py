"""Times Nova's default filters and all its weighers. Runs in Nova's own environment.

Standard input has the inventory on its first line, and then a request on each line. For each it
prints the seconds that Nova took and the host that weighs most. As in Nova, where Placement would
have answered first, the hosts outside the request's zone are left out before the clock starts.
"""

import json
import sys
import time
import warnings

from nova import conf, objects
from nova.scheduler import filters, host_manager, weights
from oslo_utils import timeutils


def host_state(record, zone):
    state = host_manager.HostState(record["host"], record["host"], None)
    state.zone = zone
    state.total_usable_ram_mb, state.total_usable_disk_gb = record["memory_mb"], record["local_gb"]
    state.free_ram_mb = record["memory_mb"] - record["memory_mb_used"]
    state.free_disk_mb = 1024 * (record["local_gb"] - record["local_gb_used"])
    state.vcpus_total, state.cpu_allocation_ratio = record["vcpus"], 4.0
    for name in (
        "vcpus_used",
        "hypervisor_type",
        "hypervisor_version",
        "supported_instances",
        "stats",
    ):
        setattr(state, name, record[name])
    state.cpu_info = json.dumps(record["cpu_info"])
    state.num_io_ops = int(record["stats"]["io_workload"])
    state.instances = dict.fromkeys(record["instances"])
    state.aggregates = [objects.Aggregate(metadata={"availability_zone": zone})]
    state.service = {
        "disabled": record["disabled"],
        "disabled_reason": None,
        "host": record["host"],
    }
    state.service["last_seen_up"] = timeutils.utcnow()
    return state


def request_spec(request, groups):
    spec, hints = request["request_spec"], request["filter_properties"]["scheduler_hints"]
    group = groups.get(hints.get("group"))
    return objects.RequestSpec(
        instance_uuid=spec["instance_uuids"][0],
        flavor=objects.Flavor(ephemeral_gb=0, swap=0, **spec["instance_type"]),
        image=objects.ImageMeta.from_dict(spec["image"]),
        availability_zone=spec["instance_properties"]["availability_zone"],
        scheduler_hints={},
        instance_group=group
        and objects.InstanceGroup(policies=[group["policy"]], hosts=[], **group),
    )


def main():
    warnings.simplefilter("ignore")
    objects.register_all()
    conf.CONF([], default_config_files=[])
    conf.CONF.set_override("service_down_time", 3600)
    inventory = json.loads(sys.stdin.readline())
    zones = {host: each["name"] for each in inventory["aggregates"] for host in each["hosts"]}
    states = [host_state(record, zones[record["host"]]) for record in inventory["hosts"]]
    groups = {group["uuid"]: group for group in inventory["server_groups"]}
    known = {kind.__name__: kind for kind in filters.all_filters()}
    enabled = [known[name]() for name in conf.CONF.filter_scheduler.enabled_filters]
    weighers = [kind() for kind in weights.all_weighers()]
    filtering, weighing = filters.HostFilterHandler(), weights.HostWeightHandler()
    for line in sys.stdin:
        spec = request_spec(json.loads(line), groups)
        offered = [state for state in states if spec.availability_zone in (None, state.zone)]
        began = time.perf_counter()
        passed = filtering.get_filtered_objects(enabled, offered, spec)
        weighed = weighing.get_weighed_objects(weighers, passed, spec)
        print(json.dumps([time.perf_counter() - began, weighed[0].obj.host]), flush=True)


if __name__ == "__main__":
    main()
