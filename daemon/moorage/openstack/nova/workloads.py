"""Finds the flavors and servers of a cloud that could not be scheduled, for `moorage doctor`."""

import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator

from moorage.openstack.mode import Finding
from moorage.openstack.nova.databases import ApiDatabase
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.openstack.nova.query import Group, groups_of_the_flavor
from moorage.openstack.nova.spec import NovaSpec, parse_spec
from moorage.placement.records import as_text
from moorage.placement.request import Flavor
from moorage.placement.topology.constraints import read_wants
from moorage.placement.topology.implied import implied_needs
from moorage.placement.topology.settings import Settings
from moorage_rpc.exceptions import CloudRefused, InvalidRequest

_SERVERS_NAMED = 5


def flavors(
    api: ApiDatabase, placement: PlacementApi | None, filters: Collection[str]
) -> Iterator[Finding]:
    """Notes the flavors that no scheduler could place, or whose topology no filter checks."""
    lacks, found = _Lacks(placement) if placement else None, api.flavors_with_extra_specs()
    yield "flavors", "ok", f"Flavors with extra specs: {len(found)}"
    for flavor in found:
        subject, groups = f"flavor {flavor.name}", groups_of_the_flavor(NovaSpec(flavor, "any"))
        settings = Settings(as_text(flavor.extra_specs), {})
        try:
            groups[""].resources |= implied_needs(settings)[0]
            yield from ((subject, "note", each) for each in _unchecked(flavor, settings, filters))
        except ValueError as error:
            yield subject, "note", f"It is not valid by itself: {error}"
        for lack in lacks.of(groups.values()) if lacks else ():
            yield subject, "note", f"{lack}, so no scheduler can place this flavor now"


def _unchecked(flavor: Flavor, settings: Settings, filters: Collection[str]) -> Iterator[str]:
    wants = read_wants(flavor.vcpus, flavor.memory_mb, settings)
    needs = (
        {"NUMATopologyFilter": wants.guest, "PciPassthroughFilter": wants.aliases} if wants else {}
    )
    for name, need in needs.items():
        if need and name not in filters:
            yield f"Without {name} in enabled_filters, its servers may go to unfit hosts"


class _Lacks:
    """Finds what flavors need and Placement lacks. It asks each question once."""

    def __init__(self, placement: PlacementApi) -> None:
        self._placement, self._traits = placement, placement.traits()
        self._of_resource = functools.cache(self._ask_for)

    def of(self, groups: Collection[Group]) -> Iterator[str]:
        amounts = sorted({each for group in groups for each in group.resources.items()})
        yield from filter(None, (self._of_resource(name, n) for name, n in amounts if n))
        traits = {name for g in groups for name in g.traits.required | g.traits.forbidden}
        yield from (f"Placement has no trait {name}" for name in sorted(traits - self._traits))

    def _ask_for(self, name: str, amount: int) -> str | None:
        try:
            found = self._placement.candidates([("resources", f"{name}:{amount}"), ("limit", "1")])
        except CloudRefused:
            return f"Placement has no resource class {name}"
        return None if found["allocation_requests"] else f"No provider has {amount} {name} free"


def servers(api: ApiDatabase) -> Iterator[Finding]:
    """Reports, by cause, the servers whose stored request moorage would refuse."""
    count, refused = 0, defaultdict[str, list[str]](list)
    for uuid, text in api.request_specs():
        count += 1
        try:
            parse_spec(json.loads(text))
        except InvalidRequest as error:
            refused[str(error)].append(uuid)
        except (ValueError, LookupError):
            refused["The stored request cannot be read"].append(uuid)
    if not refused:
        yield "servers", "ok", f"The stored requests of all {count} can be read"
    for cause, uuids in refused.items():
        names = ", ".join(uuids[:_SERVERS_NAMED]) + (", ..." if uuids[_SERVERS_NAMED:] else "")
        detail = f"{len(uuids)} of {count} could not be moved, resized or unshelved ({names})"
        yield "servers", "unsupported", f"{detail}: {cause}"
