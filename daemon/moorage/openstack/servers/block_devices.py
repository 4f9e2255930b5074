"""Writes a server's block devices as Nova's API takes them. No I/O."""

from collections.abc import Mapping, Sequence

from moorage.records import Json
from moorage.servers.block_devices import BlockDevice

_SAME_IN_NOVA = ("device_name", "device_type", "disk_bus", "boot_index", "delete_on_termination")


def nova_mapping(
    devices: Sequence[BlockDevice], root_image_id: str | None, image_ids: Mapping[str, str]
) -> list[Json]:
    entries = [_entry(each, image_ids) for each in devices]
    if entries and root_image_id:  # Nova refuses a mapping that has no boot_index 0
        root = {"uuid": root_image_id, "source_type": "image", "destination_type": "local"}
        return [root | {"boot_index": 0, "delete_on_termination": True}, *entries]
    return entries


def _entry(device: BlockDevice, image_ids: Mapping[str, str]) -> Json:
    sources = {
        "volume": device.volume_id,
        "snapshot": device.snapshot_id,
        "image": device.image and image_ids[device.image],
    }
    kind = next((kind for kind, uuid in sources.items() if uuid), "blank")
    entry = {key: getattr(device, key) for key in _SAME_IN_NOVA} | {
        "source_type": kind,
        "uuid": sources.get(kind),
        "destination_type": "volume" if device.is_volume else "local",
        "volume_size": device.size,
        "guest_format": "swap" if device.swap_size else device.ephemeral_format,
    }
    return {key: value for key, value in entry.items() if value is not None}
