"""Another distribution's plug-ins are found by their entry points, in a process of its own."""

import os
import subprocess
import sys

from tests import ROOT

ENTRY_POINTS = """
[moorage.filters]
NotSmallestFilter = acme:NotSmallest
[moorage.weighers]
SmallWeigher = acme:Small
[moorage.scheduler_drivers]
runner_up = acme:RunnerUp
[moorage.router_drivers]
last = acme:Last
"""
PLUG_INS = """
from moorage.placement.rules import Filter, Weigher

class NotSmallest(Filter):
    def __call__(self, hosts, request):
        return hosts.free_ram_mb != 2048

class Small(Weigher):
    multiplier_name = "small_weight_multiplier"

    def __call__(self, hosts, request):
        return -hosts.free_ram_mb

class RunnerUp:
    weighs = True

    def __init__(self, conf):
        pass

    def choose(self, scores):
        return scores.best(2)[1]

class Last:
    def __call__(self, router, candidates, held_zones):
        return max(candidates, key=lambda each: each.host)
"""
USE = """
import sys, sqlalchemy
from tests.harness import App, host

app = App(
    sqlalchemy.make_url(sys.argv[1]),
    DEFAULT={"router_scheduler_driver": "last"},
    scheduler={"driver": "runner_up"},
    filter_scheduler={"enabled_filters": ["NotSmallestFilter"], "weight_classes": ["SmallWeigher"]},
)
hosts = [host(name, memory_mb=2048 * size) for size, name in enumerate("abcde", 1)]
app.call("update_inventory", hosts=hosts)
for name in "xyz":
    app.agent(name)
app.routers("r")
print(*app.place(), *app.bindings()["r"])
"""


def test_a_filter_a_weigher_and_both_drivers_are_used(tmp_path, database_url):
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (tmp_path / "acme.py").write_text(PLUG_INS)
    paths = {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}  # stevedore's cache
    printed = subprocess.check_output(
        [sys.executable, "-c", USE, str(database_url)],
        cwd=ROOT,
        env=os.environ | paths,
        text=True,
    )
    # The filter drops a, the weigher ranks b first, and the driver takes the second.
    assert printed.split() == ["c", "z"]
