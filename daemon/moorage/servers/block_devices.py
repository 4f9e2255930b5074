"""A server's disks and volumes, with the rules that Heat and Nova have for them."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import force_setattr

from moorage.placement.request import Flavor
from moorage.records import Count, Label, Positive, Record
from moorage_rpc.exceptions import InvalidRequest

_KEY = "block_device_mapping_v2"
_ROOT_DEVICE = "vda"


class BlockDevice(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One entry of `block_device_mapping_v2`, with Heat's defaults filled in."""

    volume_id: Label | None = None
    image: Label | None = None
    image_id: Label | None = None  # the old name of `image`
    snapshot_id: Label | None = None
    swap_size: Count | None = None  # in MB
    ephemeral_size: Positive | None = None  # in GB
    ephemeral_format: Literal["ext2", "ext3", "ext4", "xfs", "ntfs"] | None = None
    device_name: Label | None = None
    device_type: Literal["cdrom", "disk"] | None = None
    disk_bus: Literal["ide", "lame_bus", "sata", "scsi", "usb", "virtio"] | None = None
    boot_index: int | None = None
    volume_size: Positive | None = None
    delete_on_termination: bool | None = None

    def __post_init__(self) -> None:
        for key in ("volume_id", "image", "image_id", "snapshot_id", "swap_size", "device_name"):
            force_setattr(self, key, getattr(self, key) or None)
        if self.image and self.image_id:
            raise ValueError("image and image_id are two names for one key; give one")
        force_setattr(self, "image", self.image or self.image_id)
        force_setattr(self, "image_id", None)
        sources = self.volume_id, self.snapshot_id, self.image, self.swap_size, self.is_ephemeral
        if sum(map(bool, sources)) != 1:
            raise ValueError(
                "a block device needs exactly one of volume_id, snapshot_id, image, swap_size, "
                "and ephemeral_size or ephemeral_format"
            )
        if self.image and not self.volume_size:
            raise ValueError("a volume that is made from an image needs a volume_size")
        if " " in (self.device_name or ""):
            raise ValueError("device_name cannot contain a space")
        if self.boot_index is None:
            force_setattr(self, "boot_index", 0 if self.is_volume else -1)
        if self.delete_on_termination is None:
            force_setattr(self, "delete_on_termination", not self.is_volume)

    @property
    def is_volume(self) -> bool:
        """Whether it is a volume, and not a disk on the host."""
        return bool(self.volume_id or self.snapshot_id or self.image)

    @property
    def is_ephemeral(self) -> bool:
        return bool(self.ephemeral_size or self.ephemeral_format)

    @property
    def is_boot_volume(self) -> bool:
        return self.is_volume and self.boot_index == 0

    @property
    def size(self) -> int | None:
        """Its size: in MB for swap, and otherwise in GB."""
        return self.volume_size or self.swap_size or self.ephemeral_size


def volume_key(volume_id: str) -> str:
    """Gives the form in which ids are compared, since a UUID may be written in either case."""
    return volume_id.lower()


def check_mapping(devices: Sequence[BlockDevice], has_image: bool) -> None:
    """Raises `ValueError` if the devices of one server contradict each other or its image."""
    roots = has_image + sum(each.is_boot_volume for each in devices)
    if not roots:
        raise ValueError(f"{_KEY}: there is neither an image nor a volume with boot_index 0")
    if roots > 1:
        raise ValueError(
            f"{_KEY}: there are {roots} things to boot from; a volume's boot_index is 0 unless it "
            "is given, so give -1 to those that only hold data"
        )
    order = [index for each in devices if (index := each.boot_index or 0) >= 0] + [0] * has_image
    if sorted(order) != list(range(len(order))):
        raise ValueError(f"{_KEY}: boot_index must count 0, 1, 2... with no gap and no repeat")
    if sum(bool(each.swap_size) for each in devices) > 1:
        raise ValueError(f"{_KEY}: a server can have only one swap disk")
    names = [(each.device_name or "").removeprefix("/dev/") for each in devices]
    if has_image and any(
        name == _ROOT_DEVICE and each.is_volume for name, each in zip(names, devices, strict=True)
    ):
        raise ValueError(f"{_KEY}: device_name {_ROOT_DEVICE} is taken by the image")
    volumes = [volume_key(each.volume_id or "") for each in devices]
    for key, values in (("device_name", names), ("volume_id", volumes)):
        for value, count in Counter(filter(None, values)).items():
            if count > 1:
                raise ValueError(f"{_KEY}: {key} {value} is given twice")


def check_sizes(devices: Sequence[BlockDevice], flavor: Flavor) -> None:
    """Refuses disks on the host that are larger than the flavor, by which room is claimed."""
    ephemeral = sum(each.size or flavor.ephemeral_gb for each in devices if each.is_ephemeral)
    if ephemeral > flavor.ephemeral_gb:
        raise InvalidRequest(
            f"{_KEY}: the ephemeral disks take {ephemeral} GB, but the flavor's ephemeral_gb is "
            f"{flavor.ephemeral_gb}"
        )
    if (swap := sum(each.size or 0 for each in devices if each.swap_size)) > flavor.swap:
        raise InvalidRequest(
            f"{_KEY}: the swap disk takes {swap} MB, but the flavor's swap is {flavor.swap}"
        )
