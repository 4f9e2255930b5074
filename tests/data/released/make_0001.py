"""Writes the folder 0001: stores as release 0.1.0 left them, with work still to do.

It uses that release's code and test helpers, so run it in that release's environment:

    PYTHONPATH=RELEASE RELEASE/.venv/bin/python -B tests/data/released/make_0001.py

Each store is an export, NAME.jsonl. NAME.json holds the release's answers about it, and the
state of the fake services around it. formats.json lists every stored field and task type.
"""

import json
import tempfile
from pathlib import Path

import pytest
import sqlalchemy
from field_paths import field_paths
from tests.neutron import conftest as neutron
from tests.servers.openstack import rig as openstack
from tests.servers.openstack.fake import FakeCloud
from tests.servers.openstack.front import serving

from moorage.db import transfer
from tests.furnished import furnish
from tests.harness import App, host
from tests.modules import site as modules
from tests.openstack import stock_agent
from tests.routers.watch import Watch
from tests.servers import rig as builtin

FOLDER = Path(__file__).with_name("0001")
LISTINGS = "hosts agents routers networks ports floating_ips servers modules packages queues"


def routers(make_app, root, patch):
    """A paused failover, and a drain, a restore and a rebalance that have not begun."""
    watch = Watch(app := make_app(DEFAULT={"agent_down_time": 10}), "abcde")
    app.routers(*(f"r{number}" for number in range(10)))
    app.routers("redundant", ha=True)
    app.call("drain_agent", host="c")
    watch.run(2)
    app.call("pause_failover")
    watch.kill("a")
    watch.run(3)
    app.call("restore_agent", host="c")
    app.call("rebalance_routers")
    app.call("drain_agent", host="b", rate=5)
    return app, {}


def placement(make_app, root, patch):
    """Aggregates, groups, claims and decisions, with text that is not ASCII."""
    return furnish(make_app()), {}


def claims(make_app, root, patch):
    """A claim of each kind, named after it. Only `twin` is in both aggregates of `home`."""
    app = make_app(filter_scheduler={"image_props_weight_multiplier": 1})
    names = "home", "twin", "cousin", "outsider"
    hosts = {name: host(name, memory_mb=8192 * number) for number, name in enumerate(names, 1)}
    hosts["outsider"]["hypervisor_hostname"] = "n\N{LATIN SMALL LIGATURE OE}ud"
    aggregates = [
        {"name": "east", "hosts": names[:3], "metadata": {"availability_zone": "east"}},
        {"name": "fast", "hosts": names[:2]},
    ]
    groups = [
        {"uuid": "apart", "policy": "anti-affinity", "members": ["declared"]},
        {"uuid": "together", "policy": "affinity"},
    ]
    app.call(
        "update_inventory", hosts=[*hosts.values()], aggregates=aggregates, server_groups=groups
    )

    def place(uuid, on, group=None, **fields):
        others, hints = [name for name in names if name != on], {"group": group} if group else {}
        app.place(ids=[uuid], ignore_hosts=others, scheduler_hints=hints, **fields)

    def report(name, *uuids, **use):
        app.call("update_inventory", hosts=[hosts[name] | {"instances": uuids, **use}])

    place("listed", "home", "apart")
    place("declared", "cousin")
    place("migrated", "twin")
    report("home", "listed", "foreign", vcpus_used=3, memory_mb_used=3072, local_gb_used=3)
    report("twin", "migrated")
    report("outsider", "migrated", vcpus_used=1, memory_mb_used=1024, local_gb_used=1)
    report("twin")
    place("unlisted", "home", vcpus=2, memory_mb=2048, root_gb=20)
    place("together-1", "cousin", "together")
    place("together-2", "cousin", "together")
    app.place(ids=["forced"], vcpus=200, force_hosts=["outsider"])
    with_image = {
        "instance_uuids": ["with-image"],
        "image": {"properties": {"os_distro": "debian"}},
    }
    flavor = {"vcpus": 1, "memory_mb": 512, "root_gb": 1}
    app.call("select_destinations", request_spec=with_image | {"instance_type": flavor})
    app.call("apply_server", server={"name": "web", "flavor": flavor, "availability_zone": "east"})
    app.settle()
    return app, {}


def servers(make_app, root, patch):
    """Servers of the built-in back end, one in each state."""
    site = builtin.Site(make_app)
    for name in ("doomed", "replaced", "stranded"):
        site.apply([{"network": "front"}], name)
    site.apply([{"port": "mine", "floating_ip": "f1", "tag": "t"}], "updated")
    site.compute.unreachable = set(builtin.HOSTS)
    site.apply([{"network": "front"}], "stranded", image="two")
    site.ask([builtin.with_mac(subnet="front-1", fixed_ip="10.0.1.9")], "replaced", image="two")
    stopped = [_stop_when(site, "replaced", lambda server: server.build)]
    site.compute.failing_builds = 1
    site.ask([{"network": "back"}], "retried")
    stopped.append(_stop_when(site, "retried", lambda server: server.leftover))
    site.ask([{"network": "front"}], "building", user_data="#!/bin/sh", metadata={"k": "v"})
    stopped.append(_stop_when(site, "building", lambda server: server.build))
    _put_back(site.app, stopped)
    site.ask([{"network": "back", "floating_ip": "f2"}], "updated")
    site.call("delete_server", name="doomed")
    return site.app, {"running": sorted(site.compute.running)}


def servers_in_openstack(make_app, root, patch):
    """For each kind of call to the cloud, a server that has just sent it."""
    openstack.name_the_cloud(patch)
    front_only, back_only = [{"network": "front"}], [{"network": "back"}]
    pairs = {"allowed_address_pairs": [{"ip_address": "10.0.0.200"}]}
    floating = [{"network": "front", "floating_ip": "f2"}]
    stops = {  # the networks before, the request, and the call at which its task is stopped
        "create-port": (None, {"networks": front_only}, "create the port"),
        "create-server": (None, {"networks": front_only}, "create the server"),
        "attach": ([], {"networks": [{"port": "mine"}]}, "attach the port"),
        "detach": (front_only, {"networks": back_only}, "detach the port"),
        "delete-port": (front_only, {"networks": []}, "delete the port"),
        "replace": (front_only, {"networks": front_only, "image": "other"}, "delete the server"),
        "associate": (front_only, {"networks": [front_only[0] | {"floating_ip": "f1"}]}, "lead"),
        "disassociate": (floating, {"networks": front_only}, "let go of"),
        "edit": (
            front_only,
            {"networks": [front_only[0] | {"port_extra_properties": pairs}], "tags": ["new"]},
            "set the server's",
        ),
    }
    with serving(FakeCloud()) as front:
        site = openstack.Site(make_app, front)
        for name, (before, _, _) in stops.items():
            if before is not None:
                site.apply(before, name)
        stopped = []
        for name, (_, request, call) in stops.items():
            site.ask(name=name, **request)
            stopped.append(_stop_when(site, site.tenant.name(name), _has_sent(call)))
        _put_back(site.app, stopped)
        front.cloud.pass_time()
        tenant = {"suffix": site.tenant.suffix, "ids": site.tenant.ids}
        return site.app, {"cloud": front.cloud.all, "tenant": tenant}


def _has_sent(call):
    return lambda server: server.sent and server.sent.key.startswith(call)


def _stop_when(site, name, condition):
    """Stops a server's task as a crash would, and takes it out so that others can run."""
    app = site.app
    while True:
        for attempt in app.turn():
            attempt.do_work()
            if attempt.began.target == name and condition(app.cloud.servers.get(name)):
                with app.store.writing() as tx:
                    task = app.cloud.queues.get(attempt.began.id)
                    tx.delete(app.cloud.queues.records, task.id)
                site.restart()
                return task
            app.runner.worked.append(attempt)
        if isinstance(site, openstack.Site):
            site.cloud.pass_time()
            app.database.now += 0.5


def _put_back(app, tasks):
    with app.store.writing() as tx:
        for task in tasks:
            tx.put(app.cloud.queues.records, task)


def beside_neutron(make_app, root, patch):
    """Neutron has refused to disable one drained agent, and to finish another's moves."""
    sections = {
        "DEFAULT": {"agent_down_time": neutron.DOWN_TIME},
        "failover": {"mode": "act"},
        "neutron_scheduler": {"enabled": True, "poll_interval": 1.0},
    }
    site = neutron.Site(make_app, "abcd", sections)
    patch.setenv("OS_NEUTRON_SCHEDULER__ENDPOINT_OVERRIDE", site.neutron.url)
    for number, hosts in enumerate(["a", "ab", "b", "c", "d"]):
        site.neutron.create(f"r{number}", hosts)
    site.restart()
    site.run(1)
    refused = set()
    site.neutron.meddle = lambda method, host, act: (503, {}) if method in refused else act()
    for method, drained in (("PUT", "d"), ("POST", "a")):
        refused.add(method)
        site.app.call("drain_agent", host=drained)
        site.run(3)
    site.neutron.create("r5", "b")
    site.check()
    site.neutron.close()
    names = ("agents", "routers", "heard", "hosting")
    return site.app, {name: getattr(site.neutron, name) for name in names}


def stock_agents(make_app, root, patch):
    """An HA router with its ports, and a floating IP behind it."""
    app = make_app(l3=stock_agent.SERVING)
    for name in ("net-1", "net-2"):
        app.agent(name)
    for network in (stock_agent.PUBLIC, stock_agent.PRIVATE):
        app.call("create_network", network=network)
    app.routers("edge", ha=True, **stock_agent.EDGE)
    app.call("update_inventory", hosts=[host("compute")])
    app.call("create_floating_ip", network="public", id="f")
    app.call("apply_server", server=stock_agent.server("f"))
    app.settle()
    return app, {}


def modules_and_packages(make_app, root, patch):
    """Most of these tasks cannot wait together, so the first of each type is put back."""
    bindings = {
        "configVersion": "v1",
        "onStartup": 1,
        "schedule": [{"crontab": "0 0 1 1 *"}],
        "kubernetes": [{"kind": "Host", "queue": "own"}],
    }
    hook = f"#!/bin/sh\n[ \"$1\" != --config ] || echo '{json.dumps(bindings)}'\n"
    network = {"id": "inner", "subnets": [{"cidr": "10.0.0.0/24"}]}
    release = {"networks": [network], "servers": [builtin.spec([{"network": "inner"}])]}
    files = {
        "global/h": hook,
        "global/broken": "#!/bin/sh\nexit 1\n",
        "modules/a/module.yaml": "critical: true",
        "modules/a/hooks/h": hook,
        "modules/a/templates/t.yaml": modules.router("of-a"),
        "modules/b/module.yaml": "critical: true",
        "modules/shop/templates/t.yaml": json.dumps(release),
        "modules/gone/templates/t.yaml": modules.router("of-gone"),
        "packages/p/1/hooks/h": hook,
        "packages/p/1/templates/t.yaml": modules.router("of-p"),
        "packages/q/1/values.yaml": "",
    }
    site, first = modules.Site(root), {}
    site.write(files)
    make_app().call("update_inventory", hosts=[host("zero")])

    def start():
        app = make_app(modules=site.options())
        app.cloud.queues.records.observe(lambda _, new: new and first.setdefault(new.type, new))
        app.settle()
        return app

    app = start()
    for name in ("p", "q"):
        modules.call(app, "install_package", name=name, version="1", settings={"size": 2})
    modules.call(app, "update_inventory", hosts=[host("one")])
    modules.call(app, "remove_package", name="q")
    modules.call(app, "configure_module", name="shop", settings={"size": 2})
    modules.call(app, "configure_module", name="shop", enabled=False)
    app.settle(30)
    for name in ("global/broken", "modules/gone/templates/t.yaml"):
        (root / name).unlink()
        del files[name]
    for name in ("modules/gone/templates", "modules/gone"):
        (root / name).rmdir()
    app = start()
    _put_back(app, [task for task in first.values() if not task.type.startswith("Server")])
    return app, {"files": files}


STORES = (
    *(placement, claims, routers, servers, servers_in_openstack),
    *(beside_neutron, stock_agents, modules_and_packages),
)


def main():
    fields, task_types = set(), set()
    for make in STORES:
        with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
            url = sqlalchemy.make_url(f"sqlite:///{root}/moorage.sqlite")
            app, around = make(lambda url=url, **given: App(url, **given), Path(root), patch)
            answers = {f"list_{name}": app.call(f"list_{name}") for name in LISTINGS.split()}
            facts = {"now": app.database.now, "answers": answers, "around": around}
            lines = "".join(f"{line}\n" for line in transfer.export_lines(app.engine))
            (FOLDER / f"{make.__name__}.jsonl").write_text(lines.replace(root, "/srv/moorage"))
            text = json.dumps(facts).replace(root, "/srv/moorage")
            (FOLDER / f"{make.__name__}.json").write_text(text + "\n")
            task_types |= app.cloud.queues.kinds.keys()
            # A row of `daemons` describes a running process, and no export has it.
            fields |= {path for path in field_paths(app.store) if not path.startswith("daemons.")}
    formats = {"task_types": sorted(task_types), "fields": sorted(fields)}
    (FOLDER / "formats.json").write_text(json.dumps(formats, indent=0) + "\n")


if __name__ == "__main__":
    main()
