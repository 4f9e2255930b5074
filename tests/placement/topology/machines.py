"""Hosts with cells and devices, and requests for them: one fixed machine, and random ones."""

import json

from moorage.placement.topology.cpus import cpu_text
from tests.harness import host, request

GB_PAGE = 2**20
GPU = {"vendor_id": "10de", "product_id": "20b5"}
OTHER_GPU = {"vendor_id": "10de", "product_id": "1eb8"}
ALIASES = [
    json.dumps({"name": name, "device_type": "type-PCI", **ids})
    for name, ids in [("gpu", GPU), ("any", GPU), ("any", OTHER_GPU)]
]
OPTIONS = {"pci": {"alias": ALIASES}}
PINNED = {"hw:cpu_policy": "dedicated"}
ONE_GPU = {"pci_passthrough:alias": "gpu:1"}
POLICIES = ["required", "socket", "legacy", "preferred"]


def cell(number, **fields):
    """Four shared and four dedicated CPUs, 16 GB in small pages and 16 in large ones."""
    first = 8 * number
    cpus = {"cpus": f"{first}-{first + 3}", "dedicated_cpus": f"{first + 4}-{first + 7}"}
    pages = [{"size_kb": 4, "total": 16 * 2**18}, {"size_kb": GB_PAGE, "total": 16}]
    return {"id": number, "memory_mb": 32768, "pages": pages} | cpus | fields


def gpus(count=2, numa_node=1, **fields):
    return GPU | {"dev_type": "type-PCI", "count": count, "numa_node": numa_node} | fields


def machine(name, **fields):
    """Two cells, and two GPUs on the second."""
    return host(name, **{"vcpus": 8, "numa": [cell(0), cell(1)], "pci": [gpus()]} | fields)


def asking(specs, image=None, ports=None, networks=None, **fields):
    asked = request(**fields)
    spec = asked["request_spec"]
    spec["instance_type"]["extra_specs"] = specs
    spec |= {"image": {"properties": image or {}}, "pci_requests": ports}
    spec["network_metadata"] = networks
    return asked


def random_cell(random, number, cores, threads, load):
    first = number * cores * threads
    siblings = [[first + c * threads + t for t in range(threads)] for c in range(cores)]
    split = first + cores // 4 * threads
    shared, dedicated = range(first, split), range(split, first + cores * threads)
    pinned = [cpu for cpu in dedicated if random.random() < load]
    small_gb, large_gb = (round(32 * load * random.uniform(0.6, 1.2)) for _ in range(2))
    return {
        "id": number,
        "socket": number // 2,
        "memory_mb": 65536,
        "memory_usage": 1024 * (small_gb + large_gb),
        "cpus": cpu_text(shared),
        "cpu_usage": round(4 * len(shared) * load),
        "dedicated_cpus": cpu_text(dedicated),
        "pinned_cpus": cpu_text(pinned),
        "siblings": siblings,
        "pages": [
            {"size_kb": 4, "total": 32 * 2**18, "used": small_gb * 2**18},
            {"size_kb": GB_PAGE, "total": 32, "used": large_gb},
        ],
        "physnets": [name for name in ("left", "right") if random.random() < 0.2],
        "tunneled": random.random() < 0.2,
    }


def random_pools(random, cell_count):
    def pool(ids, kind, **tags):
        place = {"numa_node": random.choice([*range(cell_count), None])}
        return ids | place | {"dev_type": kind, "count": random.randint(0, 3), "tags": tags}

    pools = [
        pool(random.choice([GPU, GPU, OTHER_GPU]), "type-PCI") for _ in range(random.randint(0, 4))
    ]
    card = {"vendor_id": "8086", "product_id": "154c"}
    for kind in random.choices(["type-VF", "type-VF", "type-PF"], k=random.randint(0, 3)):
        pools.append(pool(card, kind, physical_network="left", remote_managed="false"))
    return pools


def random_machine(random, name, cell_count, cores=8, threads=2, loads=(0, 0.3, 0.6, 0.9)):
    cells = [
        random_cell(random, number, cores, threads, random.choice(loads))
        for number in range(cell_count)
    ]
    memory_mb, used_mb = (sum(c[key] for c in cells) for key in ("memory_mb", "memory_usage"))
    sizes = {"vcpus": cell_count * (cores // 4) * threads, "memory_mb": memory_mb}
    use = {"memory_mb_used": used_mb, "vcpus_used": sum(c["cpu_usage"] for c in cells)}
    return host(name, **sizes, **use, numa=cells, pci=random_pools(random, cell_count))


def random_request(random, count=1):
    sizes = [(random.randint(1, 5), random.choice([1, 4, 12]) * 1024) for _ in range(4)]
    sizes = random.choice([sizes, sizes[:1] * 4])[: random.choice([0, 1, 1, 1, 2, 2, 3, 4])]
    specs, vcpus = {}, 0
    for number, (cpus, memory_mb) in enumerate(sizes):
        specs["hw:numa_nodes"] = str(len(sizes))
        specs[f"hw:numa_cpus.{number}"] = cpu_text(range(vcpus, vcpus := vcpus + cpus))
        specs[f"hw:numa_mem.{number}"] = str(memory_mb)

    def maybe(key, *values):
        if random.random() < 0.5:
            specs[key] = random.choice(values)

    if vcpus > 1 and random.random() < 0.7:
        specs |= random.choice(
            [PINNED, PINNED, {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "^0"}]
        )
        maybe("hw:cpu_thread_policy", "prefer", "require", "isolate")
        maybe("hw:emulator_threads_policy", "share", "isolate")
    if sizes:
        maybe("hw:mem_page_size", "large", "any", "small", "1GB")
    maybe("pci_passthrough:alias", "gpu:1", "gpu:2", "any:3", "any:1,gpu:1")
    maybe("hw:pci_numa_affinity_policy", *POLICIES)
    port = {
        "count": 1,
        "spec": [{"physical_network": "left"}],
        "numa_policy": random.choice(POLICIES),
    }
    networks = {"physnets": random.sample(["left", "right"], random.randint(0, 2))}
    return asking(
        specs,
        ports=[port] * random.choice([0, 0, 0, 1, 2]),
        networks=random.choice([None, None, networks | {"tunneled": random.random() < 0.5}]),
        count=count,
        vcpus=vcpus or 1,
        memory_mb=sum(size for _, size in sizes) or 1024,
    )
