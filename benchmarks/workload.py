"""A part-full cloud and mixed requests, the same in every run."""

import random
import uuid

ZONES = ["az1", "az2", "az3"]
POLICIES = ["anti-affinity", "soft-affinity", "soft-anti-affinity"]
GROUPS = 90
FLAVORS = [(1, 512, 1), (1, 2048, 20), (2, 4096, 40), (4, 8192, 80), (8, 16384, 160)]
SPECS = [
    {"capabilities:cpu_info:features": "<in> avx2"},
    {"capabilities:hypervisor_type": "QEMU", "capabilities:vcpus_total": ">= 48"},
]
CLASSES = {"VGPU": 16, "CUSTOM_NVME_GB": 4000}
TRAITS = ["HW_CPU_X86_AVX2", "STORAGE_DISK_SSD"]
HOSTS_IN_RACK = 40


def new_id(chance):
    return str(uuid.UUID(int=chance.getrandbits(128)))


def inventory(size):
    """Hosts of three sizes, 20 to 70% full, with five instances each on average."""
    chance, hosts = random.Random(1), []
    for number in range(size):
        vcpus, full = chance.choice([32, 48, 128]), chance.uniform(0.2, 0.7)
        features = ["aes", "sse4.2", *(["avx2"] if chance.random() < 0.7 else [])]
        hosts.append(
            {
                "host": f"cmp-{number:06}",
                "host_ip": f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}",
                "vcpus": vcpus,
                "vcpus_used": int(4 * vcpus * full * chance.uniform(0.7, 1.3)),
                "memory_mb": 4096 * vcpus,
                "memory_mb_used": int(4096 * vcpus * full),
                "local_gb": 60 * vcpus,
                "local_gb_used": int(60 * vcpus * full * chance.uniform(0.7, 1.3)),
                "hypervisor_type": "QEMU",
                "hypervisor_version": chance.choice([6002000, 8002001]),
                "cpu_info": {"vendor": "Intel", "features": features, "topology": {"cores": 16}},
                "supported_instances": [["x86_64", "qemu", "hvm"], ["x86_64", "kvm", "hvm"]],
                "stats": {
                    "io_workload": str(chance.randrange(4)),
                    "rack": f"r{number // HOSTS_IN_RACK}",
                },
                "disabled": chance.random() < 0.02,
                "instances": [new_id(chance) for _ in range(chance.randrange(11))],
            }
        )
    running = [each for host in hosts[:1000] for each in host["instances"]]
    aggregates = [
        {"name": z, "hosts": [h["host"] for h in hosts[i::3]], "metadata": {"availability_zone": z}}
        for i, z in enumerate(ZONES)
    ]
    groups = [
        {"uuid": f"group-{i}", "policy": POLICIES[i % 3], "members": chance.sample(running, 4)}
        for i in range(GROUPS)
    ]
    return {"hosts": hosts, "aggregates": aggregates, "server_groups": groups}


def requests(count, seed=2):
    """Two in five name a zone; one in five each has a group, extra specs or image properties."""
    chance = random.Random(seed)
    for _ in range(count):
        flavor = dict(zip(["vcpus", "memory_mb", "root_gb"], chance.choice(FLAVORS), strict=True))
        flavor["extra_specs"] = chance.choice(SPECS) if chance.random() < 0.2 else {}
        image = {"hw_architecture": "x86_64"} if chance.random() < 0.2 else {}
        hints = {"group": f"group-{chance.randrange(GROUPS)}"} if chance.random() < 0.2 else {}
        spec = {
            "instance_uuids": [new_id(chance)],
            "instance_type": flavor,
            "image": {"properties": image},
            "instance_properties": {
                "availability_zone": chance.choice([*ZONES[:2], None, None, None])
            },
        }
        yield {"request_spec": spec, "filter_properties": {"scheduler_hints": hints}}


def racked_inventory(size):
    """`inventory` in racks. Of 100 hosts, one lacks the resource classes and one the traits."""
    made = inventory(size)
    for number, host in enumerate(made["hosts"]):
        host["resources"] = CLASSES if number % 100 != 1 else {}
        host["traits"] = TRAITS if number % 100 != 2 else []
    names = [host["host"] for host in made["hosts"]]
    made["aggregates"] += [
        {"name": f"r{i}", "hosts": names[i : i + HOSTS_IN_RACK], "metadata": {"rack": f"r{i}"}}
        for i in range(0, size, HOSTS_IN_RACK)
    ]
    made["server_groups"] += [
        {"uuid": f"racks-{i}", "policy": "anti-affinity", "rules": {"scope": "rack"}}
        for i in range(GROUPS)
    ]
    return made


def demanding_requests(count, seed):
    """`requests` that also ask for both classes, both traits and a group with the scope `rack`."""
    specs = {f"resources:{name}": "1" for name in CLASSES}
    specs |= {f"trait:{name}": "required" for name in TRAITS}
    chance = random.Random(f"demanding {seed}")
    for asked in requests(count, seed):
        spec = asked["request_spec"]
        spec["instance_uuids"] = [new_id(chance)]
        spec["instance_type"]["extra_specs"] = spec["instance_type"]["extra_specs"] | specs
        asked["filter_properties"]["scheduler_hints"]["group"] = f"racks-{chance.randrange(GROUPS)}"
        yield asked
