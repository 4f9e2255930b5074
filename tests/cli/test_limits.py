"""Input that is past a limit is refused in one line, before it has taken much memory."""

import functools
import gzip
import json
import resource
import subprocess

import pytest

from tests.harness import host
from tests.integration.programs import BIN


def refusal(*words):
    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [BIN / "moorage", *words]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=confine)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr[-1000:]
    return done.stderr


def nested(wrap, levels, core):
    return functools.reduce(lambda inner, _: wrap(inner), range(levels), core)


def template(user_data="", **sections):
    properties = {"flavor": "m", "user_data": user_data}
    resources = {"vm": {"type": "OS::Nova::Server", "properties": properties}}
    return json.dumps({"heat_template_version": "wallaby", "resources": resources, **sections})


def replacing(inner):
    return {"str_replace": {"template": "x" * 100, "params": {"x": inner}}}


def repeating(inner):
    return {"repeat": {"template": inner, "for_each": {"%": list(range(300))}}}


def doubling(form, levels=40):
    lines = (f"a{n + 1}: &a{n + 1} {form.replace('@', f'*a{n}')}" for n in range(levels))
    return "\n".join(["a0: &a0 {k: v}", *lines])


PATTERN = {"type": "string", "default": "a" * 60, "constraints": [{"allowed_pattern": "(a+)+b"}]}
TEMPLATES = {
    "str_replace": template(nested(replacing, 6, "y")),
    "repeat": template(nested(repeating, 4, "y")),
    "list_join": template(nested(lambda inner: {"list_join": [inner, ["x"] * 100]}, 6, "y")),
    "escapes": template(nested(lambda inner: {"list_join": ["", [[inner]]]}, 20, '"' * 9999)),
    "str_split": template({"str_split": ["y", nested(replacing, 3, "yyyyyyyyy")]}),
    "conditions": template(
        {"if": ["c40", "a", "b"]},
        conditions={"c0": True} | {f"c{n + 1}": {"and": [f"c{n}"] * 2} for n in range(40)},
    ),
    "pattern": template(parameters={"p": PATTERN}),
    "get_file": template({"get_file": "/dev/zero"}),
    "aliases": doubling("[@, @]"),
    "merge keys": doubling("{<<: [@, @]}"),
    "self-reference": "a: &a [*a]",
    "nesting": "[" * 100_000,
}


@pytest.mark.parametrize("text", TEMPLATES.values(), ids=TEMPLATES)
def test_a_template(tmp_path, text):
    (file := tmp_path / "t.yaml").write_text(text)
    assert "past the limit of" in refusal("template", "check", file)


@pytest.mark.parametrize(
    ("words", "unit", "mebibytes"),
    [("256 MiB", b"\n", 1300), ("10,000,000 lines", b"\n", 20), ("65,536 characters", b",", 20)],
)
def test_a_compressed_trace(tmp_path, words, unit, mebibytes):
    (trace := tmp_path / "t.csv.gz").write_bytes(gzip.compress(unit * 2**20) * mebibytes)
    (hosts := tmp_path / "hosts.json").write_text(json.dumps({"hosts": [host("h")]}))
    assert words in refusal("simulate", "--inventory", hosts, "--trace", trace)


@pytest.mark.parametrize(
    "words", ["inventory load /dev/zero", "--config-file /dev/zero status", "import /dev/zero"]
)
def test_an_endless_file(words, tmp_path, monkeypatch):
    monkeypatch.setenv("OS_DEFAULT__STATE_PATH", str(tmp_path))
    assert "past the limit of" in refusal(*words.split())
