"""Filters for what the image asks of a host."""

from typing import Any

from oslo_config import cfg
from oslo_utils import versionutils

from moorage.placement.cluster import Cluster
from moorage.placement.filters.operators import matches
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage_rpc.exceptions import InvalidRequest

# For each property, the other spellings that images use.
_SPELLINGS = {
    "hw_architecture": {
        **dict.fromkeys(["i386", "i486", "i586", "x86_32", "x86_32p"], "i686"),
        "amd64": "x86_64",
    },
    "img_hv_type": {"xapi": "xen"},
    "hw_vm_mode": {"pv": "xen", "hv": "hvm", "baremetal": "hvm"},
}


class ImagePropertiesFilter(Filter):
    """Passes hosts that support the image's architecture, hypervisor and VM mode."""

    reason = "cannot run the image's architecture, hypervisor or VM mode"
    once_per_request = runs_on_rebuild = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        architecture = conf.filter_scheduler.image_properties_default_architecture
        self._defaults = {"hw_architecture": architecture} if architecture else {}

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        if not (properties := self._defaults | request.image.properties):
            return None
        wanted = frozenset(
            spellings.get(value, value)
            for name, spellings in _SPELLINGS.items()
            if (value := properties.get(name, "").lower())
        )
        if not wanted:  # Nova then looks at neither the version nor the address width
            return None
        mask = hosts.fact("supported_instances").test(_supports, wanted)
        if versions := properties.get("img_hv_requested_version"):
            mask &= hosts.fact("hypervisor_version").test(_has_version, versions)
        if bits := properties.get("hw_maxphysaddr_bits"):
            mask &= hosts.fact("cpu_info", "maxphysaddr", "bits").test(_is_wide_enough, bits)
        return mask

    def constraints(self, cluster: Cluster, request: Request) -> list[str]:
        return [name for name in _SPELLINGS if request.image.properties.get(name)]


def _supports(supported: list[list[str]], wanted: frozenset[str]) -> bool:
    return any(wanted.issubset(combination) for combination in supported)


def _has_version(version: Any, versions: str) -> bool:
    try:
        predicate = versionutils.VersionPredicate(versions)
    except ValueError as error:
        raise InvalidRequest(f"image.properties.img_hv_requested_version: {error}") from None
    if not (version and isinstance(version, int)):
        return True
    return bool(predicate.satisfied_by(versionutils.convert_version_to_str(version)))


def _is_wide_enough(host_bits: Any, image_bits: str) -> bool:
    return not host_bits or matches(host_bits, f">= {image_bits}")


class IsolatedHostsFilter(Filter):
    """Keeps isolated images on isolated hosts and, by default, other images off them."""

    once_per_request = runs_on_rebuild = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        options = conf.filter_scheduler
        self._hosts = frozenset(options.isolated_hosts)
        self._images = frozenset(options.isolated_images)
        self._is_exclusive: bool = options.restrict_isolated_hosts_to_isolated_images

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        isolated = hosts.derived(self._hosts, lambda host: host.host in self._hosts, bool)
        if request.image.id in self._images:
            return isolated
        return ~isolated if self._is_exclusive else None

    def explain(self, host: Hosts, request: Request) -> str:
        is_isolated = request.image.id in self._images
        return "is not an isolated host" if is_isolated else "is kept for isolated images"
