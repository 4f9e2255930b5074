"""The hook protocol: bindings, contexts, values and patches."""

import json

import pytest

from moorage.modules.bindings import MODULE_STAGES, read_bindings
from moorage_rpc.exceptions import InvalidRequest
from tests.harness import host
from tests.modules.site import ROUTER, add, call, failures, patching, queued, router, statuses

HOSTS = {"name": "hosts", "kind": "Host"}
MINUTELY = {"name": "tick", "crontab": "* * * * *"}


def test_the_life_cycle(boot, site):
    hook = site.hook("h", **dict.fromkeys(MODULE_STAGES, 1))
    app = boot(
        {
            "modules/a/hooks/deep/h": hook,
            "modules/a/hooks/lib/h": hook,
            "modules/a/templates/t.yaml": router("r"),
        }
    )
    call(app, "configure_module", name="a", settings={})
    call(app, "configure_module", name="a", enabled=False)
    call(app, "configure_module", name="a", enabled=True)
    run = ["beforeHelm", "afterHelm"]
    deletion = ["beforeDeleteHelm", "afterDeleteHelm"]
    assert site.stages("h") == ["onStartup", *run, *run, *deletion, "onStartup", *run]


def test_later_layers_of_values_win_and_other_modules_are_not_seen(boot, site):
    app = boot(
        {
            "modules/values.yaml": "global: {g: 1}\nother: {x: 1}\nmyApp: {a: 1, b: 1, c: 1}",
            "modules/my-app/values.yaml": "myApp: {b: 2, c: 2, d: 2}",
            "modules/my-app/hooks/h": site.hook("h", patching(add("/myApp/d", 4)), beforeHelm=1),
        }
    )
    call(app, "configure_module", name="my-app", settings={"c": 3, "d": 3})
    call(app, "configure_module", name="global", settings={"h": 2})
    assert site.values("h") == {
        "global": {"g": 1, "h": 2, "enabledModules": ["my-app"]},
        "myApp": {"a": 1, "b": 2, "c": 3, "d": 4},
    }


@pytest.mark.parametrize("variable", ["VALUES_JSON_PATCH_PATH", "CONFIG_VALUES_JSON_PATCH_PATH"])
def test_a_patch_outlasts_a_restart(boot, site, variable):
    boot(
        {
            "modules/a/hooks/h": site.hook(
                "h", patching(add("/a/x", 1), variable=variable), afterHelm=1
            )
        }
    )
    assert (site.names(), site.values("h")["a"]) == (["h", "h"], {"x": 1})
    boot({"modules/a/hooks/h": site.hook("h", afterHelm=1)})
    assert site.values("h")["a"] == {"x": 1}


BAD_RUNS = {
    "replaces": (patching({"op": "replace", "path": "/a/x", "value": 1}), "not replace"),
    "patches the global values": (patching(add("/global/x", 1)), "may not touch /global/x"),
    "adds below nothing": (patching(add("/a/x/y", 1)), "cannot add /a/x/y"),
    "writes no JSON": ("echo oops >$VALUES_JSON_PATCH_PATH", "not JSON"),
    "writes a huge patch": ("head -c 2000000 /dev/zero >$VALUES_JSON_PATCH_PATH", "1 MiB"),
    "hangs": ("sleep 600", "timed out"),
    "floods": ("yes >&2", "timed out"),
}


@pytest.mark.parametrize(("script", "words"), BAD_RUNS.values(), ids=BAD_RUNS)
def test_a_bad_run_fails_its_module_alone(boot, site, script, words):
    files = {"modules/a/hooks/h": site.hook("h", script, beforeHelm=1), "modules/b/values.yaml": ""}
    app = boot(files, hook_timeout=1 if words == "timed out" else 60)
    assert statuses(app) == {"a": "error", "b": "ready"}
    assert words in failures(app)["a"]
    assert len(failures(app)["a"]) < 5000


@pytest.mark.parametrize("script", ["", "exit 1", "echo hello", "sleep 600"])
def test_a_global_hook_without_a_configuration_harms_nothing_else(boot, site, script):
    app = boot({"global/h": f"#!/bin/sh\n{script}", "modules/a/values.yaml": ""}, hook_timeout=0.3)
    assert (statuses(app), list(failures(app))) == ({"a": "ready"}, ["h"])
    assert str(site.root / "global/h") in app.components.modules.global_hooks.obstacle(
        "beforeFailover"
    )


def test_a_mended_global_hook_joins_in(boot, site):
    app = boot({"global/h": "#!/bin/sh\n"})
    site.write({"global/h": site.hook("h", onStartup=1, beforeAll=1)})
    app.settle(5)
    assert (site.stages("h"), app.tasks()) == (["onStartup", "beforeAll"], [])


REFUSED = {
    "kubernetesValidating": {"kubernetesValidating": []},
    "beforeAll": {"beforeAll": 1},
    "labelSelector": {"kubernetes": [HOSTS | {"labelSelector": {}}]},
    "namespace": {"kubernetes": [HOSTS | {"namespace": {}}]},
    "Pod": {"kubernetes": [{"kind": "Pod"}]},
    "waitForSynchronization": {"kubernetes": [HOSTS | {"waitForSynchronization": False}]},
    "crontab": {"schedule": [{"crontab": "often"}]},
    "includeSnapshotsFrom": {"schedule": [MINUTELY | {"includeSnapshotsFrom": ["hosts"]}]},
    "configVersion": {"configVersion": "v0"},
}


@pytest.mark.parametrize(("key", "config"), REFUSED.items(), ids=REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(key, config):
    with pytest.raises(InvalidRequest, match=key):
        read_bindings(json.dumps({"configVersion": "v1"} | config), MODULE_STAGES, "hook")


def test_a_schedule_ticks_with_snapshots_until_its_module_is_disabled(boot, site):
    watch = HOSTS | {"executeHookOnEvent": [], "executeHookOnSynchronization": False}
    schedule = MINUTELY | {"includeSnapshotsFrom": ["hosts"]}
    app = boot({"modules/a/hooks/h": site.hook("h", schedule=[schedule], kubernetes=[watch])})
    app.settle(180)
    call(app, "configure_module", name="a", enabled=False)
    app.settle(180)
    tick = {"binding": "tick", "type": "Schedule", "snapshots": {"hosts": []}}
    assert site.contexts("h") == [tick] * 3


@pytest.mark.parametrize(("allowed", "left"), [(True, []), (False, ["GlobalHookRun"])])
def test_a_failing_hook_is_retried_unless_it_may_fail_and_ticks_do_not_pile_up(
    boot, site, allowed, left
):
    schedule = MINUTELY | {"queue": "ticks", "allowFailure": allowed}
    app = boot({"global/h": site.hook("h", "exit 1", schedule=[schedule])})
    app.settle(180)
    assert queued(app, "ticks") == left
    assert (len(site.names()) == 3) == allowed


@pytest.mark.parametrize("queue", ["main", "own"])
@pytest.mark.parametrize("path", ["global/h", "modules/a/hooks/h"])
def test_a_watch_gets_what_exists_and_then_each_change(app, boot, site, path, queue):
    app.routers("old")
    app = boot({path: site.hook("h", resources=[{"kind": "Router", "queue": queue}])})
    app.routers("new")
    app.call("delete_router", router_id="old")
    app.settle()
    first, *events = site.contexts("h")
    assert (first["type"], [o["object"]["id"] for o in first["objects"]]) == (
        "Synchronization",
        ["old"],
    )
    assert [(e["watchEvent"], e["object"]["id"]) for e in events] == [
        ("Added", "new"),
        ("Deleted", "old"),
    ]


def test_a_filter_and_a_selector_hide_other_changes(boot, site):
    watch = HOSTS | {"jqFilter": ".vcpus", "nameSelector": {"matchNames": ["one"]}}
    app = boot({"global/h": site.hook("h", kubernetes=[watch])})
    for record in (host("one"), host("two"), host("one", local_gb=1), host("one", vcpus=8)):
        call(app, "update_inventory", hosts=[record])
    events = [(each["watchEvent"], each["filterResult"]) for each in site.contexts("h")[1:]]
    assert events == [("Added", 32), ("Modified", 8)]


def test_a_group_gets_one_context_with_all_its_snapshots(boot, site):
    watches = [{"name": kind, "kind": kind, "group": "all"} for kind in ("Host", "Router")]
    app = boot({"global/h": site.hook("h", kubernetes=watches)})
    call(app, "update_inventory", hosts=[host("one"), host("two")])
    [context] = site.contexts("h")[2:]
    assert (context["type"], context["groupName"]) == ("Group", "all")
    assert {name: len(each) for name, each in context["snapshots"].items()} == {
        "Host": 2,
        "Router": 0,
    }


def test_no_event_is_lost_while_a_hook_fails(boot, site):
    watch = HOSTS | {"executeHookOnSynchronization": False}
    app = boot({"global/h": site.hook("h", site.until_mended, kubernetes=[watch])})
    for name in "abc":
        call(app, "update_inventory", hosts=[host(name)])
    site.mend()
    app.settle(5)
    assert [each["object"]["host"] for each in site.contexts("h")] == list("aabc")


def test_a_module_waits_for_its_synchronization(boot, site):
    hook = site.hook("h", site.until_mended, kubernetes=[HOSTS | {"queue": "own"}])
    app = boot({"modules/a/hooks/h": hook})
    assert statuses(app) == {"a": "pending"}
    site.mend()
    app.settle(5)
    assert statuses(app) == {"a": "ready"}


def test_a_scheduled_patch_renders_the_module_again(boot, site):
    app = boot(
        {
            "modules/a/hooks/h": site.hook(
                "h", patching(add("/a/router", "new")), schedule=[MINUTELY]
            ),
            "modules/a/values.yaml": "a: {router: old}",
            "modules/a/templates/t.yaml": ROUTER,
        }
    )
    assert list(app.bindings()) == ["old"]
    app.settle(60)
    assert list(app.bindings()) == ["new"]


@pytest.mark.parametrize("path", ["global/h", "modules/a/hooks/h"])
def test_waiting_events_outlast_restarts_if_no_synchronization_stands_for_them(boot, site, path):
    routers = {"name": "routers", "kind": "Router", "executeHookOnSynchronization": False}
    hosts = {"name": "hosts", "kind": "Host", "executeHookOnSynchronization": False}
    app = boot({path: site.hook("h", site.until_mended, kubernetes=[routers])})
    app.routers("r")
    app.settle()
    call(app, "delete_router", router_id="r")
    (site.root / path).unlink()
    assert "HeldEvents" in [task["type"] for task in boot().tasks()]
    app = boot({path: site.hook("again", kubernetes=[hosts, routers])})
    events = [(each["binding"], each["watchEvent"]) for each in site.contexts("again")]
    assert (events, app.tasks()) == ([("routers", "Added"), ("routers", "Deleted")], [])
