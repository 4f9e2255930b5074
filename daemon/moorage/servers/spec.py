"""A server as a caller describes it, with the rules that need no look-up."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec.structs import force_setattr

from moorage.masking import texts_in
from moorage.networks.records import parse_address, parse_port_properties
from moorage.networks.security_rules import SecurityRule
from moorage.placement.request import Flavor, Hints, Image
from moorage.records import AS_TEXTS, Json, Label, Name, Record
from moorage.schemas import read_as
from moorage.servers.block_devices import BlockDevice, check_mapping, check_sizes, volume_key
from moorage_rpc.exceptions import InvalidRequest

_REPLACING = ("flavor", "image", "availability_zone", "user_data")
# These take effect only when an instance is placed or built.
_FIXED_AT_BUILD = (
    *("scheduler_hints", "project_id", "key_name", "public_key", "config_drive", "disk_config"),
    *("admin_pass", "display_name", "block_device_mapping_v2", "security_group_rules"),
)
POLICIES = ("flavor_update_policy", "image_update_policy", "user_data_update_policy")
_SHORTEST_SECRET = 6  # masking a metadata value such as `web` would only garble messages


class Item(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One entry of `networks`. As in Heat, a key that is empty counts as absent."""

    network: Label | None = None
    uuid: Label | None = None  # the old name of `network`
    subnet: Label | None = None
    port: Label | None = None
    allocate_network: Literal["auto", "none"] | None = None
    fixed_ip: str | None = None
    floating_ip: Label | None = None
    port_extra_properties: Json | None = None
    tag: Label | None = None

    def __post_init__(self) -> None:
        for key in self.__struct_fields__:
            force_setattr(self, key, getattr(self, key) or None)
        if self.network and self.uuid:
            raise ValueError("network and uuid are two names for one key; give one")
        force_setattr(self, "network", self.network or self.uuid)
        force_setattr(self, "uuid", None)
        if not (self.network or self.subnet or self.port or self.allocate_network):
            raise ValueError("an item needs network, subnet, port or allocate_network")
        if self.port:
            self._refuse_beside("port", "fixed_ip", "port_extra_properties")
        if self.allocate_network:
            self._refuse_beside("allocate_network", "network", "subnet", "port", "fixed_ip")
        if self.allocate_network == "none":
            self._refuse_beside("allocate_network", "floating_ip", "port_extra_properties", "tag")
        if self.fixed_ip:
            force_setattr(self, "fixed_ip", str(parse_address(self.fixed_ip, "fixed_ip")))
        if extra := self.port_extra_properties:
            extra = parse_port_properties(extra, "port_extra_properties")
            force_setattr(self, "port_extra_properties", extra)

    @property
    def place(self) -> str:
        """Says where its port's address comes from, for messages."""
        if self.port:
            return f"the port {self.port}"
        if self.subnet or self.fixed_ip:
            return f"the subnet {self.subnet or f'of {self.fixed_ip}'}"
        return f"the network {self.network or 'for allocate_network'}"

    def _refuse_beside(self, key: str, *others: str) -> None:
        for other in others:
            if getattr(self, other):
                raise ValueError(f"{key} cannot go with {other}")


class ServerSpec(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: Name
    flavor: Flavor | Name  # only an external back end knows a name or id
    image: str | Annotated[Json, read_as(Image)] | None = None
    networks: Annotated[tuple[Item, ...], msgspec.Meta(max_length=256)] | None = ()
    security_groups: tuple[Name, ...] | None = ()
    availability_zone: Label | None = None
    user_data: str | None = None
    project_id: Label | None = None
    scheduler_hints: Hints | None = None
    key_name: str | None = None
    metadata: Annotated[Json, AS_TEXTS] | None = None
    tags: tuple[str, ...] | None = None
    description: str | None = None
    config_drive: bool | None = None
    block_device_mapping_v2: (
        Annotated[tuple[BlockDevice, ...], msgspec.Meta(max_length=256)] | None
    ) = None
    admin_pass: str | None = None
    disk_config: Literal["AUTO", "MANUAL"] | None = None
    public_key: str | None = None  # of the key pair `key_name`
    display_name: Label | None = None  # the instance's name, which need not be unique
    security_group_rules: dict[Name, tuple[SecurityRule, ...]] | None = None
    # Heat's policies. A change that needs a rebuild, or a resize that cannot be made, is refused.
    flavor_update_policy: Literal["REPLACE", "RESIZE"] | None = None
    image_update_policy: Literal["REPLACE", "REBUILD", "REBUILD_PRESERVE_EPHEMERAL"] | None = None
    user_data_update_policy: Literal["REPLACE", "REBUILD", "IGNORE"] | None = None
    hidden_values: tuple[str, ...] = ()  # texts that no fault may quote

    def __post_init__(self) -> None:
        force_setattr(self, "networks", self.networks or ())
        force_setattr(self, "security_groups", self.security_groups or ())
        for index, item in enumerate(self.items):
            if item.port and self.security_groups:
                raise ValueError(
                    f"networks[{index}]: port cannot go with the server's security_groups"
                )
            if item.allocate_network and len(self.items) > 1:
                raise ValueError(f"networks[{index}]: allocate_network must be the only item")
        if self.block_devices:
            check_mapping(self.block_devices, has_image=bool(self.image))
        if self.public_key and not self.key_name:
            raise ValueError("public_key needs a key_name")

    @property
    def items(self) -> tuple[Item, ...]:
        return self.networks or ()

    @property
    def port_items(self) -> list[Item]:
        """The items that ask for a port."""
        return [item for item in self.items if item.allocate_network != "none"]

    @property
    def block_devices(self) -> tuple[BlockDevice, ...]:
        return self.block_device_mapping_v2 or ()

    @property
    def has_volumes(self) -> bool:
        return any(each.is_volume for each in self.block_devices)

    @property
    def boots_from_volume(self) -> bool:
        return any(each.is_boot_volume for each in self.block_devices)

    @property
    def volume_keys(self) -> tuple[str, ...]:
        """The existing volumes that it names, in the form in which they are compared."""
        return tuple(volume_key(each.volume_id) for each in self.block_devices if each.volume_id)

    def check_disk_sizes(self) -> None:
        """Refuses block devices that the flavor has no room for, if its sizes are known."""
        if self.block_devices and isinstance(self.flavor, Flavor):
            check_sizes(self.block_devices, self.flavor)

    def replaces(self, old: "ServerSpec") -> list[str]:
        """Lists the changed fields that a running instance cannot take on."""
        return [key for key in self._changed(old, _REPLACING) if self._policy(key) != "IGNORE"]

    def may_resize(self, old: "ServerSpec") -> bool:
        """Says whether only the flavor needs a new instance, and a resize could apply it."""
        return (
            self.replaces(old) == ["flavor"]
            and self.flavor_update_policy != "REPLACE"
            and not self._changed_at_build(old)
            and isinstance(self.flavor, Flavor)
            and isinstance(old.flavor, Flavor)
            and not self.flavor.shrinks(old.flavor, self.boots_from_volume)
        )

    def refuse_impossible_change(self, old: "ServerSpec") -> None:
        """Refuses what neither an update in place nor a permitted replacement would apply."""
        # The new instance is built while the old one runs, so it cannot take a volume over.
        if (replacing := self.replaces(old)) and old.has_volumes:
            raise InvalidRequest(
                f"{', '.join(replacing)}: this change needs a new instance, which would lose the "
                "server's volumes or attach them a second time; delete the server first"
            )
        for key in replacing:
            if (policy := self._policy(key)) != "REPLACE":
                raise InvalidRequest(
                    f"{key}: moorage cannot change it by {policy}; set {key}_update_policy to "
                    "REPLACE for a new instance, which loses the old one's disks"
                )
        if not replacing and (fixed := self._changed_at_build(old)):
            raise InvalidRequest(
                f"{', '.join(fixed)}: a server that is built cannot take this change; delete the "
                "server first, or make the change together with one that replaces it"
            )

    def describes_the_same_as(self, other: "ServerSpec") -> bool:
        """Compares two specs, except for their update policies and hidden values."""
        fields = set(self.__struct_fields__) - {*POLICIES, "hidden_values"}
        return not self._changed(other, fields)

    @property
    def secrets(self) -> set[str]:
        """The texts to mask in a fault, which reaches notifications, the log and `status`."""
        texts = texts_in([self.user_data, self.metadata])
        long = {text for text in texts if len(text) >= _SHORTEST_SECRET}
        return long | texts_in(self.admin_pass) | {*self.hidden_values}

    def _policy(self, key: str) -> str:
        return getattr(self, f"{key}_update_policy", None) or "REPLACE"

    def _changed_at_build(self, old: "ServerSpec") -> list[str]:
        """Lists the changed fields that only a build applies."""
        joined_or_left = {*(self.security_groups or ())} ^ {*(old.security_groups or ())}
        is_enforced = not joined_or_left.isdisjoint(old.security_group_rules or ())
        return self._changed(old, _FIXED_AT_BUILD) + ["security_groups"] * is_enforced

    def _changed(self, old: "ServerSpec", keys: Iterable[str]) -> list[str]:
        return [key for key in keys if self._compared(key) != old._compared(key)]

    def _compared(self, key: str) -> object:
        value = getattr(self, key) or None
        if value and key == "security_group_rules":  # their order means nothing
            return {group: set(rules) for group, rules in value.items()}
        return value
