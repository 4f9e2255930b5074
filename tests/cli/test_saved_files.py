"""Each kind of file is read as its writer meant it, or refused with the cause."""

import json

import pytest

from moorage.cli import files
from moorage.cli.inventory.formats import read_inventory
from moorage.cli.trace import read_trace
from moorage.placement.request import Query
from moorage.routers.records import RouterSpec
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import InvalidRequest

SIZE = "vcpus: 1, memory_mb: 512, root_gb: 1"
TRACE = "created_s;deleted_s;vcpus;memory_mb"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="f.yaml"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return save


def test_an_inventory_keeps_its_text_and_may_have_empty_keys(saved):
    inventory = read_inventory(
        saved("""
hosts: [{host: 101, vcpus: 010, memory_mb: 1_024, local_gb: 08, disabled: no, traits: }]
aggregates:
- {name: 22.10, hosts: [101], metadata: {availability_zone: no, rack: 010, ssd: true}}
- {name: empty, hosts: , metadata: }
server_groups:
""")
    )
    [host], [full, empty] = inventory.hosts, inventory.aggregates
    assert (host.host, host.vcpus, host.memory_mb, host.disabled) == ("101", 10, 1024, False)
    assert host.local_gb == 8
    assert (full.name, full.hosts) == ("22.10", ("101",))
    assert full.metadata == {"availability_zone": "no", "rack": "010", "ssd": "true"}
    assert (empty.hosts, empty.metadata, inventory.server_groups) == ((), {}, [])


def test_a_file_may_not_give_a_host_two_zones(saved):
    zones = [f"- {{name: {z}, hosts: [h], metadata: {{availability_zone: {z}}}}}" for z in "ab"]
    with pytest.raises(InvalidRequest, match="a host has one zone, but h is in 'a'"):
        read_inventory(saved("\n".join(["aggregates:", *zones])))


def test_a_count_with_a_point_may_mean_thousands(saved):
    with pytest.raises(InvalidRequest, match=r"f\.yaml: the count 2\.000 may have a thousands"):
        read_inventory(saved("hosts: [{host: a, vcpus: 2.0, memory_mb: 1, local_gb: 2.000}]"))


def test_a_sheet_may_have_notes_and_binary_units(saved):
    text = "Host,vCPUs,Memory [MiB],Local (GiB),Remarks\na,1,2,3,new fan"
    [host] = read_inventory(saved(text, "f.csv")).hosts
    assert (host.memory_mb, host.local_gb) == (2, 3)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("Mean,12,3,1", "a row of totals"),
        ("Max,16,4,1", "a row of totals"),
        ("Rack 1,24,6,2\nc3,1,1,1", "the totals of the rows above"),
        ("east-total,24,6,2\nc3,1,1,1", "the totals of the rows above"),
        ("#c3,1,1,1", "CSV has no comments"),
        ("c3,1,1,1,#N/A", "the error of a formula"),
        ("c3\u200b,1,1,1", "an invisible character"),
    ],
)
def test_a_row_that_is_no_host_is_refused(saved, rows, words):
    text = "host,vcpus,memory_mb,local_gb,availability_zone\nc1,8,2,1\nc2,16,4,1\n" + rows
    with pytest.raises(InvalidRequest, match=f"line 4, .*{words}"):
        read_inventory(saved(text, "f.csv"))


def test_a_host_may_be_as_large_as_two_and_have_any_name(saved):
    text = "host,vcpus,memory_mb,local_gb\nmax,8,2,1\ngesamt01,8,2,1\nbig,16,4,2"
    assert len(read_inventory(saved(text, "f.csv")).hosts) == 3


def test_a_routers_network_stays_as_typed(saved):
    text = "{id: r, external_gateway_info: {network_id: 010, enable_snat: no}}"
    gateway = files.read_data(saved(text), RouterSpec)["external_gateway_info"]
    assert gateway == {"network_id": "010", "enable_snat": False}


def test_a_server_keeps_its_text(saved):
    text = "{name: 007, flavor: 2, image: 22.10, metadata: {country: no}, config_drive: no, "
    text += "scheduler_hints: {group: 01, own: 1}}"
    assert files.read_data(saved(text), ServerSpec) == {
        "name": "007",
        "flavor": "2",
        "image": "22.10",
        "metadata": {"country": "no"},
        "config_drive": False,
        "scheduler_hints": {"group": "01", "own": 1},
    }


@pytest.mark.parametrize(
    ("flavor", "rest", "meant"),
    [
        (", Ephemeral (GB): 9", "", "ephemeral"),
        (", 'OS-FLV-EXT-DATA:ephemeral': 9", "", "ephemeral"),
        (", ephemeral_disk: 9", "", "ephemeral_gb"),
        (", properties: {a: b}", "", "extra_specs"),
        (", 'resources:VGPU': 1", "", "extra_specs"),
        (", swap_mb: 9", "", "swap"),
        (", extra_spec: {}", "", "extra_specs"),
        ("", ", Availability-Zone: east", "availability_zone"),
        ("", ", instance_properties: {projectId: a}", "project_id"),
    ],
)
def test_a_misspelt_key_of_a_request_is_not_overlooked(saved, flavor, rest, meant):
    text = f"request_spec: {{instance_uuids: [a], instance_type: {{{SIZE}{flavor}}}{rest}}}"
    with pytest.raises(InvalidRequest, match=f"is unknown; did you mean {meant}"):
        files.read_data(saved(text), Query)


def test_a_request_may_call_its_second_disk_ephemeral(moorage, saved):
    cloud = saved("hosts: [{host: a, vcpus: 64, memory_mb: 65536, local_gb: 100}]", "cloud.yaml")
    flavor = f"{SIZE}, ephemeral: 40, flavorid: 7, vcpu_weight: 0"
    request = saved(f"request_spec: {{instance_uuids: [a], instance_type: {{{flavor}}}}}")
    assert moorage.text("instance", "count", "--inventory", cloud, "--file", request) == "2\n"


LISTED = {"ID": "1", "Name": "1.10", "RAM": 512, "Disk": 1, "Ephemeral": 40, "VCPUs": 1}
LISTED |= {"Is Public": True, "Swap": "", "RXTX Factor": 1.0, "Properties": {"k": "a, b"}}
SHOWN = {"name": "1.10", "ram": 512, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": 40, "vcpus": 1}
SHOWN |= {"swap": 0, "os-flavor-access:is_public": True, "properties": "k='a, b'"}
FLAVORS = {
    "map.yaml": f"1.10: {{{SIZE}, ephemeral: 40, extra_specs: {{k: 'a, b'}}}}",
    "list.json": json.dumps([LISTED]),
    "list.yaml": json.dumps([LISTED]).replace('"1.10"', "1.10"),
    "show.json": json.dumps(SHOWN),
    "api.json": json.dumps({"flavor": SHOWN}),
    "detail.json": json.dumps({"flavors": [SHOWN]}),
    "list.csv": ",".join(LISTED) + "\n1,1.10,512,1,40,1,True,,1.0,\"{'k': 'a, b'}\"",
}


@pytest.mark.parametrize("name", FLAVORS)
def test_flavors_read_the_same_in_every_form(saved, name):
    sizes = {"vcpus": 1, "memory_mb": 512, "root_gb": 1, "ephemeral_gb": 40, "swap": 0}
    flavor = sizes | {"name": "1.10", "extra_specs": {"k": "a, b"}}
    assert files.read_flavors(saved(FLAVORS[name], name)) == {"1.10": flavor}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("f.yaml", f"a: {{{SIZE}, gpus: 1}}", "a: gpus is unknown"),
        ("f.yaml", f"a: {{{SIZE}, disk: 2}}", "root_gb and disk both give root_gb"),
        ("f.yaml", f"[{{{SIZE}}}]", "item 1: the flavor needs a name"),
        ("f.yaml", f"[{{name: a, {SIZE}}}, {{name: a, swap: 1, {SIZE}}}]", "two different"),
        ("f.yaml", f"a: {{{SIZE}, properties: k=v}}", "write its properties as"),
        ("f.csv", "Name,VCPUs,RAM (GB),Disk\na,1,1,1", "ram_gb is unknown"),
        ("f.csv", "Name,VCPUs,RAM,Disk\na,1,1,1\nTotal,1,1,1", "line 3, column name: this is a"),
    ],
)
def test_a_mistake_in_flavors_is_named(saved, name, text, words):
    with pytest.raises(InvalidRequest, match=words):
        files.read_flavors(saved(text, name))


@pytest.mark.parametrize("name", ["flavor", "flavors", "name"])
def test_a_flavor_may_have_any_name(saved, name):
    assert list(files.read_flavors(saved(f"{name}: {{{SIZE}}}"))) == [name]


def test_a_list_without_flavors_is_not_taken_for_the_usual_ones(moorage, saved):
    assert "it has no flavors" in moorage.error("capacity", "--flavors", saved("flavors:"))


@pytest.mark.parametrize("text", ["", " \n", "# none\n"])
@pytest.mark.parametrize(
    "read", [files.read_data, files.read_settings, files.read_flavors, read_inventory]
)
def test_an_empty_file_is_refused(saved, read, text):
    with pytest.raises(InvalidRequest, match="the file is empty"):
        read(saved(text))


def test_settings_keep_their_types_and_their_texts(saved):
    assert files.read_settings(saved("{a: 2.0}")) == {"settings": {"a": 2.0}}
    given = files.read_settings(saved("{a: 1.50, b: [no, '01', 1]}"))
    assert repr(given["settings"]) == "{'a': 1.5, 'b': [False, '01', 1]}"
    assert given["as_typed"] == {"a": "1.50", "b": ["no", None, None]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{TRACE};name\n0;60;1;2;a\n0;60;1;2;Grand total", "line 3: this is a row of totals"),
        (f"{TRACE}\n0;60;1;2\n10;60;1;2\n10;120;2;4", "line 4: it has the totals"),
        (f"{TRACE}\n30;;2;4\n10;;1;2\n20;;1;2", "line 2: it has the totals"),
        (f"{TRACE}\n0;3.600;1;2\n900,5;;1;2", "line 2, column deleted_s: its point may be"),
        (f"{TRACE}\n0;3.600;1;2", "line 2, column deleted_s: its point may be"),
        (f"{TRACE};Root (MB)\n0;1;1;2;3", "Call it root_gb"),
        (f"{TRACE};name\n0;60;1;2;a\n0;60;1;2;Avg.", "line 3: this is a row of totals"),
        (f"{TRACE};id;name\n0;60;1;2;1;a\n0;60;1;2;;Total", "line 3: this is a row of totals"),
        (f"{TRACE};id\n0;6;1;2;a\n0;6;1;2;b\n0;6;2;4\n0;6;1;2;c", "line 4: it has the totals"),
        (f"{TRACE};id\n0;6;1;2;a\n0;6;1;2;b\n0;6;2;4;All VMs", "line 4: it has the totals"),
        (f"{TRACE};Root disk size (GB)\n0;1;1;2;3", "Call it root_gb"),
        (f"{TRACE};Storage in GB\n0;1;1;2;3", "Call it root_gb"),
        (f"{TRACE};Ephemeral disk\n0;1;1;2;3", "Call it ephemeral_gb"),
        (f"{TRACE};Disk\n0;1;1;2;3", "Call it root_gb"),
        (f"{TRACE};resource:VGPU\n0;1;1;2;3", "Call it resources:CLASS"),
        (f"{TRACE};trait\n0;1;1;2;A", "Call it traits"),
        (f"{TRACE};GPUs\n0;1;1;2;1", "Call it resources:VGPU"),
        (f"{TRACE}\n0;1;1;6,55E+04", "column memory_mb: the value may have been rounded"),
    ],
)
def test_a_doubtful_trace_is_refused(saved, text, words):
    with pytest.raises(InvalidRequest, match=words):
        read_trace(saved(text, "f.csv"))


@pytest.mark.parametrize(
    ("text", "last"),
    [
        (f"{TRACE}\n0,125;1234,567;1;2", (0.125, 1234.567, 1, 2, 0)),
        (f"{TRACE};notes;locale;disk_type\n0;1;1;2;an average load;de;ssd", (0, 1, 1, 2, 0)),
        (f"{TRACE};owner;project\n0;1;1;2;Max Planck;Total Oil", (0, 1, 1, 2, 0)),
        (f"{TRACE}\n0.5;3.625;1;2", (0.5, 3.625, 1, 2, 0)),
        (f"{TRACE}\n0;3.625;1;2".replace(";", ","), (0, 3.625, 1, 2, 0)),
        (f"{TRACE}\n0;60;1;2\n0;60;1;2\n0;60;2;4", (0, 60, 2, 4, 0)),
        (f"{TRACE};Root [GiB];ephemeral_gb;disk\n0;1;1;2;3;4;ssd", (0, 1, 1, 2, 7)),
    ],
)
def test_a_clear_trace_is_read(saved, text, last):
    assert read_trace(saved(text, "f.csv"))[-1][:5] == last
