"""Finds the flavors and servers of a cloud that could not be scheduled, for `moorage doctor`."""

import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from moorage.openstack.mode import Finding
from moorage.openstack.nova.databases import ApiDatabase
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.openstack.nova.query import Group, groups_of_the_flavor
from moorage.openstack.nova.spec import NovaSpec, read_spec
from moorage.placement.demand import Demand
from moorage.placement.request import Flavor, Request
from moorage.placement.size import Size
from moorage.placement.unsupported import refuse_unsupported
from moorage_rpc.exceptions import CloudRefused, InvalidRequest

_SERVERS_NAMED = 5


def flavors(api: ApiDatabase, placement: PlacementApi | None) -> Iterator[Finding]:
    """Reports the flavors that moorage refuses, and notes those that Nova would refuse too."""
    lacks, are_all_taken = _Lacks(placement) if placement else None, True
    for name, extra_specs in sorted(api.extra_specs().items()):
        subject, spec = f"flavor {name}", NovaSpec(Flavor(1, 1, 1, extra_specs=extra_specs), "any")
        groups = groups_of_the_flavor(spec).values()
        try:
            refuse_unsupported(_request(spec, groups))
        except InvalidRequest as error:
            are_all_taken = False
            yield subject, "unsupported", str(error)
        for lack in lacks.of(groups) if lacks else ():
            yield subject, "note", f"{lack}, so no scheduler can place this flavor now"
    if are_all_taken:
        yield "flavors", "ok", "None needs what moorage refuses"


def _request(spec: NovaSpec, groups: Collection[Group]) -> Request:
    """Makes a flavor's request, with its PCPUs: nova-api turns those into a NUMA topology."""
    pinned = tuple(("PCPU", n) for group in groups if (n := group.resources.get("PCPU")))
    return replace(spec.request(["any"]), demand=Demand(Size(resources=pinned[:1])))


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
            read_spec(json.loads(text))
        except InvalidRequest as error:
            refused[str(error)].append(uuid)
        except (ValueError, LookupError):
            refused["The stored request cannot be read"].append(uuid)
    if not refused:
        yield "servers", "ok", f"None of {count} needs what moorage refuses"
    for cause, uuids in refused.items():
        names = ", ".join(uuids[:_SERVERS_NAMED]) + (", ..." if uuids[_SERVERS_NAMED:] else "")
        detail = f"{len(uuids)} of {count} could not be moved, resized or unshelved ({names})"
        yield "servers", "unsupported", f"{detail}: {cause}"
