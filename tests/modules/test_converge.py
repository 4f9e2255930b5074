"""Start-up, the order of modules, and which of them are enabled."""

import shutil

import pytest

from moorage_rpc.exceptions import ModuleNotFound
from tests.modules.site import (
    ROUTER,
    add,
    call,
    failures,
    manifest,
    patching,
    queued,
    router,
    statuses,
    step_until,
)

PARALLEL = {f"parallel_queue_{number}" for number in range(20)}


def modules(site, then="", **manifests):
    files = {f"modules/{name}/module.yaml": text for name, text in manifests.items()}
    return files | {f"modules/{n}/hooks/h": site.hook(n, then, beforeHelm=1) for n in manifests}


def runs(app):
    return {task["target"]: task["queue"] for task in app.tasks() if task["type"] == "ModuleRun"}


def test_main_and_twenty_parallel_queues_exist_from_the_start(app):
    assert {queue["name"] for queue in app.call("list_queues")} >= {"main", *PARALLEL}


def test_main_starts_with_the_global_hooks_and_ends_with_the_purge(boot, site):
    hook = site.hook(
        "h", onStartup=1, schedule=[{"crontab": "0 0 * * *"}], kubernetes=[{"kind": "Host"}]
    )
    app = boot({"global/h": hook, "modules/a/values.yaml": ""}, settled=False)
    step_until(app, lambda: "GlobalHookRun" in queued(app, "main"))
    assert queued(app, "main") == [
        "GlobalHookRun",
        "GlobalHookEnableScheduleBindings",
        "GlobalHookEnableKubernetesBindings",
        "GlobalHookWaitKubernetesSynchronization",
        "ConvergeModules",
    ]
    step_until(app, lambda: queued(app, "main") == ["DiscoverHelmReleases"])
    assert statuses(app) == {"a": "ready"}


def test_critical_modules_go_by_weight_and_the_others_by_requirement_alone(boot, site):
    files = modules(
        site,
        heavy=manifest(critical=True, weight=50),
        light=manifest(critical=True, weight=10),
        needy=manifest({"heavy": ""}, critical=True, weight=1),
        web=manifest({"base": ""}, weight=1),
        base=manifest(weight=999),
    )
    files["global/a"] = site.hook("second", onStartup=2, beforeAll=1, afterAll=1)
    boot(files | {"global/b": site.hook("first", onStartup=1)})
    assert " ".join(site.names()) == "first second second light heavy needy base web second"
    assert site.stages("second") == ["onStartup", "beforeAll", "afterAll"]


def test_a_critical_module_runs_in_main_and_holds_the_rest_back(boot, site):
    app = boot(modules(site, site.until_mended, core=manifest(critical=True), web=manifest()))
    assert runs(app) == {"core": "main"}
    assert statuses(app) == {"core": "error", "web": "pending"}
    site.mend()
    app.settle(5)
    assert statuses(app) == {"core": "ready", "web": "ready"}


def test_critical_modules_of_one_weight_run_side_by_side_while_main_waits(boot, site):
    twin = manifest(critical=True, weight=1)
    app = boot(modules(site, site.until_mended, a=twin, b=twin, c=manifest(critical=True)))
    assert runs(app) == {"a": "parallel_queue_0", "b": "parallel_queue_1"}
    head = app.tasks()[0]
    assert (head["queue"], head["type"], head["target"]) == ("main", "ParallelModuleRun", "a, b")
    assert "out of coffee" in head["waiting_for"]
    site.mend()
    app.settle(5)
    assert (site.names()[-1], app.tasks()) == ("c", [])


def test_functional_modules_are_dealt_over_all_parallel_queues(boot):
    app = boot({f"modules/m{n}/templates/t.yaml": "[" for n in range(20)})
    assert set(runs(app).values()) == PARALLEL


def test_a_failed_run_lets_its_queue_go_on_and_backs_off_from_five_seconds(boot, site):
    files = {f"modules/m{n}/values.yaml": "" for n in range(21)}
    app = boot(files | modules(site, site.until_mended, a=manifest()))
    assert [name for name, status in statuses(app).items() if status != "ready"] == ["a"]
    assert failures(app)["a"].endswith("out of coffee")
    app.settle(4.9)
    assert site.names() == ["a"]
    app.settle(0.2)
    assert site.names() == ["a", "a"]
    assert len(app.events("task.failed")) == 2


def test_identical_tasks_are_merged(boot, site):
    app = boot(modules(site, a=manifest()))
    for size in range(5):
        app.call("configure_module", name="a", settings={"size": size})
    app.settle()
    assert (site.names(), site.values("a")["a"]) == (["a", "a"], {"size": 4})


REQUIREMENTS = {
    "met": (">= 1.2", "", None),
    "too old": (">= 2", "", "requires base >= 2, which is 1.2.0"),
    "disabled": (">= 1", "baseEnabled: false", "requires base, which is disabled"),
    "optional and disabled": (">= 2 !optional", "baseEnabled: false", None),
    "optional and too old": (">= 2 !optional", "", "requires base >= 2, which is 1.2.0"),
}


@pytest.mark.parametrize(
    ("constraint", "values", "reason"), REQUIREMENTS.values(), ids=REQUIREMENTS
)
def test_requirement(boot, site, constraint, values, reason):
    files = modules(site, a=manifest({"base": constraint}), base=manifest(version="1.2.0"))
    listed = boot(files | {"modules/values.yaml": values}).call("list_modules")[0]
    assert (listed["status"], listed["reason"]) == ("disabled" if reason else "ready", reason)


def test_a_cycle_harms_no_other_module_and_disabling_a_member_opens_it(boot, site):
    hen, egg = manifest({"egg": "!optional"}), manifest({"hen": ""})
    app = boot(modules(site, hen=hen, egg=egg, cow=manifest()))
    assert statuses(app) == {"cow": "ready", "egg": "error", "hen": "error"}
    assert "egg -> hen -> egg" in failures(app)["hen"]
    call(app, "configure_module", name="egg", enabled=False)
    app.settle(5)
    assert statuses(app) == {"cow": "ready", "egg": "disabled", "hen": "ready"}


SCRIPTS = {
    "agrees": ("echo true >$MODULE_ENABLED_RESULT", "ready", ""),
    "vetoes": (
        "echo false >$MODULE_ENABLED_RESULT; echo no disks >$MODULE_ENABLED_REASON",
        "disabled",
        "no disks",
    ),
    "is silent": ("", "error", "neither true nor false"),
    "fails": ("echo lost >&2; exit 3", "error", "status 3: lost"),
}


@pytest.mark.parametrize(("script", "status", "reason"), SCRIPTS.values(), ids=SCRIPTS)
def test_the_enabled_script(boot, script, status, reason):
    app = boot({"modules/a/enabled": f"#!/bin/sh\n{script}", "modules/b/values.yaml": ""})
    assert statuses(app) == {"a": status, "b": "ready"}
    assert reason in (app.call("list_modules")[0]["reason"] or "")


def test_a_global_hook_may_disable_a_module_and_the_operator_overrides_it(boot, site):
    hook = site.hook("h", patching(add("/aEnabled", False)), beforeAll=1)
    app = boot({"global/h": hook, "modules/a/values.yaml": ""})
    assert statuses(app) == {"a": "disabled"}
    call(app, "configure_module", name="a", enabled=True)
    assert statuses(app) == {"a": "ready"}


def test_a_flag_that_is_text_is_refused(boot, site):
    app = boot({"global/h": site.hook("h", patching(add("/aEnabled", "false")), beforeAll=1)})
    assert "/aEnabled to true or false" in failures(app)["h"]


def test_after_all_hooks_that_change_values_cause_another_converge(boot, site):
    hook = site.hook("h", patching(add("/global/zone", "east")), afterAll=1)
    app = boot(modules(site, a=manifest()) | {"global/h": hook})
    assert (site.names(), app.tasks()) == (["a", "h", "a", "h"], [])
    assert site.values("a")["global"]["zone"] == "east"


def test_after_all_hooks_that_never_settle_are_slowed_down(boot, site):
    hook = site.hook("h", patching(add("/global/runs/-", 1)), afterAll=1)
    app = boot({"global/h": hook, "modules/values.yaml": "global: {runs: []}"})
    assert len(site.names()) == 5
    assert "afterAll" in app.tasks()[0]["waiting_for"]
    app.settle(61)
    assert len(site.names()) == 6


@pytest.mark.parametrize("critical", [True, False])
@pytest.mark.parametrize(
    "binding",
    [
        {"beforeHelm": 1},
        {"onStartup": 1},
        {"nonsense": 1},
        {"schedule": [{"crontab": "* * * * * *"}]},
    ],
    ids=lambda binding: next(iter(binding)),
)
def test_a_broken_module_can_be_disabled(boot, site, critical, binding):
    app = boot(
        {
            "modules/a/module.yaml": manifest(critical=critical),
            "modules/a/hooks/h": site.hook("h", "exit 1", **binding),
            "modules/b/values.yaml": "",
        }
    )
    app.settle(2)
    assert failures(app)
    app.call("configure_module", name="a", enabled=False)
    app.settle(2)
    assert (statuses(app), app.tasks()) == ({"a": "disabled", "b": "ready"}, [])


def test_a_module_that_cannot_be_read_keeps_its_records_until_it_is_mended(boot, site):
    boot({"modules/a/module.yaml": "name: b", "modules/a/templates/t.yaml": router("r")})
    app = boot({"modules/a/module.yaml": "name: ["})
    assert (statuses(app), list(app.bindings())) == ({"a": "error"}, ["r"])
    site.write({"modules/a/module.yaml": "name: b"})
    app.settle(5)
    assert (statuses(app), list(app.bindings())) == ({"b": "ready"}, ["r"])


def test_settings_outlast_a_restart_and_the_release_of_a_gone_module_does_not(boot, site):
    app = boot({"modules/a/templates/t.yaml": ROUTER, "modules/b/templates/t.yaml": router("b")})
    call(app, "configure_module", name="a", settings={"router": "a"})
    assert set(app.bindings()) == {"a", "b"}
    shutil.rmtree(site.root / "modules/b")
    app = boot()
    assert (statuses(app), list(app.bindings())) == ({"a": "ready"}, ["a"])


def test_a_missing_modules_dir_is_an_error_and_purges_nothing(boot, site):
    boot({"modules/a/templates/t.yaml": router("r")})
    app = boot(modules_dir=str(site.root / "unmounted"))
    app.settle(60)
    assert "unmounted: No such file" in failures(app)[""]
    assert list(app.bindings()) == ["r"]


def test_dependants_are_deleted_first_even_after_a_restart(boot, site):
    files = {"modules/z/module.yaml": manifest({"a": ""})}
    for name in "az":
        files[f"modules/{name}/hooks/h"] = site.hook(name, beforeDeleteHelm=1)
        files[f"modules/{name}/templates/t.yaml"] = router(name)
    boot(files)
    app = boot({"modules/values.yaml": "aEnabled: false"})
    assert (site.names(), app.bindings()) == (["z", "a"], {})


def test_an_unknown_module_cannot_be_configured(boot):
    with pytest.raises(ModuleNotFound, match="typo"):
        boot({"modules/a/values.yaml": ""}).call("configure_module", name="typo", enabled=True)


def test_a_disabled_modules_tick_cannot_get_ahead_of_its_deletion(boot, site):
    each_minute = [{"crontab": "* * * * *"}]
    app = boot(
        {
            "global/slow": site.hook("slow", schedule=each_minute),
            "modules/a/hooks/h": site.hook("h", "exit 1", schedule=each_minute),
        }
    )
    app.database.now += 60
    [slow] = app.turn() or app.turn()
    app.call("configure_module", name="a", enabled=False)
    app.database.now += 60
    app.turn()  # the tick is queued while `main` is still busy
    app.runner.resumable.append(slow)
    app.settle()
    assert (statuses(app), app.tasks()) == ({"a": "disabled"}, [])
