"""The traits that a flavor's and an image's settings imply."""

from collections.abc import Iterator

import os_traits
from oslo_utils import strutils

from moorage.openstack.nova import releases
from moorage.openstack.nova.spec import NovaSpec
from moorage.placement.topology.constraints import SMT_TRAIT
from moorage_rpc.exceptions import InvalidRequest

_IMAGE_PREFIXES = {
    "hw_cdrom_bus": "COMPUTE_STORAGE_BUS",
    "hw_disk_bus": "COMPUTE_STORAGE_BUS",
    "hw_video_model": "COMPUTE_GRAPHICS_MODEL",
    "hw_vif_model": "COMPUTE_NET_VIF_MODEL",
    "hw_architecture": "HW_ARCH",
    "hw_emulation_architecture": "COMPUTE_ARCH",
    "hw_viommu_model": "COMPUTE_VIOMMU",
}
_STANDARD = frozenset(os_traits.get_traits())

# A setting, its value, and the trait that some provider of the instance must then have.
_IMPLIED = {
    ("os:secure_boot", "required"): "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
    ("hw:pci_numa_affinity_policy", "socket"): "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
}
_BY_THREAD_POLICY = {"require": SMT_TRAIT, "isolate": f"!{SMT_TRAIT}"}
_ADDRESS_MODES = {"passthrough": "PASSTHROUGH", "emulate": "EMULATED"}


def setting(spec: NovaSpec, key: str) -> str:
    """Returns the flavor's `hw:name`, or else the image's `hw_name`. They never conflict."""
    value = spec.flavor.extra_specs.get(key) or spec.image_properties.get(key.replace(":", "_"))
    return str(value or "").lower()


def _is_on(spec: NovaSpec, key: str) -> bool:
    return bool(strutils.bool_from_string(setting(spec, key)))


def of_any_provider(spec: NovaSpec, release: int) -> Iterator[str]:
    """Yields the traits that some provider must have. A forbidden one begins with `!`."""
    image = spec.image_properties
    yield from image.get("traits_required") or ()
    yield from (trait for (key, value), trait in _IMPLIED.items() if setting(spec, key) == value)
    mode = _ADDRESS_MODES.get(setting(spec, "hw:maxphysaddr_mode"))
    if mode and release >= releases.ADDRESS_WIDTH:
        yield f"COMPUTE_ADDRESS_SPACE_{mode}"
    is_stateless = image.get("hw_firmware_stateless") and image.get("hw_firmware_type") == "uefi"
    if is_stateless and release >= releases.STATELESS_FIRMWARE:
        yield "COMPUTE_SECURITY_STATELESS_FIRMWARE"
    if version := setting(spec, "hw:tpm_version"):
        yield f"COMPUTE_SECURITY_TPM_{version.replace('.', '_')}"
    if version and release >= releases.TPM_MODELS:
        model = "CRB" if setting(spec, "hw:tpm_model") == "tpm-crb" else "TIS"
        yield f"COMPUTE_SECURITY_TPM_{model}"


def of_the_thread_policy(spec: NovaSpec) -> list[str]:
    trait = _BY_THREAD_POLICY.get(setting(spec, "hw:cpu_thread_policy"))
    return [trait] if trait else []


def of_the_root(spec: NovaSpec, release: int) -> Iterator[str]:
    """Yields the traits that Nova's mandatory pre-filters require of the compute node."""
    if spec.flavor.extra_specs.get("accel:device_profile"):
        yield "COMPUTE_ACCELERATORS"
    if spec.networks and any(each.is_remote_managed_port for each in spec.device_requests):
        yield "COMPUTE_REMOTE_MANAGED_PORTS"
    if _is_on(spec, "hw:virtio_packed_ring") and release >= releases.PACKED_RING:
        yield "COMPUTE_NET_VIRTIO_PACKED"
    if _is_on(spec, "hw:ephemeral_encryption"):
        yield "COMPUTE_EPHEMERAL_ENCRYPTION"
        if form := setting(spec, "hw:ephemeral_encryption_format"):
            yield f"COMPUTE_EPHEMERAL_ENCRYPTION_{form.upper()}"
    if setting(spec, "hw:sound_model") == "virtio" and release >= releases.SOUND_MODELS:
        yield "COMPUTE_SOUND_MODEL_VIRTIO"
    if setting(spec, "hw:tpm_version") and release >= releases.TPM_SECRET_SECURITY:
        security = str(spec.flavor.extra_specs.get("hw:tpm_secret_security") or "user")
        if security not in ("user", "host", "deployment"):
            raise InvalidRequest(f"hw:tpm_secret_security={security} is unknown")
        yield f"COMPUTE_SECURITY_TPM_SECRET_SECURITY_{security.upper()}"


def of_image_type(spec: NovaSpec) -> set[str]:
    form = spec.image.disk_format if spec.image and not spec.is_bfv else None
    return {f"COMPUTE_IMAGE_TYPE_{form.upper()}"} & _STANDARD if form else set()


def of_image_metadata(spec: NovaSpec) -> set[str]:
    """Returns the image's traits or, as in Nova, none if any of them is not standard."""
    traits = {
        f"{prefix}_{str(value).replace('-', '_').upper()}"
        for key, prefix in _IMAGE_PREFIXES.items()
        if (value := spec.image_properties.get(key))
    }
    return traits if traits <= _STANDARD else set()
