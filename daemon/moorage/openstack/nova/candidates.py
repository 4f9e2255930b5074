"""Works out which allocations Placement would offer in one provider tree. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from moorage.openstack.nova.query import Group, Query
from moorage.placement.size import DEDICATED_CLASS
from moorage.records import Json

SHARING_TRAIT = "MISC_SHARES_VIA_AGGREGATE"

Amounts = Counter[tuple[str, str]]  # by provider and resource class
Accepts = Callable[[Json], bool]  # a further test for an allocation

_MOST_STEPS = 5000


class Inventory(NamedTuple):
    """What a provider has of one resource class."""

    capacity: float  # the total less what is reserved, times the allocation ratio
    min_unit: int
    max_unit: int
    step_size: int
    ratio: float = 1.0


class Provider(msgspec.Struct, frozen=True, gc=False):
    """A resource provider, as it was at one generation."""

    uuid: str
    name: str
    root: str
    parent: str | None
    generation: int
    inventories: Mapping[str, Inventory] = {}
    used: Mapping[str, int] = {}
    traits: frozenset[str] = frozenset()
    aggregates: frozenset[str] = frozenset()
    read_at: float = 0.0

    def free(self, name: str, taken: Amounts) -> int:
        used = self.used.get(name, 0) + taken.get((self.uuid, name), 0)
        return int(self.inventories[name].capacity) - used

    def gives(self, name: str, amount: int, taken: Amounts) -> bool:
        inventory = self.inventories.get(name)
        return (
            inventory is not None
            and inventory.min_unit <= amount <= inventory.max_unit
            and amount % inventory.step_size == 0
            and amount <= self.free(name, taken)
        )


class Tree(NamedTuple):
    """A compute node's providers, and the outside ones that share their resources with it."""

    root: Provider
    members: Sequence[Provider]  # the root comes first
    sharers: Sequence[Provider] = ()


class TooManyCombinations(Exception):
    """The search of one tree has taken too long, so Placement must decide."""


class _Part(NamedTuple):
    """What one provider must give: a numbered group, or one class of the unnumbered group."""

    suffix: str
    resources: Mapping[str, int]
    providers: Sequence[Provider]


def amounts_of(allocation: Json) -> Amounts:
    given = allocation["allocations"].items()
    return Counter({(uuid, c): n for uuid, each in given for c, n in each["resources"].items()})


def query_for(query: Query, tree: Tree) -> Query:
    """Returns the fallback for a host that has no PCPU. Others would evade Placement's count."""
    if query.fallback and not any(DEDICATED_CLASS in each.inventories for each in tree.members):
        return query.fallback
    return query


def first_allocation(
    query: Query, tree: Tree, taken: Amounts, accepts: Accepts | None = None
) -> Json | None:
    """Returns an allocation request in Placement's form, if the tree can meet the query."""
    query = query_for(query, tree)
    if not query.root.admits(tree.root.traits):
        return None
    parts = []
    for suffix, group in query.groups.items():
        able = able_providers(suffix, group, tree)
        by_class = [{name: amount} for name, amount in group.resources.items()]
        for resources in [group.resources] if suffix else by_class:
            givers = [p for p in able if all(p.gives(c, n, taken) for c, n in resources.items())]
            if not givers:
                return None
            parts.append(_Part(suffix, resources, givers))
    for chosen in _combinations(query, parts, taken):
        if _is_acceptable(query, tree, parts, chosen):
            allocation = _allocation(parts, chosen)
            if accepts is None or accepts(allocation):
                return allocation
    return None


def able_providers(suffix: str, group: Group, tree: Tree) -> list[Provider]:
    """Returns the providers whose traits and aggregates let them serve a group."""
    root = tree.root
    sharers = [each for each in tree.sharers if group.in_tree in (None, each.root)]
    is_in_tree = group.in_tree is None or any(p.uuid == group.in_tree for p in tree.members)
    members = tree.members if is_in_tree else ()
    if suffix:
        return [
            each
            for each in (*members, *sharers)
            if group.traits.admits(each.traits) and group.has_aggregates(each.aggregates)
        ]
    # For the unnumbered group, a root's aggregates count for its whole tree.
    if not group.not_member_of.isdisjoint(root.aggregates):
        return []
    if not group.has_aggregates(root.aggregates):
        members = [each for each in members if group.has_aggregates(each.aggregates)]
    sharers = [p for p in sharers if not group.in_tree and group.has_aggregates(p.aggregates)]
    return [
        each
        for each in (*members, *sharers)
        if group.traits.forbidden.isdisjoint(each.traits)
        and group.not_member_of.isdisjoint(each.aggregates)
    ]


def _combinations(query: Query, parts: list[_Part], taken: Amounts) -> Iterator[list[Provider]]:
    """Yields a provider for each part, such that together they have the capacity."""
    if not query.repeated_classes and all(len(part.providers) == 1 for part in parts):
        yield [part.providers[0] for part in parts]
        return
    for name, amount in query.repeated_classes.items():
        givers = {p.uuid: p for part in parts if name in part.resources for p in part.providers}
        if sum(each.free(name, taken) for each in givers.values()) < amount:
            return
    chosen, wanted, steps = list[Provider](), Amounts(), 0

    def extend() -> Iterator[list[Provider]]:
        nonlocal steps
        if len(chosen) == len(parts):
            yield chosen
            return
        part = parts[len(chosen)]
        busy = {p.uuid for p, each in zip(chosen, parts, strict=False) if each.suffix}
        # Groups that ask for one device each are alike, so only one of their orders is tried.
        follows_twin = chosen and _are_twins(query, parts[len(chosen) - 1], part)
        for provider in part.providers[part.providers.index(chosen[-1]) if follows_twin else 0 :]:
            if (steps := steps + 1) > _MOST_STEPS:
                raise TooManyCombinations
            if query.group_policy == "isolate" and part.suffix and provider.uuid in busy:
                continue
            more = {(provider.uuid, name): amount for name, amount in part.resources.items()}
            wanted.update(more)
            if all(provider.gives(name, wanted[uuid, name], taken) for uuid, name in more):
                chosen.append(provider)
                yield from extend()
                chosen.pop()
            wanted.subtract(more)

    yield from extend()


def _are_twins(query: Query, first: _Part, second: _Part) -> bool:
    """Says whether two groups are for devices of one request, such as `ID-0` and `ID-1`."""
    requests = {part.suffix.rpartition("-")[0] for part in (first, second)}
    is_alike = (first.resources, first.providers) == (second.resources, second.providers)
    return is_alike and len(requests) == 1 and "" not in requests and not query.same_subtrees


def _is_acceptable(query: Query, tree: Tree, parts: list[_Part], chosen: list[Provider]) -> bool:
    # Nova claims only an allocation that takes something of the compute node itself.
    if not any(p is tree.root and part.resources for p, part in zip(chosen, parts, strict=True)):
        return False
    numbered = {part.suffix: p for part, p in zip(parts, chosen, strict=True) if part.suffix}
    if query.group_policy == "isolate" and len({p.uuid for p in numbered.values()}) < len(numbered):
        return False
    if (main := query.groups.get("")) and main.traits.required:
        givers = (p for part, p in zip(parts, chosen, strict=True) if not part.suffix)
        if not main.traits.required <= set[str]().union(*(p.traits for p in givers)):
            return False
    return all(
        _share_a_subtree(tree, {numbered[suffix].uuid for suffix in suffixes})
        for suffixes in query.same_subtrees
    )


def _share_a_subtree(tree: Tree, uuids: set[str]) -> bool:
    """Says whether one of the providers is an ancestor of all the others."""
    parents = {each.uuid: each.parent for each in tree.members}

    def line(uuid: str | None) -> set[str]:
        return {uuid} | line(parents.get(uuid)) if uuid else set()

    return bool(uuids.intersection(*map(line, uuids)))


def _allocation(parts: list[_Part], chosen: list[Provider]) -> Json:
    allocations: Json = {}
    mappings: dict[str, list[str]] = {}
    for part, provider in zip(parts, chosen, strict=True):
        mappings[part.suffix] = sorted({*mappings.get(part.suffix, ()), provider.uuid})
        for name, amount in part.resources.items():
            resources = allocations.setdefault(provider.uuid, {"resources": {}})["resources"]
            resources[name] = resources.get(name, 0) + amount
    return {"allocations": allocations, "mappings": mappings}
