import json

import pytest

from tests.harness import host, request


@pytest.fixture
def inventory(tmp_path):
    hosts = [host("big", memory_mb=8192, memory_mb_used=2048), host("small", memory_mb=4096)]
    (tmp_path / "cloud.json").write_text(json.dumps({"hosts": hosts}))
    return "--inventory", tmp_path / "cloud.json"


def test_explain_judges_each_line_alone(moorage, inventory, tmp_path):
    lines = [json.dumps(request(memory_mb=size)) for size in (6144, 6144, 6656)]
    (tmp_path / "asked").write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    answers = moorage.json("explain", *inventory, tmp_path / "asked")
    assert [each["destinations"] for each in answers] == [[["big", "big"]], [["big", "big"]], None]
    assert "big lacks 512 MB" in moorage.text("explain", *inventory, tmp_path / "asked")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{", "line 2: not valid JSON"),
        (json.dumps(request(vcpus=-1)), "vcpus"),
        (json.dumps(request(scheduler_hints={"group": "lost"})), "line 2: scheduler_hints.group"),
    ],
)
def test_a_bad_request_is_named_by_its_line(moorage, inventory, tmp_path, line, words):
    (tmp_path / "asked").write_text(f"\n{line}\n")
    assert words in moorage.error("explain", *inventory, tmp_path / "asked")


def test_capacity_counts_the_loss_of_the_largest_host(moorage, inventory):
    [row] = moorage.json("capacity", "one=1x1024x1", *inventory)
    assert (row["count"], row["count_after_loss"], row["count_after_evacuation"]) == (10, 4, 2)
    assert moorage.json("instance", "count", *inventory) == {"count": 10}


def test_a_misspelt_field_is_not_ignored(moorage, tmp_path):
    (tmp_path / "cloud.json").write_text(json.dumps({"hosts": [host("a", disabeld=True)]}))
    assert "disabeld" in moorage.error("capacity", "--inventory", tmp_path / "cloud.json")


@pytest.mark.parametrize(
    "spell",
    [
        pytest.param(lambda asked: json.dumps(asked, indent=2), id="one-list"),
        pytest.param(lambda asked: "\n".join(json.dumps(a, indent=2) for a in asked), id="jq"),
    ],
)
def test_a_request_may_span_lines(moorage, inventory, tmp_path, spell):
    (tmp_path / "asked").write_text(spell([request(memory_mb=size) for size in (6144, 6656)]))
    answers = moorage.json("explain", *inventory, tmp_path / "asked")
    assert [each["destinations"] for each in answers] == [[["big", "big"]], None]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("hosts:", "cloud.yaml has no hosts"),
        ("aggregates: [{name: east, hosts: [cmp-1]}]", "unknown hosts: cmp-1"),
    ],
)
def test_what_an_inventory_lacks_is_warned_of(moorage, tmp_path, text, warning):
    (tmp_path / "cloud.yaml").write_text(text)
    status, out, err = moorage.run("instance", "count", "--inventory", tmp_path / "cloud.yaml")
    assert (status, out) == (0, "0\n")
    assert warning in err


def test_a_constraint_that_is_no_boolean_is_named(moorage, tmp_path):
    flag = "{type: boolean, default: 'yes', constraints: [{allowed_values: [maybe]}]}"
    (file := tmp_path / "t.yaml").write_text(
        f"heat_template_version: 2018-08-31\nparameters: {{flag: {flag}}}\nresources: {{}}"
    )
    assert "is not a valid constraint" in moorage.error("template", "check", file)
