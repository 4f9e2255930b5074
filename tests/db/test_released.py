"""What release 0.1.0 stored opens whole, and its unfinished work goes on.

`tests/data/released/make_0001.py` says what each store holds.
"""

import itertools
import json

import msgspec
import pytest

from moorage.db import engine, transfer
from tests.data.released.field_paths import field_paths
from tests.db.released import FOLDER, lines_of, rows_of
from tests.modules import site as modules
from tests.openstack.l3_agents import stock_agent
from tests.openstack.neutron import conftest as neutron
from tests.openstack.servers import rig as openstack
from tests.openstack.servers.fake import FakeCloud
from tests.openstack.servers.front import serving
from tests.routers.watch import Watch
from tests.servers import rig as builtin

FORMATS = json.loads((FOLDER / "formats.json").read_text())
STORES = sorted(path.stem for path in FOLDER.glob("*.jsonl"))
MIGRATED = {"servers.sent.key", "servers.build.journal.made"}  # see `stored_actions`
BESIDE_NEUTRON = {"enabled": True, "poll_interval": 1.0}
NEUTRON_URL = "OS_NEUTRON_SCHEDULER__ENDPOINT_OVERRIDE"


def lost(old, new, path=""):
    """The paths at which `new`, a record or plain data, lacks or changes something of `old`."""
    if isinstance(new, msgspec.Struct):
        values = msgspec.structs.astuple(new)
        new = dict(zip(new.__struct_encode_fields__, values, strict=True))
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from lost(value, new[key], f"{path}.{key}") if key in new else [f"{path}.{key}"]
    elif isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from lost(*pair, path)
    elif old != new:
        yield path


def unread(app, rows):
    """The stored fields that the app's records do not hold with the same value."""
    collections = {records.name: records for records in app.store.collections}
    with app.store.reading():
        return {
            path
            for table, row in rows
            if table in collections
            for path in lost(json.loads(row["record"]), collections[table].get(row["id"]), table)
        }


def test_the_stores_have_every_table_and_task_type():
    rows = [row for name in STORES for row in rows_of(lines_of(name))]
    tables = {path.partition(".")[0] for path in FORMATS["fields"]}
    assert {table for table, _ in rows} == tables | {"revision", "outbox", "replies", "history"}
    assert {row["type"] for table, row in rows if table == "tasks"} == set(FORMATS["task_types"])


@pytest.mark.parametrize("name", STORES)
def test_every_row_field_and_answer_is_kept(name, load):
    make, facts = load(name)
    app, rows = make(), rows_of(lines_of(name))
    assert unread(app, rows) <= MIGRATED
    kept = rows_of(transfer.export_lines(app.engine))
    logs = [(table, row) for table, row in rows if table in ("outbox", "replies", "history")]
    assert [each for each in logs if each not in kept] == []
    messages = [m for table, row in rows if table == "outbox" for m in json.loads(row["messages"])]
    assert list(lost(messages, json.loads(msgspec.json.encode(app.sent())))) == []
    for method, answer in facts["answers"].items():
        assert list(lost(answer, app.call(method), method)) == []


def test_every_stored_name_is_still_known(make_app, monkeypatch):
    """This covers the fields that the stores leave out because they have their default."""
    monkeypatch.setenv(NEUTRON_URL, "http://127.0.0.1:1")  # it is never called
    app = make_app(neutron_scheduler=BESIDE_NEUTRON)
    gone = set(FORMATS["fields"]) - field_paths(app.store)
    assert {path.partition(".")[0] for path in gone} == {"claims"}  # see test_released_claims.py
    assert set(FORMATS["task_types"]) - app.components.queues.types.keys() == set()


def test_a_renamed_field_is_noticed():
    class Renamed(msgspec.Struct):
        id: str
        is_deleting: bool = False

    class RenamedSafely(msgspec.Struct):
        id: str
        is_deleting: bool = msgspec.field(default=False, name="is_doomed")

    stored = {"id": "web", "is_doomed": True}
    assert list(lost(stored, msgspec.convert(stored, Renamed))) == [".is_doomed"]
    assert list(lost(stored, msgspec.convert(stored, RenamedSafely))) == []


def test_a_store_with_other_names_is_noticed(database_url, make_app):
    """A name that differs in the store is the same to the code as one that differs in the code."""
    lines = [line.replace("is_doomed", "is_gone") for line in lines_of("servers")]
    lines = [line.replace("ServerTerminate", "ServerStop") for line in lines]
    transfer.import_lines(engine.create_engine(database_url), lines, "")
    app = make_app(compute=builtin.FakeCompute())
    assert unread(app, rows_of(lines)) == {"servers.is_gone"}
    app.settle(600)
    assert {task["last_error"] for task in app.tasks()} == {
        "This daemon knows no task of type ServerStop"
    }


def test_placement_remembers_its_claims_and_decisions(load):
    app = load("placement")[0]()
    app.settle()
    assert app.call("show_server", name="queued")["status"] == "ACTIVE"
    assert app.call("list_decisions", instance_uuid="vm-1")[0]["host"] in ("a", "b")
    assert app.call("audit") == []


def test_a_failover_a_drain_a_restore_and_a_rebalance_go_on(load):
    app = load("routers")[0](DEFAULT={"agent_down_time": 10})
    watch = Watch(app, "bcde")
    watch.run(12)
    assert app.call("list_router_ids_on_host", host="a") != []  # the pause holds
    app.call("resume_failover")
    watch.run(12)
    assert app.tasks() == app.call("audit") == []
    assert {host for hosts in app.bindings().values() for host in hosts} == set("cde")


def test_built_in_servers_go_on(load):
    make, facts = load("servers")
    site = object.__new__(builtin.Site)  # its constructor would fill the store
    site.compute = builtin.FakeCompute()
    site.compute.running = set(map(tuple, facts["around"]["running"]))
    site.app = make(compute=site.compute)
    site.app.settle(600)
    site.check()
    servers = {each["name"]: each for each in site.call("list_servers")}
    assert servers.keys() == {"building", "replaced", "retried", "stranded", "updated"}
    assert {(each["status"], each["fault"]) for each in servers.values()} == {("ACTIVE", None)}
    assert servers["replaced"]["nics"][0]["ip_address"] == "10.0.1.9"


def stored_actions(app):
    """The actions of the calls that the servers' records name."""
    with app.store.reading():
        servers = list(app.components.servers.records.all())
    edits = [key for each in servers if each.build for key in each.build.journal.applied_edits]
    return {key.split()[0] for key in (*edits, *(each.sent.key for each in servers))}


def test_servers_in_openstack_go_on_and_repeat_no_call(load, monkeypatch):
    openstack.name_the_cloud(monkeypatch)
    make, facts = load("servers_in_openstack")
    with serving(cloud := FakeCloud()) as front:
        site = openstack.Site(make, front)
        cloud.all, cloud._count = facts["around"]["cloud"], itertools.count(1000)
        vars(site.tenant).update(facts["around"]["tenant"])
        assert stored_actions(site.app) == {
            *("create_port", "attach_port", "detach_port", "delete_port", "update_port"),
            *("create_server", "update_server", "delete_server", "associate", "disassociate"),
        }
        # One call takes effect only after the new daemon has first looked at the cloud.
        name = site.tenant.name("create-port") + "-port-0"
        [late] = [port for port in cloud.all["ports"].values() if port["name"] == name]
        del cloud.all["ports"][late["id"]]
        site.tick(0)
        cloud.all["ports"][late["id"]] = late
        site.rest()
        site.check()
        servers = site.call("list_servers")
        assert [(each["status"], each["fault"]) for each in servers] == [("ACTIVE", None)] * 9
        assert ("POST", "/ports") not in front.changes()
        assert not [path for method, path in front.changes() if method == "PUT"]


def test_moves_through_neutron_go_on(load, monkeypatch):
    make, facts = load("beside_neutron")
    sections = {"DEFAULT": {"agent_down_time": neutron.DOWN_TIME}}
    site = neutron.Site(make, "abcd", sections | {"neutron_scheduler": BESIDE_NEUTRON})
    monkeypatch.setenv(NEUTRON_URL, site.neutron.url)
    vars(site.neutron).update(facts["around"])
    site.app = make()  # `restart` keeps its clock
    site.restart()
    site.run(40)
    site.neutron.close()
    assert site.app.tasks() == []
    assert site.mirrors_neutron()
    assert all(site.neutron.hosting.values())
    assert site.neutron.on("a") == site.neutron.on("d") == []
    assert {host for host, a in site.neutron.agents.items() if a["admin_state_up"]} == {"b", "c"}


def test_stock_agents_keep_their_routers_ports(load):
    app = load("stock_agents")[0](l3=stock_agent.SERVING)
    before = app.call("list_ports")
    app.settle()
    assert app.call("list_ports") == before
    assert app.call("audit") == []


def test_modules_and_packages_converge_again(load, tmp_path):
    make, facts = load("modules_and_packages")
    site = modules.Site(tmp_path)
    site.write(facts["around"]["files"])
    app = make(modules=site.options())
    app.settle(60)
    assert app.tasks() == []
    assert modules.statuses(app) == {"a": "ready", "b": "ready", "shop": "disabled"}
    assert [(each["name"], each["status"]) for each in app.call("list_packages")] == [
        ("p", "ready")
    ]
    assert app.bindings().keys() == {"of-a", "of-p"}
