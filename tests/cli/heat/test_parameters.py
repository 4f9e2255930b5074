import copy
import json

import pytest

from moorage import scalars
from moorage.cli.heat.budget import Budget
from moorage.cli.heat.parameters import (
    converted,
    immutable_digests,
    nested_parameter_values,
    parameter_values,
)
from moorage.cli.heat.placeholders import Placeholder
from moorage.cli.heat.template import Environment, parse_template
from moorage_rpc.exceptions import InvalidRequest
from tests.cli.heat.test_functions import typed

LIST = "comma_delimited_list"


def template(kind, keys=""):
    text = f"{{heat_template_version: wallaby, parameters: {{p: {{type: {kind}, {keys}}}}}}}"
    return parse_template(typed(text), "t")


def value_of(kind, given, keys="", environments=(), values=parameter_values):
    return values(template(kind, keys), environments, {"p": given}, Budget())["p"]


def exactly(value):
    """Tells 1 from 1.0 and true."""
    return json.dumps(scalars.conform(value), sort_keys=True)


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        ("string", "22.10", "22.10"),
        ("string", "no", "no"),
        ("string", "true", "True"),
        ("string", "''", ""),
        ("string", "[a, true]", "['a', True]"),
        ("number", "' 5 '", 5),
        ("number", "'1e3'", 1000.0),
        ("number", "0x10", 16),
        ("number", "22.10", 22.1),
        ("boolean", "' Y '", True),
        ("boolean", "off", False),
        ("boolean", "0", False),
        ("json", "'{\"a\": [1.5, null]}'", {"a": [1.5, None]}),
        ("json", "{a: yes}", {"a": True}),
        ("json", "''", ""),
        (LIST, "'a, b,'", ["a", "b", ""]),
        (LIST, "''", []),
        (LIST, "22.10", ["22.10"]),
        (LIST, "['a,b', 0123, no, true, null]", ["a,b", "0123", "no", "True", "None"]),
    ],
)
def test_a_type(kind, given, value):
    assert exactly(value_of(kind, typed(given))) == exactly(value)
    assert exactly(value_of(kind, None, f"default: {given}")) == exactly(value)


def test_only_json_keeps_typed_scalars():
    assert str(value_of("json", typed("[22.10]"))[0]) == "22.10"
    assert str(value_of("json", "[22.10]")[0]) == "22.10"
    assert type(value_of("number", typed("22.10"))) is float
    assert type(value_of("boolean", typed("yes"))) is bool


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        *(("number", each) for each in ("''", "nan", "'1e999'", "true", "[1]")),
        *(("boolean", each) for each in ("''", "2", "[]")),
        *(("json", each) for each in ("a", "'[NaN]'", f"'{'[' * 5000}'")),
        (LIST, "{a: b}"),
    ],
    ids=lambda each: each[:20],
)
def test_a_value_of_another_type(kind, given):
    with pytest.raises(InvalidRequest, match=f"^t: parameter p: .* is not of the type {kind}"):
        value_of(kind, typed(given))


@pytest.mark.parametrize(
    ("kind", "constraint", "good", "bad"),
    [
        ("string", "allowed_values: [1, 22.10]", "'22.10'", "'1.0'"),
        ("string", "allowed_values: [yes]", "'True'", "'true'"),
        ("number", "allowed_values: ['1', 2]", "1.0", "3"),
        ("boolean", "allowed_values: ['y']", "true", "no"),
        (LIST, "allowed_values: [a, 1]", "'a, 1'", "'a,2'"),
        ("string", "allowed_pattern: '[0-9.]+'", "22.10", '"1\\n"'),
        ("string", "length: {min: 5, max: null}", "22.10", "22.1"),
        (LIST, "length: {max: '1'}", "abc", "'a,'"),
        ("json", "length: {min: 1}", "{a: 1}", "1"),
        ("number", "range: {min: 0, max: 9007199254740992}", "0", "9007199254740993"),
        ("number", "modulo: {step: 2, offset: 1}", "-3", "1.5"),
        ("number", "modulo: {step: -3, offset: -1}", "2", "1"),
    ],
)
def test_a_constraint(kind, constraint, good, bad):
    keys = f"constraints: [{{description: d, {constraint}}}, custom_constraint: nova.flavor]"
    assert value_of(kind, typed(good), keys) == value_of(kind, typed(good))
    with pytest.raises(InvalidRequest, match=f"breaks the constraint {constraint.split(':')[0]}"):
        value_of(kind, typed(bad), keys)


@pytest.mark.parametrize(
    ("kind", "constraint", "words"),
    [
        ("string", "range: {min: 1}", "does not apply to the type string"),
        ("json", "allowed_values: [1]", "does not apply to the type json"),
        ("number", "range: {}", "needs min or max"),
        ("number", "range: {mn: 1}", "the numbers min and max"),
        ("number", "modulo: {step: 2}", "needs step and offset"),
        ("number", "modulo: {step: 0, offset: 0}", "nearer to 0"),
        ("number", "allowed_values: [a]", "of the type number"),
        ("string", "allowed_values: '1'", "takes a list"),
        ("string", "allowed_pattern: (", "not a regular expression"),
    ],
)
def test_an_invalid_constraint(kind, constraint, words):
    with pytest.raises(InvalidRequest, match=f"is not a valid constraint: .*{words}"):
        value_of(kind, "1", f"constraints: [{constraint}]")


def test_an_error_shows_nothing_of_a_hidden_value():
    with pytest.raises(InvalidRequest, match=r"p: the value breaks the constraint allowed_values$"):
        value_of("string", "secret", "hidden: true, constraints: [allowed_values: [other]]")


def files(values, strategies, section="parameters"):
    return [
        Environment(**{section: {"p": value}}, parameter_merge_strategies=asked)
        for value, asked in zip(typed(values), typed(strategies), strict=True)
    ]


MAPS = "[{m: {a: 1}, l: [1], s: a, n: 1, k: 1}, {m: {b: 2}, l: [2], s: b, n: 2, k: null}]"


@pytest.mark.parametrize("section", ["parameters", "parameter_defaults"])
@pytest.mark.parametrize(
    ("kind", "values", "strategies", "value"),
    [
        ("string", "[a, b]", "[null, null]", "b"),
        ("string", "[a, null]", "[null, null]", "a"),
        ("string", "[a, 1.10]", "[{p: merge}, {p: merge}]", "a1.10"),
        ("string", "[a, b, c]", "[{default: merge}, null, {default: overwrite}]", "abc"),
        ("string", "[a, b]", "[null, {default: merge}]", "b"),
        ("string", "[a, b]", "[{default: merge, p: overwrite}, null]", "b"),
        ("string", "[null, a, b]", "[{p: overwrite}, {p: merge}, null]", "ab"),
        ("number", "[null, 2]", "[null, {default: merge}]", 2),
        (LIST, "[[a], [a, b]]", "[{p: merge}, null]", ["a", "a", "b"]),
        (LIST, "['a,b', c, [d]]", "[{p: deep_merge}, null, null]", ["a", "b", "c", "d"]),
        ("json", "['{\"a\": 1}', '{\"b\": 2}']", "[{p: merge}, null]", {"a": 1, "b": 2}),
        ("json", MAPS, "[{p: merge}, null]", {"m": {"b": 2}, "l": [2], "s": "b", "n": 2, "k": 1}),
        (
            "json",
            MAPS,
            "[{p: deep_merge}, null]",
            {"m": {"a": 1, "b": 2}, "l": [1, 2], "s": "ab", "n": 2, "k": 1},
        ),
    ],
)
def test_merging(section, kind, values, strategies, value):
    environments = files(values, strategies, section)
    before = copy.deepcopy(environments)
    assert exactly(value_of(kind, None, "", environments)) == exactly(value)
    assert environments == before


@pytest.mark.parametrize(
    ("kind", "values", "strategies", "words"),
    [
        ("string", "[a, b]", "[null, {p: merge}]", "merge conflicts with overwrite"),
        ("string", "[a]", "[{p: mrege}]", "mrege is not one of"),
        ("number", "[1, 2]", "[{default: merge}, null]", "number cannot be merged"),
        ("boolean", "[yes, no]", "[{p: merge}, null]", "boolean cannot be merged"),
        ("json", "[[1], [2]]", "[{p: merge}, null]", "only maps"),
        ("json", "[{k: a}, {k: [b]}]", "[{p: deep_merge}, null]", "text in one file and a list"),
    ],
)
def test_what_cannot_be_merged(kind, values, strategies, words):
    with pytest.raises(InvalidRequest, match=f"^parameter_merge_strategies: p: .*{words}"):
        value_of(kind, None, "", files(values, strategies))


def test_values_are_merged_only_within_a_section():
    defaults = files("[a, b]", "[{p: merge}, null]", "parameter_defaults")
    assert value_of("string", None, "default: d", defaults) == "ab"
    assert value_of("string", None, "", [*files("[c]", "[{p: merge}]"), *defaults]) == "c"
    assert value_of("string", "given", "", defaults) == "given"


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        ("string", "null", ""),
        ("number", "null", 0),
        ("boolean", "null", False),
        ("json", "null", {}),
        (LIST, "null", []),
        ("string", "22.10", "22.10"),
        ("boolean", "'True'", True),
        ("json", "[{a: 1}]", [{"a": 1}]),
        (LIST, "['a,b', null, 1]", ["a", "b", "", "1"]),
        (LIST, "['']", []),
        (LIST, "[{N: k, V: 1}, {N: x}]", [".member.0.N=k", ".member.0.V=1", ".member.1.N=x"]),
    ],
)
def test_a_property_of_a_nested_template(kind, given, value):
    got = value_of(kind, typed(given), "default: '1'", values=nested_parameter_values)
    assert exactly(got) == exactly(value)


def test_the_sources_of_a_nested_template():
    def values(environments, **properties):
        return nested_parameter_values(template("string"), environments, properties, Budget())

    outer = Environment(parameters={"p": "outer", "other": 1})
    defaults = files("[a, b]", "[{p: merge}, null]", "parameter_defaults")
    assert values([outer]) == {}
    assert values([outer, *defaults]) == {"p": "ab"}
    assert values(defaults, p="given") == {"p": "given"}
    with pytest.raises(InvalidRequest, match="has no parameter q"):
        values([], q=None)
    with pytest.raises(InvalidRequest, match="not of the type string"):
        values([], p=["a"])


class Marked(str):
    __slots__ = ()


@pytest.mark.parametrize("values", [parameter_values, nested_parameter_values])
def test_a_placeholder_passes_unchecked(values):
    unknown, marked = Placeholder("<a,b>"), Marked("a")
    keys = "constraints: [length: {min: 9}]"
    for kind in ("string", "number", "boolean", "json", LIST):
        assert value_of(kind, unknown, keys, values=values) is unknown
    assert value_of(LIST, [1, unknown], keys, values=values)[1] is unknown
    assert value_of("json", {"k": [unknown]}, keys, values=values)["k"][0] is unknown
    assert value_of("string", marked, values=values) is marked
    assert value_of(LIST, [marked], values=values)[0] is marked


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        (None, "[1]", [1]),
        ("string", "1", "1"),
        ("string", "null", ""),
        ("number", "'1.5'", 1.5),
        ("boolean", "'false'", False),
        ("json", "{a: 1}", {"a": 1}),
        (LIST, "[1, {a: b}]", [1, {"a": "b"}]),
    ],
)
def test_a_value_resource(kind, given, value):
    assert exactly(converted(kind, typed(given))) == exactly(value)


@pytest.mark.parametrize(("kind", "given"), [("string", []), ("json", 1), ("list", [])])
def test_a_value_resource_of_another_type(kind, given):
    with pytest.raises(InvalidRequest, match=f"the type {kind}"):
        converted(kind, given)


def test_a_digest_does_not_depend_on_how_a_value_was_typed():
    immutable = template("json", "immutable: true")
    digests = [immutable_digests(immutable, {"p": each}) for each in (typed("[yes]"), [True], [1])]
    assert digests[0] == digests[1] != digests[2]
