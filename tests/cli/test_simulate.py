import gzip
import json

import pytest

from moorage.cli.trace import read_trace
from moorage.placement.simulation import Vm

HEADER = "created_s,deleted_s,vcpus,memory_mb\n"
PLAIN = HEADER + "0,60,1,512\n30,90,2,1024\n"
HOST = {"vcpus": 4, "memory_mb": 4096, "local_gb": 10}
NO_OVERCOMMIT = {"cpu_allocation_ratio": 1, "ram_allocation_ratio": 1}


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """Writes a trace and two hosts, and gives the words of the command."""
    monkeypatch.chdir(tmp_path)
    hosts = [{"host": name, **HOST, **NO_OVERCOMMIT} for name in "ab"]
    (tmp_path / "hosts.json").write_text(json.dumps({"hosts": hosts}))
    (tmp_path / "stock.conf").write_text("")

    def words(trace, name="vms.csv"):
        (tmp_path / name).write_text(trace)
        return "--config-file=stock.conf", "simulate", "--inventory=hosts.json", f"--trace={name}"

    return words


SPELLINGS = {
    "plain": PLAIN,
    "BOM and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,,\n"),
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", " , "),
    "exponents": PLAIN.replace("1024", "1.024E+03").replace("60", "6e1"),
    "title": "VMs by created_s, March\n\n" + PLAIN.replace(",", ";"),
    "Excel's sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "decimal comma": PLAIN.replace(",", ";").replace("60", "60,0"),
    "quotes": '"created_s", "deleted_s", "vcpus", "memory_mb"' + PLAIN[len(HEADER) - 1 :],
    "capitals": PLAIN.upper(),
    "unsorted": HEADER + "30,90,2,1024\n0,60,1,512",
    "other columns": 'vCPUs,x,Memory MB,deleted_s,created_s\n1,"a,b",512.0,60,0\n2,,1024,90,30',
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize(("name", "pack"), [("t.csv", bytes), ("t.csv.gz", gzip.compress)])
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text, name, pack):
    (path := tmp_path / name).write_bytes(pack(text.encode()))
    assert read_trace(str(path)) == [Vm(0, 60, 1, 512), Vm(30, 90, 2, 1024)]


MISTAKES = {
    "empty": ("", "vms.csv: the file is empty"),
    "header only": (HEADER, "vms.csv: no VM"),
    "missing column": ("created_s,deleted_s,vcpus\n", "line 1: the header lacks memory_mb"),
    "repeated column": ("vcpus," + HEADER, "line 1: the header has vcpus twice"),
    "word": (HEADER + "\n0,1,two,1", "vms.csv, line 3, column vcpus: the value is not"),
    "negative": (HEADER + "0,1,1,-1", "line 2, column memory_mb: the value is not"),
    "fraction": (HEADER + "0,1,1.5e0,1", "line 2, column vcpus: the value is not"),
    "thousands": (HEADER + "0,1,1,1.000", "line 2, column memory_mb: the value is not"),
    "comma of either kind": (
        HEADER + '0,"1,800",1,1',
        "line 2, column deleted_s: the value",
    ),
    "below a title": ("March\n" + HEADER + "0,1,two,1", "line 3, column vcpus"),
    "not a number": (HEADER + "nan,1,1,1", "line 2, column created_s: the value is not"),
    "backwards": (HEADER + "5,1,1,1", "line 2, column deleted_s: it is before"),
    "short row": (HEADER + "0,1,1", "line 2, column memory_mb: the row ends"),
    "long row": (HEADER + "0,1,1,1,024", "line 2: 5 values"),
    "rows above the header": ("0,1,1,1\n" + HEADER + "0,1,1,1", "line 1: a row of values is above"),
    "part of a GPU": ("resources:VGPU," + HEADER + "0.5,0,1,1,1", "line 2, column resources:VGPU"),
    "class twice": ("resources:VGPU,resources:vgpu," + HEADER, "has resources:VGPU twice"),
    "no trait": ("traits," + HEADER + "a-b,0,1,1,1", "line 2, column traits: 'A-B' is not"),
    "trait both ways": ("traits," + HEADER + "A !A,0,1,1,1", "column traits: A is both"),
    "open quote": (HEADER + '0,1,1,"1', "line 2: not valid CSV"),
}


@pytest.mark.parametrize(("trace", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_a_trace_is_named(moorage, simulate, trace, message):
    assert message in moorage.error(*simulate(trace))


def test_a_broken_archive_is_named(moorage, simulate):
    assert "vms.csv.gz: Not a gzipped file" in moorage.error(*simulate(PLAIN, "vms.csv.gz"))


REPLAYS = {
    "room is free at the instant of leaving": ("0,9,4,1\n0,9,4,1\n9,20,4,1", 3, {}),
    "a VM that lives no time still needs room": ("0,0,4,1\n0,0,4,1\n0,0,4,1", 2, {"CoreFilter": 1}),
    "and is gone afterwards": ("0,0,4,1\n0,0,4,1\n1,2,4,1", 3, {}),
    "a VM with no end stays": ("0,,4,1\n0,,4,1\n999,,1,1", 2, {"CoreFilter": 1}),
    "refusals by filter": ("0,9,5,1\n0,9,1,5000\n1,9,1,5000", 0, {"RamFilter": 2, "CoreFilter": 1}),
}


@pytest.mark.parametrize(("rows", "placed", "refused_by"), REPLAYS.values(), ids=REPLAYS)
def test_every_vm_is_accounted_for(moorage, simulate, rows, placed, refused_by):
    result = moorage.json(*simulate(HEADER + rows))
    assert (result["placed"], result["refused_by"]) == (placed, refused_by)
    assert result["refused"] == sum(refused_by.values())


def test_a_vm_needs_its_resources_and_traits(moorage, simulate, tmp_path):
    (tmp_path / "hosts.csv").write_text(
        "host,vcpus,memory_mb,local_gb,resources:VGPU,traits\ngpu,8,8192,10,2,CUSTOM_A\n"
    )
    needs = ["2,CUSTOM_A", "1,", "0,", ",!CUSTOM_A", ",CUSTOM_B"]
    trace = HEADER.strip() + ",Resources: vgpu,traits" + "".join(f"\n0,9,1,1,{n}" for n in needs)
    result = moorage.json(*simulate(trace), "--inventory=hosts.csv")
    assert (result["placed"], result["refused"]) == (2, 3)
    assert [vm.extra_specs for vm in read_trace("vms.csv")][:4] == [
        (("resources:VGPU", "2"), ("trait:CUSTOM_A", "required")),
        (("resources:VGPU", "1"),),
        (),
        (("trait:CUSTOM_A", "forbidden"),),
    ]


def test_configurations_are_compared_and_plotted(moorage, simulate, tmp_path):
    (tmp_path / "_$stack$.conf").write_text(
        "[filter_scheduler]\nweight_classes = RAMWeigher\nram_weight_multiplier = -1"
    )
    words = *simulate(HEADER + "0,3600,2,1024\n0,9999,2,1024\n7200,9999,1,1"), "--compare"
    result = moorage.json(*words, "_$stack$.conf", "--plot", "runs.svg")
    spread, stacked = result.pop("runs")
    assert result == spread
    assert (spread["config"], stacked["config"]) == ("stock.conf", "_$stack$.conf")
    assert (spread["host_hours"], spread["peak_hosts"], spread["times_lower_bound"]) == (3, 2, 1.5)
    assert (stacked["host_hours"], stacked["lower_bound_host_hours"]) == (2, 2)
    assert (stacked["vcpu_utilisation"], stacked["memory_utilisation"]) == (0.75, 0.375)
    assert "_$stack$.conf" in (tmp_path / "runs.svg").read_text()
    table = moorage.text(*words, "_$stack$.conf")
    assert ["host", "hours", "3", "2"] in [line.split() for line in table.splitlines()]


@pytest.mark.parametrize("path", ["runs.txt", "absent/runs.png"])
def test_a_plot_that_cannot_be_written_is_refused(moorage, simulate, path):
    assert f"--plot {path}" in moorage.error(*simulate(PLAIN), "--plot", path)
