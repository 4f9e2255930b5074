"""Which of the hooks' patches stand, through runs and restarts."""

import random

import jsonpatch
import jsonpointer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.modules import patches
from moorage.modules.records import Patch, SavedState
from moorage_rpc.exceptions import InvalidRequest
from tests.harness import host
from tests.modules.site import add, call, failures, patching, server, servers, skip, stuck

pytestmark = pytest.mark.usefixtures("with_a_host")

MINUTELY = [{"crontab": "* * * * *", "queue": "ticks"}]
ROUTERS = "routers: [{% for id in values.ids %}{id: {{ id }}}, {% endfor %}]"


def wanting(flag):
    return f"{{% if {flag} | default(false) %}}{server('db')}{{% endif %}}"


ASKERS = {
    "a module's hook": ("modules/a/hooks/h", "/a/on", wanting("values.on"), ""),
    "a global hook": ("global/h", "/global/on", wanting("global_values.on"), ""),
    "a flag": ("global/h", "/aEnabled", server("db"), "aEnabled: false"),
}


@pytest.fixture(params=ASKERS.values(), ids=ASKERS)
def asked(request, boot, site):
    """An app whose server exists because of a schedule's patch, and the path of that hook."""
    hook, path, template, values = request.param
    app = boot(
        {
            hook: site.hook("h", patching(add(path, True)), schedule=MINUTELY),
            "modules/a/templates/t.yaml": template,
            "modules/a/values.yaml": values,
        }
    )
    app.settle(60)
    assert list(servers(app)) == ["db"]
    return app, site.root / hook


def test_a_restart_keeps_the_server_until_the_hook_withdraws_it(asked, boot):
    app, hook = asked
    before = servers(app)
    hook.write_text(hook.read_text().replace('"value": true', '"value": false'))
    app = boot()
    assert (servers(app), app.tasks()) == (before, [])
    app.settle(60)
    assert servers(app) == {}


def test_the_patches_of_a_vanished_hook_stand_until_the_operator_drops_them(asked, boot):
    app, hook = asked
    before = servers(app)
    hook.unlink()
    app = boot()
    app.settle(120)
    assert servers(app) == before
    assert f"{hook}, which is gone" in stuck(app)
    skip(app, "MissingHook")
    assert (servers(app), app.tasks()) == ({}, [])


def test_a_vanished_hook_runs_again_once_it_is_back(asked, boot, site):
    _, hook = asked
    away = hook.rename(site.root / "away")
    app = boot()
    away.rename(hook)
    app.settle(70)
    assert (site.names(), app.tasks()) == (["h", "h"], [])


def test_an_upgrade_from_a_version_that_stored_no_patches_waits_for_the_hook(asked, boot):
    app, _ = asked
    before, configs = servers(app), app.components.modules._modules.configs
    with app.store.writing() as tx:
        for config in list(configs.all()):
            tx.update(configs, config, saved=SavedState())
    app = boot()
    assert "has not run since the upgrade" in failures(app)["a"]
    app.settle(120)
    assert (servers(app), app.tasks()) == (before, [])


def test_a_packages_patches_stand_too(boot, site):
    hook = site.hook("h", patching(add("/p/on", True)), schedule=MINUTELY)
    app = boot(
        {"packages/p/1/hooks/h": hook, "packages/p/1/templates/t.yaml": wanting("values.on")}
    )
    call(app, "install_package", name="p", version="1")
    app.settle(60)
    before = servers(app)
    assert before
    assert servers(boot()) == before


def listing(files):
    return {"modules/a/values.yaml": "a: {ids: []}", "modules/a/templates/t.yaml": ROUTERS} | files


@pytest.mark.parametrize(
    ("then", "left"),
    [(patching(add("/a/ids/-", "new")), ["new"]), (patching(), []), ("", ["old"])],
    ids=["another patch", "an empty patch", "nothing"],
)
def test_what_the_next_run_writes_replaces_them(boot, site, then, left):
    boot(
        listing(
            {"modules/a/hooks/h": site.hook("h", patching(add("/a/ids/-", "old")), onStartup=1)}
        )
    )
    assert list(boot({"modules/a/hooks/h": site.hook("h", then, onStartup=1)}).bindings()) == left


def test_a_default_that_is_set_at_start_up_does_not_undo_a_later_tick(boot, site):
    then = (
        f"if grep -q onStartup $BINDING_CONTEXT_PATH; then {patching(add('/a/ids', []))}; "
        f"else {patching(add('/a/ids/-', 'r'))}; fi"
    )
    hook = site.hook("h", then, onStartup=1, schedule=MINUTELY)
    boot(listing({"modules/a/hooks/h": hook})).settle(60)
    assert list(boot().bindings()) == ["r"]


def test_an_event_adds_to_what_earlier_events_wrote(boot, site):
    then = (
        """name=$(grep -o '"name": "[a-z]*' $BINDING_CONTEXT_PATH | cut -d'"' -f4)\n"""
        + patching(add("/a/ids/-", "@")).replace("@", "'$name'")
    )
    hook = site.hook(
        "h", then, kubernetes=[{"kind": "Host", "executeHookOnSynchronization": False}]
    )
    call(boot(listing({"modules/a/hooks/h": hook})), "update_inventory", hosts=[host("one")])
    call(app := boot(), "update_inventory", hosts=[host("two")])
    assert set(app.bindings()) == {"one", "two"}


def after_runs(base, runs):
    standing = ()
    for hook, operation in runs:
        new = [Patch(hook, "tick", operation)]
        standing = patches.after_run(base, standing, new, lambda _: False, "gh")
    return standing


OPERATIONS = st.builds(
    lambda op, key, value: {"op": op, "path": f"/a/{key}", "value": value},
    st.sampled_from(["add", "remove"]),
    st.sampled_from(["x", "y", "80"]),
    st.integers(0, 3),
)


@given(st.lists(st.tuples(st.sampled_from("gh"), OPERATIONS), max_size=30))
def test_few_patches_are_stored_and_they_give_what_all_would(runs):
    base = {"a": {"x": 9}}
    standing = after_runs(base, runs)
    everything = [Patch(hook, "tick", operation) for hook, operation in runs]
    assert patches.applied(base, standing) == patches.applied(base, everything)
    assert len(standing) <= 6


def test_keys_that_come_and_go_leave_nothing_stored():
    operations = [
        o for n in range(50) for o in (add(f"/a/k{n}", 1), {"op": "remove", "path": f"/a/k{n}"})
    ]
    assert after_runs({"a": {}}, [("h", each) for each in operations]) == ()


def test_a_list_that_grows_for_ever_is_refused():
    with pytest.raises(InvalidRequest, match="4 MiB"):
        after_runs({"a": {"l": []}}, [("h", add("/a/l/-", "x" * 2**20))] * 4)


LISTS = {"a": {"l": [{"m": [0, 1]}, {"m": []}], "d": {"0": {}, "1": {"m": [2]}}}}


def random_operation(chance, serial):
    keys = [chance.choice("lld"), chance.choice("0012-"), chance.choice("mx"), chance.choice("01-")]
    path = "/".join(["/a", *keys[: chance.choice([1, 2, 2, 2, 3, 3, 3, 4, 4])]])
    value = chance.choice([serial, [{"n": serial}], {"0": {"n": serial}}, {"m": [serial]}])
    return add(path, value) if chance.random() < 0.75 else {"op": "remove", "path": path}


@pytest.mark.parametrize("seed", range(4))
def test_what_is_stored_gives_what_applying_each_operation_in_turn_does(seed):
    chance = random.Random(seed)
    for _ in range(60):
        standing, expected = (), LISTS
        for serial in range(30):
            operation = random_operation(chance, serial)
            try:
                expected = jsonpatch.apply_patch(expected, [operation])
            except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
                if operation["op"] == "add":
                    continue
            new = [Patch(chance.choice(["g", "h", "h", "gone"]), "tick", operation)]
            standing = patches.after_run(LISTS, standing, new, lambda _: False, ["g", "h"])
            assert patches.applied(LISTS, standing) == expected


@pytest.mark.parametrize(
    "tick",
    [[add("/a/l", []), add("/a/l/0", 1), add("/a/l/0", 2)], [add("/a/l/0/x", 1)]],
    ids=["a list is built again", "an element's key is set again"],
)
def test_a_schedules_patches_of_a_list_do_not_pile_up(tick):
    assert len(after_runs(LISTS, [("h", each) for each in tick * 9])) == len(tick)


@pytest.mark.parametrize(
    ("earlier", "then", "ids"),
    [
        ([add("/a/ids/0", "new")], [{"op": "remove", "path": "/a/ids/0"}], ["old"]),
        ([add("/a/ids/0", "new"), {"op": "remove", "path": "/a/ids/1"}], None, ["new"]),
    ],
    ids=["it names an element of the list that it saw", "it writes the same again"],
)
def test_a_hooks_indexes_after_a_restart(earlier, then, ids):
    base = {"a": {"ids": ["old"]}}
    new = [Patch("h", "tick", each) for each in then or earlier]
    old = after_runs(base, [("h", each) for each in earlier])
    standing = patches.after_run(base, old, new, lambda _: True, "h")
    assert patches.applied(base, standing) == {"a": {"ids": ids}}
