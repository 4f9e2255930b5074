"""Templates, and who owns the records that they render."""

import pytest

from moorage.modules import templates
from moorage.modules.records import SavedState
from tests import ROOT
from tests.harness import host
from tests.modules.site import ROUTER, call, failures, router, statuses

TEXTS = ["{{ 7 * 7 }}", "{% raw %}", "x\n- id: more", "a: b # c", "no", "007", "\"'<&>\\", "é🚢"]


@pytest.mark.parametrize("form", ["{{ values.x }}", '"{{ values.x }}"', "{{ values.x | tojson }}"])
@pytest.mark.parametrize("text", TEXTS)
def test_a_setting_stays_text(site, form, text):
    site.write({"templates/t.yaml": f"routers:\n- id: {form}\n"})
    variables = {"values": {"x": text}, "global_values": {}}
    rendered = templates.render(site.root, ["routers"], variables, {}).records
    assert rendered == {"routers": [{"id": text}]}


BAD_TEMPLATES = {
    "undefined": (ROUTER, "no attribute 'router'"),
    "syntax": ("\n{% if %}", "t.yaml, line 2"),
    "unknown kind": ("pods: []", "pods is not one of"),
    "unknown field": ("routers: [{id: r, colour: red}]", "colour"),
    "twice": ("routers: [{id: r}, {id: r}]", "routers has r twice"),
}


@pytest.mark.parametrize(("text", "words"), BAD_TEMPLATES.values(), ids=BAD_TEMPLATES)
def test_a_bad_template_is_named_and_leaves_the_release_alone(boot, text, words):
    boot({"modules/a/templates/t.yaml": router("old")})
    app = boot({"modules/a/templates/t.yaml": text})
    assert words in failures(app)["a"]
    assert list(app.bindings()) == ["old"]


def test_a_record_made_by_hand_is_neither_taken_nor_removed(app, boot):
    app.routers("r")
    app = boot({"modules/a/templates/t.yaml": "routers: [{id: other}, {id: r}]"})
    assert "r in routers, which was made by hand" in failures(app)["a"]
    assert list(app.bindings()) == ["r"]
    call(app, "configure_module", name="a", enabled=False)
    assert list(app.bindings()) == ["r"]


def test_a_record_passes_to_another_module_only_when_its_owner_lets_go(boot):
    boot({"modules/a/templates/t.yaml": router("r")})
    app = boot({"modules/b/templates/t.yaml": router("r")})
    assert "belongs to module a" in failures(app)["b"]
    call(app, "configure_module", name="a", enabled=False)
    app.settle(10)
    assert (statuses(app), list(app.bindings())) == ({"a": "disabled", "b": "ready"}, ["r"])


def test_the_example_module(boot):
    app = boot(modules_dir=str(ROOT / "etc/modules"))
    assert set(app.bindings()) == {"edge-blue", "edge-green"}
    call(app, "update_inventory", hosts=[host("small"), host("big", memory_mb=2**18)])
    assert app.components.placement.aggregates.get("large").hosts == ("big",)
    call(app, "configure_module", name="edge", settings={"projects": ["red"]})
    assert (statuses(app), list(app.bindings())) == ({"edge": "ready"}, ["edge-red"])


def test_a_template_keeps_its_text_as_typed(boot):
    text = "aggregates:\n- {name: 22.10, hosts: [101, 010], metadata: {a: no, b: true}}\n"
    app = boot({"modules/a/templates/t.yaml": text + "- {name: empty, hosts: }"})
    assert app.call("list_aggregates") == [
        {"name": "22.10", "hosts": ["101", "010"], "metadata": {"a": "no", "b": "true"}},
        {"name": "empty", "hosts": [], "metadata": {}},
    ]


TYPED = """aggregates:
- name: {{ values.v }}
  hosts: {{ values.hosts }}
  metadata:
    zone: {{ global_values.zone }}
    image: os-{{ values.v }}
    twice: {{ values.v * 2 }}
    flag: {{ values.flag }}
    json: '{{ [values.v, global_values.zone] | tojson }}'
    is_false: {{ global_values.zone is false and not global_values.zone }}
hosts: [{host: h, vcpus: {{ values.hosts[0] }}, memory_mb: 1, local_gb: 1}]
"""


def test_a_template_writes_values_as_they_were_typed(boot):
    app = boot(
        {
            "modules/values.yaml": "{global: {zone: no}, a: {hosts: [010]}, aEnabled: yes}",
            "modules/a/values.yaml": "a: {v: 1.10, flag: True}",
            "modules/a/templates/t.yaml": TYPED,
        }
    )
    metadata = {"zone": "no", "image": "os-1.10", "twice": "2.2", "flag": "true"}
    metadata |= {"json": "[1.1, false]", "is_false": "true"}
    assert app.call("list_aggregates") == [{"name": "1.10", "hosts": ["010"], "metadata": metadata}]
    assert app.used("vcpus") == {"h": 10}
    for given, name in [
        ({"settings": {"v": 1.1}}, "1.1"),
        ({"settings": {"v": 2.5}, "as_typed": {"v": "2.50"}}, "2.50"),
        ({"enabled": True}, "2.50"),
        ({"settings": {"v": 3}, "as_typed": {"v": "04"}}, "3"),
    ]:
        call(app, "configure_module", name="a", **given)
        assert [each["name"] for each in app.call("list_aggregates")] == [name]


def test_a_package_keeps_its_settings_as_typed(boot):
    app = boot({f"packages/p/{version}/templates/t.yaml": ROUTER for version in "12"})
    given = {"settings": {"router": 7}, "as_typed": {"router": "007"}}
    call(app, "install_package", name="p", version="1", **given)
    call(app, "install_package", name="p", version="2")
    assert list(app.bindings()) == ["007"]


def test_a_padded_value_replaces_no_router_at_an_upgrade(boot):
    text = "routers: [{id: r{{ values.n }}}]"
    app = boot({"modules/a/values.yaml": "a: {n: 1}", "modules/a/templates/t.yaml": text})
    with app.store.writing() as tx:
        configs = app.components.modules._modules.configs
        tx.update(configs, configs.get("a"), saved=SavedState())  # as the first release left it
    app = boot({"modules/a/values.yaml": "a: {n: 01}"})
    assert ("as it is typed" in failures(app)["a"], list(app.bindings())) == (True, ["r1"])
    assert list(boot({"modules/a/values.yaml": "a: {n: '01'}"}).bindings()) == ["r01"]


def test_a_module_may_rename_its_zone_but_not_give_a_second(boot):
    zone = "aggregates: [{name: NAME, hosts: [a], metadata: {availability_zone: NAME}}]"
    boot({"modules/a/templates/t.yaml": zone.replace("NAME", "east")})
    texts = {"a": zone.replace("NAME", "west"), "b": zone.replace("NAME", "north")}
    app = boot({f"modules/{name}/templates/t.yaml": text for name, text in texts.items()})
    assert [each["name"] for each in app.call("list_aggregates")] == ["west"]
    assert "a host has one zone" in failures(app)["b"]
