"""The parts of addon-operator's modules that moorage honours, and those that it refuses."""

import json
import shutil

import pytest

from moorage.cli.commands.queues import module_plan
from moorage.modules import openapi
from moorage_rpc.exceptions import InvalidRequest
from tests.modules.site import ROUTER, add, call, failures, manifest, patching, router, statuses
from tests.routers.watch import Watch

GO = "package hooks\n\nvar _ = sdk.RegisterFunc(&go_hook.HookConfig{}, run)\n"
CEL = "x-deckhouse-validations: [{}]"
REFUSED = {
    "a Go hook": ({"hooks/sub/h.go": GO}, "hooks/sub/h.go cannot be run: it is a Go hook"),
    "a CRD": ({"crds/c.yaml": ""}, "crds/c.yaml defines a Kubernetes resource"),
    "a subchart": ({"charts/c/Chart.yaml": ""}, "charts/c/Chart.yaml is a Helm subchart"),
    "a template in a subfolder": ({"templates/x/t.yaml": ""}, "x/t.yaml would not be rendered"),
    "a template as JSON": ({"templates/t.json": ""}, "t.json would not be rendered"),
    "an ignored template": (
        {"templates/t.yaml": "", ".helmignore": "hooks\ntemplates/t.*\n"},
        "leaves out templates/t.yaml",
    ),
    "a misspelt requirement": ({"module.yaml": "requirements: {module: {b: 1}}"}, "module"),
    "a rule in CEL": ({openapi.VALUES: CEL}, "x-deckhouse-validations"),
    "a schema elsewhere": ({openapi.VALUES: "$ref: 'other.yaml#/a'"}, "not in this file"),
    "a schema at a URL": (
        {openapi.VALUES: "not: {$ref: 'http://schemas.invalid/a'}"},
        "not in this file",
    ),
    "a schema in itself": ({openapi.VALUES: "items: {$ref: '#/items'}"}, "cycle"),
}


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.mark.parametrize(("files", "words"), REFUSED.values(), ids=REFUSED)
def test_a_plan_names_the_part(site, files, words):
    site.write(under("a", files))
    with pytest.raises(InvalidRequest, match=words):
        module_plan(None, str(site.root))


def test_what_changes_nothing_passes(site):
    files = {
        "hooks/h_test.go": GO,
        "hooks/lib/util.go": GO,
        "Chart.yaml": "name: a",
        ".helmignore": "hooks\n\n*.md\n/t.yaml\n",
        "module.yaml": "stage: Preview\nrequirements: {kubernetes: '>= 1.28'}",
        "templates/_helpers.tpl": "",
        "templates/parts/one.yaml": "",
        "templates/t.yaml": "{% include 'parts/' ~ values.part ~ '.yaml' %}",
    }
    site.write(under("a", files))
    assert [each["name"] for each in module_plan(None, str(site.root))] == ["a"]


def test_a_go_hook_stops_its_module_or_package_and_no_failover(boot, site):
    files = {"hooks/h.go": GO, "templates/t.yaml": "{}"}
    off = {"modules/off/hooks/h.go": GO, "modules/off/values.yaml": "offEnabled: false"}
    app = boot(under("modules/a", files) | under("packages/p/1", files) | off)
    call(app, "install_package", name="p", version="1")
    assert statuses(app) == {"a": "error", "off": "disabled"}
    assert all("h.go cannot be run: it is a Go hook" in failures(app)[each] for each in "ap")
    watch = Watch(app, "xyz")
    app.routers("r")
    watch.silent.add("x")
    watch.run(80)
    assert app.bindings() == {"r": ["y"]}
    (site.root / "modules/a/hooks/h.go").unlink()
    app.settle(40)
    assert statuses(app)["a"] == "ready"


def test_a_global_go_hook_is_named_and_stops_no_failover(boot, site):
    app = boot({"global/h.go": GO})
    assert "it is a Go hook" in failures(app)["h.go"]
    watch = Watch(app, "xyz")
    app.routers("r")
    watch.silent.add("x")
    watch.run(80)
    assert app.bindings() == {"r": ["y"]}
    (site.root / "global/h.go").unlink()
    app.settle(40)
    assert failures(app) == {}


def test_a_refused_schema_stops_only_what_would_run(boot, site):
    boot({"modules/gone/templates/t.yaml": router("r")})
    shutil.rmtree(site.root / "modules/gone")
    files = {openapi.VALUES: CEL, "templates/t.yaml": "{}"}
    off = under("modules/off", files | {"values.yaml": "offEnabled: false"})
    app = boot(under("modules/a", files) | under("packages/p/1", files) | off)
    call(app, "install_package", name="p", version="1")
    assert (statuses(app), app.bindings()) == ({"a": "error", "off": "disabled"}, {})
    assert all("cannot check the rules" in failures(app)[each] for each in "ap")
    site.write({f"{folder}/{openapi.VALUES}": "{}" for folder in ("modules/a", "packages/p/1")})
    app.settle(40)
    assert failures(app) == {}


def test_a_refused_global_schema_leaves_a_fence_its_values(boot, site):
    files = {f"global/{openapi.VALUES}": CEL, "modules/values.yaml": "global: {bmc: here}"}
    app = boot(files | {"global/fence": site.hook("fence", beforeFailover=1)})
    assert "cannot check the rules" in str(failures(app))
    watch = Watch(app, "xyz")
    app.routers("r")
    watch.silent.add("x")
    watch.run(80)
    assert site.values("fence") == {"global": {"bmc": "here"}}


@pytest.mark.parametrize("folder", ["modules/a", "global"])
def test_a_script_that_misses_a_lost_schemas_default_removes_nothing(boot, site, folder):
    answer = "grep -q wanted $VALUES_PATH && echo true || echo false"
    script = f"#!/bin/sh\n({answer}) > $MODULE_ENABLED_RESULT"
    schema = f"{folder}/{openapi.VALUES}"
    files = under("modules/a", {"enabled": script, "templates/t.yaml": router("r")})
    boot(files | {schema: "properties: {wanted: {default: true}}"})
    (site.root / schema).unlink()
    app = boot()
    assert app.bindings() == {"r": []}
    assert "openapi/values.yaml is missing" in failures(app)["a"]


def test_a_hook_may_set_what_only_the_release_requires(boot, site):
    files = {
        openapi.SETTINGS: "{x-required-for-helm: [router], properties: {router: {}}}",
        openapi.VALUES: "x-extend: {schema: config-values.yaml}",
        "templates/t.yaml": ROUTER,
    }
    hook = site.hook("h", patching(add("/a/router", "r")), beforeHelm=1)
    app = boot(under("modules/a", files | {"hooks/h": hook}) | under("modules/b", files))
    assert app.bindings() == {"r": []}
    assert "values.yaml refuses $: 'router' is a required" in failures(app)["b"]


def test_router_distributed_converts_no_router_of_a_module(boot, site, make_app):
    boot({"modules/a/templates/t.yaml": router("old")})
    site.write({"modules/a/templates/t.yaml": "routers: [{id: old, name: renamed}, {id: new}]"})
    for _ in range(2):
        app = make_app(modules=site.options(), DEFAULT={"router_distributed": True})
        app.settle()
        found = {each["id"]: each["distributed"] for each in app.call("list_routers")}
        assert found == {"old": False, "new": True}


def test_a_hook_cannot_patch_kubernetes_objects(boot, site):
    then = "echo '{}' > $METRICS_PATH && echo 'operation: Delete' > $KUBERNETES_PATCH_PATH"
    app = boot({"modules/a/hooks/h": site.hook("h", then, beforeHelm=1)})
    assert "wrote to $KUBERNETES_PATCH_PATH" in failures(app)["a"]


def test_only_one_module_of_an_exclusive_group_runs(boot):
    rivals = {f"modules/{name}/module.yaml": "exclusiveGroup: cni" for name in "ab"}
    app = boot(rivals | {"modules/c/module.yaml": manifest({"a": ""})})
    assert statuses(app) == dict.fromkeys("abc", "error")
    assert "a, b share the exclusiveGroup cni" in failures(app)["a"]
    call(app, "configure_module", name="b", enabled=False)
    app.settle(40)
    assert statuses(app) == {"a": "ready", "b": "disabled", "c": "ready"}


def test_a_module_can_ask_for_confirmation_before_it_is_disabled(boot):
    warning = "disable: {confirmation: true, message: The edge goes down}"
    app = boot({"modules/a/module.yaml": warning, "modules/a/templates/t.yaml": router("r")})
    with pytest.raises(InvalidRequest, match="needs --confirm: The edge goes down"):
        app.call("configure_module", name="a", enabled=False)
    call(app, "configure_module", name="a", enabled=False, confirm=True)
    assert app.bindings() == {}


def test_schemas_give_defaults_and_keep_bad_settings_from_the_release(boot, site):
    schema = "properties: {router: {type: string, default: %s}}"
    app = boot(
        {
            f"modules/a/{openapi.SETTINGS}": schema % "own",
            f"global/{openapi.VALUES}": schema % "shared",
            "modules/a/templates/t.yaml": ROUTER + "- id: {{ global_values.router | d('x') }}",
        }
    )
    assert set(app.bindings()) == {"own", "shared"}
    call(app, "configure_module", name="a", settings={"ruoter": "other"})
    assert "'ruoter' was unexpected" in failures(app)["a"]
    app.call("configure_module", name="a", settings={})
    (site.root / "global" / openapi.VALUES).unlink()
    app = boot()
    assert "global_hooks_dir/openapi/values.yaml is missing" in failures(app)["a"]
    assert set(app.bindings()) == {"own", "shared"}


SETTINGS = {
    "definitions": {"port": {"type": "integer", "maximum": 99, "default": 80}},
    "required": ["name"],
    "properties": {
        "name": {"type": "string", "pattern": "^[a-z]+$", "nullable": True},
        "pools": {"items": {"properties": {"port": {"$ref": "#/definitions/port"}}}},
    },
    "oneOf": [{"properties": {"name": {"minLength": 1}}}],
}
VALUES = {
    "x-extend": {"schema": "config-values.yaml"},
    "properties": {
        "internal": {"default": {}, "x-required-for-helm": ["key"], "properties": {"key": {}}}
    },
}


@pytest.fixture
def schemas(site):
    site.write({openapi.SETTINGS: json.dumps(SETTINGS), openapi.VALUES: json.dumps(VALUES)})
    return openapi.read_schemas(site.root)


def test_defaults_fill_only_what_is_missing(schemas):
    static, settings = {"internal": {"key": 1}}, {"name": None, "pools": [{}, {"port": 1}]}
    document = schemas.layered(static, settings)
    assert document == static | {"name": None, "pools": [{"port": 80}, {"port": 1}]}
    openapi.validate(schemas.settings_checks(static, settings) + schemas.values_checks(document))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "'name' is a required property"),
        ({"name": "SECRET"}, r"\$.name: it breaks pattern"),
        ({"name": "a", "pools": [{"port": 100}]}, r"pools\[0\].port: it breaks maximum: 99"),
        ({"name": "a"}, r"values.yaml refuses \$.internal: 'key' is a required"),
    ],
)
def test_an_error_names_the_key_and_the_rule_but_no_value(schemas, settings, words):
    checks = schemas.settings_checks({}, settings)
    with pytest.raises(InvalidRequest, match=words) as raised:
        openapi.validate(checks + schemas.values_checks(schemas.layered({}, settings)))
    assert "SECRET" not in str(raised.value)
