"""Says why Placement offers nothing in a provider tree. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.openstack.nova.candidates import Amounts, Provider, Tree, able_providers, query_for
from moorage.openstack.nova.query import DISABLED_TRAIT, Group, Query, Traits

_FAR = 1000.0  # for what a host lacks altogether, beside the shares of what it is only short of


class Shortfall(NamedTuple):
    """One thing that a host lacks, in words that follow its name."""

    text: str
    distance: float = _FAR


def shortfalls(
    query: Query, tree: Tree | None, taken: Amounts, aggregate_names: Mapping[str, str]
) -> list[Shortfall]:
    if tree is None:
        return [Shortfall("has no resource provider in Placement", 10 * _FAR)]
    query, everyone = query_for(query, tree), [*tree.members, *tree.sharers]
    found = list(_of_traits(query.root, [tree.root]))
    for suffix, group in query.groups.items():
        causes = [*_of_traits(group.traits, everyone)]
        causes += _of_aggregates(group, tree.members, aggregate_names)
        givers = everyone if causes else able_providers(suffix, group, tree) or everyone
        for name, amount in group.resources.items():
            causes += _of_class(name, amount, givers, everyone, taken)
        found += causes
    for name, amount in () if found else query.repeated_classes.items():
        free = sum(max(0, each.free(name, taken)) for each in everyone if name in each.inventories)
        found += [_short(name, amount, free)] if free < amount else []
    otherwise = Shortfall("has no providers that meet all parts of the request together")
    return list(dict.fromkeys(found)) or [otherwise]


def _of_traits(wanted: Traits, providers: Sequence[Provider]) -> Iterator[Shortfall]:
    for name in sorted(wanted.required):
        if not any(name in each.traits for each in providers):
            yield Shortfall(f"lacks the trait {name}")
    for name in sorted(wanted.forbidden):
        if name in providers[0].traits:
            is_disabled = name == DISABLED_TRAIT
            yield Shortfall("is disabled" if is_disabled else f"has the forbidden trait {name}")


def _of_aggregates(
    group: Group, providers: Sequence[Provider], names: Mapping[str, str]
) -> Iterator[Shortfall]:
    def listed(uuids: Iterable[str]) -> str:
        return " or ".join(sorted(names.get(uuid, uuid) for uuid in uuids)[:3])

    for any_of in group.member_of:
        if all(any_of.isdisjoint(each.aggregates) for each in providers):
            yield Shortfall(f"is not in the aggregate {listed(any_of)} in Placement")
    if barred := group.not_member_of & providers[0].aggregates:
        yield Shortfall(f"is in the aggregate {listed(barred)}, which the request may not use")


def _of_class(
    name: str, amount: int, able: Sequence[Provider], everyone: Sequence[Provider], taken: Amounts
) -> Iterator[Shortfall]:
    owners = [each for each in able if name in each.inventories]
    if not owners:
        has_some = any(name in each.inventories for each in everyone)
        yield Shortfall(f"has no {name}" + " with the traits and aggregates asked for" * has_some)
    elif not any(each.gives(name, amount, taken) for each in owners):
        best = max(owners, key=lambda p: min(p.free(name, taken), p.inventories[name].max_unit))
        inventory, free = best.inventories[name], max(0, best.free(name, taken))
        if amount > (most := inventory.max_unit) and most < free:
            yield Shortfall(
                f"gives one server at most {most} {name}, not {amount}", 1 - most / amount
            )
        elif free < amount:
            yield _short(name, amount, free)
        else:
            steps = f"steps of {inventory.step_size} from {inventory.min_unit}"
            yield Shortfall(f"gives {name} only in {steps}, not {amount}")


def _short(name: str, amount: int, free: int) -> Shortfall:
    return Shortfall(
        f"lacks {amount - free} {name} ({amount} wanted, {free} free)", 1 - free / amount
    )
