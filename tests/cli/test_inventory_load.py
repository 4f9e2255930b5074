import json

import pytest

from moorage.cli.command import Session
from moorage_rpc.client import Client
from tests.cli.test_inventory_formats import HEADER, SHEET, hypervisor
from tests.harness import host


class DirectClient(Client):
    """Calls the daemon's methods in this process, and remembers the calls."""

    def __init__(self, app):
        self._app, self.calls = app, []

    def call(self, method, /, **arguments):
        self.calls.append((method, arguments))
        return self._app.call(method, **arguments)


@pytest.fixture
def client(app, monkeypatch):
    monkeypatch.setattr(Session, "client", direct := DirectClient(app))
    return direct


@pytest.fixture
def load(client, tmp_path):
    """Writes text, or data as JSON, and gives the words of the command."""

    def words(content):
        (tmp_path / "cloud").write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
        return "inventory", "load", tmp_path / "cloud"

    return words


def aggregate(name, hosts, **metadata):
    return {"name": name, "hosts": list(hosts), "metadata": metadata}


def members(client):
    return {each["name"]: "".join(each["hosts"]) for each in client.list_aggregates()}


def test_a_sheet_loads_once(moorage, client, load):
    assert moorage.json(*load(SHEET)) == {"hosts": 2, "aggregates": 2}
    hosts = client.list_hosts()
    assert [each["resources"] for each in hosts] == [{"VGPU": 2}, {}]
    assert moorage.json(*load(SHEET)) == {"hosts": 2, "aggregates": 0}
    assert (client.list_hosts(), members(client)) == (hosts, {"east": "ab", "ssd-true": "a"})


@pytest.mark.parametrize(
    "content", [HEADER + "a,64,65536,1000", "host,vcpus\na,64", {"hosts": [host("a", vcpus=64)]}]
)
def test_hardware_forgets_no_use(moorage, client, load, content):
    client.update_inventory([host("a", memory_mb_used=30000, instances=["vm"], disabled=True)])
    [before] = client.list_hosts()
    moorage.text(*load(content))
    assert client.list_hosts() == [before | {"vcpus": 64}]


def test_a_report_replaces_the_record(moorage, client, load):
    client.update_inventory([host("a", memory_mb_used=30000, disabled=True)])
    moorage.text(*load({"hosts": [host("a", vcpus_used=1), host("b")]}))
    a, b = client.list_hosts()
    assert (a["vcpus_used"], a["memory_mb_used"], a["disabled"], b["host"]) == (1, 0, False, "b")


def test_a_blank_takes_away_only_what_has_a_column(moorage, client, load):
    stored = host("a", resources={"VGPU": 2, "FPGA": 1}, traits=["CUSTOM_A"])
    client.update_inventory([stored | {"hypervisor_hostname": "a.example.org"}])
    moorage.text(*load("host,vcpus,resources:VGPU,traits\na,,,"))
    [a] = client.list_hosts()
    assert (a["vcpus"], a["resources"], a["traits"]) == (32, {"FPGA": 1}, [])


EAST = aggregate("east", "ab", availability_zone="east")
SSD_EAST = aggregate("fast-east", "b", ssd="true", availability_zone="east")
SSD_WEST = aggregate("fast-west", "c", ssd="true", availability_zone="west")
JOINS = {
    "a stored one": ([aggregate("top", "b", rack="1", pdu="7")], "rack\na,1", {"top": "ba"}),
    "and leaves the old": (
        [aggregate("old", "ab", rack="1"), aggregate("new", "c", rack="2")],
        "rack\na,2",
        {"old": "b", "new": "ca"},
    ),
    "none": ([aggregate("old", "ab", rack="1"), EAST], "rack\na,", {"old": "b", "east": "ab"}),
    "a new one under a free name": (
        [aggregate("rack-1", "b")],
        "rack\na,1",
        {"rack-1": "b", "rack-1-2": "a"},
    ),
    "the one in its zone": (
        [SSD_WEST, SSD_EAST, EAST],
        "ssd\na,TRUE",
        {"fast-west": "c", "fast-east": "ba", "east": "ab"},
    ),
    "none in another zone": (
        [SSD_WEST, EAST],
        "ssd\na,true",
        {"fast-west": "c", "ssd-true": "a", "east": "ab"},
    ),
    "the plain one": (
        [SSD_EAST, aggregate("plain", "", ssd="True")],
        "ssd\na,true",
        {"fast-east": "b", "plain": "a"},
    ),
}


@pytest.mark.parametrize(("stored", "sheet", "after"), JOINS.values(), ids=JOINS)
def test_a_host_joins(moorage, client, load, stored, sheet, after):
    client.update_inventory([host(name) for name in "abc"], stored)
    moorage.text(*load(f"host,aggregate:{sheet}"))
    assert members(client) == after
    metadata = {each["name"]: each["metadata"] for each in client.list_aggregates()}
    assert all(metadata[each["name"]] == each["metadata"] for each in stored)


def test_metadata_that_goes_with_an_old_aggregate_is_warned_of(moorage, client, load):
    client.update_inventory([host("b")], [SSD_EAST])
    status, _, err = moorage.run(*load("host,availability_zone\nb,west"))
    assert (status, members(client)) == (0, {"fast-east": "", "west": "b"})
    assert "takes ssd=true from b" in err


def described(uuid, on):
    return {"uuid": uuid, "host": on, "vcpus": 1, "memory_mb": 1024, "root_gb": 1}


REFUSALS = {
    "a late mistake": (SHEET + "c,1,1,,,", "line 4, column local_gb"),
    "two aggregates": (
        "host,aggregate:ssd\na,true",
        "line 2, column aggregate:ssd: the aggregates",
    ),
    "two nodes": ("host,vcpus\nrack,1", "line 2, column hypervisor_hostname: it needs a value"),
    "an instance on no host": (
        {"hosts": [host("new")], "instances": [described("vm", "lost")]},
        "no host is called lost",
    ),
}


@pytest.mark.parametrize(("content", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_refused_load_changes_nothing(moorage, client, load, content, message):
    nodes = [host("rack", hypervisor_hostname=name) for name in ("n1", "n2")]
    client.update_inventory([host("a"), *nodes], [SSD_EAST, SSD_WEST])
    before = client.list_hosts(), client.list_aggregates()
    assert message in moorage.error(*load(content))
    assert (client.list_hosts(), client.list_aggregates()) == before


@pytest.mark.parametrize("node", ["a", "a.example.org"])
def test_hypervisors_keep_what_is_known_of_a_host(moorage, app, client, load, node):
    facts = {"hypervisor_hostname": node, "traits": ["CUSTOM_A"], "cpu_allocation_ratio": 2}
    client.update_inventory([host("a", **facts)])
    app.place(ids=["vm"])
    client.update_inventory([host("a", **facts, local_gb_used=50, instances=["vm"], disabled=True)])
    moorage.text(*load([hypervisor("a.example.org"), hypervisor("new")]))
    a, new = client.list_hosts()
    assert a.items() >= (facts | {"local_gb": 1000, "local_gb_used": 50, "disabled": True}).items()
    assert (a["vcpus"], a["vcpus_used"], new["vcpus_used"], new["local_gb"]) == (8, 2, 2, None)
    assert [(each["uuid"], each["state"]) for each in client.list_instances()] == [
        ("vm", "running")
    ]


def test_a_host_with_a_claim_keeps_its_use(moorage, app, client, load):
    client.update_inventory([host("a", vcpus_used=4)])
    app.place(ids=["vm"])
    status, _, err = moorage.run(*load([hypervisor("a")]))
    [a] = client.list_hosts()
    assert (status, a["vcpus"], a["vcpus_used"]) == (0, 8, 5)
    assert "keep their stored use: a" in err
    assert client.show_instance("vm")["state"] == "claimed"


def test_a_class_in_use_keeps_its_use(moorage, client, load):
    client.update_inventory([host("a", resources={"VGPU": 2}, resources_used={"VGPU": 1})])
    moorage.text(*load("host,vcpus_used,resources:VGPU\na,3,"))
    [a] = client.list_hosts()
    assert (a["vcpus_used"], a["resources"], a["resources_used"]) == (3, {"VGPU": 0}, {"VGPU": 1})


def test_a_new_host_arrives_with_its_instances(moorage, app, client, load):
    client.update_inventory([host("old", memory_mb_used=30000)])
    instances = [described("one", "new"), described("two", "old")]
    moorage.text(*load({"hosts": [host("old"), host("new")], "instances": instances}))
    assert client.calls[-2] == (
        "update_inventory",
        {"hosts": [host("new")], "instances": instances},
    )
    assert app.used()["new"] == 1024
    assert app.used()["old"] >= 30000


def test_a_load_warns_of_a_name_that_matches_no_stored_host(moorage, load):
    moorage.text(*load({"hosts": [host("a")]}))
    status, _, err = moorage.run(*load({"aggregates": [aggregate("x", "aB")]}))
    assert (status, err) == (0, "moorage: warning: the aggregate x names unknown hosts: B\n")
    assert moorage.run("inventory", "check")[:2] == (1, "the aggregate x names unknown hosts: B\n")


def test_a_file_with_a_host_in_two_zones_is_refused(moorage, client, load):
    zones = [aggregate(name, "a", availability_zone=name) for name in ("east", "west")]
    words = load({"hosts": [host("a")], "aggregates": zones})
    assert "a host has one zone" in moorage.error(*words)
    assert "a host has one zone" in moorage.error("capacity", "--inventory", words[-1])
    assert client.calls == []
