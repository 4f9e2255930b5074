"""The parts of addon-operator's modules that moorage honours, and those that it refuses."""

import json

import pytest

from moorage.cli.commands.queues import module_plan
from moorage.modules import openapi
from moorage_rpc.exceptions import InvalidRequest
from tests.modules.site import ROUTER, call, failures, manifest, router, statuses
from tests.routers.watch import Watch

GO = "package hooks\n\nvar _ = sdk.RegisterFunc(&go_hook.HookConfig{}, run)\n"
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
    "a rule in CEL": ({openapi.VALUES: "x-deckhouse-validations: [{}]"}, "x-deckhouse-validations"),
    "a schema elsewhere": ({openapi.VALUES: "$ref: 'other.yaml#/a'"}, "not in this file"),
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
        ".helmignore": "hooks\n\n*.md\n",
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


def test_a_global_go_hook_is_named(boot):
    assert "it is a Go hook" in failures(boot({"global/h.go": GO}))["h.go"]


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
