import csv
import io
import json

import pytest

from moorage.cli.inventory.formats import read_inventory
from moorage.placement.records import Inventory
from moorage.records import parse
from tests.harness import host

HEADER = "host,vcpus,memory_mb,local_gb\n"
SHEET = """\
host,vcpus,memory_mb,local_gb,cpu_allocation_ratio,disabled,availability_zone,aggregate:ssd,resources:VGPU,traits
a,32,65536,1000,1.5,true,east,true,2,CUSTOM_A CUSTOM_B
b,32,65536,1000,,,east,,,
"""
GPU = {"resources": {"VGPU": 2}, "traits": ["CUSTOM_A", "CUSTOM_B"]}
RECORDS = {
    "hosts": [host("a", cpu_allocation_ratio=1.5, disabled=True, **GPU), host("b")],
    "aggregates": [
        {"name": "east", "hosts": ["a", "b"], "metadata": {"availability_zone": "east"}},
        {"name": "ssd-true", "hosts": ["a"], "metadata": {"ssd": "true"}},
    ],
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="hosts.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return save


def with_header(change):
    header, rows = SHEET.split("\n", 1)
    return f"{change(header)}\n{rows}"


SPELLINGS = {
    "plain": SHEET,
    "BOM and CRLF": "\ufeff" + SHEET.replace("\n", "\r\n"),
    "semicolons and a decimal comma": SHEET.replace(",", ";").replace("1.5", "1,5"),
    "tabs": SHEET.replace(",", "\t"),
    "spaces": SHEET.replace(",", " , ").replace(":", ": "),
    "blank rows and columns": "\n" + SHEET.replace("\n", ",,\n\n,,,\n"),
    "title": "Hosts, March\n\n" + SHEET,
    "capitals": with_header(str.upper).replace("true", "TRUE"),
    "words": with_header(lambda line: line.replace("_mb", " (MB)").replace("_", " ").title()),
    "traits with commas": SHEET.replace("CUSTOM_A CUSTOM_B", '"CUSTOM_A, CUSTOM_B"'),
    "zero for none": SHEET.replace("east,,,", "east,,0,"),
    "no last commas": SHEET.replace("east,,,", "east"),
    "a row twice": SHEET + SHEET.splitlines()[-1],
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_sheet_reads_the_same_however_it_was_saved(saved, text):
    assert read_inventory(saved(text)) == parse(RECORDS, Inventory)


THREE = HEADER + "a1,1,2,3\na2,1,2,3\na3,1,2,3\n"
MISTAKES = {
    "empty": ("\n", "hosts.csv: the file is empty"),
    "header only": (HEADER, "line 1: no host follows"),
    "no names": ("vcpus,memory_mb\n1,1", "line 1: the header lacks host"),
    "misspelt column": (
        "host,vcpu\n",
        "line 1, column 2: unknown column 'vcpu'. Did you mean vcpus",
    ),
    "unknown column": ("Owner," + HEADER, "column 1: unknown column 'Owner'"),
    "a field that is a list": ("host,instances\n", "unknown column 'instances'"),
    "no key": ("host,aggregate:\n", "unknown column 'aggregate:'"),
    "column twice": ("VCPUs," + HEADER, "line 1: the header has vcpus twice, in columns 1 and 3"),
    "zone twice": ("host,availability_zone,aggregate:availability_zone", "availability_zone twice"),
    "column with no name": ("," + HEADER + "x,a,1,1,1", "line 2, column 1: it has a value"),
    "no disk": ("host,vcpus,memory_mb\na,1,1", "line 2, column local_gb: a new host needs"),
    "blank size": (HEADER + "a,,1,1", "line 2, column vcpus: a new host needs"),
    "thousands comma": (HEADER + 'a,1,"65,536",1', "line 2, column memory_mb: the value is not"),
    "thousands point": (HEADER + "a,1,1,1.000", "line 2, column local_gb: the value is not"),
    "unquoted thousands": (HEADER + "a,1,65,536,1", "line 2: 5 values"),
    "unit": (HEADER + "a,1,64 GB,1", "line 2, column memory_mb: the value is not"),
    "negative": (HEADER + "a,-1,1,1", "line 2, column vcpus: the value is not"),
    "short row": (HEADER + "a,1,1", "line 2, column local_gb: the row ends"),
    "flag": ("disabled," + HEADER + "x,a,1,1,1", "line 2, column disabled: the value is not"),
    "address": ("host_ip," + HEADER + "x,a,1,1,1", "line 2: host_ip"),
    "totals": (HEADER + "a,1,1,1\nTotal,1,1,1", "line 3, column host: this is a row of totals"),
    "subtotals": (HEADER + "east Total,1,1,1", "line 2, column host: this is a row of totals"),
    "totals with no label": (THREE + ",3,6,9", "line 5, column host: it is blank"),
    "totals in Finnish": (
        THREE + "Yhteensä,3,6,9",
        "line 5, column host: its sizes are the totals",
    ),
    "host twice": (HEADER + "a,1,1,1\na,2,1,1", "line 3: an earlier row has other values for a"),
    "two zones": (
        "availability_zone," + HEADER + "east,a,1,1,1\nwest,a,1,1,1",
        "line 3: an earlier row puts a in other aggregates",
    ),
    "two spellings": (
        "aggregate:rack," + HEADER + "r1,a,1,1,1\nR1,b,1,1,1",
        "line 3, column aggregate:rack: 'R1' is spelt 'r1'",
    ),
    "another list": ('[{"host": "a"}]', "expected an object with the key `hosts`"),
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_a_sheet_is_named(moorage, saved, text, message):
    assert message in moorage.error("capacity", "--inventory", saved(text))


@pytest.mark.parametrize("last", ["a4,3,6,9", "total-1,1,2,3", "summit,1,2,3"])
def test_a_host_is_not_taken_for_totals(saved, last):
    assert len(read_inventory(saved(THREE + last)).hosts) == 4


def hypervisor(name, state="up"):
    about = {"Hypervisor Type": "QEMU", "Host IP": "192.0.2.1", "State": state}
    sizes = {"vCPUs Used": 2, "vCPUs": 8, "Memory MB Used": 1024, "Memory MB": 4096}
    return {"ID": 1, "Hypervisor Hostname": name, **about, **sizes}


def as_csv(items):
    writer = csv.DictWriter(text := io.StringIO(), items[0], quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(items)
    return text.getvalue()


@pytest.mark.parametrize("spell", [json.dumps, as_csv])
def test_hypervisors_take_any_disk_unless_they_are_down(moorage, saved, spell):
    path = saved(spell([hypervisor("a"), hypervisor("b", "down")]), "piped")
    up, down = read_inventory(path).hosts
    assert (up.host, up.vcpus_used, up.local_gb, up.host_ip) == ("a", 2, None, "192.0.2.1")
    assert (up.forced_down, down.forced_down) == (False, True)
    assert moorage.json("capacity", "huge=1x1024x999999", "--inventory", path)[0]["count"] == 3


@pytest.mark.parametrize("spell", [json.dumps, as_csv])
@pytest.mark.parametrize("sizes", [{}, {"vCPUs": None, "Memory MB": ""}], ids=["absent", "blank"])
def test_hypervisors_without_sizes_are_refused(moorage, saved, spell, sizes):
    listed = dict(list(hypervisor("a").items())[:5]) | sizes
    error = moorage.error("capacity", "--inventory", saved(spell([listed]), "piped"))
    assert "--os-compute-api-version 2.87" in error
