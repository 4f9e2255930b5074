"""A daemon in nova-scheduler's place: its side jobs, and the faults of its own database."""

import contextlib
import json
import subprocess

import kombu
import oslo_messaging
import pytest
import sqlalchemy as sa
from oslo_config import cfg

from tests.integration import services
from tests.integration.link import Link
from tests.integration.programs import Daemon, cli, write_config
from tests.integration.rig import wait
from tests.openstack.nova.captures import CELL, DATA, NODES, boot
from tests.openstack.nova.cloud import NovaCloud
from tests.openstack.nova.fake_placement import FakePlacement


class StandIn:
    """A daemon on MariaDB, behind a link that can be cut, and a caller like Nova's conductor."""

    def __init__(self, folder, app, broker, undo):
        self.folder, self.broker, self.undo = folder, broker, undo
        placement = undo.enter_context(contextlib.closing(FakePlacement()))
        self.nova = NovaCloud(folder, placement, app)
        self.database = url = undo.enter_context(services.database("mysql"))
        self.link = undo.enter_context(contextlib.closing(Link(url.port, url.host)))
        linked = url.set(host="127.0.0.1", port=self.link.port).render_as_string(False)
        sections = {
            "DEFAULT": {"transport_url": broker, "state_path": folder, "service_down_time": 600},
            "moorage_database": {"connection": linked},
        }
        self.config = write_config(folder / "nova.conf", sections)
        self.config.write_text(self.nova.nova_conf() + self.config.read_text())
        assert self.command("db", "sync").returncode == 0
        (conf := cfg.ConfigOpts())([])
        transport = oslo_messaging.get_rpc_transport(conf, broker)
        undo.callback(transport.cleanup)
        target = oslo_messaging.Target("nova", "scheduler", version="4.5")
        self.client = oslo_messaging.get_rpc_client(transport, target, timeout=30)

    def command(self, *words):
        return cli("--config-file", self.config, *words)

    def start(self, more_options=""):
        self.config.write_text(self.config.read_text() + more_options)
        log = self.folder / "log"
        out = self.undo.enter_context(log.open("w"))
        daemon = self.undo.enter_context(Daemon(self.config, stdout=out, stderr=subprocess.STDOUT))
        wait(lambda: "nova-scheduler for 3 nodes" in log.read_text(), 90)
        return daemon

    def boot(self, uuid):
        request = boot(uuid)
        [[chosen, *_]] = self.client.call(request["context"], request["method"], **request["args"])
        return chosen[DATA]["service_host"]

    @contextlib.contextmanager
    def locked(self):
        with sa.create_engine(self.database, poolclass=sa.NullPool).connect() as holder:
            tables = sa.inspect(holder).get_table_names()
            holder.exec_driver_sql("LOCK TABLES " + ", ".join(f"`{t}` WRITE" for t in tables))
            yield


@pytest.fixture
def stand_in(tmp_path, app):
    with contextlib.ExitStack() as undo:
        yield StandIn(tmp_path, app, undo.enter_context(services.broker()), undo)


def test_boots_are_served_and_later_recorded(stand_in):
    with stand_in.link.cut():
        daemon = stand_in.start()
        hosts = {"while-away": stand_in.boot("while-away")}
    wait(lambda: stand_in.command("ping").returncode == 0, 60)
    with stand_in.locked():
        hosts["while-locked"] = stand_in.boot("while-locked")
    hosts["just-now"] = stand_in.boot("just-now")
    for uuid, host in hosts.items():
        assert f"Placed on {host}" in stand_in.command("why", uuid).stdout
    daemon.terminate()
    assert daemon.wait() == 0
    assert "Placed on" in stand_in.command("why", "just-now").stdout


def test_boots_are_served_beside_a_daemon_of_another_database(stand_in, tmp_path):
    own = {"transport_url": stand_in.broker, "state_path": tmp_path / "other"}
    with Daemon(write_config(tmp_path / "other.conf", {"DEFAULT": own})):
        wait(lambda: stand_in.command("ping").returncode == 0, 60)
        stand_in.start()
        wait(lambda: "another database" in (tmp_path / "log").read_text())
        assert stand_in.boot("vm") == "compute-1"


def test_the_side_jobs_are_done(stand_in):
    stand_in.start(
        "[oslo_messaging_notifications]\ndriver = messagingv2\n"
        "[notifications]\nnotification_format = both\nnotify_on_state_change = vm_state\n"
        "[nova_scheduler]\nwrite_to_nova = true\n"
        "[scheduler]\ndiscover_hosts_in_cells_interval = 60\n"
        f"[database]\nconnection = sqlite:///{stand_in.folder / CELL}\n"
    )
    with kombu.Connection(stand_in.broker.replace("rabbit:", "amqp:")) as connection:
        channel = connection.channel()
        tap = channel.queue_declare(exclusive=True).queue
        channel.queue_bind(tap, "nova", "*.info")
        stand_in.boot("vm")
        messages = [wait(lambda: channel.basic_get(tap, no_ack=True)) for _ in range(4)]
    events = [json.loads(json.loads(each.body)["oslo.message"]) for each in messages]
    routes = [each.delivery_info["routing_key"] for each in messages]
    assert routes == ["notifications.info", "versioned_notifications.info"] * 2
    assert [each["event_type"].split(".")[-1] for each in events] == ["start"] * 2 + ["end"] * 2
    assert events[0]["_context_request_id"] == boot()["context"]["request_id"]
    assert "TOKEN" not in json.dumps(events)

    state = stand_in.nova.scheduler.state
    wait(lambda: len(state.api.rows("SELECT * FROM host_mappings")) == 3)
    wait(
        lambda: state.cells[CELL].database.rows("SELECT * FROM services WHERE topic = 'scheduler'")
    )


def test_a_shadow_records_its_comparison_and_has_no_side_jobs(stand_in):
    stand_in.start(
        "[nova_scheduler]\nmode = shadow\nwrite_to_nova = true\n"
        "[scheduler]\ndiscover_hosts_in_cells_interval = 60\n"
        f"[database]\nconnection = sqlite:///{stand_in.folder / CELL}\n"
    )
    stand_in.nova.placement.held["vm"] = {NODES["compute-3"]: {"resources": {"VCPU": 1}}}
    stand_in.client.cast({}, "select_destinations", **boot()["args"])
    wait(lambda: "nova-scheduler chose compute-3" in stand_in.command("why", "vm").stdout)
    assert "RAMWeigher" in stand_in.command("shadow", "report", "--since", "1h").stdout
    assert stand_in.nova.scheduler.state.api.rows("SELECT * FROM host_mappings") == []
