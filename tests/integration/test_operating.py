"""What an operator watches and does to a running daemon."""

import contextlib
import json
import signal
import socket
import sqlite3
import subprocess

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import host, request
from tests.integration.programs import BIN, Daemon, cli, cli_json, run, write_config
from tests.integration.rig import refused, wait


def failing_parts(bind):
    answer = requests.get(f"http://{bind}/healthcheck", timeout=2)
    parts = {part for part, verdict in answer.json().items() if verdict != "ok"}
    assert answer.status_code == (503 if parts else 200)
    return parts


def scrape(bind):
    families = text_string_to_metric_families(requests.get(f"http://{bind}/metrics").text)
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


@contextlib.contextmanager
def alone(folder, **sections):
    """A daemon with no broker. Its configuration and log are in the folder."""
    sections["DEFAULT"] = {"state_path": folder} | sections.get("DEFAULT", {})
    config = write_config(folder / "moorage.conf", sections)
    with (folder / "log").open("w") as log, Daemon(config, stdout=log, stderr=log) as daemon:
        yield daemon


def log_of(cloud):
    return (cloud.folder / "daemon-0.log").read_text()


@contextlib.contextmanager
def following(config, *words):
    command = [BIN / "moorage", "--config-file", config, "events", *words]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **streams) as process:
        try:
            assert process.stderr.readline() == "Listening.\n"
            yield process
        finally:
            process.kill()


def test_health_follows_the_broker_the_database_and_the_periodic_check(start, bind):
    cloud = start(database="postgresql", linked=True, http={"bind": bind})
    wait(lambda: failing_parts(bind) == set())
    with cloud.broker_link.cut():
        wait(lambda: failing_parts(bind) == {"broker"})
    wait(lambda: failing_parts(bind) == set())
    with cloud.database_link.cut():
        wait(lambda: "database" in failing_parts(bind))
        assert scrape(bind)["moorage_healthy", "database"] == 0
        wait(lambda: "periodic_check" in failing_parts(bind))
    wait(lambda: failing_parts(bind) == set())


def is_listening(bind):
    with contextlib.suppress(ConnectionRefusedError):
        socket.create_connection(bind.split(":")).close()
        return True
    return False


def test_health_fails_while_the_database_can_be_read_but_not_written(tmp_path, bind):
    with alone(tmp_path, http={"bind": bind}):
        wait(lambda: is_listening(bind) and failing_parts(bind) == set())
        with contextlib.closing(sqlite3.connect(tmp_path / "moorage.sqlite")) as database:
            database.execute("ALTER TABLE daemons RENAME TO out_of_reach")
        wait(lambda: "database" in failing_parts(bind), seconds=15)


def test_health_answers_while_the_start_waits_for_the_database(tmp_path, bind):
    away = {"connection": f"postgresql:///moorage?host={tmp_path}"}
    with alone(tmp_path, http={"bind": bind}, moorage_database=away):
        wait(lambda: is_listening(bind))
        assert "database" in failing_parts(bind)
        assert scrape(bind)["moorage_healthy", "database"] == 0


def test_health_fails_while_novas_requests_are_not_taken(start, bind, tmp_path):
    start(
        http={"bind": bind},
        nova_scheduler={"enabled": True},
        api_database={"connection": f"sqlite:///{tmp_path}/missing/nova_api"},
        placement={"auth_type": "none", "endpoint_override": f"http://{bind}"},
    )
    wait(lambda: failing_parts(bind) == {"broker", "placement", "nova_api_database"}, seconds=10)


def test_metrics_and_status_tell_of_refusals_and_a_held_failover(start, bind):
    cloud = start(http={"bind": bind}, DEFAULT={"agent_down_time": 3})
    cloud.call("update_inventory", hosts=[host("h")])
    cloud.place(memory_mb=16384)
    with refused("NoValidHost"):
        cloud.place(memory_mb=10**6)
    cloud.cast("anything-at-all")
    cloud.agent("net-1")
    cloud.routers(2)
    cloud.silence("net-1")
    wait(lambda: cloud.events("failover.held"))

    expected = {
        ("moorage_requests_total", "select_destinations", "ok"): 1,
        ("moorage_requests_total", "select_destinations", "NoValidHost"): 1,
        ("moorage_requests_total", "unknown", "InvalidRequest"): 1,
        ("moorage_request_seconds_count", "select_destinations"): 2,
        ("moorage_placement_refusals_total", "RamFilter"): 1,
        ("moorage_events_total", "agent.down"): 1,
        ("moorage_dead_agents", "L3 agent"): 1,
        ("moorage_held_failovers",): 1,
        ("moorage_queue_tasks", "failover"): 1,
        ("moorage_leader",): 1,
        ("moorage_heartbeats_in_doubt",): 0,
    }
    found = scrape(bind)
    assert {key: found.get(key) for key in expected} == expected
    assert found["moorage_queue_age_seconds", "failover"] > 0

    status = cli_json("--config-file", cloud.config, "status")
    assert [(z["zone"], z["memory_mb_used"], z["vcpus"]) for z in status["zones"]] == [
        ("nova", 16384, 128)
    ]
    assert {
        "what": "failover/net-1",
        "why": f"waits for {cloud.call('show_failover')['dead'][0]['waiting_for']}",
    } in status["stuck"]
    assert "DEAD   2 ####################" in cli("--config-file", cloud.config, "status").stdout


def test_one_request_id_runs_through_the_log_and_copied_events(start):
    cloud = start()
    with following(
        cloud.config, "server.*", "--request=req-7", "--count=1", "-f", "json"
    ) as events:
        server = {"name": "web", "flavor": request()["request_spec"]["instance_type"]}
        cloud.call("apply_server", server=server | {"name": "other"})
        (file := cloud.folder / "web.json").write_text(json.dumps(server))
        cli("--config-file", cloud.config, "--request-id=req-7", "server", "apply", file)
        event = json.loads(events.communicate(timeout=30)[0])
    assert (event["event_type"], event["payload"]["name"]) == ("server.error", "web")
    assert "req-7 apply_server" in log_of(cloud)
    wait(lambda: len(cloud.events("server.error")) == 2)  # the other listener has lost none


def test_sighup_takes_multipliers_and_log_levels_or_nothing(start):
    cloud = start()
    cloud.call("update_inventory", hosts=[host("empty"), host("full", memory_mb_used=32768)])
    original = cloud.config.read_text()

    def best():
        return cloud.call("explain", **request())["ranking"][0][0]

    def reload(text, saying):
        cloud.config.write_text(f"{original}[filter_scheduler]\n{text}\n")
        cloud.daemons[0].send_signal(signal.SIGHUP)
        wait(lambda: saying in log_of(cloud))

    reload(
        "ram_weight_multiplier = much",
        saying="[filter_scheduler] ram_weight_multiplier: it must be",
    )
    reload("ram_wieght_multiplier = -9", saying="ram_wieght_multiplier is unknown")
    assert log_of(cloud).count("Nothing was reloaded") == 2
    assert best() == "empty"
    levels = "[DEFAULT]\ndefault_log_levels = moorage.messaging.dispatcher=ERROR"
    reload(f"ram_weight_multiplier = -9\n{levels}", saying="Reloaded")
    assert cloud.place() == [best()] == ["full"]
    cloud.call("ping")
    assert "Committed" not in log_of(cloud).partition("Reloaded")[2]


def test_no_mistake_in_a_reload_ends_the_daemon_or_its_log(tmp_path):
    def log():
        return (tmp_path / "log").read_text()

    def reload(line, saying):
        seen = len(log())
        config.write_text(f"{original}{line}\n")
        daemon.send_signal(signal.SIGHUP)
        wait(lambda: f"moorage.service.main [-] {saying}" in log()[seen:])

    with alone(tmp_path, DEFAULT={"rate_limit_burst": 1000, "rate_limit_interval": 1}) as daemon:
        wait(lambda: "Now the leader" in log())
        original = (config := tmp_path / "moorage.conf").read_text()
        for mistake in (
            "debug = maybe",
            "use_stderr = maybe",
            "default_log_levels = amqp=$level",
            f"log_file = {tmp_path}/missing/log",
            f"log_config_append = {config}",
            "[filter_scheduler]\nweight_classes = tests.missing.Weigher",
        ):
            reload(mistake, saying="Nothing was reloaded")
        reload("", saying="Reloaded")
        assert "LocationInfo" not in log()


def test_systemd_hears_of_readiness_once_requests_are_taken(tmp_path, monkeypatch):
    config = write_config(tmp_path / "moorage.conf", {"DEFAULT": {"state_path": tmp_path}})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + systemd.getsockname()[1:].decode())
        with Daemon(config):
            assert systemd.recv(100) == b"READY=1"
            with following(config, "agent.up", "--count=1") as events:
                assert cli("--config-file", config, "agent", "report", "net-1").returncode == 0
                assert "host=net-1" in events.communicate(timeout=30)[0]


def test_an_address_that_is_taken_stops_the_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        http = {"bind": f"127.0.0.1:{taken.getsockname()[1]}"}
        config = write_config(tmp_path / "c", {"DEFAULT": {"state_path": tmp_path}, "http": http})
        done = run("moorage-server", "--config-file", config)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "[http] bind" in done.stderr
