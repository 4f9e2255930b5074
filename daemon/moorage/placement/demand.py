"""Reads the resources, traits and topology that a flavor and an image ask for, as Nova does."""

import functools
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from moorage.placement.size import DEDICATED_CLASS, Size, check_name
from moorage.placement.topology.constraints import SMT_TRAIT, read_wants
from moorage.placement.topology.implied import check_encryption, implied_needs
from moorage.placement.topology.settings import Settings
from moorage.placement.topology.wants import Wants
from moorage_rpc.exceptions import InvalidRequest

# In Placement a suffix names a group of its own. Here a host is one provider, so groups add up.
_KEY = re.compile(r"(resources|trait)[a-zA-Z0-9_-]{0,64}:(.*)", re.DOTALL)
_AMOUNT = re.compile(r"[0-9]{1,12}")

_Pairs = tuple[tuple[str, str], ...]


class Demand(NamedTuple):
    """What an instance takes of a host, and the traits that the host must have or lack."""

    size: Size
    required: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()
    topology: Wants | None = None


def read_demand(size: Size, extra_specs: Mapping[str, Any], image: Mapping[str, Any]) -> Demand:
    """Applies a flavor's extra specs and an image's properties to the flavor's size."""
    if not (extra_specs or image):
        return Demand(size)
    try:
        of_flavor = _relevant(extra_specs, "resources", "trait", "hw:", "pci_passthrough:")
        return _read(size, of_flavor, _relevant(image, "trait:", "hw_"))
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def _relevant(settings: Mapping[str, Any], *prefixes: str) -> _Pairs:
    return tuple(pair for pair in settings.items() if pair[0].startswith(prefixes))


@functools.lru_cache(maxsize=1024)
def _read(size: Size, extra_specs: _Pairs, image: _Pairs) -> Demand:
    amounts = Counter[str]()
    traits: dict[str, set[str]] = {"required": set(), "forbidden": set()}
    for place, pairs in (("extra_specs", extra_specs), ("image.properties", image)):
        for key, value in pairs:
            if not (found := _KEY.fullmatch(key)):
                continue
            where = f"{place}.{key[:300]}"
            name = check_name(found[2], where)
            if found[1] == "resources":
                if not _AMOUNT.fullmatch(value.strip()):
                    raise ValueError(
                        f"{where}: {value[:50]!r} is not a whole number of at most 12 digits"
                    )
                amounts[name] += int(value)
            elif value in traits:
                traits[value].add(name)
            else:
                raise ValueError(f"{where}: {value[:50]!r} is neither required nor forbidden")
    if both := traits["required"] & traits["forbidden"]:
        raise ValueError(f"trait:{min(both)} is both required and forbidden")
    settings = Settings(dict(extra_specs), dict(image))
    wants = read_wants(size.vcpus, size.memory_mb, settings)
    check_encryption(settings)
    more_amounts, more_traits = implied_needs(settings)
    amounts.update(more_amounts)
    if wants and wants.guest and (dedicated := wants.guest.dedicated_vcpus):
        amounts["VCPU"], amounts[DEDICATED_CLASS] = size.vcpus - dedicated, dedicated
    # That trait has become the thread policy, which the cells answer.
    required, forbidden = (frozenset(each - {SMT_TRAIT}) for each in traits.values())
    # As in Nova, `resources:VCPU` and the like replace the flavor's own figure.
    return Demand(Size.of(size.amounts() | amounts), required | more_traits, forbidden, wants)
