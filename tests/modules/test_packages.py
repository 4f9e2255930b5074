"""The Marketplace queues."""

import pytest

from moorage_rpc.exceptions import InvalidRequest, PackageNotFound
from tests.harness import host
from tests.modules.site import ROUTER, call, failures, queued, router, step_until

INSTALL = ["Deploy", "Load", "Configure", "Enable", "Run"]


def install(app, name="p", version="1", **more):
    call(app, "install_package", name=name, version=version, **more)


def test_each_operation_queues_its_tasks_in_order(boot):
    app = boot({"packages/p/1/values.yaml": "", "packages/p/2/values.yaml": ""})
    for method, arguments, tasks in [
        ("install_package", {"version": "1"}, INSTALL),
        ("install_package", {"version": "1", "settings": {"x": 1}}, INSTALL[2:]),
        ("install_package", {"version": "2"}, ["Disable", *INSTALL]),
        ("remove_package", {}, ["Disable", "Undeploy"]),
    ]:
        app.call(method, name="p", **arguments)
        assert queued(app, "p") == tasks
        for done in range(1, len(tasks) + 1):
            step_until(app, lambda left=tasks[done:]: queued(app, "p") == left)
    assert app.call("list_packages") == []
    assert "p" not in [queue["name"] for queue in app.call("list_queues")]


def test_a_failed_task_holds_its_own_queue_alone_and_waits_15_to_60_seconds(boot, site):
    app = boot(
        {
            "packages/p/1/hooks/h": site.hook("h", "exit 1", onStartup=1),
            "packages/q/1/templates/t.yaml": router("q"),
        }
    )
    install(app)
    install(app, "q")
    assert (queued(app, "p"), list(app.bindings())) == (["Enable", "Run"], ["q"])
    for failure, seconds in enumerate([15, 22.5, 33.75, 50.625, 60, 60, 60], start=1):
        app.settle(seconds - 0.125)
        assert len(site.names()) == failure
        app.settle(0.125)
        assert len(site.names()) == failure + 1


def test_an_idle_package_is_never_polled(boot):
    app = boot({"packages/p/1/values.yaml": ""})
    install(app)
    assert app.call("list_packages")[0]["status"] == "ready"
    assert app.runner.next_turn_at() is None


@pytest.mark.parametrize(
    ("method", "arguments"), [("install_package", {"version": "2"}), ("remove_package", {})]
)
def test_a_new_version_or_removal_cancels_the_hook_queues_too(boot, site, method, arguments):
    watch = {"kind": "Host", "queue": "own"}
    hook = site.hook("h", site.until_mended, kubernetes=[watch])
    app = boot({"packages/p/1/hooks/h": hook, "packages/p/2/values.yaml": ""})
    install(app)
    call(app, "update_inventory", hosts=[host("one")])
    assert (queued(app, "p/own/sync"), queued(app, "p/own")) == (["HookSync"], ["HookRun"])
    call(app, method, name="p", **arguments)
    call(app, "update_inventory", hosts=[host("two")])
    app.settle(120)
    assert (app.tasks(), len(site.names())) == ([], 2)


def test_an_upgrade_keeps_the_release_and_settings_and_a_removal_does_not(boot, site):
    hook = site.hook("h", beforeDeleteHelm=1, afterDeleteHelm=1)
    files = {f"packages/p/{n}/hooks/h": hook for n in "12"}
    files |= {f"packages/p/{n}/templates/t.yaml": f"{ROUTER}- id: only-{n}" for n in "12"}
    app = boot(files)
    install(app, settings={"router": "both"})
    install(app, version="2")
    assert (set(app.bindings()), site.names()) == ({"both", "only-2"}, [])
    call(app, "remove_package", name="p")
    assert (app.bindings(), site.stages("h")) == ({}, ["beforeDeleteHelm", "afterDeleteHelm"])


def test_accepted_work_outlasts_a_restart(boot, site):
    hook = site.hook("h", beforeDeleteHelm=1)
    app = boot({"packages/p/1/hooks/h": hook, "packages/p/1/templates/t.yaml": ROUTER})
    app.call("install_package", name="p", version="1", settings={"router": "r"})
    app = boot()
    assert (failures(app), list(app.bindings())) == ({}, ["r"])
    app.call("remove_package", name="p")
    app = boot()
    assert (app.bindings(), site.values("h")["p"]) == ({}, {"router": "r"})


@pytest.mark.parametrize(
    ("name", "version", "error"),
    [
        ("..", "packages", InvalidRequest),
        ("p", "1/.", InvalidRequest),
        ("main", "1", InvalidRequest),
        ("p", "2", PackageNotFound),
    ],
)
def test_refused(boot, name, version, error):
    with pytest.raises(error):
        install(boot({"packages/p/1/values.yaml": ""}), name, version)
