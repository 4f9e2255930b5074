"""Builds a request's query to Placement, with Nova's pre-filters applied. Nothing here does I/O."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import starmap

from oslo_config import cfg
from oslo_log import log

from moorage.openstack.nova import traits
from moorage.openstack.nova.spec import LevelParams, NovaSpec
from moorage_rpc.exceptions import InvalidRequest, NoValidHost

LOG = log.getLogger(__name__)

Parameters = list[tuple[str, str]]
Aggregates = Mapping[str, Mapping[str, str]]  # the metadata of each, by uuid

_GRANULAR = re.compile(r"(resources|trait)([\w-]{0,64}):(.+)", re.ASCII)
_DEFAULT_TRAITS = {"!COMPUTE_STATUS_DISABLED", "OWNER_NOVA"}
_CACHED_CLASSES = {"VCPU", "MEMORY_MB", "DISK_GB"}
_OWNER_TRAIT_SINCE = 73  # the version of nova-compute that first reports it


@dataclasses.dataclass
class Group:
    """One request group of a query: resources, and what their provider must be like."""

    resources: dict[str, int] = dataclasses.field(default_factory=dict)
    traits: set[str] = dataclasses.field(default_factory=set)  # a forbidden one begins with !
    member_of: list[str] = dataclasses.field(default_factory=list)
    in_tree: str | None = None

    def parameters(self, suffix: str) -> Parameters:
        amounts = ",".join(f"{name}:{amount}" for name, amount in sorted(self.resources.items()))
        pairs = [("resources", amounts), ("required", _listed(self.traits))]
        pairs += [("in_tree", self.in_tree or ""), *(("member_of", m) for m in self.member_of)]
        return [(name + suffix, value) for name, value in pairs if value]


@dataclasses.dataclass
class Query:
    """The parameters of one request to Placement for allocation candidates."""

    groups: dict[str, Group]  # by suffix; the unnumbered one is under ""
    root_traits: set[str]
    options: Parameters
    has_only_a_zone: bool  # it asks only for resources and a zone, which the cache knows

    @property
    def is_flat(self) -> bool:
        """Whether one provider alone could satisfy the query."""
        return self.groups.keys() == {""}

    def amount(self, resource_class: str) -> int:
        return self.groups[""].resources.get(resource_class, 0)

    def for_candidates(self, tree: str | None = None) -> Parameters:
        groups = dict(self.groups)
        # Placement refuses `in_tree` on a group without resources, which the unnumbered may be.
        if free := [s for s, group in groups.items() if group.resources and not group.in_tree]:
            groups[min(free)] = dataclasses.replace(groups[min(free)], in_tree=tree)
        parameters = [pair for suffix, group in groups.items() for pair in group.parameters(suffix)]
        return [*parameters, ("root_required", _listed(self.root_traits)), *self.options]

    def admits(self, traits: set[str], aggregates: set[str]) -> bool:
        """Says whether a root provider's traits and aggregates meet a flat query."""
        group = self.groups[""]
        return all(
            (name.removeprefix("!") in traits) != name.startswith("!")
            for name in group.traits | self.root_traits
        ) and all(
            aggregates.isdisjoint(each.partition(":")[2].split(",")) == each.startswith("!")
            for each in group.member_of
        )


def build_query(
    spec: NovaSpec, conf: cfg.ConfigOpts, aggregates: Aggregates, oldest_compute: int
) -> Query:
    groups, level = _groups(spec), spec.request_level_params or LevelParams()
    main = groups[""]
    main.traits.update(traits.of_any_provider(spec))
    main.member_of += _memberships(spec, conf, aggregates, groups)

    root = {*level.root_required, *(f"!{each}" for each in level.root_forbidden)}
    root.update(traits.of_the_root(spec))
    root |= _DEFAULT_TRAITS - ({"OWNER_NOVA"} if oldest_compute < _OWNER_TRAIT_SINCE else set())
    if conf.scheduler.query_placement_for_image_type_support:
        root |= traits.of_image_type(spec)
    if conf.scheduler.image_metadata_prefilter:
        root |= traits.of_image_metadata(spec)

    is_plain = (
        len(groups) == 1
        and main.resources.keys() <= _CACHED_CLASSES
        and root <= _DEFAULT_TRAITS
        and not (main.traits or main.member_of)
    )
    zone = spec.availability_zone
    in_zone = [uuid for uuid, each in aggregates.items() if each.get("availability_zone") == zone]
    if zone and in_zone:
        main.member_of.append(_any_of(in_zone))
    options = [("same_subtree", ",".join(sorted(each))) for each in level.same_subtree]
    if (policy := spec.flavor.extra_specs.get("group_policy")) in ("none", "isolate"):
        options.append(("group_policy", str(policy)))
    elif len(groups) > 2:
        options.append(("group_policy", "none"))
    return Query(groups, root, options, is_plain)


def _groups(spec: NovaSpec) -> dict[str, Group]:
    groups = _groups_of_the_flavor(spec)
    for each in spec.requested_resources or ():
        if each.requester_id in groups:
            raise InvalidRequest(f"Two request groups have the suffix {each.requester_id!r}")
        forbidden = [f"!{_any_of(each.forbidden_aggregates)}"] if each.forbidden_aggregates else []
        groups[each.requester_id] = Group(
            dict(each.resources),
            {*each.required_traits, *(f"!{trait}" for trait in each.forbidden_traits)},
            [*map(_any_of, each.aggregates), *forbidden],
            each.in_tree,
        )
    stated = {name for group in groups.values() for name in group.resources}
    groups[""].resources |= _sizes(spec, stated)
    for group in groups.values():
        group.resources = {name: amount for name, amount in group.resources.items() if amount}
    return {suffix: group for suffix, group in groups.items() if not suffix or group != Group()}


def _groups_of_the_flavor(spec: NovaSpec) -> dict[str, Group]:
    """Reads groups from extra specs. Values that Nova ignores are ignored, so the flavor boots."""
    groups = defaultdict(Group, {"": Group()})
    for key, value in spec.flavor.extra_specs.items():
        if found := _GRANULAR.fullmatch(key):
            kind, suffix, name = found.groups()
            if kind == "resources" and str(value).strip().isdecimal():
                groups[suffix].resources[name] = int(value)
            elif kind == "trait" and value in ("required", "forbidden"):
                groups[suffix].traits.add(name if value == "required" else f"!{name}")
            else:
                LOG.warning("The extra spec %s=%s has no effect, as in Nova", key, value)
    return dict(groups)


def _sizes(spec: NovaSpec, stated: set[str]) -> dict[str, int]:
    """Returns the flavor's sizes for the resources that no group states, not even as zero."""
    flavor = spec.flavor
    root_gb = 0 if spec.is_bfv else flavor.root_gb
    sizes = {
        "VCPU": 0 if "PCPU" in stated else flavor.vcpus,
        "MEMORY_MB": flavor.memory_mb,
        "DISK_GB": root_gb + flavor.ephemeral_gb + math.ceil(flavor.swap / 1024),
    }
    return {name: size for name, size in sizes.items() if name not in stated}


def _memberships(
    spec: NovaSpec, conf: cfg.ConfigOpts, aggregates: Aggregates, groups: dict[str, Group]
) -> list[str]:
    def having(test: Callable[[str, str], bool]) -> list[str]:
        return [uuid for uuid, data in aggregates.items() if any(starmap(test, data.items()))]

    member_of = [_any_of(each.split(",")) for each in spec.destination.aggregates or ()]
    if conf.scheduler.limit_tenants_to_placement_aggregate:
        own = having(lambda k, v: k.startswith("filter_tenant_id") and v == spec.project_id)
        if not own and conf.scheduler.placement_aggregate_required_for_tenants:
            raise NoValidHost("No aggregate is for this project.")
        member_of += [_any_of(own)] if own else []
    forbidden = list(spec.destination.forbidden_aggregates or ())
    if conf.scheduler.enable_isolated_aggregate_filtering:
        asked = {f"trait:{trait}" for group in groups.values() for trait in group.traits}
        barred = having(lambda k, v: k.startswith("trait:") and v == "required" and k not in asked)
        forbidden += barred
    return member_of + ([f"!{_any_of(forbidden)}"] if forbidden else [])


def _any_of(uuids: list[str]) -> str:
    return f"in:{','.join(sorted(uuids))}"


def _listed(names: set[str]) -> str:
    return ",".join(sorted(names, key=lambda name: (name.startswith("!"), name)))
