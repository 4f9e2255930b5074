"""Builds a request's query to Placement, with Nova's pre-filters applied. Nothing here does I/O."""

import dataclasses
import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import starmap
from typing import Any, NamedTuple, Self

import os_resource_classes
from oslo_config import cfg
from oslo_log import log

from moorage.openstack.nova import releases, traits
from moorage.openstack.nova.spec import LevelParams, NovaSpec
from moorage.placement.records import as_text
from moorage.placement.topology.implied import implied_needs
from moorage.placement.topology.settings import Settings
from moorage_rpc.exceptions import InvalidRequest, NoValidHost

LOG = log.getLogger(__name__)

Parameters = list[tuple[str, str]]

DISABLED_TRAIT = "COMPUTE_STATUS_DISABLED"

_GRANULAR = re.compile(r"(resources|trait)([\w-]{0,64}):(.*)", re.ASCII)
_OWNER_TRAIT_SINCE = 73  # the version of nova-compute that first reports it


class Cloud(NamedTuple):
    """What a query depends on, apart from the request and the options."""

    aggregates: Mapping[str, Mapping[str, Any]]  # the metadata of each, by uuid
    oldest_compute: int
    ignores_case: bool = False  # as its API database does in aggregates' metadata
    only_node: str | None = None  # the uuid of the one node that the request names
    release: int = releases.NEWEST
    segments: Sequence[frozenset[str]] = ()  # the aggregates of each of its routed networks


@dataclasses.dataclass
class Traits:
    """The traits that a provider must have, and must not."""

    required: set[str] = dataclasses.field(default_factory=set)
    forbidden: set[str] = dataclasses.field(default_factory=set)

    def add(self, names: Iterable[str]) -> Self:
        """Adds traits. A forbidden one begins with `!`."""
        for name in names:
            (self.forbidden if name.startswith("!") else self.required).add(name.removeprefix("!"))
        return self

    def admits(self, present: AbstractSet[str]) -> bool:
        return self.required <= present and self.forbidden.isdisjoint(present)

    def __str__(self) -> str:
        return ",".join([*sorted(self.required), *(f"!{name}" for name in sorted(self.forbidden))])


@dataclasses.dataclass
class Group:
    """One request group of a query: resources, and what their provider must be like."""

    resources: dict[str, int] = dataclasses.field(default_factory=dict)
    traits: Traits = dataclasses.field(default_factory=Traits)
    member_of: list[frozenset[str]] = dataclasses.field(default_factory=list)  # one of each set
    not_member_of: frozenset[str] = frozenset()
    in_tree: str | None = None

    def has_aggregates(self, present: AbstractSet[str]) -> bool:
        is_in_each = all(not any_of.isdisjoint(present) for any_of in self.member_of)
        return is_in_each and self.not_member_of.isdisjoint(present)

    def parameters(self, suffix: str) -> Parameters:
        amounts = ",".join(f"{name}:{amount}" for name, amount in sorted(self.resources.items()))
        pairs = [("resources", amounts), ("required", str(self.traits))]
        pairs += [
            ("in_tree", self.in_tree or ""),
            *(("member_of", _any_of(m)) for m in self.member_of),
        ]
        pairs += [("member_of", f"!{_any_of(self.not_member_of)}")] if self.not_member_of else []
        return [(name + suffix, value) for name, value in pairs if value]


@dataclasses.dataclass
class Query:
    """One request to Placement for allocation candidates. It does not change once it is built."""

    groups: dict[str, Group]  # by suffix; the unnumbered one, if any, is under ""
    root: Traits
    group_policy: str | None = None
    same_subtrees: list[list[str]] = dataclasses.field(default_factory=list)
    # Asks for VCPU in place of PCPU, of the hosts that pin CPUs but report no PCPU.
    fallback: "Query | None" = None

    def parameters(self) -> Parameters:
        pairs = [pair for suffix, group in self.groups.items() for pair in group.parameters(suffix)]
        pairs += [("root_required", str(self.root))]
        pairs += [("same_subtree", ",".join(sorted(each))) for each in self.same_subtrees]
        return pairs + ([("group_policy", self.group_policy)] if self.group_policy else [])

    @functools.cached_property
    def key(self) -> Hashable:
        """Equal for queries that differ only in their suffixes, which are often ports' ids."""
        numbers = {suffix: str(n) if suffix else "" for n, suffix in enumerate(self.groups)}
        subtrees = [[numbers[suffix] for suffix in each] for each in self.same_subtrees]
        groups = {numbers[suffix]: group for suffix, group in self.groups.items()}
        parameters = Query(groups, self.root, self.group_policy, subtrees).parameters()
        return tuple(parameters), self.fallback and self.fallback.key

    @functools.cached_property
    def totals(self) -> Counter[str]:
        return sum((Counter(group.resources) for group in self.groups.values()), Counter[str]())

    @functools.cached_property
    def repeated_classes(self) -> dict[str, int]:
        """The totals of the classes that more than one group asks for."""
        counts = Counter(name for group in self.groups.values() for name in group.resources)
        return {name: self.totals[name] for name, count in counts.items() if count > 1}

    @property
    def only_tree(self) -> str | None:
        return self.groups[""].in_tree if "" in self.groups else None

    def is_ordinary(self, known_traits: AbstractSet[str]) -> bool:
        """Says whether Placement would accept it. If in doubt, only Placement can tell."""
        all_traits = [self.root, *(group.traits for group in self.groups.values())]
        numbered = self.groups.keys() - {""}
        return (
            all(group.resources for group in self.groups.values())
            and all(numbered.issuperset(each) for each in self.same_subtrees)
            and (len(numbered) < 2 or self.group_policy is not None)
            and all(t.required.isdisjoint(t.forbidden) for t in all_traits)
            and all(t.required | t.forbidden <= known_traits for t in all_traits)
        )


def build_query(spec: NovaSpec, conf: cfg.ConfigOpts, cloud: Cloud) -> Query:
    query = _query(spec, conf, cloud, with_pinning=True)
    is_pinned = traits.setting(spec, "hw:cpu_policy") == "dedicated"
    if is_pinned and not conf.workarounds.disable_fallback_pcpu_query:
        query.fallback = _query(spec, conf, cloud, with_pinning=False)
    return query


def _query(spec: NovaSpec, conf: cfg.ConfigOpts, cloud: Cloud, with_pinning: bool) -> Query:
    groups, level = groups_of_the_flavor(spec), spec.request_level_params or LevelParams()
    numbered_by_flavor, main = len(groups) - 1, groups[""]
    if with_pinning:
        main.resources |= _pinned_cpus(spec)
        main.traits.add(traits.of_the_thread_policy(spec))
    _add_implied(spec, main, cloud.release)
    _add_requested_groups(spec, groups)
    main.traits.add(traits.of_any_provider(spec, cloud.release))
    main.member_of = _memberships(spec, conf, cloud)
    main.not_member_of = _forbidden_aggregates(spec, conf, cloud, groups.values())
    main.in_tree = cloud.only_node
    groups = {suffix: group for suffix, group in groups.items() if group != Group()}

    root = Traits({*level.root_required}, {*level.root_forbidden, DISABLED_TRAIT})
    root.add(traits.of_the_root(spec, cloud.release))
    if cloud.oldest_compute >= _OWNER_TRAIT_SINCE:
        # Nova takes a request that has the trait already to have it on its devices too.
        for suffixes in () if "OWNER_NOVA" in root.required else spec.device_groups:
            for suffix in groups.keys() & suffixes:
                groups[suffix].traits.add(["OWNER_NOVA"])
        root.add(["OWNER_NOVA"])
    if conf.scheduler.query_placement_for_image_type_support:
        root.add(traits.of_image_type(spec))
    if conf.scheduler.image_metadata_prefilter:
        root.add(traits.of_image_metadata(spec))

    policy = str(spec.flavor.extra_specs.get("group_policy"))
    if policy in ("none", "isolate"):
        return Query(groups, root, policy, level.same_subtree)
    # Nova leaves it to Placement to refuse a flavor that has several groups and no policy.
    needs_default = len(groups.keys() - {""}) > 1 and numbered_by_flavor <= 1
    return Query(groups, root, "none" if needs_default else None, level.same_subtree)


def reads_aggregates(spec: NovaSpec, conf: cfg.ConfigOpts) -> bool:
    """Says whether a new or changed aggregate could change the request's query."""
    options = conf.scheduler
    by_options = (
        options.limit_tenants_to_placement_aggregate or options.enable_isolated_aggregate_filtering
    )
    return bool(spec.availability_zone or by_options)


def _pinned_cpus(spec: NovaSpec) -> dict[str, int]:
    """Returns the amounts of VCPU and PCPU that `hw:cpu_policy` stands for."""
    policy, vcpus = traits.setting(spec, "hw:cpu_policy"), spec.flavor.vcpus
    emulator = spec.flavor.extra_specs.get("hw:emulator_threads_policy") == "isolate"
    if policy == "dedicated":
        return {"PCPU": vcpus + emulator}
    if policy == "mixed" and spec.wants and (guest := spec.wants.guest):
        return {"VCPU": vcpus - guest.dedicated_vcpus, "PCPU": guest.dedicated_vcpus + emulator}
    return {}


def _add_implied(spec: NovaSpec, main: Group, release: int) -> None:
    """Adds what encrypted memory and persistent memory need."""
    image = {name: str(value) for name, value in spec.image_properties.items() if value is not None}
    try:
        amounts, required = implied_needs(Settings(as_text(spec.flavor.extra_specs), image))
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    main.resources |= amounts
    main.traits.add(required if release >= releases.ENCRYPTION_MODELS else ())


def _add_requested_groups(spec: NovaSpec, groups: dict[str, Group]) -> None:
    """Adds the groups of ports and devices, and the flavor's sizes where no group states them."""
    for each in spec.requested_resources or ():
        if each.requester_id in groups:
            raise InvalidRequest(f"Two request groups have the suffix {each.requester_id!r}")
        groups[each.requester_id] = Group(
            dict(each.resources),
            Traits({*each.required_traits}, {*each.forbidden_traits}),
            [*map(frozenset, each.aggregates)],
            frozenset(each.forbidden_aggregates),
            each.in_tree,
        )
    stated = {name for group in groups.values() for name in group.resources}
    groups[""].resources |= _sizes(spec, stated)
    for group in groups.values():
        group.resources = {name: amount for name, amount in group.resources.items() if amount}


def groups_of_the_flavor(spec: NovaSpec) -> dict[str, Group]:
    """Reads groups from extra specs. Values that Nova ignores are ignored, so the flavor boots."""
    groups = defaultdict(Group, {"": Group()})
    for key, value in spec.flavor.extra_specs.items():
        if found := _GRANULAR.fullmatch(key):
            kind, suffix, name = found.groups()
            group, amount = groups[suffix], _amount(str(value))
            is_class = name.startswith("CUSTOM_") or name in os_resource_classes.STANDARDS
            if kind == "resources" and is_class and amount >= 0:
                group.resources[name] = amount
            elif kind == "trait" and value in ("required", "forbidden"):
                group.traits.add([name if value == "required" else f"!{name}"])
            else:
                LOG.warning("The extra spec %s=%s has no effect, as in Nova", key, value)
    return dict(groups)


def _amount(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return -1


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


def _memberships(spec: NovaSpec, conf: cfg.ConfigOpts, cloud: Cloud) -> list[frozenset[str]]:
    member_of = [frozenset(each.split(",")) for each in spec.destination.aggregates or ()]
    member_of += cloud.segments
    if conf.scheduler.limit_tenants_to_placement_aggregate:
        own = _having(cloud, lambda k, v: k.startswith("filter_tenant_id") and v == spec.project_id)
        if not own and conf.scheduler.placement_aggregate_required_for_tenants:
            raise NoValidHost("No aggregate is for this project.")
        member_of += [own] if own else []
    asks_for_zone = conf.scheduler.query_placement_for_availability_zone
    asks_for_zone |= cloud.release >= releases.ZONES_ALWAYS_IN_PLACEMENT
    if asks_for_zone and (zone := spec.availability_zone):
        fold = str.lower if cloud.ignores_case else str
        in_zone = _having(cloud, lambda k, v: k == "availability_zone" and fold(v) == fold(zone))
        # Nova sets no limit for a zone that no aggregate has, such as the default one.
        member_of += [in_zone] if in_zone else []
    return member_of


def _forbidden_aggregates(
    spec: NovaSpec, conf: cfg.ConfigOpts, cloud: Cloud, groups: Iterable[Group]
) -> frozenset[str]:
    forbidden = frozenset(spec.destination.forbidden_aggregates or ())
    if not conf.scheduler.enable_isolated_aggregate_filtering:
        return forbidden
    fold = str.lower if cloud.ignores_case else str
    asked = {fold(f"trait:{trait}") for group in groups for trait in group.traits.required}

    def isolates(key: str, value: str) -> bool:
        is_trait = fold(key).startswith("trait:") and fold(value) == "required"
        return is_trait and fold(key) not in asked

    return forbidden | _having(cloud, isolates)


def _having(cloud: Cloud, test: Callable[[str, str], bool]) -> frozenset[str]:
    return frozenset(u for u, data in cloud.aggregates.items() if any(starmap(test, data.items())))


def _any_of(uuids: Collection[str]) -> str:
    return f"in:{','.join(sorted(uuids))}"
