"""The operators of flavor extra specs, such as `>= 4`, `<in> avx2` and `<or> a <or> b`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from moorage.placement.hosts import Floats, Mask

_NUMERIC: dict[str, Callable[[Any, float], Any]] = {
    "=": operator.ge,  # "at least", as in Nova
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
}
_TEXTUAL: dict[str, Callable[[str, str], bool]] = {
    "s==": operator.eq,
    "s!=": operator.ne,
    "s<": operator.lt,
    "s<=": operator.le,
    "s>": operator.gt,
    "s>=": operator.ge,
    "<in>": operator.contains,
}


def matches(value: Any, requirement: str) -> bool:
    """Tests a value. None never matches, nor does a non-number under a numeric operator."""
    if value is None:
        return False
    text = str(value)
    name, *operands = requirement.split() or [""]
    if name == "<or>":
        return text in operands[::2]
    if name == "<all-in>":
        return bool(operands) and all(operand in text for operand in operands)
    if name in _TEXTUAL:
        return bool(operands) and _TEXTUAL[name](text, operands[0])
    if name in _NUMERIC:
        try:
            return bool(operands) and bool(_NUMERIC[name](float(text), float(operands[0])))
        except ValueError:
            return False
    return text == requirement


def numbers_match(values: Floats, requirement: str, kind: type) -> Mask:
    """Applies `matches` to a column of numbers, each first converted to `kind`."""
    name, *operands = requirement.split() or [""]
    if name in _NUMERIC:
        try:
            return np.asarray(_NUMERIC[name](values, float(operands[0])))
        except (IndexError, ValueError):
            return np.zeros(len(values), bool)
    distinct, codes = np.unique(values, return_inverse=True)
    return np.array([matches(kind(value), requirement) for value in distinct], bool)[codes]
