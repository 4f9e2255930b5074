"""Random requests, as Nova's API and conductor would build them."""

import dataclasses
import json

from nova import objects

from tests.real.nova.differential import topology
from tests.real.nova.differential.clouds import (
    BANDWIDTH,
    CELLS,
    IMAGE_PROPERTIES,
    IMAGES,
    PROJECTS,
    TRAITS,
    ZONES,
    merged,
)

# Each entry is a set of extra specs that belong together.
_EXTRA_SPECS = [
    *({f"trait:{name}": need} for name in TRAITS for need in ("required", "forbidden")),
    {"trait:CUSTOM_UNKNOWN": "required"},
    {"resources:VCPU": "3"},
    {"resources:DISK_GB": "0"},
    {"resources1:VCPU": "1", "resources2:VCPU": "1", "group_policy": "none"},
    {"resources_DISK:DISK_GB": "20", "trait_DISK:STORAGE_DISK_SSD": "required"},
    {"resources1:VCPU": "1", "resources1:MEMORY_MB": "512", "resources:DISK_GB": "0"},
    {"trait7:CUSTOM_GOLD": "required"},
    {"cpu_arch": "x86_64"},
    {"capabilities:cell_uuid": "s!= " + CELLS[1]},
    {"ssd": "true"},
    {"aggregate_instance_extra_specs:ssd": "<or> true <or> maybe"},
    {"capabilities:cpu_info:features": "<in> aes"},
    {"capabilities:hypervisor_version": ">= 7000000"},
    {"capabilities:free_ram_mb": ">= 8000"},
    {"capabilities:boot_mode": "uefi"},
    {"hypervisor_type": "QEMU"},
    {"num_instances": "<= 3"},
    {"accel:device_profile": "fpga"},
    {"os:secure_boot": "required"},
    {"hw:virtio_packed_ring": "true"},
    {"hw:sound_model": "virtio"},
    {"hw:tpm_version": "1.2"},
    {"hw:tpm_version": "2.0", "hw:tpm_model": "tpm-crb"},
    {"hw:tpm_version": "2.0", "hw:tpm_secret_security": "host"},
    {"hw:maxphysaddr_mode": "emulate", "hw:maxphysaddr_bits": "42"},
    {"hw:maxphysaddr_mode": "passthrough"},
    {"hw:ephemeral_encryption": "true", "hw:ephemeral_encryption_format": "luks"},
    {"hw:mem_encryption": "n"},
    {"hw:cpu_policy": "shared"},
]
_DEVICE_SPECS = [
    {"resources:VGPU": "1"},
    {"resources:VGPU": "2"},
    {"resources1:VGPU": "1", "trait1:CUSTOM_GOLD": "required"},
    {"resources1:VGPU": "1", "resources2:VGPU": "1", "group_policy": "isolate"},
    {"resources1:VGPU": "1", "resources2:VGPU": "1", "group_policy": "none"},
    {"resources1:VGPU": "1", "resources2:VGPU": "1"},
]
_BARE_METAL = {"resources:CUSTOM_METAL": "1"} | {
    f"resources:{name}": "0" for name in ("VCPU", "MEMORY_MB", "DISK_GB")
}
_QUERIES = [[">=", "$free_ram_mb", 6000], ["or", ["=", "$host", "h1"], ["<", "$num_io_ops", 2]]]


@dataclasses.dataclass
class Request:
    kind: str
    spec: objects.RequestSpec
    uuids: list
    wants_alternates: bool = True


def random_request(dice, cloud, context, may_be_several):
    kind = dice.choices(list(_KINDS), [weight for weight, _ in _KINDS.values()])[0]
    if kind == "multi-create" and not may_be_several:
        kind = "boot"
    spec = _spec(dice, cloud, context)
    request = Request(kind, spec, [spec.instance_uuid])
    _KINDS[kind][1](dice, cloud, request)
    return request


def _spec(dice, cloud, context):
    spec = objects.RequestSpec(
        context,
        instance_uuid=dice.uuid(),
        num_instances=1,
        flavor=_flavor(dice, cloud),
        image=_image(dice),
        is_bfv=dice.chance(0.15),
        project_id=dice.choice(PROJECTS),
        user_id="user" if dice.chance(0.9) else None,
        availability_zone=dice.choice([*ZONES, "nova"]) if dice.chance(0.15) else None,
        scheduler_hints=_hints(dice, cloud),
        requested_resources=[],
        request_level_params=objects.RequestLevelParams(),
        requested_networks=objects.NetworkRequestList(objects=[]),
        limits=objects.SchedulerLimits(),
        **dict.fromkeys(("ignore_hosts", "force_hosts", "force_nodes", "requested_destination")),
        **dict.fromkeys(("instance_group", "numa_topology", "pci_requests", "retry")),
    )
    if cloud.has_devices and dice.chance(0.2):
        _add_ports(dice, spec)
    if cloud.has_topology and dice.chance(0.75):
        topology.add_wishes(dice, spec, cloud.has_pci_in_placement)
    return spec


def _flavor(dice, cloud):
    extra_specs = merged(dice.some(_EXTRA_SPECS, 0.008))
    if cloud.has_ironic and dice.chance(0.15):
        extra_specs |= _BARE_METAL
    elif cloud.has_devices and dice.chance(0.25):
        extra_specs |= dice.choice(_DEVICE_SPECS)
    return objects.Flavor(
        id=1,
        flavorid="1",
        name=dice.choice(["small", "large", "other"]),
        vcpus=dice.choice([1, 1, 2, 2, 2, 4, 4, 12]),
        memory_mb=dice.choice([512, 512, 2048, 2048, 2048, 4096, 16384]),
        root_gb=dice.choice([0, 10, 20, 50]),
        ephemeral_gb=dice.choice([0, 0, 10]),
        swap=dice.choice([0, 0, 1500]),
        extra_specs=extra_specs,
    )


def _image(dice):
    return objects.ImageMeta.from_dict(
        {
            "id": dice.choice(IMAGES),
            "disk_format": dice.choice(["qcow2", "qcow2", "raw"]),
            "properties": merged(dice.some(IMAGE_PROPERTIES, 0.05)),
        }
    )


def _hints(dice, cloud):
    some = dice.sample(list(cloud.instances), min(2, len(cloud.instances)))
    choices = {
        "same_host": [some, some[:1], [dice.uuid()]],
        "different_host": [some, some[:1]],
        "build_near_host_ip": [["10.0.0.1"], ["10.0.1.1"]],
        "cidr": [["/16"], ["/30"]],
        "query": [[json.dumps(query)] for query in _QUERIES],
    }
    return dice.settings(choices, 0.03)


def _add_ports(dice, spec):
    for _ in range(dice.randint(1, 2)):
        group = objects.RequestGroup(
            requester_id=dice.uuid(),
            use_same_provider=True,
            resources={BANDWIDTH: dice.choice([400, 900])},
            required_traits={dice.choice(["CUSTOM_PHYSNET_A"] * 3 + ["CUSTOM_PHYSNET_B"])},
        )
        group.obj_set_defaults(*(name for name in group.fields if name not in group))
        spec.requested_resources.append(group)
    if dice.chance(0.3):
        ports = [group.requester_id for group in spec.requested_resources]
        spec.request_level_params.same_subtree = [ports]


def _join(cloud, request, group):
    request.spec.instance_group = objects.InstanceGroup(
        uuid=group.uuid,
        policy=group.policy,
        policies=[group.policy],
        _rules=group.rules,
        members=list(dict.fromkeys(group.members + request.uuids)),
        hosts=sorted({cloud.instances[m].host for m in group.members if m in cloud.instances}),
    )


def _boot(dice, cloud, request):
    if dice.chance(0.35):
        group = dice.choice(cloud.groups)
        request.spec.scheduler_hints["group"] = [group.uuid]
        _join(cloud, request, group)


def _multi_create(dice, cloud, request):
    request.uuids += [dice.uuid() for _ in range(dice.choice([1, 1, 2, 4]))]
    request.spec.num_instances = len(request.uuids)
    _boot(dice, cloud, request)


def _names(dice, cloud):
    """A host, a node or both, as an administrator gives them. Now and then they are wrong."""
    node = dice.choice(cloud.nodes)
    if dice.chance(0.1):
        return dice.choice([("absent", None), (node.host, "absent"), (node.host.upper(), None)])
    return dice.choice([(node.host, None), (node.host, node.name), (None, node.name)])


def _boot_on_requested_host(dice, cloud, request):
    _boot(dice, cloud, request)
    host, node = _names(dice, cloud)
    request.spec.requested_destination = objects.Destination(node=node)
    if host:
        request.spec.requested_destination.host = host


def _boot_on_forced_host(dice, cloud, request):
    _boot(dice, cloud, request)
    host, node = _names(dice, cloud)
    request.spec.force_hosts, request.spec.force_nodes = host and [host], node and [node]


def _of_running_instance(dice, cloud, request):
    """Makes the request one for an instance that runs, and returns the instance's node."""
    uuid = request.spec.instance_uuid = dice.choice(list(cloud.instances))
    request.uuids = [uuid]
    for group in cloud.groups:
        if uuid in group.members:
            _join(cloud, request, group)
    return cloud.instances[uuid]


def _move(dice, cloud, request, may_stay=False, may_cross=False):
    source, spec = _of_running_instance(dice, cloud, request), request.spec
    spec.ignore_hosts = None if may_stay else [source.host]
    cell = objects.CellMapping.get_by_uuid(spec._context, source.cell)
    spec.requested_destination = objects.Destination(cell=cell, allow_cross_cell_move=may_cross)
    if dice.chance(0.2):
        target = dice.choice(cloud.nodes)
        spec.requested_destination.host = target.host
        spec.requested_destination.node = target.name if dice.chance(0.7) else None
        if may_cross:  # the conductor then names no cell
            del spec.requested_destination.cell


def _resize(dice, cloud, request):
    _move(dice, cloud, request, may_stay=dice.chance(0.6))


def _cross_cell_resize(dice, cloud, request):
    _move(dice, cloud, request, may_stay=dice.chance(0.3), may_cross=True)


def _live_migration(dice, cloud, request):
    _move(dice, cloud, request)
    request.spec.ignore_hosts += [node.host for node in dice.some(cloud.nodes, 0.15)]  # tried
    request.wants_alternates = False


def _evacuation(dice, cloud, request):
    _move(dice, cloud, request)
    request.wants_alternates = False


def _unshelve(dice, cloud, request):
    _boot(dice, cloud, request)
    cell = objects.CellMapping.get_by_uuid(request.spec._context, dice.choice(cloud.nodes).cell)
    request.spec.requested_destination = objects.Destination(cell=cell)
    request.wants_alternates = False


def _rebuild(dice, cloud, request):
    node, spec = _of_running_instance(dice, cloud, request), request.spec
    spec.scheduler_hints["_nova_check_type"] = ["rebuild"]
    spec.force_hosts, spec.force_nodes = [node.host], [node.name]
    del spec.requested_resources
    request.wants_alternates = False


# How often each kind of request is made, and what makes a plain request into one.
_KINDS = {
    "boot": (30, _boot),
    "multi-create": (14, _multi_create),
    "requested host": (5, _boot_on_requested_host),
    "forced host": (5, _boot_on_forced_host),
    "resize": (10, _resize),
    "cross-cell resize": (9, _cross_cell_resize),
    "live migration": (7, _live_migration),
    "evacuation": (8, _evacuation),
    "unshelve": (4, _unshelve),
    "rebuild": (6, _rebuild),
}
# Before these, the conductor hands the instance's allocation over to the migration.
HANDS_OVER = {"resize", "cross-cell resize", "live migration"}
