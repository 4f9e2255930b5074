"""A YAML scalar stays as it was typed wherever the schema wants text."""

import copy
import json
from typing import Any, Literal

import pytest

from moorage import documents, scalars
from moorage.records import Name, Record


class Thing(Record, frozen=True, rename="camel"):
    own_name: Name | None = None
    size: int = 0
    tags: tuple[str, ...] = ()
    pair: tuple[str, float] | None = None
    labels: dict[str, str] = {}
    mode: Literal["on", "off"] = "on"


@pytest.mark.parametrize("typed", ["22.10", "0123", "1_000", "0x1F", "+1", "no", "True", "1.0e+3"])
def test_text_stays_as_typed(typed):
    text = f"{{ownName: {typed}, tags: [{typed}], labels: {{{typed}: {typed}}}}}"
    assert documents.load(text, "f", Thing) == {
        "ownName": typed,
        "tags": [typed],
        "labels": {typed: typed},
    }
    assert str(copy.deepcopy(documents.load_typed(typed, "f"))) == typed


@pytest.mark.parametrize(
    ("text", "schema", "expected"),
    [
        ("[040, 22.10, no, ~, 0_10]", Any, [40, 22.1, False, None, 10]),
        ("[1, 1.10, no]", list[str | int], [1, "1.10", "no"]),
        ("[1, 1.10, no]", list[str | float | bool], [1, 1.1, False]),
        ("{size: 010, other: yes}", Thing, {"size": 10, "other": True}),
        ("{pair: [1.0, 1.0], mode: off}", Thing, {"pair": ["1.0", 1.0], "mode": "off"}),
        ("{tags: , labels: , pair: }", Thing, {"tags": [], "labels": {}, "pair": None}),
        ("{a: &a {on: 1}, b: {<<: *a, on: 2}}", Any, {"a": {"on": 1}, "b": {"on": 2}}),
        (r'"\ud83d\ude00"', Any, "\U0001f600"),
    ],
)
def test_data_is_plain(text, schema, expected):
    assert repr(documents.load(text, "f", schema)) == repr(expected)


def test_a_number_from_json_becomes_text():
    assert scalars.conform(json.loads("[101, true]"), list[str]) == ["101", True]
