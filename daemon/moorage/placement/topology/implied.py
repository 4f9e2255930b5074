"""The resource classes and traits that encrypted memory and persistent memory need."""

import re
from collections import Counter

from moorage.placement.topology.constraints import pmem_labels
from moorage.placement.topology.settings import Settings

_ENCRYPTION_TRAITS = {
    "amd-sev": "HW_CPU_X86_AMD_SEV",
    "amd-sev-es": "HW_CPU_X86_AMD_SEV_ES",
    "amd-sev-snp": "HW_CPU_X86_AMD_SEV_SNP",
    "intel-tdx": "HW_CPU_X86_INTEL_TDX",
}


def implied_needs(settings: Settings) -> tuple[Counter[str], set[str]]:
    """Returns the amounts by class, and the required traits."""
    names = (re.sub(r"[^0-9A-Za-z]+", "_", label).upper() for label in pmem_labels(settings))
    amounts = Counter(f"CUSTOM_PMEM_NAMESPACE_{name}" for name in names)
    if not settings.switch("mem_encryption"):
        return amounts, set()
    amounts["MEM_ENCRYPTION_CONTEXT"] = 1
    return amounts, {_ENCRYPTION_TRAITS[_encryption_model(settings)]}


def check_encryption(settings: Settings) -> None:
    """Raises `ValueError` for an image that could not boot with encrypted memory."""
    if not (switch := settings.switch("mem_encryption")):
        return
    model, machine = _encryption_model(settings), settings.image("hw_machine_type")
    is_stateless = settings.image("hw_firmware_stateless").is_on
    needs = {
        "hw_firmware_type=uefi": settings.image("hw_firmware_type").text == "uefi",
        "a q35 hw_machine_type": not machine or "q35" in machine.text,
        "hw_firmware_stateless=true": is_stateless or model in ("amd-sev", "amd-sev-es"),
        "hw_video_model=none": settings.image("hw_video_model").text == "none"
        or model != "intel-tdx",
    }
    for need, is_met in needs.items():
        if not is_met:
            raise switch.error(f"{model} needs {need} in the image's properties")


def _encryption_model(settings: Settings) -> str:
    return settings.agreed("mem_encryption_model", _ENCRYPTION_TRAITS).text or "amd-sev"
