"""Random clouds, written to Nova's databases and to Placement, and random changes to them."""

import dataclasses
import datetime
import importlib.metadata
import json

import os_traits
import sqlalchemy as sa
from nova import objects
from nova.db.api import models as api_models
from nova.db.main import models as cell_models
from nova.objects import service

from tests.real.nova.differential import topology

RELEASE = int(importlib.metadata.version("nova").split(".")[0])
CELL_ZERO = "00000000-0000-0000-0000-000000000000"
CELLS = [f"{digit * 8}-0000-4000-8000-000000000000" for digit in "123"]
IMAGES = [f"{digit * 8}-0000-4000-8000-000000000000" for digit in "ab"]
PROJECTS = ["red", "green", "blue"]
ZONES = ["east", "west"]
POLICIES = ["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]
TRAITS = ["HW_CPU_X86_AVX2", "STORAGE_DISK_SSD", "CUSTOM_GOLD"]
MULTIPLIERS = [
    f"{name}_weight_multiplier"
    for name in (
        *("ram", "cpu", "disk", "io_ops", "soft_affinity", "soft_anti_affinity"),
        *("build_failure", "cross_cell_move", "hypervisor_version", "num_instances", "pci"),
    )
]
# Each entry is a set of properties that belong together.
IMAGE_PROPERTIES = [
    {"hw_architecture": "x86_64"},
    {"hw_architecture": "aarch64"},
    {"img_hv_type": "kvm"},
    {"hw_vm_mode": "hvm", "img_hv_requested_version": ">=7.0"},
    {"hw_disk_bus": "scsi"},
    {"hw_vif_model": "e1000"},
    {"os_distro": "fedora"},
    {"hw_qemu_guest_agent": "yes"},
    {"hw_qemu_guest_agent": "false"},
    {"trait:HW_CPU_X86_AVX2": "required"},
    {"hw_firmware_type": "uefi", "hw_firmware_stateless": "true"},
]
BANDWIDTH = "NET_BW_EGR_KILOBIT_PER_SEC"

# What a compute service reports of its own accord. An older release knows only some of these.
_CAPABILITIES = sorted(
    {
        *("COMPUTE_IMAGE_TYPE_QCOW2", "COMPUTE_IMAGE_TYPE_RAW", "COMPUTE_ACCELERATORS"),
        *("COMPUTE_STORAGE_BUS_SCSI", "COMPUTE_NET_VIF_MODEL_E1000", "HW_ARCH_X86_64"),
        *("COMPUTE_NET_VIRTIO_PACKED", "COMPUTE_SOUND_MODEL_VIRTIO", "HW_CPU_HYPERTHREADING"),
        *("COMPUTE_SECURITY_UEFI_SECURE_BOOT", "COMPUTE_SECURITY_STATELESS_FIRMWARE"),
        *("COMPUTE_EPHEMERAL_ENCRYPTION", "COMPUTE_EPHEMERAL_ENCRYPTION_LUKS"),
        *os_traits.get_traits("COMPUTE_SECURITY_TPM"),
        *os_traits.get_traits("COMPUTE_ADDRESS_SPACE"),
    }
    & set(os_traits.get_traits())
)
_METADATA = {
    "filter_tenant_id": [*PROJECTS, "red, green"],
    "filter_tenant_id2": PROJECTS,
    "ssd": ["true", "false", "true,false"],
    "instance_type": ["small", "small, large"],
    "os_distro": ["ubuntu", "ubuntu,fedora"],
    "hw_disk_bus": ["scsi", "virtio"],
    "hw_qemu_guest_agent": ["True", "False"],
    "trait:CUSTOM_GOLD": ["required"],
    "max_io_ops_per_host": ["1", "5", "many"],
    "max_instances_per_host": ["2", "8", "2.5"],
    "metrics_weight_multiplier": ["0", "-3"],
    **{name: ["-1.5", "0", "4", "high"] for name in MULTIPLIERS},
}
_ODD_COLUMNS = {
    "vcpus_used": [-2, 500],
    "free_ram_mb": [-4096],
    "free_disk_gb": [-20],
    "disk_available_least": [-5, 0, 5000],
    "cpu_allocation_ratio": [None, 0.0],
    "ram_allocation_ratio": [None, 0.0],
    "hypervisor_version": [0],
    "supported_instances": ["[]"],
    "cpu_info": ["", "not JSON"],
    "pci_stats": ["null", "not JSON", '[{"vendor_id": "1", "product_id": "2", "count": 3}]'],
    "stats": ["{}", '{"io_workload": "-1", "num_instances": "-1"}', '{"cpu_arch": null}'],
}


@dataclasses.dataclass
class Node:
    uuid: str
    host: str
    name: str
    cell: str


@dataclasses.dataclass
class Group:
    uuid: str
    policy: str
    rules: dict
    members: list


class Databases:
    """Nova's API database and those of its cells, with Nova's own schema."""

    def __init__(self, folder):
        self.urls = {name: f"sqlite:///{folder}/{name}.db" for name in ("api", CELL_ZERO, *CELLS)}
        self._engines = {name: sa.create_engine(url) for name, url in self.urls.items()}
        self._written = set()
        for name, engine in self._engines.items():
            _schema(name).create_all(engine)
        for uuid in (CELL_ZERO, *CELLS):
            mapping = {"database_connection": self.urls[uuid], "transport_url": "fake:/"}
            self.insert("api", "cell_mappings", uuid=uuid, name=uuid[0], **mapping)
        # As after any boot. Only this tells Nova 30 from 29.
        spec = json.dumps(
            objects.RequestSpec(image=objects.ImageMeta.from_dict({})).obj_to_primitive()
        )
        self.insert("api", "request_specs", instance_uuid=CELL_ZERO, spec=spec)
        self._written.clear()

    def insert(self, database, table, /, **row):
        self._written.add((database, table))
        return self._run(database, _schema(database).tables[table].insert(), row).lastrowid

    def update(self, database, table, where, /, **row):
        table = _schema(database).tables[table]
        self._run(database, table.update().filter_by(**where).values(row), {})

    def clear(self):
        for database, table in self._written:
            self._run(database, _schema(database).tables[table].delete(), {})
        self._written.clear()

    def _run(self, database, statement, parameters):
        with self._engines[database].begin() as connection:
            return connection.execute(statement, parameters)


def _schema(database):
    return (api_models if database == "api" else cell_models).BASE.metadata


class Cloud:
    """One random cloud. It replaces whatever the databases and Placement held."""

    def __init__(self, dice, databases, placement):
        self._dice, self._db, self._placement = dice, databases, placement
        self.nodes, self.instances = [], {}  # the latter has each instance's node, by uuid
        self.aggregates = {}  # the id of each, by uuid
        self._providers = {}  # what Placement has for each, by uuid
        databases.clear()
        placement.clear()
        for name in ("CUSTOM_GOLD", "CUSTOM_PHYSNET_A", "CUSTOM_PHYSNET_B"):
            placement.call("PUT", f"/traits/{name}")
        for name in ("CUSTOM_METAL", topology.GPU_CLASS, topology.PMEM_CLASS):
            placement.call("PUT", f"/resource_classes/{name}")
        self._cells = CELLS[: dice.choice([1, 1, 2, 2, 3])]
        self._is_upgrading = dice.chance(0.2)
        self._is_uniform = dice.chance(0.15)  # so that weights are equal
        self.has_devices, self.has_ironic = dice.chance(0.35), dice.chance(0.25)
        self.has_topology, self.has_pci_in_placement = dice.chance(0.4), dice.chance(0.4)
        self._add_cells()
        hosts = [f"h{number}" for number in range(dice.randint(4, 9))]
        member_of = self._add_aggregates([*hosts, "ironic"])
        storage = self._add_shared_storage() if dice.chance(0.3) else []
        for host in hosts:
            self._add_hypervisor(host, member_of[host], dice.some(storage, 0.7))
        if self.has_ironic:
            self._add_ironic("ironic", member_of["ironic"])
        self.groups = [Group(dice.uuid(), policy, {}, []) for policy in POLICIES]
        self.groups.append(Group(dice.uuid(), "anti-affinity", {"max_server_per_host": "2"}, []))
        for _ in range(dice.randint(1, 8)):
            self._add_running_instance()

    def keep(self, uuid, node_uuid, group):
        """Records what a compute service does once it has built or received an instance."""
        node = next(each for each in self.nodes if each.uuid == node_uuid)
        if uuid in self.instances:
            self._delete_row(uuid)
        self.instances[uuid] = node
        row = {"uuid": uuid, "host": node.host, "node": node.name, "vm_state": "active"}
        self._db.insert(node.cell, "instances", **row)
        for name, value in merged(self._dice.some(IMAGE_PROPERTIES, 0.3)).items():
            row = {"instance_uuid": uuid, "key": f"image_{name}", "value": value}
            self._db.insert(node.cell, "instance_system_metadata", **row)
        for each in self.groups:
            if group and each.uuid == group and uuid not in each.members:
                each.members.append(uuid)
        self._report_usage(node)

    def change(self):
        """Makes one change, such as an operator or a compute service makes."""
        dice, node = self._dice, self._dice.choice(self.nodes)
        provider = dice.choice(list(self._providers))
        has = self._providers[provider]
        kind = dice.randrange(7)
        if kind == 0 and len(self.instances) > 1:
            self._delete_instance(dice.choice(list(self.instances)))
        elif kind == 1:
            trait = dice.choice([*TRAITS, "COMPUTE_STATUS_DISABLED"])
            self._set(provider, traits=sorted({*has["traits"]} ^ {trait}))
        elif kind == 2 and has["inventories"]:
            name = dice.choice(list(has["inventories"]))
            changed = has["inventories"][name] | {"allocation_ratio": dice.choice([0.1, 1.0, 8.0])}
            self._set(provider, inventories=has["inventories"] | {name: changed})
        elif kind == 3 and self.aggregates:
            aggregate = dice.choice(list(self.aggregates))
            self._set(provider, aggregates=sorted({*has["aggregates"]} ^ {aggregate}))
        elif kind == 4:
            self._db.update(node.cell, "services", {"host": node.host}, **self._service_state())
        elif kind == 5:
            self._db.update("api", "cell_mappings", {"uuid": node.cell}, disabled=dice.chance(0.3))
        else:
            self._report_usage(node)

    def _add_cells(self):
        for cell in CELLS:
            is_disabled = cell != CELLS[0] and self._dice.chance(0.1)
            is_down = cell != CELLS[0] and self._dice.chance(0.06)
            url = self._db.urls[cell] + ".without-tables" * is_down
            mapping = {"disabled": is_disabled, "database_connection": url}
            self._db.update("api", "cell_mappings", {"uuid": cell}, **mapping)
            row = {"host": "controller", "binary": "nova-conductor", "topic": "conductor"}
            self._db.insert(cell, "services", version=service.SERVICE_VERSION, **row)

    def _add_aggregates(self, hosts):
        """Adds aggregates to Nova, and returns those that Placement has for each host."""
        dice = self._dice
        zone_of = {host: dice.choice([*ZONES, None]) for host in hosts}
        wanted = [
            ({"availability_zone": zone}, [host for host in hosts if zone_of[host] == zone])
            for zone in dice.some(ZONES, 0.8)
        ]
        for _ in range(dice.randint(0, 4)):
            metadata = dice.settings(_METADATA, 0.12)
            wanted.append((metadata, dice.some(hosts, 0.5)))
        member_of = {host: [] for host in hosts}
        for number, (metadata, members) in enumerate(wanted):
            uuid = dice.uuid()
            key = self.aggregates[uuid] = self._db.insert(
                "api", "aggregates", uuid=uuid, name=f"aggregate-{number}"
            )
            for name, value in metadata.items():
                self._db.insert(
                    "api", "aggregate_metadata", aggregate_id=key, key=name, value=value
                )
            for host in members:
                self._db.insert("api", "aggregate_hosts", aggregate_id=key, host=host)
                member_of[host] += dice.some([uuid], 0.95)  # Nova can fail to mirror it
        return member_of

    def _add_shared_storage(self):
        dice, aggregate = self._dice, self._dice.uuid()
        for number in range(dice.randint(1, 2)):
            inventories = {"DISK_GB": {"total": dice.choice([60, 2000])}}
            traits = ["MISC_SHARES_VIA_AGGREGATE", *dice.some(TRAITS, 0.3)]
            aggregates = [aggregate, *dice.some(self.aggregates, 0.5)]
            self._add_provider(f"storage-{number}", inventories, traits, aggregates)
        return [aggregate]

    def _add_hypervisor(self, host, aggregates, storage):
        dice = self._dice
        sizes = [8, 16, 64], [8192, 32768, 131072], [80, 400, 2000]
        vcpus, ram, disk = (each[1] if self._is_uniform else dice.choice(each) for each in sizes)
        inventories = {"VCPU": self._inventory(vcpus), "MEMORY_MB": self._inventory(ram)}
        if not storage or dice.chance(0.3):
            inventories["DISK_GB"] = self._inventory(disk)
        cell = dice.choice(self._cells)
        traits = self._add_service(host, cell)
        traits += dice.some(TRAITS, 0.6) + dice.some(_CAPABILITIES, 0.9)
        if hardware := self.has_topology and topology.Hardware(dice):
            inventories, traits = inventories | hardware.inventories, [*{*traits, *hardware.traits}]
        root = self._add_provider(host, inventories, sorted(traits), aggregates + storage)
        if hardware:
            self._add_hardware_providers(host, root, hardware)
        if self.has_devices:
            self._add_devices(host, root)
        architecture = dice.choice(["x86_64"] * 6 + ["aarch64"])
        cpu = {"arch": architecture, "features": dice.some(["aes", "avx"], 0.7)}
        cpu["maxphysaddr"] = {"bits": dice.choice([39, 46])}
        metrics = {"cpu.percent": dice.randint(0, 99) / 100, "cpu.frequency": dice.randint(8, 40)}
        measured = {"timestamp": "2024-01-01T00:00:00.000000", "source": "libvirt"}
        self._add_node(
            Node(root, host, dice.choice([host, f"{host}.example.org"]), cell),
            vcpus=vcpus,
            memory_mb=ram,
            local_gb=disk,
            hypervisor_type="QEMU",
            hypervisor_version=8002000 if self._is_uniform else dice.choice([6002000, 8002000]),
            cpu_info=json.dumps(cpu),
            **(hardware.columns if hardware else {"pci_stats": self._pci_pools()}),
            supported_instances=json.dumps([[architecture, dice.choice(["kvm", "qemu"]), "hvm"]]),
            metrics=json.dumps(
                [{"name": n, "value": metrics[n], **measured} for n in dice.some(metrics, 0.9)]
            ),
        )

    def _pci_pools(self):
        counts = self._dice.some([1, 8, 120], 0.3) if self.has_devices else []
        pools = [
            objects.PciDevicePool(
                vendor_id="8086", product_id="1520", numa_node=0, tags={}, count=n
            )
            for n in counts
        ]
        return json.dumps(objects.PciDevicePoolList(objects=pools).obj_to_primitive())

    def _add_hardware_providers(self, host, root, hardware):
        dice, known = self._dice, os_traits.get_traits()
        for number, pool in enumerate(hardware.gpus if self.has_pci_in_placement else ()):
            # Placement and the row need not agree on which devices are free.
            inventories = {topology.GPU_CLASS: {"total": 1, "reserved": int(dice.chance(0.2))}}
            owner = ["OWNER_NOVA"] * (number != 1)  # another service may have such a provider
            uuid = self._add_provider(f"{host}-pci{number}", inventories, owner, [], root)
            pool.tags = pool.tags | {"rp_uuid": uuid}
        for trait in dice.some([each for each in topology.ENCRYPTION_TRAITS if each in known], 0.5):
            inventories = {"MEM_ENCRYPTION_CONTEXT": {"total": 2}}
            self._add_provider(f"{host}-{trait}", inventories, [trait], [], root)

    def _add_devices(self, host, root):
        dice = self._dice
        for number in range(dice.choice([0, 1, 2, 2])):
            inventories = {"VGPU": {"total": dice.choice([1, 2, 4])}}
            traits = dice.some(["CUSTOM_GOLD"], 0.4)
            aggregates = dice.some(self.aggregates, 0.15)
            self._add_provider(f"{host}-gpu{number}", inventories, traits, aggregates, root)
        agent = self._add_provider(f"{host}-agent", {}, [], [], root) if dice.chance(0.3) else root
        for number in range(dice.choice([0, 1, 2, 2])):
            inventories = {BANDWIDTH: {"total": dice.choice([1000, 5000])}}
            traits = [dice.choice(["CUSTOM_PHYSNET_A", "CUSTOM_PHYSNET_A", "CUSTOM_PHYSNET_B"])]
            self._add_provider(f"{host}-nic{number}", inventories, traits, [], agent)

    def _add_ironic(self, host, aggregates):
        dice, cell = self._dice, self._dice.choice(self._cells)
        traits = self._add_service(host, cell)
        for number in range(dice.randint(1, 4)):
            inventories = {"CUSTOM_METAL": {"total": 1, "reserved": int(dice.chance(0.15))}}
            own = traits + dice.some(TRAITS, 0.5)
            root = self._add_provider(f"metal-{number}", inventories, own, aggregates)
            self._add_node(
                Node(root, host, root, cell),
                **dict.fromkeys(("vcpus", "memory_mb", "local_gb"), 0),
                hypervisor_type="ironic",
                hypervisor_version=1 if RELEASE >= 31 else 1000,  # older ones cannot compare 1
                cpu_info="",
                supported_instances=dice.choice(["[]", '[["x86_64", "baremetal", "hvm"]]']),
                stats=json.dumps({"cpu_arch": dice.choice([None, "x86_64"]), "boot_mode": "uefi"}),
            )

    def _add_service(self, host, cell):
        """Adds a compute service, and returns the traits that it gives to its nodes."""
        dice, state = self._dice, self._service_state()
        version = service.SERVICE_VERSION - 2 * (self._is_upgrading and dice.chance(0.5))
        row = {"host": host, "binary": "nova-compute", "topic": "compute", "version": version}
        if dice.chance(0.1):
            self._db.insert(cell, "services", uuid=dice.uuid(), deleted=1, disabled=True, **row)
        if dice.chance(0.98):
            self._db.insert(cell, "services", uuid=dice.uuid(), **row, **state)
        self._db.insert("api", "host_mappings", host=host, cell_id=CELLS.index(cell) + 2)
        traits = dice.some(["COMPUTE_STATUS_DISABLED"], 0.7 if state["disabled"] else 0.02)
        return traits + dice.some(["OWNER_NOVA"], 0.98 if version >= 73 else 0)

    def _service_state(self):
        dice, now = self._dice, _now()
        day = datetime.timedelta(days=1)
        return {
            "disabled": dice.chance(0.05),
            "forced_down": dice.chance(0.03),
            "created_at": dice.choice([now, now - day]),
            "last_seen_up": dice.choice([None, now - day, now + day]) if dice.chance(0.06) else now,
        }

    def _add_node(self, node, **columns):
        dice = self._dice
        self.nodes.append(node)
        row = {"uuid": node.uuid, "host": node.host, "hypervisor_hostname": node.name, "mapped": 1}
        row |= {"host_ip": f"10.0.{dice.randint(0, 1)}.{len(self.nodes)}", "metrics": "[]"}
        for name in ("cpu", "ram", "disk"):  # they need not be what Placement has
            ratio = 1.0 if self._is_uniform else dice.choice([1.0, 1.5, 4.0])
            row[f"{name}_allocation_ratio"] = ratio
        row |= self._usage(columns["vcpus"], columns["memory_mb"], columns["local_gb"]) | columns
        self._db.insert(node.cell, "compute_nodes", **row | dice.settings(_ODD_COLUMNS, 0.03))

    def _usage(self, vcpus, ram, disk):
        dice = self._dice
        share = 0 if self._is_uniform else 0.9
        used = [int(total * dice.uniform(0, share)) for total in (vcpus, ram, disk)]
        stats = {"num_instances": dice.randint(0, 6), "io_workload": dice.randint(0, 4)}
        stats["failed_builds"] = dice.choice([0, 0, 0, 0, 1, 3])
        return {
            "vcpus_used": used[0],
            "memory_mb_used": used[1],
            "local_gb_used": used[2],
            "free_ram_mb": ram - used[1],
            "free_disk_gb": disk - used[2],
            "disk_available_least": dice.choice([None, int(disk * (1 - dice.uniform(0, share)))]),
            "stats": json.dumps({name: str(count) for name, count in stats.items() if share}),
        }

    def _report_usage(self, node):
        row = self._usage(16, 32768, 400) if node.host != "ironic" else {}
        self._db.update(node.cell, "compute_nodes", {"uuid": node.uuid}, updated_at=_now(), **row)

    def _inventory(self, total):
        choices = {
            "allocation_ratio": [0.5, 1.5, 4.0],
            "reserved": [total // 8, total // 2],
            "max_unit": [total // 4, total],
        }
        rare = {"min_unit": [2], "step_size": [2]}
        return (
            {"total": total} | self._dice.settings(choices, 0.2) | self._dice.settings(rare, 0.03)
        )

    def _add_provider(self, name, inventories, traits, aggregates, parent=None):
        uuid = self._dice.uuid()
        body = {"name": name, "uuid": uuid, "parent_provider_uuid": parent}
        self._placement.call("POST", "/resource_providers", body)
        self._providers[uuid] = {}
        self._set(uuid, inventories=inventories, traits=traits, aggregates=aggregates)
        return uuid

    def _set(self, uuid, **parts):
        path, has = f"/resource_providers/{uuid}", self._providers[uuid]
        generation = self._placement.call("GET", path)["generation"] if has else 0
        for part, value in parts.items():
            if value or part in has:
                body = {part: value, "resource_provider_generation": generation}
                answer = self._placement.call("PUT", f"{path}/{part}", body)
                generation = answer["resource_provider_generation"]
        has.update(parts)

    def _add_running_instance(self):
        dice = self._dice
        uuid, node = dice.uuid(), dice.choice(self.nodes)
        resources = {"VCPU": dice.choice([2, 4]), "MEMORY_MB": dice.choice([2048, 4096])}
        resources = {"CUSTOM_METAL": 1} if node.host == "ironic" else resources
        body = {"allocations": {node.uuid: {"resources": resources}}, "consumer_generation": None}
        body |= {"project_id": dice.choice(PROJECTS), "user_id": "owner"}
        self._placement.call("PUT", f"/allocations/{uuid}", body, allow=[409])
        self.keep(uuid, node.uuid, dice.choice(self.groups).uuid if dice.chance(0.8) else None)

    def _delete_instance(self, uuid):
        self._placement.call("DELETE", f"/allocations/{uuid}", allow=[404])
        self._delete_row(uuid)
        del self.instances[uuid]

    def _delete_row(self, uuid):
        # Another uuid frees the unique key, since the instance may come back to this cell.
        gone = {"deleted": 1, "deleted_at": _now(), "uuid": self._dice.uuid()}
        self._db.update(self.instances[uuid].cell, "instances", {"uuid": uuid}, **gone)
        where = {"instance_uuid": uuid}
        gone = {"deleted": 1, "instance_uuid": gone["uuid"]}
        self._db.update(self.instances[uuid].cell, "instance_system_metadata", where, **gone)


def merged(dictionaries):
    return {key: value for each in dictionaries for key, value in each.items()}


def _now():
    return datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
