"""A server's block devices, from its own properties and from volume attachments."""

from typing import Any

from moorage.cli.heat.placeholders import causes_in, subjects_in
from moorage.cli.heat.resources.base import Resource, present
from moorage.scalars import conform
from moorage_rpc.exceptions import InvalidRequest

KEY = "block_device_mapping_v2"


def block_devices(server: Resource) -> Any:
    """Reads either of a server's two mappings, and gives it in the newer form."""
    older, newer = server.get("block_device_mapping"), server.get(KEY)
    if older and newer:
        raise InvalidRequest(f"{server.place}: give one of the two block device mappings")
    if any(cause.is_skipped for cause in causes_in([older, newer])):
        server.refuse(f"{KEY} can make a volume itself, from an image and a volume_size")
    if not isinstance(given := older or newer, list):
        return given
    devices = [present(each) if isinstance(each, dict) else each for each in given]
    for each in devices if older else ():
        if isinstance(each, dict):  # in this form, the server boots from the device called vda
            is_root = str(each.get("device_name")).removeprefix("/dev/") == "vda"
            each["boot_index"] = 0 if is_root else -1
    return devices or None


class VolumeAttachment(Resource):
    """Makes a volume that exists already one of a server's block devices."""

    def read(self) -> None:
        self._server, volume = self.take("instance_uuid"), conform(self.take("volume_id"), str)
        self._device = present({"volume_id": volume, "device_name": self.take("mountpoint")})

    def connect(self) -> None:
        server = self.referent("server", self._server)
        missing = subjects_in(self._device, "unavailable")
        if not server:
            self.is_skipped = True
        elif missing:
            self.is_skipped = True
            self.warn(f"skipped, since it needs {min(missing)}; {server.name} is made without it")
        elif isinstance(devices := self.stack.servers[server.name].get(KEY, []), list):
            device = self.need("volume_id", self._device) | {"boot_index": -1}
            self.stack.servers[server.name][KEY] = [*devices, device]
