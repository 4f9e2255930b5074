"""Values and settings stay out of the log, `status`, the queues' listing and notifications."""

import logging

import pytest

from tests.modules.site import add, call, patching, stuck

SECRET = 'hunter2-"SECRET'
SHOW = "cat $VALUES_PATH; echo $BMC_PASSWORD"


def told(app, caplog):
    parts = app.tasks(), app.call("list_modules"), app.events("task.failed"), stuck(app)
    return f"{parts} {caplog.text}"


@pytest.fixture(autouse=True)
def secret_in_the_environment(monkeypatch, caplog):
    monkeypatch.setenv("BMC_PASSWORD", "hunter2-bmc")
    caplog.set_level(logging.INFO, "moorage")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hooks/h", SHOW),
        ("hooks/h", f"({SHOW}) >&2; exit 1"),
        ("enabled", f"({SHOW}) >$MODULE_ENABLED_REASON; echo false >$MODULE_ENABLED_RESULT"),
        ("templates/t.yaml", "{{ values[values.dsn] }}"),
        ("templates/t.yaml", "{% include values.dsn %}"),
        ("templates/t.yaml", "{{ values.dsn }}: []"),
    ],
)
def test_a_value_is_shown_by_its_place(boot, site, caplog, name, text):
    is_script = not name.endswith(".yaml")
    files = {f"modules/a/{name}": site.hook("h", text, beforeHelm=1) if is_script else text}
    app = boot(files | {"modules/a/values.yaml": f"a: {{dsn: '{SECRET}'}}"})
    assert "hunter2" not in told(app, caplog)
    assert "dsn>" in told(app, caplog)


def test_a_secret_that_a_hook_makes_is_not_logged(boot, site, caplog):
    then = f"{patching(add('/a/token', SECRET))}; cat $VALUES_JSON_PATCH_PATH"
    app = boot({"modules/a/hooks/h": site.hook("h", then, onStartup=1)})
    assert "hunter2" not in told(app, caplog)
    assert "/a/token" in caplog.text


def test_a_refused_record_does_not_quote_a_password(boot, caplog):
    template = "networks: [{name: n, subnets: [{cidr: {{ values.password }}}]}]"
    app = boot({"modules/a/templates/t.yaml": template})
    call(app, "configure_module", name="a", settings={"password": SECRET})
    assert "hunter2" not in told(app, caplog)
    assert "<a.password>" in told(app, caplog)


def test_a_jq_error_quotes_no_record(app, boot, site, caplog):
    app.agent("hunter2")
    watch = {"kind": "Agent", "jqFilter": ".host + 1"}
    app = boot({"global/h": site.hook("h", kubernetes=[watch])})
    assert "hunter2" not in told(app, caplog)
    assert "cannot be added" in told(app, caplog)


def test_a_hooks_files_are_the_daemons_alone(boot, site):
    then = f"stat -c %a $VALUES_PATH $VALUES_JSON_PATCH_PATH ${{VALUES_PATH%/*}} >{site.root}/modes"
    boot({"global/h": site.hook("h", then, onStartup=1)})
    assert (site.root / "modes").read_text().split() == ["600", "600", "700"]
