"""Refuses the requests that moorage cannot honour, instead of ignoring what they ask for."""

from collections.abc import Iterator

from moorage.placement.request import Request
from moorage_rpc.exceptions import InvalidRequest

_NUMA = "NUMATopologyFilter"
_PCI = "PciPassthroughFilter"

# A flavor says `hw:NAME` and an image `hw_NAME`. Beside each are the values that ask for nothing.
_NUMA_SETTINGS = {
    "numa_nodes": ("",),
    "cpu_policy": ("", "shared"),
    "mem_page_size": ("",),
    "pmem": ("",),
    "mem_encryption": ("", "false", "f", "0", "no", "n", "off"),
}


def refuse_unsupported(request: Request) -> None:
    for cause, feature in _needs(request):
        raise InvalidRequest(f"{cause} needs {feature}, which moorage does not implement")


def _needs(request: Request) -> Iterator[tuple[str, str]]:
    extra_specs = request.flavor.extra_specs
    for settings, prefix in ((extra_specs, "hw:"), (request.image.properties, "hw_")):
        for key, value in settings.items():
            harmless = _NUMA_SETTINGS.get(key[3:]) if key.startswith(prefix) else None
            if harmless and str(value).lower() not in harmless:
                yield f"{key}={value}", "encrypted memory" if "encryption" in key else _NUMA
    if "PCPU" in dict(request.demand.size.resources):
        yield "resources:PCPU", _NUMA
    if extra_specs.get("pci_passthrough:alias"):
        yield "pci_passthrough:alias", _PCI
    if request.spec.numa_topology or request.owner.numa_topology:
        yield "numa_topology", _NUMA
    for asked in (each.pci_requests for each in (request.spec, request.owner, request.properties)):
        if asked.get("requests") if isinstance(asked, dict) else asked:
            yield "pci_requests", _PCI
