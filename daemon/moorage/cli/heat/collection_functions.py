"""Heat's functions that make, search or compare lists and maps."""

import itertools
import re
from collections.abc import Hashable
from typing import Any

from moorage.cli.heat.budget import Budget
from moorage.cli.heat.operands import (
    as_index,
    as_list,
    as_map,
    as_text,
    from_json,
    hashable,
    in_heat,
    is_boolean,
    kind_of,
    named,
    unpacked,
)
from moorage.cli.heat.placeholders import Placeholder
from moorage.records import Json

_MAX_REPEATS = 10_000
_MEMBER = re.compile(r"\.member\.([0-9]{1,18})\.(.*)")


def list_concat(arguments: Any, budget: Budget) -> list[Any]:
    if not isinstance(arguments, list):
        raise ValueError(f"it takes a list of lists, not {kind_of(arguments)}")
    lists = [as_list(each, "each argument") for each in arguments]
    budget.spend(sum(map(len, lists)))
    return list(itertools.chain.from_iterable(lists))


def list_concat_unique(arguments: Any, budget: Budget) -> list[Any]:
    budget.spend_on(items := list_concat(arguments, budget))
    first: dict[Hashable, Any] = {}
    with budget.matching():  # numbers can be chosen to share one hash
        for each in items:
            first.setdefault(hashable(each), each)
    return list(first.values())


def filter_list(arguments: Any, budget: Budget) -> Any:
    values, items = unpacked(arguments, "values to remove", "list")
    if not items:
        return items
    budget.spend_on(arguments)
    with budget.matching():  # numbers can be chosen to share one hash
        unwanted = {hashable(each) for each in as_list(values or None, "the first argument")}
        items = as_list(items, "the second argument")
        return [each for each in items if hashable(each) not in unwanted]


def map_merge(arguments: Any, budget: Budget) -> Json:
    if not isinstance(arguments, list) and arguments != "":  # get_param of a missing path is ""
        raise ValueError(f"it takes a list of maps, not {kind_of(arguments)}")
    maps = [as_map(each, "each argument") for each in arguments]
    budget.spend(sum(map(len, maps)))
    return {key: value for each in maps for key, value in each.items()}


def map_replace(arguments: Any, budget: Budget) -> Json:
    given, changes = (
        as_map(each, "each argument") for each in unpacked(arguments, "map", "changes")
    )
    if unknown := changes.keys() - {"keys", "values"}:
        raise ValueError(f"the changes may be keys and values, not {', '.join(sorted(unknown))}")
    keys, values = (as_map(changes.get(each), each) for each in ("keys", "values"))
    budget.spend(len(given))
    result: Json = {}
    for old, value in given.items():
        new = old if keys.get(old) is None else as_text(keys[old], "a new key")
        if new != old and (new in given or new in result):
            raise ValueError(f"the new key {new} is already in the map")
        result[new] = values.get(value, value) if isinstance(value, str) else value
    return result


def repeat(arguments: Any, budget: Budget) -> list[Any]:
    for_each, template = named(arguments, "for_each", "template")
    if not is_boolean(permutations := arguments.get("permutations", True)):
        raise ValueError(f"permutations must be true or false, not {kind_of(permutations)}")
    if not as_map(for_each, "for_each"):
        raise ValueError("for_each is empty")
    lists = [
        list(each) if permutations and isinstance(each, dict) else as_list(each, f"for_each {key}")
        for key, each in for_each.items()
    ]
    budget.spend(sum(map(len, lists)))
    if not permutations and len({len(each) for each in for_each.values() if each is not None}) > 1:
        raise ValueError("without permutations, the lists of for_each must be of one length")
    count = 1
    for each in lists:
        count = min(count * len(each), _MAX_REPEATS + 1)
    if permutations and count > _MAX_REPEATS:
        raise ValueError(f"it would give more than {_MAX_REPEATS} values")
    lists = [[as_text(v) if isinstance(v, int | float) else v for v in each] for each in lists]
    rows = itertools.product(*lists) if permutations else zip(*lists, strict=False)
    with budget.matching():
        return [_filled(template, dict(zip(for_each, row, strict=True)), budget) for row in rows]


def _filled(value: Any, items: Json, budget: Budget) -> Any:
    """Copies a template for one round of `repeat`.

    Keys are replaced in the order of `for_each`, also in what an earlier key inserted.
    """
    budget.spend(1, len(value) if isinstance(value, str) else 0)
    if isinstance(value, dict):
        return {_filled(k, items, budget): _filled(v, items, budget) for k, v in value.items()}
    if isinstance(value, list):
        return [_filled(each, items, budget) for each in value]
    for key, item in items.items() if isinstance(value, str) else ():
        text = as_text(item, f"each item of for_each {key}")
        if not isinstance(value, Placeholder) and (count := value.count(key)):
            budget.spend(characters=count * len(text))
            value = text if value == key else value.replace(key, text)
    return value


def equals(arguments: Any, budget: Budget) -> bool:
    """Says whether two values are equal, either as they were typed or as Heat reads them."""
    one, other = unpacked(arguments, "value", "value")
    budget.spend_on(arguments)
    return bool(one == other or in_heat(one) == in_heat(other))


def contains(arguments: Any, budget: Budget) -> bool:
    value, within = unpacked(arguments, "value", "list")
    if not isinstance(within, list | str):
        raise ValueError(f"the second argument must be a list or text, not {kind_of(within)}")
    budget.spend_on(arguments)
    if isinstance(within, str):
        value = as_text(value, "a value to find in text")
    return value in within or in_heat(value) in in_heat(within)


def fn_select(arguments: Any, budget: Budget) -> Any:
    """Returns an element of a list or map, which may be JSON text, or "" if there is none."""
    index, items = unpacked(arguments, "index", "list or map")
    if isinstance(items, str):
        budget.spend(items.count(",") + items.count("["), len(items))
        items = from_json(items) if items else None
    if isinstance(items, dict):
        return items.get(as_text(index, "the key"), "")
    if items is None:
        return ""
    if not isinstance(items, list):
        raise ValueError(f"the second argument must be a list or a map, not {kind_of(items)}")
    return items[at] if (at := as_index(index)) in range(-len(items), len(items)) else ""


def fn_member_list_to_map(arguments: Any, budget: Budget) -> Json:
    """Makes a map from items such as `.member.0.Name=key` and `.member.0.Value=door`."""
    *names, items = unpacked(arguments, "key name", "value name", "list")
    key_name, value_name = (as_text(each, "each name") for each in names)
    if not isinstance(items, list | dict) and items != "":
        raise ValueError(f"the third argument must be a list, not {kind_of(items)}")
    budget.spend_on(items)
    pairs = [as_text(each, "each item").partition("=") for each in items]
    if not all(equals_sign for _, equals_sign, _ in pairs):
        raise ValueError("each item must have the form .member.0.Name=value")
    members: dict[int, Json] = {}
    for path, value in {path: value for path, _, value in pairs}.items():
        if found := _MEMBER.match(path):
            members.setdefault(int(found[1]), {})[found[2]] = value
    whole = (each for _, each in sorted(members.items()) if key_name in each and value_name in each)
    return {each[key_name]: each[value_name] for each in whole}
