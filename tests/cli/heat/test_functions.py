"""The pure functions. A value is Heat's own answer, unless its table says otherwise."""

import json
import random
import time

import pytest

from moorage import documents, scalars
from moorage.cli.heat.budget import Budget, PastLimit
from moorage.cli.heat.functions import PURE
from moorage.cli.heat.parameters import converted
from moorage.cli.heat.placeholders import Placeholder


def typed(text):
    return documents.load_typed(f"value: {text}", "test")["value"]


def call(expression):
    [(name, arguments)] = typed(f"{{{expression}}}").items()
    return PURE[name](arguments, Budget())


def replacing(template, params, function="str_replace"):
    return f"{function}: {{template: {template}, params: {params}}}"


def repeating(for_each, template, more=""):
    return f"repeat: {{for_each: {for_each}, template: {template}, {more}}}"


AS_IN_HEAT = [
    (replacing("a-b-c", "{a: null, b: true, c: 1.5}"), "-True-1.5"),
    (replacing("X", "{X: {b: [1, true], a: null}}"), '{"a": null, "b": [1, true]}'),
    (replacing("X", "{X: [0644, 22.10, yes]}"), "[420, 22.1, true]"),
    (replacing("abcd", "{ab: 1, bcd: 2}"), "a2"),
    (replacing("aba", "{ba: 1, ab: 2}"), "2a"),
    (replacing("$a-$ab", "{$a: $ab, $ab: $a}"), "$ab-$a"),
    (replacing("a", "{}"), "a"),
    (replacing("a", "{a: ''}", "str_replace_strict"), ""),
    (replacing("a b", "{a: 0, b: false}", "str_replace_vstrict"), "0 False"),
    ("Fn::Replace: [{a: null, b: 2}, a-b]", "-2"),
    ("str_split: [',', 'a,,b']", ["a", "", "b"]),
    ("str_split: [',', '']", [""]),
    ("str_split: [',', null, 5]", None),
    ("str_split: [null, ' a  b ']", ["a", "b"]),
    ("str_split: [',', 'a,b', '-1']", "b"),
    ("Fn::Split: [',', 'a, b']", ["a", " b"]),
    ("list_join: ['-', [a, null], null, '', {}, [[1], {k: v}]]", 'a--[1]-{"k": "v"}'),
    ("Fn::Join: ['-', [a, null]]", "a-"),
    ("Fn::Join: ['-', null]", ""),
    ("Fn::Base64: text", "text"),
    ("list_concat: [[a], null, [a, [b]]]", ["a", "a", ["b"]]),
    (
        "list_concat_unique: [[b, 1, '1'], null, [b, 1.0, {k: []}, {k: []}]]",
        ["b", 1, "1", {"k": []}],
    ),
    ("filter: [[null, '', [a]], [a, null, '', [a], 0]]", ["a", 0]),
    ("filter: [null, [a, null]]", ["a", None]),
    ("filter: [[a], null]", None),
    ("map_merge: [{a: {x: 1}, b: 1}, null, {a: {y: 2}, b: null}]", {"a": {"y": 2}, "b": None}),
    ("map_merge: ''", {}),
    (
        "map_replace: [{a: x, b: [x]}, {keys: {a: c, b: null}, values: {x: 1}}]",
        {"c": 1, "b": ["x"]},
    ),
    ("map_replace: [{a: x}, {keys: {a: a}, values: null}]", {"a": "x"}),
    ("map_replace: [null, null]", {}),
    (repeating("{A: [a, b], B: [x, y]}", "AB"), ["ax", "ay", "bx", "by"]),
    (repeating("{A: [a, b], B: [x, y]}", "AB", "permutations: false"), ["ax", "by"]),
    (repeating("{A: [a], B: null}", "AB"), []),
    (repeating("{A: [a], B: null}", "AB", "permutations: false"), []),
    (repeating("{A: {k: v}}", "{A: [A, 1, null]}"), [{"k": ["k", 1, None]}]),
    (repeating("{A: [B], B: [x]}", "A"), ["x"]),
    (repeating("{A: [x], AB: [y]}", "AB"), ["xB"]),
    (repeating("{A: [null, {}]}", "7"), [7, 7]),
    ("digest: [MD5, é]", "3406877694691ddd1dfb0aca54681407"),
    ("make_url: {scheme: http, host: '::1', port: '80', path: a b}", "http://[::1]:80/a%20b"),
    ("make_url: {host: '[::1]', username: 'a@', password: /}", "//a%40:%2F@[::1]"),
    (
        "make_url: {query: {a: b/c d, n: null, t: true}, fragment: '#'}",
        "?a=b/c+d&n=None&t=True#%23",
    ),
    ("equals: [1, '1']", False),
    ("equals: [null, '']", False),
    ("equals: [[yes, 22.10, 010], [true, 22.1, 8]]", True),
    ("contains: [null, [a, null]]", True),
    ("contains: [1, ['1']]", False),
    ("contains: [b, abc]", True),
    ("Fn::Select: ['1', [a, b]]", "b"),
    ("Fn::Select: [2, [a, b]]", ""),
    ("Fn::Select: [k, '{\"k\": [1]}']", [1]),
    ("Fn::Select: [x, {k: v}]", ""),
    ("Fn::Select: [0, null]", ""),
    ("Fn::Select: [0, '']", ""),
    ("Fn::MemberListToMap: [N, V, [.member.0.N=k, .member.0.V=a=b, .member.1.N=x]]", {"k": "a=b"}),
]
# Heat fails on these, or changes the text.
AS_TYPED = [
    (replacing("a b c d", "{a: 22.10, b: 0123, c: no, d: TRUE}"), "22.10 0123 no True"),
    (replacing("101", "{0: x}"), "1x1"),
    ("list_join: [0, [22.10, off, false]]", "22.100off0False"),
    ("Fn::Join: ['-', [1, 2]]", "1-2"),
    ("str_split: [., 22.10, 1]", "10"),
    ("Fn::Split: [., 22.10]", ["22", "10"]),
    ("Fn::Base64: 010", "010"),
    ("Fn::Select: [1, {1: a}]", "a"),
    ("digest: [md5, 1]", "c4ca4238a0b923820dcc509a6f75849b"),
    ("make_url: {host: h, path: 1.10}", "//h/1.10"),
    ("map_replace: [{a: x}, {keys: {a: 1}}]", {"1": "x"}),
    (repeating("{V: [100, 22.10]}", "{network: V}"), [{"network": "100"}, {"network": "22.10"}]),
]


@pytest.mark.parametrize(("expression", "value"), [*AS_IN_HEAT, *AS_TYPED])
def test_a_value(expression, value):
    assert json.dumps(scalars.conform(call(expression))) == json.dumps(value)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (replacing("null", "{}"), "the template must be text, not null"),
        (replacing("a", "null"), "params must be a map, not null"),
        (replacing("a", "{'': b}"), "a key of params is empty"),
        ("str_replace: {template: a}", "a map with template and params"),
        (replacing("ab", "{ab: x, a: y}", "str_replace_strict"), "not in the template: a$"),
        (replacing("abc", "{a: null, b: '', c: []}", "str_replace_vstrict"), "empty: a, b, c"),
        ("Fn::Replace: [{a: [b]}, a]", "must be text, not a list"),
        ("str_split: ['', a]", "the separator is empty"),
        ("str_split: [',', a, 1]", "no element 1"),
        ("str_split: [',', a, null]", "not a whole number"),
        ("Fn::Split: [',', null]", "must be text, not null"),
        ("list_join: [null, [a]]", "the separator must be text"),
        ("list_join: ['-', a]", "must be a list, not text"),
        ("Fn::Join: ['-', [[a]]]", "must be text, not a list"),
        ("Fn::Base64: null", "must be text, not null"),
        ("list_concat: null", "a list of lists, not null"),
        ("list_concat: ['']", "must be a list, not text"),
        ("filter: [a, [a]]", "the first argument must be a list"),
        ("map_merge: [[]]", "must be a map, not a list"),
        ("map_replace: [{a: 1, b: 2}, {keys: {a: b, b: a}}]", "the new key b is already"),
        ("map_replace: [{a: 1, b: 2}, {keys: {a: c, b: c}}]", "the new key c is already"),
        ("map_replace: [{}, {key: {}}]", "keys and values, not key"),
        (repeating("{}", "a"), "for_each is empty"),
        (repeating("{A: ''}", "a"), "for_each A must be a list, not text"),
        (repeating("{A: [null]}", "A"), "must be text, not null"),
        (repeating("{A: [a], B: []}", "A", "permutations: no"), "of one length"),
        (repeating("{A: {k: v}}", "A", "permutations: no"), "must be a list, not a map"),
        (repeating("{A: [a]}", "A", "permutations: 0"), "true or false, not a number"),
        ("digest: [crc, a]", "no algorithm crc"),
        ("digest: [md5, 日]", "outside Latin-1"),
        ("make_url: {host: null}", "host must be text, not null"),
        ("make_url: {port: 65536}", "from 1 to 65535"),
        ("make_url: {scheme: 'http:'}", "no colon"),
        ("make_url: {hots: a}", "no part hots"),
        ("equals: [a]", r"it takes \[value, value\]"),
        ("contains: [a, null]", "a list or text, not null"),
        ("Fn::Select: [0, '[NaN]']", "not valid JSON"),
        ("Fn::Select: [a, [b]]", "not a whole number"),
        ("Fn::MemberListToMap: [N, V, [a]]", "must have the form"),
    ],
)
def test_a_refusal(expression, words):
    with pytest.raises((ValueError, LookupError), match=words):
        call(expression)


@pytest.mark.parametrize(
    ("default", "literal", "are_equal"),
    [
        ("true", "'True'", True),
        ("true", "'true'", False),
        ("true", "true", False),
        ("yes", "'True'", True),
        ("22.10", "'22.1'", True),
        ("22.10", "22.10", False),
        ("'22.10'", "'22.1'", False),
        ("0123", "'83'", True),
        # Heat says no to these, because it has lost the text.
        ("22.10", "'22.10'", True),
        ("yes", "'yes'", True),
    ],
)
def test_a_string_parameter_and_a_literal(default, literal, are_equal):
    value, other = converted("string", typed(default)), typed(literal)
    assert PURE["equals"]([value, other], Budget()) is are_equal
    assert PURE["contains"]([value, ["x", other]], Budget()) is are_equal


UNKNOWN = Placeholder("<X>")


@pytest.mark.parametrize(
    ("name", "arguments", "key"),
    [
        ("list_concat", [[UNKNOWN]], 0),
        ("list_concat_unique", [[UNKNOWN]], 0),
        ("filter", [["a"], [UNKNOWN]], 0),
        ("map_merge", [{"k": UNKNOWN}], "k"),
        ("map_replace", [{"a": UNKNOWN}, {"keys": {"a": "k"}}], "k"),
        ("repeat", {"for_each": {"X": ["a"]}, "template": UNKNOWN}, 0),
        ("repeat", {"for_each": {"Y": [UNKNOWN]}, "template": "Y"}, 0),
        ("Fn::Select", [0, [[UNKNOWN]]], 0),
    ],
)
def test_a_placeholder_passes_through(name, arguments, key):
    assert PURE[name](arguments, Budget())[key] is UNKNOWN


LONG, MANY = "x" * 100_000, ["x"] * 100_000
HUGE = {
    "str_replace": {"template": LONG, "params": {"x": LONG}},
    "str_replace_strict": {"template": "x", "params": {"x": [LONG] * 1000}},
    "Fn::Replace": [{"x": LONG}, LONG],
    "str_split": ["x", LONG * 20],
    "Fn::Split": ["x", LONG * 20],
    "list_join": [LONG, MANY],
    "Fn::Join": ["", [LONG] * 1000],
    "list_concat": [MANY] * 1000,
    "list_concat_unique": [[MANY] * 1000],
    "filter": [["a"], [MANY] * 1000],
    "map_merge": [dict.fromkeys(map(str, range(2000)))] * 1000,
    "repeat": {"for_each": {"x": [LONG]}, "template": LONG},
    "make_url": {"query": {"k": [LONG] * 1000}},
    "equals": [[MANY] * 1000, []],
    "contains": ["a", [MANY] * 1000],
    "Fn::Select": [0, "[" + "0," * 2_000_000 + "0]"],
    "Fn::MemberListToMap": ["N", "V", [LONG] * 1000],
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_value_is_refused_before_it_is_made(name):
    began = time.process_time()
    with pytest.raises(PastLimit):
        PURE[name](HUGE[name], Budget())
    assert time.process_time() - began < 1


def test_too_many_permutations():
    for_each = {f"k{n}": ["a", "b"] for n in range(64)}
    with pytest.raises(ValueError, match="more than 10000 values"):
        PURE["repeat"]({"for_each": for_each, "template": ""}, Budget())


@pytest.mark.parametrize("name", PURE)
def test_any_arguments_give_data_or_a_plain_error(name):
    rng = random.Random(name)
    leaves = typed("[null, '', a, ',', md5, '[1]', 0, 1, -1.5, 010, no, true, [], {}]")
    keys = "template", "params", "for_each", "permutations", "keys", "values", "port", "query", "a"

    def value(depth):
        kind = rng.randrange(3) if depth else 0
        if kind == 0:
            return rng.choice(leaves)
        items = [value(depth - 1) for _ in range(rng.randrange(1, 4))]
        return items if kind == 1 else dict(zip(rng.sample(keys, 3), items, strict=False))

    for _ in range(300):
        arguments = value(3)
        before = repr(arguments)
        try:
            json.dumps(PURE[name](arguments, Budget()))
        except (ValueError, LookupError) as error:
            assert type(error) in (ValueError, LookupError)  # noqa: PT017
            assert " " in str(error)  # noqa: PT017
        assert repr(arguments) == before
