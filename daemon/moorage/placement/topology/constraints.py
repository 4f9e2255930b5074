"""Reads what a flavor and an image want of cells and devices, by Nova's rules.

Whatever Nova calls invalid raises a `ValueError` that names the key.
"""

import itertools
from collections.abc import Sequence
from typing import cast, get_args

from oslo_utils import strutils

from moorage.placement.topology.cpus import MAX_CPUS, cpu_set, cpu_text
from moorage.placement.topology.records import MAX_CELLS
from moorage.placement.topology.settings import Setting, Settings, conflict, whole_number
from moorage.placement.topology.wants import (
    MAX_DEVICE_REQUESTS,
    CpuPolicy,
    DevicePolicy,
    Guest,
    GuestCell,
    PageSize,
    ThreadPolicy,
    Wants,
)

SMT_TRAIT = "HW_CPU_HYPERTHREADING"

_BY_PINNING = ("shared", "mixed", "dedicated")
_NEEDS_PINNING = "it needs hw:cpu_policy=dedicated or mixed"


def read_wants(vcpus: int, memory_mb: int, settings: Settings) -> Wants | None:
    """Returns None for an instance that needs neither cells nor devices."""
    guest, aliases = _guest(vcpus, memory_mb, settings), _aliases(settings)
    policy = settings.agreed("pci_numa_affinity_policy", get_args(DevicePolicy))
    if not (guest or aliases):
        return None
    return Wants(guest, aliases=aliases, alias_policy=cast(DevicePolicy, policy.text) or None)


def pmem_labels(settings: Settings) -> list[str]:
    return list(filter(None, map(str.strip, settings.spec("hw:pmem").text.split(","))))


def _guest(vcpus: int, memory_mb: int, settings: Settings) -> Guest | None:
    emulator = settings.spec("hw:emulator_threads_policy", ("share", "isolate"))
    policy, source = _cpu_policy(settings, vcpus + (emulator.text == "isolate"))
    threads, thread_source = _thread_policy(settings)
    if policy == "shared":
        if threads:
            raise thread_source.error(_NEEDS_PINNING)
        if emulator.text == "isolate":
            raise emulator.error(_NEEDS_PINNING)
    nodes, page_size = _node_count(settings), _page_size(settings)
    if (locked := settings.switch("locked_memory")) and not settings.spec("hw:mem_page_size"):
        raise locked.error("it needs hw:mem_page_size")
    has_cells = bool(nodes or page_size or pmem_labels(settings) or policy != "shared")
    if has_cells and vcpus > MAX_CPUS:
        raise ValueError(f"vcpus: an instance with NUMA cells may have at most {MAX_CPUS}")
    dedicated = _dedicated_vcpus(settings, vcpus, policy, source, bool(emulator))
    if not has_cells:
        return None
    cells = tuple(
        GuestCell(tuple(sorted(cpus - dedicated)), tuple(sorted(cpus & dedicated)), memory)
        for cpus, memory in _layout(settings, nodes, vcpus, memory_mb)
    )
    is_isolated = emulator.text == "isolate"
    return Guest(cells, policy, threads or "prefer", page_size, is_isolated, needs_smt(settings))


def needs_smt(settings: Settings) -> bool:
    """Says whether an image's `require` still asks for SMT, though the flavor's `prefer` wins."""
    threads = [each.text for each in settings.both("cpu_thread_policy")]
    policies = [each.text for each in settings.both("cpu_policy")]
    return threads == ["prefer", "require"] and "dedicated" in policies


def _cpu_policy(settings: Settings, pcpus_due: int) -> tuple[CpuPolicy, Setting]:
    flavor, image = settings.both("cpu_policy", _BY_PINNING)
    if flavor and image and _BY_PINNING.index(image.text) > _BY_PINNING.index(flavor.text):
        raise conflict(flavor, image)
    shared, pinned = (_amounts(settings, name) for name in ("VCPU", "PCPU"))
    if (stated := flavor or image) and (shared or pinned):
        raise conflict(stated, [*pinned, *shared][0])
    if not pinned:
        return cast(CpuPolicy, stated.text or "shared"), stated
    if shared:
        raise conflict(pinned[0], shared[0])
    if sum(int(each.text) for each in pinned) != pcpus_due:
        raise pinned[0].error(f"it must be {pcpus_due}: the vCPUs, and 1 for an isolated emulator")
    return "dedicated", pinned[0]


def _amounts(settings: Settings, name: str) -> list[Setting]:
    found = _in_any_group(settings, "resources", name)
    return [each for each in found if each.parsed(whole_number)]


def _in_any_group(settings: Settings, kind: str, name: str) -> list[Setting]:
    keys = (key for key in settings.extra_specs if key.startswith(kind))
    return [settings.spec(key) for key in keys if key.partition(":")[2] == name]


def _thread_policy(settings: Settings) -> tuple[ThreadPolicy | None, Setting]:
    flavor, image = settings.both("cpu_thread_policy", get_args(ThreadPolicy))
    if flavor.text not in ("", "prefer") and image.text not in ("", flavor.text):
        raise conflict(flavor, image)
    traits = *_in_any_group(settings, "trait", SMT_TRAIT), settings.image(f"trait:{SMT_TRAIT}")
    stated = flavor or image
    if not (trait := traits[0]):
        return cast(ThreadPolicy, stated.text) or None, stated
    if stated:
        raise conflict(stated, trait)
    return "require" if trait.text == "required" else "isolate", trait


def _dedicated_vcpus(
    settings: Settings, vcpus: int, policy: CpuPolicy, source: Setting, has_emulator_policy: bool
) -> frozenset[int]:
    mask, realtime = settings.spec("hw:cpu_dedicated_mask"), settings.spec("hw:cpu_realtime")
    if mask and policy != "mixed":
        raise mask.error("it needs hw:cpu_policy=mixed")
    if realtime.is_on and policy == "shared":
        raise realtime.error(_NEEDS_PINNING)
    if policy == "shared":
        return frozenset()
    everything = frozenset(range(vcpus))
    if mask:
        if realtime.is_on:
            raise conflict(mask, realtime)
        if (masked := _masked(mask, vcpus)) == everything:
            raise mask.error("it leaves no shared vCPU")
        return masked
    if realtime.is_on:
        of_flavor, of_image = settings.both("cpu_realtime_mask")
        stated = of_image or of_flavor
        masked = _masked(stated, vcpus) if stated else everything
        if masked == everything and not has_emulator_policy:
            raise (stated or realtime).error(
                "hw:cpu_realtime_mask must leave a vCPU out, or hw:emulator_threads_policy be set"
            )
        return masked if policy == "mixed" else everything
    if policy == "mixed":
        raise source.error("it needs hw:cpu_dedicated_mask or hw:cpu_realtime")
    return everything


def _masked(mask: Setting, vcpus: int) -> frozenset[int]:
    start = f"0-{vcpus - 1}," if mask.text.strip().startswith("^") and vcpus else ""
    if not (cpus := mask.parsed(lambda text: cpu_set(start + text))):
        raise mask.error("it selects no vCPU")
    _check_range(mask, cpus, vcpus)
    return cpus


def _check_range(setting: Setting, cpus: frozenset[int], vcpus: int) -> None:
    if cpus and max(cpus) >= vcpus:
        raise setting.error(f"the flavor has {vcpus} vCPUs, so none is numbered {max(cpus)}")


def _node_count(settings: Settings) -> Setting:
    flavor, image = settings.both("numa_nodes")
    if flavor and image:
        raise conflict(flavor, image)
    if (nodes := flavor or image) and not 1 <= nodes.parsed(whole_number) <= MAX_CELLS:
        raise nodes.error(f"it must be from 1 to {MAX_CELLS}")
    return nodes


def _page_size(settings: Settings) -> PageSize | None:
    flavor, image = settings.both("mem_page_size")
    if image and flavor.text not in ("large", "any"):
        raise image.error("it needs hw:mem_page_size=large or any in the flavor")
    return ((image or flavor).parsed(_parse_page_size) or None) if flavor else None


def _parse_page_size(text: str) -> PageSize:
    if text in ("small", "large", "any"):
        return cast(PageSize, text)
    try:
        if text.isdecimal():
            return whole_number(text)
        if (size := int(strutils.string_to_bytes(text[:50], return_int=True)) // 1024) > 0:
            return size
    except ValueError:
        pass
    raise ValueError("use small, large, any, a number of KiB, or a size such as 2MB")


def _layout(
    settings: Settings, nodes: Setting, vcpus: int, memory_mb: int
) -> list[tuple[frozenset[int], int]]:
    """Returns the vCPUs and the memory of each cell."""
    count = int(nodes.text or 1)
    cpus, memory = (_by_cell(settings, name) for name in ("numa_cpus", "numa_mem"))
    if not (cpus or memory):
        if vcpus % count or memory_mb % count:
            raise nodes.error(f"{vcpus} vCPUs and {memory_mb} MB do not divide evenly by it")
        each = vcpus // count
        return [
            (frozenset(range(n * each, (n + 1) * each)), memory_mb // count) for n in range(count)
        ]
    if len(cpus) != count or len(memory) != count:
        raise [*cpus, *memory][0].error(
            f"hw:numa_cpus.N and hw:numa_mem.N are both needed for each N from 0 to {count - 1}, "
            "as hw:numa_nodes says, and for no other"
        )
    sizes = [each.parsed(whole_number) for each in memory]
    if sum(sizes) != memory_mb:
        raise memory[-1].error(f"the cells have {sum(sizes)} MB, but the flavor has {memory_mb}")
    return list(zip(_divided(cpus, vcpus), sizes, strict=True))


def _by_cell(settings: Settings, name: str) -> list[Setting]:
    pairs = (settings.both(f"{name}.{number}") for number in range(MAX_CELLS + 1))
    flavor, image = (list(itertools.takewhile(bool, side)) for side in zip(*pairs, strict=True))
    if flavor and image:
        raise conflict(flavor[0], image[0])
    return flavor or image


def _divided(lists: Sequence[Setting], vcpus: int) -> list[frozenset[int]]:
    """Reads the cells' vCPUs, which must cover the flavor's exactly."""
    cells, left = [], set(range(vcpus))
    for each in lists:
        _check_range(each, cpus := each.parsed(cpu_set), vcpus)
        if twice := cpus - left:
            raise each.error(f"an earlier cell has vCPU {min(twice)} too")
        left -= cpus
        cells.append(cpus)
    if left:
        raise lists[-1].error(f"no cell has the vCPUs {cpu_text(left)}")
    return cells


def _aliases(settings: Settings) -> tuple[tuple[str, int], ...]:
    if not (setting := settings.spec("pci_passthrough:alias")):
        return ()
    items = [each.partition(":") for each in setting.text.split(",")]
    if len(items) > MAX_DEVICE_REQUESTS:
        raise setting.error(f"the limit is {MAX_DEVICE_REQUESTS} aliases")
    counts = [Setting(setting.key, count.strip()) for _, _, count in items]
    if not all(each.text.isdecimal() and each.parsed(whole_number) for each in counts):
        raise setting.error("write NAME:COUNT,... with each count at least 1")
    return tuple((name.strip(), int(count)) for name, _, count in items)
