"""Times Nova's filters and weighers on hosts with cells and devices. Runs in Nova's environment.

Each line of standard input has `hosts`, the records that have changed, and a `request`. For each it
prints the CPU seconds that Nova took, and how many hosts passed. Loading the hosts is not timed.
"""

import json
import sys
import time
import warnings

from nova import conf, objects

objects.register_all()

from nova.pci import request as pci_request  # noqa: E402
from nova.pci import stats  # noqa: E402
from nova.scheduler import filters, host_manager, weights  # noqa: E402
from nova.virt import hardware  # noqa: E402


def numa_cell(cell):
    cpus = {"cpuset": "cpus", "pcpuset": "dedicated_cpus", "pinned_cpus": "pinned_cpus"}
    return objects.NUMACell(
        **{theirs: hardware.parse_cpu_spec(cell[ours]) for theirs, ours in cpus.items()},
        **{name: cell[name] for name in ("id", "socket", "cpu_usage", "memory_usage")},
        memory=cell["memory_mb"],
        siblings=list(map(set, cell["siblings"])),
        mempages=[objects.NUMAPagesTopology(**each) for each in cell["pages"]],
    )


def host_state(record):
    state = host_manager.HostState(record["host"], record["host"], None)
    state.free_ram_mb = record["memory_mb"] - record["memory_mb_used"]
    state.vcpus_total, state.vcpus_used = record["vcpus"], record["vcpus_used"]
    state.cpu_allocation_ratio, state.ram_allocation_ratio = 4.0, 1.0
    state.numa_topology = objects.NUMATopology(cells=list(map(numa_cell, record["numa"])))
    pools = [objects.PciDevicePool.from_dict(flat(each)) for each in record["pci"]]
    state.pci_stats = stats.PciDeviceStats(state.numa_topology, pools)
    return state


def flat(pool):
    return {name: pool[name] for name in pool.keys() - {"tags", "total"}} | pool["tags"]


def request_spec(request):
    flavor = objects.Flavor(ephemeral_gb=0, swap=0, **request["request_spec"]["instance_type"])
    image = objects.ImageMeta.from_dict({})
    return objects.RequestSpec(
        instance_uuid=request["request_spec"]["instance_uuids"][0],
        flavor=flavor,
        image=image,
        numa_topology=hardware.numa_get_constraints(flavor, image),
        pci_requests=pci_request.get_pci_requests_from_flavor(flavor),
        scheduler_hints={},
        instance_group=None,
    )


def main():
    warnings.simplefilter("ignore")
    conf.CONF([], default_config_files=[])
    conf.CONF.set_override("alias", sys.argv[1:], "pci")
    known = {kind.__name__: kind for kind in filters.all_filters()}
    enabled = [known[name]() for name in ("NUMATopologyFilter", "PciPassthroughFilter")]
    weighers, states = [kind() for kind in weights.all_weighers()], {}
    filtering, weighing = filters.HostFilterHandler(), weights.HostWeightHandler()
    for line in map(json.loads, sys.stdin):
        states |= {record["host"]: host_state(record) for record in line["hosts"]}
        for state in states.values():
            state.allocation_candidates = [{"mappings": {}}]
        spec, began = request_spec(line["request"]), time.process_time()
        passed = filtering.get_filtered_objects(enabled, states.values(), spec)
        weighing.get_weighed_objects(weighers, passed, spec)
        print(json.dumps([time.process_time() - began, len(passed)]), flush=True)


if __name__ == "__main__":
    main()
