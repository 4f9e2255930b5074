"""What the planner is told about each instance: its request, or why it must stay."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.placement.cluster import Cluster
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.relocation import limits_for_partial
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage_rpc.exceptions import InvalidRequest


@dataclasses.dataclass(frozen=True, eq=False)
class Needs:
    """A request with its further filters. Instances that ask for the same share one object."""

    request: Request
    limits: Sequence[Filter] = ()

    def request_for(self, uuid: str) -> Request:
        spec = replace(self.request.spec, instance_uuids=[uuid])
        return replace(self.request, spec=spec, instance_uuid=uuid)


class Stay(NamedTuple):
    """The reason why an instance cannot move, as a sentence."""

    reason: str
    is_brief: bool = False  # it will soon pass by itself


NeedsOf = Callable[[Instance], Needs | Stay]


def kept_needs(cluster: Cluster, request_of: Callable[[Instance], KeptRequest]) -> NeedsOf:
    """Reads the needs of instances from the requests that they keep."""
    known: dict[tuple[str, str], Needs | Stay] = {}

    def read(instance: Instance, kept: KeptRequest) -> Needs | Stay:
        if not kept.owner.movable:
            return Stay("It is not movable.")
        try:
            return Needs(kept.request(""), limits_for_partial(cluster, instance, kept))
        except InvalidRequest as error:
            return Stay(f"Its request is no longer valid: {error}")

    def needs_of(instance: Instance) -> Needs | Stay:
        kept = request_of(instance)
        key = kept.id, instance.host if kept.is_partial else ""
        return known.get(key) or known.setdefault(key, read(instance, kept))

    return needs_of
