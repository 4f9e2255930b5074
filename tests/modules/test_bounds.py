"""Templates, filters, hooks and patches that loop or explode."""

import threading

import psutil
import pytest

from tests.harness import host
from tests.integration.rig import wait
from tests.modules.site import add, failures, patching

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
TEMPLATES = {
    "timed out after 2 s": ENDLESS,
    "512 MiB of memory": "{{ 'x' * 2**31 }}",
    "limit of 16 MiB": "{% for a in range(99999) %}{{ [a] * 9999 }}{% endfor %}",
    "20,000 records": "routers: [&r {id: r}" + ", *r" * 20_000 + "]",
}


@pytest.mark.parametrize(("words", "template"), TEMPLATES.items(), ids=TEMPLATES)
def test_a_template_ends_at_a_limit(boot, words, template):
    seconds = 2 if template == ENDLESS else 60
    app = boot({"modules/m/templates/t.yaml": template}, hook_timeout=seconds)
    assert words in failures(app)["m"]


def test_a_template_ends_as_soon_as_its_module_is_disabled(boot):
    def renderers():
        children = psutil.Process().children()
        return [each for each in children if "sandbox" in " ".join(each.cmdline())]

    app = boot({"modules/m/templates/t.yaml": ENDLESS}, settled=False)
    running = threading.Thread()
    while not renderers():
        for attempt in app.turn():
            running = threading.Thread(target=attempt.do_work, daemon=True)
            running.start()
            wait(lambda thread=running: not thread.is_alive() or renderers())
            if not running.is_alive():
                app.runner.resumable.append(attempt)
    app.call("configure_module", name="m", enabled=False)
    running.join(5)
    assert (running.is_alive(), renderers()) == (False, [])


FILTERS = {
    ".[": "jqFilter: jq: error",
    "last(repeat(1))": "timed out after 2 s",
    'repeat("x" * 99999)': "over 16 MiB more than it is given",
    '[range(99) as $n | "x" * (99999999 + $n)] | length': "512 MiB of memory",
}


@pytest.mark.parametrize(("program", "words"), FILTERS.items())
def test_a_jq_filter_ends_at_a_limit(boot, site, program, words):
    hook = site.hook("h", kubernetes=[{"kind": "Host", "jqFilter": program}])
    seconds = 2 if "timed out" in words else 60
    app = boot({"modules/m/hooks/h": hook}, settled=False, hook_timeout=seconds)
    app.call("update_inventory", hosts=[host("one")])
    app.settle()
    assert words in "".join(failures(app).values())


OUTPUT = "$VALUES_JSON_PATCH_PATH"
HOOKS = {
    "limit of 1 MiB": f"while :; do head -c 500000 /dev/zero >> {OUTPUT}; sleep 0.05; done",
    "no longer a plain file": f"rm {OUTPUT}; mkfifo {OUTPUT}",
    "10,000 operations": f"yes {{}} | head -n 300000 > {OUTPUT}",
    "limit of 64 levels": patching(add("/m" + "/" * 100, 1)),
}


@pytest.mark.parametrize(("words", "script"), HOOKS.items(), ids=HOOKS)
def test_a_hook_is_stopped_at_a_limit_of_what_it_writes(boot, site, words, script):
    app = boot({"modules/m/hooks/h": site.hook("h", script, beforeHelm=1)}, hook_timeout=20)
    assert words in failures(app)["m"]
