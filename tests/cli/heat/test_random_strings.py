import re

import pytest

from moorage import scalars
from moorage.cli.heat.random_strings import RandomStringSpec, generate
from moorage.records import parse
from moorage_rpc.exceptions import InvalidRequest
from tests.cli.heat.test_functions import typed


def spec(properties):
    return parse(scalars.conform(typed(f"{{{properties}}}"), RandomStringSpec), RandomStringSpec)


@pytest.mark.parametrize(
    ("properties", "sorted_value"),
    [
        ("", "[0-9A-Za-z]{32}"),
        ("length: null, character_classes: null, salt: 1", "[0-9A-Za-z]{32}"),
        ("length: '8', sequence: octdigits", "[0-7]{8}"),
        ("length: 512, character_classes: [class: hexdigits]", "[0-9A-F]{512}"),
        (
            "length: 5, character_classes: [{class: digits, min: 4}, class: lowercase]",
            "[0-9]{4}[a-z]",
        ),
        ("length: 4, character_sequences: [{sequence: '!', min: 3}]", "!!![0-9A-Za-z]"),
        ("length: 9, character_classes: [], character_sequences: [sequence: 01]", "[01]{9}"),
    ],
)
def test_the_characters(properties, sorted_value):
    for _ in range(10):
        assert re.fullmatch(sorted_value, "".join(sorted(generate(spec(properties)))))


def test_a_required_character_may_be_anywhere():
    one_mark = spec("length: 2, character_sequences: [sequence: '!']")
    assert {generate(one_mark).index("!") for _ in range(60)} == {0, 1}


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        ("length: 0", "length"),
        ("length: 513", "length"),
        ("sequence: emoji", "sequence"),
        ("lenght: 8", "lenght"),
        ("character_classes: [min: 0]", "min"),
        ("character_classes: []", "both empty"),
        ("character_sequences: [sequence: '']", "sequence"),
        ("length: 3, character_sequences: [{sequence: a, min: 3}]", "add up to 4"),
    ],
)
def test_a_refusal(properties, words):
    with pytest.raises(InvalidRequest, match=words):
        spec(properties)
