"""Reads `[pci] alias`, and turns the aliases that a flavor names into requests for devices."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from oslo_utils import strutils

from moorage.placement.topology.records import DeviceType, HexId, Tags
from moorage.placement.topology.wants import DevicePolicy, DeviceRequest, Spec, Wants, spec_of
from moorage.records import Label, Record
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest


class Alias(Record, frozen=True, forbid_unknown_fields=True):
    """One line of `[pci] alias`. Lines of one name are alternatives."""

    name: Label
    vendor_id: HexId | None = None
    product_id: HexId | None = None
    device_type: DeviceType | None = None
    numa_policy: DevicePolicy = "legacy"
    live_migratable: str | None = None
    # Only Nova reads these.
    capability_type: str | None = None
    resource_class: str | None = None
    traits: str | None = None

    def __post_init__(self) -> None:
        if not (self.vendor_id and self.product_id) and not self.resource_class:
            raise ValueError("it needs vendor_id and product_id")
        if self.live_migratable is not None:
            strutils.bool_from_string(self.live_migratable, strict=True)

    @property
    def spec(self) -> Spec:
        fields = {"vendor_id": self.vendor_id, "product_id": self.product_id}
        stated: Tags = {k: v for k, v in (fields | {"dev_type": self.device_type}).items() if v}
        if self.live_migratable is not None:
            stated["live_migratable"] = strutils.bool_from_string(self.live_migratable)
        return spec_of(stated)


class Aliases:
    """The configured aliases. A line that cannot be read is a configuration error."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.by_name = defaultdict[str, list[Alias]](list)
        for line in filter(None, lines):
            try:
                alias = msgspec.json.decode(line, type=Alias)
            except (msgspec.DecodeError, RecursionError) as error:
                raise InvalidConfiguration(f"[pci] alias = {line[:200]}: {error}") from None
            others = self.by_name[alias.name.strip()]
            for field in ("numa_policy", "device_type"):
                if others and getattr(others[0], field) != getattr(alias, field):
                    raise InvalidConfiguration(
                        f"[pci] alias: the lines for {alias.name} differ in {field}"
                    )
            others.append(alias)

    def resolve(self, wants: Wants) -> Wants:
        """Replaces the aliases with requests, which are served before those of ports."""
        if not wants.aliases:
            return wants
        requests = (self._request(*each, wants.alias_policy) for each in wants.aliases)
        return wants._replace(devices=(*requests, *wants.devices), aliases=())

    def _request(self, name: str, count: int, policy: DevicePolicy | None) -> DeviceRequest:
        where = "extra_specs.pci_passthrough:alias"
        if not (lines := self.by_name.get(name)):
            raise InvalidRequest(f"{where}: [pci] alias does not define {name[:255]!r}")
        if not all(each.vendor_id and each.product_id for each in lines):
            raise InvalidRequest(f"{where}: [pci] alias gives {name} no vendor_id and product_id")
        specs = tuple(each.spec for each in lines)
        return DeviceRequest(count, specs, policy or lines[0].numa_policy, name)
