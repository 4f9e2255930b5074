"""Finds the name that a misspelt one stands for."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

from moorage import schemas

_UNIT = re.compile(r"(?<=.)[\W_]*[kmgt]i?b\W*$", re.IGNORECASE)
# Keys that stand for a field without resembling it. `hw:cpu_policy` belongs in the extra specs.
_OTHER_NAMES = {"extra_specs": r"properties|specs|\w+:.+", "ephemeral_gb": r"ephemeral.+"}


def folded(name: str) -> str:
    """Returns what is left of a name without its case, Unicode form and stray ends."""
    return unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")


def meant(written: str, names: Collection[str], likeness: float = 0.87) -> str | None:
    """Finds a name that differs only in case, separators, a namespace, a unit or a typo."""
    by_stem = {_stem(name): name for name in sorted(names)}
    close = difflib.get_close_matches(_stem(written.rpartition(":")[2]), by_stem, 1, likeness)
    return by_stem[close[0]] if close else None


def _stem(name: str) -> str:
    return re.sub(r"[\W_]", "", _UNIT.sub("", folded(name[:100])))


def overlooked_keys(data: Any, shape: schemas.Shape, path: str = "") -> Iterator[str]:
    """Describes each unknown key that looks like a field which its record lacks."""
    if isinstance(data, list) and list in shape.takes:
        for index, item in enumerate(data):
            yield from overlooked_keys(item, shape.of_item(index), f"{path}[{index}]")
    elif isinstance(data, dict):
        for key, value in data.items():
            where = f"{path}.{key}" if path else key
            if key in shape.fields:
                yield from overlooked_keys(value, shape.fields[key], where)
            elif shape.fields and (name := _field_for(key, shape.fields.keys() - data.keys())):
                yield f"{where} is unknown; did you mean {name}?"


def _field_for(key: str, lacking: Collection[str]) -> str | None:
    others = (n for n, form in _OTHER_NAMES.items() if n in lacking and re.fullmatch(form, key))
    return meant(key, lacking) or next(others, None)
