"""`why`, `refusal list` and `shadow report`, with no daemon."""

import json
import time

import pytest

from moorage.db import history
from moorage.openstack.nova import agreement
from moorage.openstack.nova.objects import NoValidHost
from moorage_rpc.client import Client
from moorage_rpc.exceptions import DaemonUnreachable
from tests.cli.conftest import Runner
from tests.openstack.nova.captures import CELL, DATA, boot, selecting

CELL_ZERO = "00000000-0000-0000-0000-000000000000"


@pytest.fixture
def moorage(cloud, capsys, tmp_path, monkeypatch):
    def no_daemon(client):
        raise DaemonUnreachable("No daemon answered")

    monkeypatch.setattr(Client, "ping", no_daemon)
    url = cloud.app.engine.url.render_as_string(hide_password=False)
    config = tmp_path / "nova.conf"
    config.write_text(f"{cloud.nova_conf()}[moorage_database]\nconnection = {url}\n")

    class Configured(Runner):
        def run(self, *words):
            cloud.recorder.backlog.flush()
            return super().run("--config-file", config, *words)

    return Configured(capsys)


def refuse(cloud, *uuids):
    with pytest.raises(NoValidHost):
        cloud.send(boot(*uuids, flavor={"vcpus": 1000, "name": "huge"}))


def test_why_takes_a_name_from_any_cell_or_from_a_build_request(cloud, moorage):
    cloud.add_cell(CELL_ZERO)
    cloud.send(boot("built", "building"))
    refuse(cloud, "refused")
    cloud.insert(CELL, "instances", uuid="built", display_name="web's 100%")
    cloud.insert(CELL_ZERO, "instances", uuid="refused", display_name="web's 100%")
    unbuilt = json.dumps({DATA: {"display_name": "db"}})
    cloud.insert("api", "build_requests", instance_uuid="building", instance=unbuilt)

    assert [each["instance_uuid"] for each in moorage.json("why", "web's 100%")] == [
        "built",
        "refused",
    ]
    assert "Instance building (db)\nBoot, with the flavor " in moorage.text("why", "db")
    assert "is about web" in moorage.error("why", "web")


def test_why_takes_either_id_of_a_request(cloud, moorage):
    message = boot("a", "b")
    message["context"] |= {"request_id": "req-1", "global_request_id": "req-global"}
    cloud.send(message)
    cloud.send(boot("other"))
    for each in ("req-1", "req-global"):
        assert [found["instance_uuid"] for found in moorage.json("why", each)] == ["a", "b"]
    for each in ("req-", "req-%", "REQ-1"):
        assert "None of the last" in moorage.error("why", each)


@pytest.mark.parametrize(
    ("action", "shown"),
    [(None, "Move"), ("evacuate", "Evacuation"), ("live-migration", "Live migration")],
)
def test_why_names_the_operation_as_nova_recorded_it(cloud, moorage, action, shown):
    cloud.send(message := selecting("resize"))
    [uuid], request_id = message["args"]["instance_uuids"], message["context"]["request_id"]
    cloud.insert(CELL, "instance_actions", instance_uuid=uuid, request_id="old", action="create")
    cloud.insert(CELL, "instance_actions", instance_uuid=uuid, request_id=request_id, action=action)
    assert f"{shown}, with the flavor specs, in the project 1111" in moorage.text("why", uuid)


def test_why_works_while_a_cell_is_down(cloud, moorage):
    cloud.send(boot())
    cloud.sql(CELL, "DROP TABLE instances")
    status, out, err = moorage.run("why", "vm")
    assert (status, err.count("cannot be read")) == (0, 1)
    assert "Placed on compute-1" in out


def test_refusals_are_listed_up_to_a_limit(cloud, moorage, monkeypatch):
    monkeypatch.setattr(history, "_PAGE", 2)
    refuse(cloud, "a", "b", "c")
    cloud.send(boot("placed"))
    refuse(cloud, "d")

    def listed(*words):
        return "".join(each["instance_uuid"] for each in moorage.json("refusal", "list", *words))

    assert (listed(), listed("--limit", 3), listed("--since", "2999-01-01")) == ("abcd", "bcd", "")
    assert "huge" in moorage.text("refusal", "list", "--since", "1h")
    assert "--limit" in moorage.error("refusal", "list", "--limit", 0)
    assert "not an age" in moorage.run("refusal", "list", "--since", "lately")[2]


def test_a_shadows_decision_is_marked_and_its_report_starts_at_a_time(cloud, moorage):
    for age, weigher in ((7200, "CPUWeigher"), (60, "RAMWeigher"), (30, None)):
        case = {"at": time.time() - age, "request_id": None, "weigher": weigher}
        cloud.recorder.note(agreement.KIND, agreement.KIND, case | {"difference": weigher})
    why = {"host": "compute-1", "candidates": 2, "shadow": True, "nova": "compute-2"}
    cloud.recorder.note_decision("vm", {"request_id": None}, why)

    assert "chose compute-2.\nWould have chosen compute-1" in moorage.text("why", "vm")
    report = moorage.json("shadow", "report", "--since", "1h")
    assert (report["agreement"], report["weighers"]) == (0.5, {"RAMWeigher": 1})
    assert "33.3% of 3" in moorage.text("shadow", "report")
