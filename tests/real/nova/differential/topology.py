"""Random NUMA cells and PCI devices for hosts, and requests for them.

Hosts have at most two cells and one size of large pages, and no request takes `any` page size.
Beyond that, known faults in Nova's search decide its answer.
"""

import inspect
import json

from nova import exception, objects
from nova.virt import hardware

GPU = {"vendor_id": "10de", "product_id": "20b5"}
GPU_CLASS = "CUSTOM_PCI_10DE_20B5"
PMEM_CLASS = "CUSTOM_PMEM_NAMESPACE_SMALL"
ENCRYPTION_TRAITS = ["HW_CPU_X86_AMD_SEV", "HW_CPU_X86_AMD_SEV_ES"]

# An older Nova overlooks used pages for a pinned instance that names no page size.
_OVERCOMMITS_PINNED = "use_free=use_free" not in inspect.getsource(hardware)
_PORT = {"vendor_id": "8086", "product_id": "154c"}
_POLICIES = [None, "required", "legacy", "preferred", "socket"]
_PINNED = {"hw:cpu_policy": "dedicated"}
_LAYOUTS = [
    *[{}, _PINNED] * 3,
    {"hw:numa_nodes": "1"},
    {"hw:numa_nodes": "2"},
    _PINNED | {"hw:numa_nodes": "2"},
    _PINNED | {"hw:cpu_thread_policy": "require"},
    _PINNED | {"hw:cpu_thread_policy": "isolate"},
    _PINNED | {"hw:emulator_threads_policy": "isolate"},
    {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0"},
    {"hw:cpu_policy": "mixed", "hw:cpu_realtime": "yes", "hw:cpu_realtime_mask": "^0"},
    {"resources:PCPU": "2"},
    {"hw:pmem": "small"},
    {"hw:mem_encryption": "true"},
    {"hw:mem_encryption": "true", "hw:mem_encryption_model": "amd-sev-es"},
]


class Hardware:
    """One host's cells and devices, with what Placement has for them."""

    def __init__(self, dice):
        self._dice = dice
        kind = dice.choices(["split", "shared", "old", "none"], [7, 1, 2, 1])[0]
        threads, count = dice.choice([1, 2, 2]), 0 if kind == "none" else dice.choice([1, 2, 2])
        self.cells = [self._cell(number, kind, threads) for number in range(count)]
        self.traits = ["HW_CPU_HYPERTHREADING"] * (threads > 1)
        self.traits += dice.some(["COMPUTE_SOCKET_PCI_NUMA_AFFINITY"], 0.9)
        self.inventories = {PMEM_CLASS: {"total": 2}} if dice.chance(0.5) else {}
        if kind == "split":
            total = sum(len(cell.pcpuset) for cell in self.cells)
            self.inventories["PCPU"] = {"total": total, "reserved": dice.choice([0, 0, total - 2])}
        places = [*range(count), *range(count), None]
        self.gpus = [
            self._pool(GPU, dice.choice(places), dice.choice([0, 1, 1, 1]), dev_type="type-PCI")
            for _ in range(dice.choice([0, 1, 2, 4]))
        ]
        self.ports = [
            self._pool(
                _PORT,
                dice.choice(places),
                dice.choice([1, 2, 8]),
                dev_type=dice.choice(["type-VF", "type-VF", "type-PF"]),
                physical_network=dice.choice(["a", "a", "b"]),
            )
            for _ in range(dice.choice([0, 1, 2, 3]))
        ]

    @property
    def columns(self):
        pools = objects.PciDevicePoolList(objects=self.gpus + self.ports)
        topology = objects.NUMATopology(cells=self.cells)._to_json() if self.cells else None
        return {"numa_topology": topology, "pci_stats": json.dumps(pools.obj_to_primitive())}

    def _cell(self, number, kind, threads):
        dice, cpus = self._dice, range(12 * number, 12 * number + 12)
        shared = set(cpus[:4] if kind == "split" else cpus)
        dedicated = {"split": set(cpus[4:]), "shared": set(), "old": set(cpus)}[kind]
        pages = {4: (2**21, dice.choice([0, 2**20, 2**21 - 2**18]))}
        if dice.chance(0.7):
            pages[2048] = 4096, dice.choice([0, 2048, 3584])
        return objects.NUMACell(
            id=number,
            socket=dice.choice([0, number]),
            cpuset=shared,
            pcpuset=dedicated,
            pinned_cpus=set(dice.some(sorted(dedicated), dice.choice([0, 0.3, 0.7]))),
            siblings=[set(cpus[first : first + threads]) for first in range(0, 12, threads)],
            cpu_usage=dice.choice([0, 2, 5]),
            memory=sum(size * total for size, (total, _) in pages.items()) // 1024,
            memory_usage=sum(size * used for size, (_, used) in pages.items()) // 1024,
            mempages=[
                objects.NUMAPagesTopology(size_kb=size, total=total, used=used, reserved=0)
                for size, (total, used) in pages.items()
            ],
            network_metadata=_networks(dice),
        )

    def _pool(self, model, cell, count, **tags):
        tags |= {"address": self._dice.uuid()[:8], "remote_managed": "false"}
        return objects.PciDevicePool(**model, numa_node=cell, count=count, tags=tags)


def add_wishes(dice, spec, is_in_placement):
    """Makes a request ask for cells or devices, as nova-api would."""
    plain, extra = dict(spec.flavor.extra_specs), dict(dice.choice(_LAYOUTS))
    extra |= dice.settings({"hw:mem_page_size": ["small", "large", "2MB"]}, 0.25)
    extra |= dice.settings({"hw:pci_numa_affinity_policy": _POLICIES[1:]}, 0.15)
    if "hw:mem_encryption" in extra:
        spec.image.properties.hw_firmware_type = "uefi"
        spec.image.properties.hw_machine_type = "q35"
    elif not extra and dice.chance(0.3):
        spec.image.properties.hw_cpu_policy = "dedicated"
    spec.flavor.extra_specs = plain | extra
    try:
        spec.numa_topology = hardware.numa_get_constraints(spec.flavor, spec.image)
    except exception.NovaException:  # nova-api would not have sent it
        spec.flavor.extra_specs = plain
        spec.image.properties = objects.ImageMetaProps()
    for cell in spec.numa_topology.cells if spec.numa_topology and _OVERCOMMITS_PINNED else ():
        if cell.pcpuset and not cell.pagesize:
            cell.pagesize = hardware.MEMPAGES_SMALL
    if dice.chance(0.2):
        spec.network_metadata = _networks(dice)
    requests = [_gpus(dice, spec, is_in_placement)] if dice.chance(0.45) else []
    requests += [_port(dice) for _ in range(dice.choice([0, 0, 0, 0, 1, 2]))]
    spec.pci_requests = objects.InstancePCIRequests(requests=requests)


def without_fallback_on_new_hosts(ask_placement):
    """Gives one request of Nova's moorage's rule: the second query is for hosts with no PCPU."""
    is_first = iter([True])

    def ask(context, resources):
        found = ask_placement(context, resources)
        if next(is_first, False):
            return found
        if found[0] is None:  # Placement refused the query, at which Nova would crash
            return None
        barred = {uuid for uuid, summary in found[1].items() if "PCPU" in summary["resources"]}
        return [each for each in found[0] if barred.isdisjoint(each["allocations"])], *found[1:]

    return ask


def _networks(dice):
    return objects.NetworkMetadata(physnets=set(dice.some("ab", 0.4)), tunneled=dice.chance(0.3))


def _gpus(dice, spec, is_in_placement):
    request = objects.InstancePCIRequest(
        count=dice.choice([1, 1, 2]),
        spec=[GPU | {"dev_type": "type-PCI"}],
        alias_name="gpu",
        request_id=dice.uuid(),
        numa_policy=dice.choice(_POLICIES),
    )
    for number in range(request.count if is_in_placement else 0):
        group = objects.RequestGroup(
            requester_id=f"{request.request_id}-{number}",
            use_same_provider=True,
            resources={GPU_CLASS: 1},
        )
        group.obj_set_defaults(*(name for name in group.fields if name not in group))
        spec.requested_resources.append(group)
    return request


def _port(dice):
    wanted = {"physical_network": dice.choice(["a", "a", "b"]), "remote_managed": "False"}
    wanted |= dice.settings({"dev_type": ["type-PF"]}, 0.2)
    return objects.InstancePCIRequest(
        count=1, spec=[wanted], alias_name=None, request_id=dice.uuid(), requester_id=dice.uuid()
    )
