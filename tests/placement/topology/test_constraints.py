import re

import pytest

from moorage.placement.demand import read_demand
from moorage.placement.size import Size
from moorage.placement.topology.aliases import Aliases
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest
from tests.placement.topology.machines import PINNED

MIXED = {"hw:cpu_policy": "mixed"}
HALVES = {"hw:numa_nodes": "2", "hw:numa_cpus.0": "0-1", "hw:numa_cpus.1": "2-3"}
HALVES |= {"hw:numa_mem.0": "2048", "hw:numa_mem.1": "2048"}
UEFI = {"hw_firmware_type": "uefi"}


def demand(specs, image=None, vcpus=4):
    return read_demand(Size(vcpus, 4096, 1), specs, image or {})


@pytest.mark.parametrize(
    ("specs", "image", "key"),
    [
        ({"hw:cpu_policy": "pinned"}, {}, "hw:cpu_policy=pinned: use one of"),
        ({"hw:cpu_policy": "shared"}, {"hw_cpu_policy": "mixed"}, "hw_cpu_policy"),
        ({"hw:cpu_thread_policy": "prefer"}, {}, "hw:cpu_thread_policy"),
        ({}, {"trait:HW_CPU_HYPERTHREADING": "required"}, "trait:HW_CPU_HYPERTHREADING"),
        ({"hw:emulator_threads_policy": "isolate"}, {}, "hw:emulator_threads_policy"),
        (MIXED, {}, "hw:cpu_policy=mixed: it needs"),
        (MIXED | {"hw:cpu_dedicated_mask": "0-3"}, {}, "hw:cpu_dedicated_mask"),
        (MIXED | {"hw:cpu_dedicated_mask": "0-99999999"}, {}, "past the limit"),
        (PINNED | {"hw:cpu_realtime": "yes"}, {}, "hw:cpu_realtime_mask"),
        (PINNED | {"resources:VCPU": "4"}, {}, "resources:VCPU"),
        ({"resources:PCPU": "4", "hw:emulator_threads_policy": "isolate"}, {}, "it must be 5"),
        ({"hw:numa_nodes": "3"}, {}, "hw:numa_nodes=3"),
        ({"hw:numa_nodes": "10000000000"}, {}, "hw:numa_nodes"),
        (HALVES | {"hw:numa_cpus.1": "1-3"}, {}, "hw:numa_cpus.1"),
        (HALVES | {"hw:numa_mem.1": "2 GB"}, {}, "hw:numa_mem.1"),
        (HALVES, {"hw_numa_mem.0": "4096"}, "hw_numa_mem.0"),
        ({"hw:mem_page_size": "huge"}, {}, "hw:mem_page_size"),
        ({}, {"hw_mem_page_size": "large"}, "hw_mem_page_size"),
        ({"hw:locked_memory": "true"}, {}, "hw:locked_memory"),
        ({"hw:mem_encryption": "true"}, {}, "hw_firmware_type=uefi"),
        ({"hw:mem_encryption": "no"}, UEFI | {"hw_mem_encryption": "true"}, "hw_mem_encryption"),
        ({"pci_passthrough:alias": "gpu"}, {}, "NAME:COUNT"),
        ({"pci_passthrough:alias": "gpu:0"}, {}, "NAME:COUNT"),
    ],
)
def test_what_nova_calls_invalid_is_refused_by_its_key(specs, image, key):
    with pytest.raises(InvalidRequest, match=re.escape(key)):
        demand(specs, image)


def test_a_huge_guest_is_refused_before_its_vcpus_are_listed():
    with pytest.raises(InvalidRequest, match="at most 8192"):
        demand(PINNED, vcpus=10**11)


@pytest.mark.parametrize(
    "specs", [{"hw:cpu_policy": "shared"}, {"hw:cpu_cores": "2"}, {"hw:numa_nodes": ""}]
)
def test_a_guest_without_cells_wants_no_topology(specs):
    assert demand(specs) == demand({})


def test_pcpu_and_the_smt_trait_mean_the_same_as_their_policies():
    by_placement = {"resources:PCPU": "4", "trait:HW_CPU_HYPERTHREADING": "required"}
    assert demand(by_placement) == demand(PINNED | {"hw:cpu_thread_policy": "require"})


def test_a_mixed_guest_takes_both_kinds_of_cpu():
    size = demand(MIXED | {"hw:cpu_dedicated_mask": "^0"}).size
    assert (size.vcpus, size.pcpus) == (1, 3)


def test_encrypted_and_persistent_memory_need_classes_and_a_trait():
    specs = {"hw:pmem": "4GB, 4GB,big", "hw:mem_encryption": "true"}
    found = demand(specs, UEFI | {"hw_mem_encryption_model": "amd-sev-es"})
    assert found.size.further == {
        "CUSTOM_PMEM_NAMESPACE_4GB": 2,
        "CUSTOM_PMEM_NAMESPACE_BIG": 1,
        "MEM_ENCRYPTION_CONTEXT": 1,
    }
    assert (found.required, len(found.topology.guest.cells)) == ({"HW_CPU_X86_AMD_SEV_ES"}, 1)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["{name: gpu}"], "malformed"),
        (['{"name": "gpu", "vendor_id": "10de"}'], "needs vendor_id and product_id"),
        (['{"name": "gpu", "vendor": "10de"}'], "unknown field `vendor`"),
        (
            [
                '{"name": "g", "resource_class": "A"}',
                '{"name": "g", "resource_class": "A", "numa_policy": "socket"}',
            ],
            "differ in numa_policy",
        ),
    ],
)
def test_a_bad_alias_is_a_configuration_error(lines, cause):
    with pytest.raises(InvalidConfiguration, match=cause):
        Aliases(lines)
