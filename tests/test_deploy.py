"""The files in etc/deploy, judged by the programs that will read them."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from docs import generate
from tests import ROOT
from tests.integration.programs import BIN
from tests.integration.services import unavailable

DEPLOY = ROOT / "etc/deploy"
CELLS = {
    f'moorage_nova_cell_{name}{{cell="{cell}"}}': value
    for cell, values in {
        "well": (0, 0, 3, 3),
        "down": (1, 0, 3, 0),
        "disabled": (1, 1, 3, 0),
        "dead": (0, 0, 3, 0),
        "empty": (0, 0, 0, 0),
    }.items()
    for name, value in zip(("down", "disabled", "hosts", "hosts_up"), values, strict=True)
}


def said_by(program, *words):
    if not shutil.which(program):
        unavailable(f"{program} is not installed")
    done = subprocess.run([program, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "moorage-server.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/moorage/bin", str(BIN)))
    assert unit.name not in said_by("systemd-analyze", "verify", unit)


def test_promtool_accepts_the_alerts():
    assert "SUCCESS" in said_by("promtool", "check", "rules", DEPLOY / "alerts.yml")


@pytest.mark.parametrize(
    ("name", "series", "minutes", "labels", "summary"),
    [
        pytest.param(
            "MoorageFailoverHeld",
            {f'moorage_held_failovers{{instance="{n}"}}': 1 for n in "ab"},
            3,
            {"severity": "page"},
            "Dead L3 agents that still have routers: 1. See `moorage failover status`.",
            id="held-failover",
        ),
        pytest.param(
            "MoorageHeartbeatsInDoubt",
            {f'moorage_heartbeats_in_doubt{{instance="{n}"}}': 1 for n in "ab"},
            5,
            {"severity": "page"},
            "Silence does not count, so nothing fails over. `moorage status` says why.",
            id="doubt",
        ),
        pytest.param(
            "MoorageDaemonUnhealthy",
            {f'moorage_healthy{{instance="{n}",part="broker"}}': int(n == "a") for n in "ab"},
            5,
            {"severity": "ticket", "instance": "b", "part": "broker"},
            "The broker fails for b. Its /healthcheck says why.",
            id="one-daemon-cut-off",
        ),
        pytest.param(
            "MoorageUnhealthy",
            {f'moorage_healthy{{part="{name}"}}': 0 for name in ("placement", "cells", "shadow")},
            2,
            {"severity": "page", "part": "placement"},
            "The placement fails for every daemon. /healthcheck says why.",
            id="placement",
        ),
        pytest.param(
            "MoorageNovaCellDown",
            CELLS,
            2,
            {"severity": "page", "cell": "down"},
            "A daemon cannot read the cell down, and so uses none of its hosts.",
            id="cell-down",
        ),
        pytest.param(
            "MoorageNovaCellHasNoHosts",
            CELLS,
            5,
            {"severity": "page", "cell": "dead"},
            "No host of the cell dead takes servers. `moorage host list` says why.",
            id="cell-without-hosts",
        ),
        pytest.param(
            "MooragePlacementCacheStale",
            {f'moorage_nova_placement_stale{{instance="{n}"}}': int(n == "a") for n in "ab"},
            8,
            {"severity": "ticket", "instance": "a"},
            "a cannot keep up with Placement, so its requests are slow.",
            id="stale-cache",
        ),
        pytest.param(
            "MoorageShadowDisagrees",
            {f'moorage_healthy{{instance="{n}",part="shadow"}}': int(n == "a") for n in "ab"},
            5,
            {"severity": "ticket"},
            "The shadow often decides otherwise than Nova. See `moorage shadow report`.",
            id="shadow",
        ),
    ],
)
def test_an_alert_fires_once_in_its_time(tmp_path, name, series, minutes, labels, summary):
    alert = {"exp_labels": labels, "exp_annotations": {"summary": summary}}
    expected = [
        {"eval_time": f"{time}m", "alertname": name, "exp_alerts": alerts}
        for time, alerts in ((minutes - 1, []), (minutes + 1, [alert]))
    ]
    steady = [{"series": each, "values": f"{value}x9"} for each, value in series.items()]
    case = {"interval": "1m", "input_series": steady, "alert_rule_test": expected}
    file = tmp_path / "test.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [case]}))
    said_by("promtool", "test", "rules", file)


def test_the_alerts_name_only_metrics_that_exist():
    named = re.findall(r"\bmoorage_\w+", (DEPLOY / "alerts.yml").read_text())
    known = {family.name for family in generate.metric_families()}
    assert {re.sub("_(total|bucket)$", "", name) for name in named} <= known


def test_the_containers_variables_configure_a_daemon():
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    stated = dict(re.findall(r"(OS_\w+)=(\S+)", (DEPLOY / "Containerfile").read_text()))
    for name, value in compose["services"]["daemon"]["environment"].items():
        stated[name] = re.sub(r"\$\{.*?\}", "secret", value)
    command = [BIN / "moorage", "config", "check", "-f", "json"]
    found = yaml.safe_load(subprocess.check_output(command, env=os.environ | stated))
    for name, value in stated.items():
        section, option = name.removeprefix("OS_").lower().split("__")
        shown = found[section.replace("default", "DEFAULT")][option]
        assert str(shown).lower() == value.replace("secret", "****")
