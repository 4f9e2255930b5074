"""A file or folder that is missing is no order to remove anything."""

import shutil

import pytest

from moorage.records import parse
from moorage.servers.spec import ServerSpec
from tests.modules.site import (
    ROUTER,
    call,
    failures,
    manifest,
    router,
    server,
    servers,
    skip,
    statuses,
    step_until,
    stuck,
)

pytestmark = pytest.mark.usefixtures("with_a_host")

SHOP = """
{% if values.on | default(false) and global_values.on | default(false) %}
networks: [{name: front, subnets: [{cidr: 10.0.0.0/24}]}]
routers: [{id: r}]
servers:
- {name: db, flavor: {vcpus: 1, memory_mb: 512, root_gb: 1}, networks: [{network: front}]}
{% endif %}
"""


def shop(folder="modules/shop"):
    return {
        "modules/values.yaml": "global: {'on': true}",
        f"{folder}/values.yaml": "shop: {'on': true}",
        f"{folder}/templates/t.yaml": SHOP,
    }


def records(app):
    return servers(app), list(app.bindings()), [each["id"] for each in app.call("list_networks")]


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def empty(path):
    is_folder = path.is_dir()
    remove(path)
    path.mkdir() if is_folder else path.touch()


def dangle(path):
    remove(path)
    path.symlink_to("/nowhere")


def restore(site, path, files):
    if path.is_symlink():
        path.unlink()
    site.write(files)


PARTS = ["", "values.yaml", "templates", "templates/t.yaml"]


@pytest.mark.parametrize("lose", [remove, empty, dangle])
@pytest.mark.parametrize("part", ["..", "../values.yaml", *PARTS])
def test_a_module_keeps_its_records_and_recovers_by_itself(boot, site, part, lose):
    before, options = records(boot(shop())), site.options()
    assert all(before)
    lose(path := (site.root / "modules/shop" / part).resolve())
    app = boot(**options)
    app.settle(60)
    assert records(app) == before
    assert "modules" in stuck(app)
    restore(site, path, shop())
    app.settle(60)
    assert (records(app), statuses(app), app.tasks()) == (before, {"shop": "ready"}, [])


@pytest.mark.parametrize("lose", [remove, empty])
@pytest.mark.parametrize("part", ["../..", "../../../modules/values.yaml", *PARTS])
def test_a_package_keeps_its_records_and_recovers_by_itself(boot, site, part, lose):
    app, options = boot(files := shop("packages/shop/1")), site.options()
    call(app, "install_package", name="shop", version="1")
    before = records(app)
    assert all(before)
    lose((site.root / "packages/shop/1" / part).resolve())
    app = boot(**options)
    app.settle(60)
    assert (records(app), list(failures(app))) == (before, ["shop"])
    site.write(files)
    app.settle(60)
    assert (records(app), app.tasks()) == (before, [])


def test_a_package_does_not_run_ahead_of_the_global_values(boot, site):
    app = boot(shop("packages/shop/1") | {"global/h": site.hook("h", "exit 1", onStartup=1)})
    call(app, "install_package", name="shop", version="1")
    before, app = records(app), boot(settled=False)
    app.turn()  # `main` begins to read them, and never ends
    app.settle()
    assert (records(app), failures(app)) == (before, {})


def test_skipping_configure_does_not_render_a_package_without_its_settings(boot):
    app = boot(
        {
            "packages/p/1/values.yaml": "p: {router: default}",
            "packages/p/1/templates/t.yaml": ROUTER,
        }
    )
    call(app, "install_package", name="p", version="1", settings={"router": "mine"})
    app = boot(settled=False)
    step_until(app, app.tasks)
    skip(app, "Configure")
    assert list(app.bindings()) == ["mine"]


@pytest.mark.parametrize("left", ["lost+found", "mount-point"])
def test_a_folder_of_empty_folders_purges_nothing(boot, site, left):
    before = records(boot(shop()))
    empty(site.root / "modules")
    (site.root / "modules" / left).mkdir()
    app = boot()
    assert records(app) == before
    call(app, "configure_module", name="shop", enabled=False)
    app.settle(60)
    assert (records(app), app.tasks()) == (({}, [], []), [])


def test_a_vanished_module_loses_its_routers_and_keeps_its_servers_until_disabled(boot, site):
    kept, _, networks = records(boot(shop() | {"modules/other/values.yaml": ""}))
    remove(site.root / "modules/shop")
    app = boot()
    assert (records(app), app.tasks()) == ((kept, [], networks), [])
    assert "servers (db) stay until `moorage module disable shop`" in stuck(app)
    app.call("configure_module", name="shop", enabled=False)
    app = boot()
    app.settle(60)
    assert records(app) == ({}, [], [])
    assert "shop" not in stuck(app)


def test_a_vanished_module_that_returns_has_the_same_servers(boot, site):
    before = records(boot(shop() | {"modules/other/values.yaml": ""}))
    remove(site.root / "modules/shop")
    boot()
    assert records(boot(shop())) == before


def test_a_folder_that_is_renamed_under_a_running_daemon_is_found_again(boot, site):
    app = boot(shop() | {"modules/shop/hooks/h": site.hook("h", beforeHelm=1)})
    before = records(app)
    (site.root / "modules/shop").rename(site.root / "modules/050-shop")
    call(app, "configure_module", name="shop", settings={})
    app.settle(10)
    assert (records(app), statuses(app), site.names()) == (before, {"shop": "ready"}, ["h", "h"])


@pytest.mark.parametrize("lost", ["base", "base/module.yaml"])
def test_a_vanished_requirement_removes_nothing_of_its_dependants(boot, site, lost):
    files = {
        "modules/base/module.yaml": manifest(version="1.0.0"),
        "modules/middle/module.yaml": manifest({"base": ">= 1"}),
        "modules/shop/module.yaml": manifest({"middle": ""}),
    }
    before = records(boot(shop() | files))
    remove(site.root / "modules" / lost)
    app = boot()
    assert records(app) == before
    assert "requires middle, which is disabled" in stuck(app)


def test_a_template_that_asks_for_a_vanished_module_keeps_its_server(boot, site):
    template = f"{{% if 'dns' in global_values.enabledModules %}}{server('db')}{{% endif %}}"
    files = {
        "modules/dns/values.yaml": "",
        "modules/a/module.yaml": manifest({"dns": "!optional"}),
        "modules/a/templates/t.yaml": template,
    }
    before = servers(boot(files))
    remove(site.root / "modules/dns")
    app = boot()
    assert servers(app) == before != {}
    assert "module dns has dropped out" in failures(app)["a"]
    app = boot(files | {"modules/dns/values.yaml": "dnsEnabled: false"})
    assert servers(app) == {}


@pytest.mark.parametrize(
    "files",
    [
        {"modules/shop/enabled": "#!/bin/sh\necho false >$MODULE_ENABLED_RESULT"},
        {
            "modules/shop/module.yaml": manifest({"a": ""}),
            "modules/a/values.yaml": "aEnabled: false",
        },
    ],
    ids=["a veto", "a disabled requirement"],
)
def test_a_module_that_nobody_switched_off_keeps_its_servers(boot, site, files):
    hook = {"modules/shop/hooks/h": site.hook("h", beforeDeleteHelm=1)}
    kept, _, networks = records(boot(shop() | hook))
    app = boot(files)
    assert (records(app), site.names()) == ((kept, [], networks), [])
    assert "servers (db) stay" in stuck(app)
    call(app, "configure_module", name="shop", enabled=False)
    assert (servers(app), site.names()) == ({}, ["h"])


@pytest.mark.parametrize("lose", [remove, lambda path: path.write_text("[")])
def test_losing_the_file_that_enables_a_module_does_not_delete_it(boot, site, lose):
    files = {
        "modules/values.yaml": "aEnabled: false",
        "modules/a/values.yaml": "aEnabled: true",
        "modules/a/templates/t.yaml": server("db"),
    }
    before = servers(boot(files))
    lose(site.root / "modules/a/values.yaml")
    app = boot()
    assert servers(app) == before != {}
    site.write(files)
    app.settle(10)
    assert (servers(app), statuses(app), app.tasks()) == (before, {"a": "ready"}, [])


def test_one_lost_template_takes_its_routers_along_but_not_its_servers(boot, site):
    texts = {"a": router("a"), "b": router("b"), "db": server("db")}
    boot({f"modules/m/templates/{name}.yaml": text for name, text in texts.items()})
    remove(site.root / "modules/m/templates/a.yaml")
    assert list(boot().bindings()) == ["b"]
    remove(site.root / "modules/m/templates/db.yaml")
    app = boot()
    assert list(servers(app)) == ["db"]
    assert "db.yaml is missing or empty" in failures(app)["m"]
    site.write({"modules/m/templates/db.yaml": "{}"})
    app.settle(10)
    assert (servers(app), app.tasks()) == ({}, [])


def test_a_delete_hook_that_cannot_run_keeps_the_records(boot, site):
    app = boot(shop() | {"modules/shop/hooks/save": site.hook("save", beforeDeleteHelm=1)})
    before = records(app)
    (hook := site.root / "modules/shop/hooks/save").chmod(0o644)
    call(app := boot(), "configure_module", name="shop", enabled=False)
    assert records(app) == before
    hook.chmod(0o755)
    app.settle(10)
    assert (servers(app), site.names()) == ({}, ["save"])


def test_a_record_that_is_made_by_hand_in_place_of_a_modules_is_not_the_modules(boot):
    app = boot({"modules/a/templates/t.yaml": router("r")})
    app.call("delete_router", router_id="r")
    app.routers("r")
    call(app, "configure_module", name="a", enabled=False)
    assert list(app.bindings()) == ["r"]


def test_a_server_that_is_made_again_by_hand_while_nobody_leads_is_not_the_modules(boot, make_app):
    boot({"modules/a/templates/t.yaml": server("db")})
    follower = make_app()
    spec = {"name": "db", "flavor": {"vcpus": 2, "memory_mb": 512, "root_gb": 1}}
    with follower.store.writing() as tx:
        follower.components.servers.delete(tx, "db")
        follower.components.servers.apply(tx, parse(spec, ServerSpec))
    app = boot()
    assert "was made by hand" in failures(app)["a"]
    call(app, "configure_module", name="a", enabled=False)
    assert list(servers(app)) == ["db"]
