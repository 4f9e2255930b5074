"""Weights, versions and the order of modules, read from their folders."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.modules import folders, ordering, versions
from moorage_rpc.exceptions import InvalidRequest
from tests.modules.site import manifest

WEIGHTS = {
    "stated": ("010-a/module.yaml", "weight: 5", 5),
    "decimal": ("a/module.yaml", "weight: 040", 40),
    "unstated": ("010-a/module.yaml", "name: a", 900),
    "zero": ("010-a/module.yaml", "weight: 0", 900),
    "from the prefix": ("040-a/values.yaml", "", 40),
    "no file and no prefix": ("a/values.yaml", "", 100),
    "saved on Windows": ("a/module.yaml", "\ufeffname: a\r\nweight: 7\r\n", 7),
}
REFUSED = {
    "not YAML": ({"a/module.yaml": "a: ["}, "not valid YAML"),
    "a key twice": ({"a/module.yaml": "weight: 1\nweight: 2"}, "weight is given twice"),
    "weight": ({"a/module.yaml": "weight: heavy"}, "weight"),
    "version": ({"a/module.yaml": "version: new"}, "'new' is not a version"),
    "constraint": ({"a/module.yaml": manifest({"b": "newest"})}, "not a version constraint"),
    "stray values": ({"a/values.yaml": "size: 1"}, "size must stand under the key a"),
    "other suffix": ({"a/module.yml": "weight: 1"}, "must be called module.yaml"),
    "one module's folder": ({"module.yaml": "", "hooks/a": ""}, "is one module"),
    "pasted space": ({"a/module.yaml": "name: a\nweight:\xa01\n"}, "line 2 has a no-break space"),
    "pasted indent": (
        {"a/module.yaml": "requirements:\n\xa0\xa0modules: {b: 1}"},
        "line 2 has a no-break space",
    ),
    "twins": ({"1-a/values.yaml": "", "2-a/values.yaml": ""}, "both the module a"),
    "reserved name": ({"global/values.yaml": ""}, "cannot be called global"),
    "cycle": (
        {"hen/module.yaml": manifest({"egg": ""}), "egg/module.yaml": manifest({"hen": ""})},
        "egg -> hen -> egg",
    ),
}


@pytest.mark.parametrize(("path", "text", "weight"), WEIGHTS.values(), ids=WEIGHTS)
def test_weight(site, path, text, weight):
    site.write({path: text})
    assert folders.read_modules(site.root)["a"].weight == weight


@pytest.mark.parametrize(("files", "words"), REFUSED.values(), ids=REFUSED)
def test_a_plan_names_the_problem(site, files, words):
    site.write(files)
    with pytest.raises(InvalidRequest, match=words):
        ordering.plan(folders.read_modules(site.root))


def test_an_unquoted_version_keeps_its_zeros(site):
    site.write({"a/module.yaml": "version: 1.10\nrequirements: {modules: {b: 2.20, a: 1}}"})
    module = folders.read_module(site.root / "a")
    assert (module.version, module.requires) == ((1, 10, 0), {"b": ("2.20", False)})


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [
        (">= 1.2.0", "1.2.0-rc.1", "1.1.9"),
        ("> 1.2", "1.3.0", "1.2.9"),
        (">=1, <2", "v1.10", "2.0.0"),
        ("~1.2.3", "1.2.9", "1.3.0"),
        ("^1.2", "1.9.0", "2.0.0"),
        ("^0.2.3", "0.2.4", "0.3.0"),
        ("1.x || 3", "3.1.0", "2.0.0"),
        ("1.2 - 1.4", "1.4.7", "1.5.0"),
        ("!= 1.0.0", "1.0.1", "1.0.0+build"),
    ],
)
def test_constraint(constraint, inside, outside):
    assert versions.satisfies(versions.parse_version(inside), constraint)
    assert not versions.satisfies(versions.parse_version(outside), constraint)


@given(st.lists(st.tuples(st.integers(1, 4), st.sets(st.integers(0, 6), max_size=2)), max_size=8))
def test_critical_modules_follow_their_requirements_and_then_their_weights(drawn):
    anything = folders.Requirement("", False)
    modules = [
        folders.Module(
            str(n), None, weight, True, requires={str(r): anything for r in needs if r < n}
        )
        for n, (weight, needs) in enumerate(drawn)
    ]
    place = {name: n for n, group in enumerate(ordering.critical_groups(modules)) for name in group}
    assert len(place) == len(modules)
    for module in modules:
        assert all(place[name] < place[module.name] for name in module.requires)
        if not module.requires:
            assert all(
                place[module.name] < place[m.name] for m in modules if m.weight > module.weight
            )
