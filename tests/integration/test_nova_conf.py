"""The daemon and `doctor`, with the options that deployment tools write into nova.conf."""

import contextlib
import json
import signal
import subprocess

import oslo_messaging
import pytest
from oslo_config import cfg

from tests.integration import services
from tests.integration.programs import Daemon, cli
from tests.integration.rig import wait
from tests.openstack.nova.captures import CELL, DATA, boot
from tests.openstack.nova.cloud import NovaCloud
from tests.openstack.nova.fake_placement import FakePlacement

DEPLOYED = """
[DEFAULT]
my_ip = 127.0.0.1
use_journal = True
scheduler_default_filters = TrustedFilter
[filter_scheduler]
enabled_filters = ComputeFilter,AggregateIoOpsFilter,NUMATopologyFilter,PciPassthroughFilter
track_instance_changes = false
[oslo_concurrency]
lock_path = /var/lib/nova/tmp
[oslo_messaging_notifications]
driver = noop
topics =
[oslo_messaging_rabbit]
use_queue_manager = true
heartbeat_in_pthread = false
ssl_version = TLSv1_2
rabbit_quorum_queue = true
rabbit_transient_quorum_queue = true
rabbit_stream_fanout = true
rabbit_qos_prefetch_count = 1
[pci]
alias = {"name": "gpu", "vendor_id": "10de", "product_id": "20b5"}
"""
CALLER = "[oslo_messaging_rabbit]\nrabbit_quorum_queue = true\nrabbit_transient_quorum_queue = true"


@pytest.fixture(scope="module")
def url():
    with services.broker() as own:  # its queues are quorum queues, which other tests' are not
        yield own


@pytest.fixture
def nova(tmp_path, app):
    with contextlib.closing(FakePlacement()) as placement:
        yield NovaCloud(tmp_path, placement, app)


@pytest.fixture
def config(nova, url, tmp_path):
    def with_text(text=""):
        own = f"[DEFAULT]\ntransport_url = {url}\nstate_path = {tmp_path}/state\n"
        (path := tmp_path / "nova.conf").write_text(nova.nova_conf() + own + DEPLOYED + text)
        return path

    return with_text


def doctor(path):
    done = cli("--config-file", path, "doctor", "-f", "json")
    return done.returncode, {each["subject"]: each for each in json.loads(done.stdout)}


def test_the_doctor_sends_a_message(config):
    status, found = doctor(config())
    assert status == 0, found
    assert found["broker"]["detail"] == "A message went through it"
    assert found["schedulers"]["verdict"] == "note"


@pytest.mark.parametrize(
    ("text", "subject", "words"),
    [
        ("[DEFAULT]\nlog_dir = /missing/nova", "configuration", "log_dir"),
        ("[DEFAULT]\ntransport_url = kafka://127.0.0.1:1", "broker", "rabbit://"),
        ("[moorage_database]\nconnection = sqlite:////missing/db", "moorage's database", "written"),
    ],
)
def test_the_doctor_finds_what_would_stop_the_daemon(config, text, subject, words):
    status, found = doctor(config(text))
    assert (status, found[subject]["verdict"]) == (1, "unsupported")
    assert words in found[subject]["detail"]


def test_the_doctor_wants_the_schema_of_a_shared_database(config):
    with services.database("mysql") as database:
        path = config(f"[moorage_database]\nconnection = {database.render_as_string(False)}")
        assert "db sync" in doctor(path)[1]["moorage's database"]["detail"]


def test_the_daemon_serves_and_rereads_on_sighup(config, nova, url, tmp_path):
    log = tmp_path / "log"
    nova.sql(CELL, "UPDATE compute_nodes SET created_at = '2020-01-01 00:00:00.000000'")
    (path := tmp_path / "caller.conf").write_text(CALLER)
    (conf := cfg.ConfigOpts())([f"--config-file={path}"])
    transport = oslo_messaging.get_rpc_transport(conf, url)
    target = oslo_messaging.Target("nova", "scheduler", version="4.5")
    client = oslo_messaging.get_rpc_client(transport, target, timeout=30)

    def host_for(uuid):
        [[chosen, *_]] = client.call({}, "select_destinations", **boot(uuid)["args"])
        return chosen[DATA]["service_host"]

    with log.open("w") as out, Daemon(config(), stdout=out, stderr=subprocess.STDOUT) as daemon:
        wait(lambda: "Serving as nova-scheduler" in log.read_text(), 60)
        assert host_for("first") == "compute-1"
        assert doctor(config())[1]["schedulers"]["detail"].endswith(": 1")
        # No timestamp changes, so only a full read finds it.
        nova.sql(CELL, "UPDATE compute_nodes SET free_ram_mb = 4096 WHERE id = 2")
        config("[filter_scheduler]\nram_weight_multiplier = -100")
        daemon.send_signal(signal.SIGHUP)
        wait(lambda: "Reloaded" in log.read_text())
        assert host_for("second") == "compute-2"
    transport.cleanup()
