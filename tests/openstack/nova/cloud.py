"""A Nova cloud like that of the captures: SQLite for its databases, and a fake Placement."""

import contextlib
import datetime
import json
import sqlite3

import oslo_messaging
from keystoneauth1 import loading
from oslo_messaging._drivers.common import serialize_remote_exception

from moorage.db import history
from moorage.openstack.nova.endpoint import SchedulerEndpoint
from moorage.openstack.nova.notifications import Notifications
from moorage.openstack.nova.recorder import Recorder
from moorage.openstack.nova.scheduler import NovaScheduler
from tests.harness import configuration
from tests.openstack.nova.captures import CELL, DATA, NODES, ZONE_AGGREGATE
from tests.openstack.nova.fake_placement import Provider

PLACEMENT_TOKEN = "the-service-token"

_ROW = "id INTEGER PRIMARY KEY, deleted DEFAULT 0, created_at, updated_at, deleted_at"
_API = """
CREATE TABLE cell_mappings (id INTEGER PRIMARY KEY, uuid, name, database_connection,
    disabled DEFAULT 0);
CREATE TABLE instance_mappings (instance_uuid, cell_id, queued_for_delete DEFAULT 0);
CREATE TABLE host_mappings (host UNIQUE, cell_id NOT NULL, created_at);
CREATE TABLE request_specs (id INTEGER PRIMARY KEY, instance_uuid, spec);
CREATE TABLE aggregates (id, uuid, name);
CREATE TABLE aggregate_hosts (aggregate_id, host);
CREATE TABLE aggregate_metadata (aggregate_id, key, value);
CREATE TABLE instance_groups (id, uuid, name);
CREATE TABLE instance_group_policy (group_id, policy, rules);
CREATE TABLE instance_group_member (group_id, instance_uuid);
CREATE TABLE build_requests (instance_uuid, instance);
CREATE TABLE flavors (id, name, flavorid, vcpus DEFAULT 1, memory_mb DEFAULT 512, root_gb DEFAULT 1,
    ephemeral_gb, swap DEFAULT 0);
CREATE TABLE flavor_extra_specs (flavor_id, key, value);
"""
_CELL = f"""
CREATE TABLE instances ({_ROW}, uuid, host, node, display_name, project_id, availability_zone,
    vm_state DEFAULT 'active', task_state, vcpus DEFAULT 1, memory_mb DEFAULT 512,
    root_gb DEFAULT 1, launched_at, hidden, locked);
CREATE TABLE instance_extra (instance_uuid, flavor);
CREATE TABLE migrations ({_ROW}, uuid, instance_uuid, status, dest_compute);
CREATE TABLE services ({_ROW}, host, binary DEFAULT 'nova-compute', disabled DEFAULT 0,
    forced_down DEFAULT 0, last_seen_up, version DEFAULT 74, disabled_reason, uuid, topic,
    report_count);
CREATE TABLE instance_actions (instance_uuid, request_id, action);
CREATE TABLE instance_system_metadata (instance_uuid, key, value, deleted DEFAULT 0);
CREATE TABLE compute_nodes ({_ROW}, uuid, host, hypervisor_hostname, vcpus DEFAULT 8,
    vcpus_used DEFAULT 0, memory_mb DEFAULT 8192, free_ram_mb, local_gb DEFAULT 100,
    free_disk_gb DEFAULT 100, disk_available_least, host_ip, hypervisor_type DEFAULT 'fake',
    hypervisor_version DEFAULT 1000, cpu_info DEFAULT '{{}}', cpu_allocation_ratio DEFAULT 1.0,
    ram_allocation_ratio DEFAULT 1.0, disk_allocation_ratio DEFAULT 1.0, stats, metrics, pci_stats,
    numa_topology, mapped DEFAULT 0,
    supported_instances DEFAULT '[["x86_64", "fake", "hvm"]]');
"""


class NovaCloud:
    """The weighers prefer compute-1, then compute-2. Those two are the zone az1."""

    def __init__(self, folder, placement, app):
        self.folder, self.placement, self.app = folder, placement, app
        self.sql("api", _API)
        self.add_cell(CELL)
        for number, (host, uuid) in enumerate(NODES.items()):
            self.add_host(host, uuid, free_ram_mb=8192 - 256 * number)
        self.insert("api", "aggregates", id=1, uuid=ZONE_AGGREGATE, name="rack-1")
        self.insert(
            "api", "aggregate_metadata", aggregate_id=1, key="availability_zone", value="az1"
        )
        for host in ("compute-1", "compute-2"):
            self.insert("api", "aggregate_hosts", aggregate_id=1, host=host)
            self.provider(host).aggregates.add(ZONE_AGGREGATE)
        self.recorder = Recorder(app.store)
        self.restart()

    def restart(self, **sections):
        """Starts a new scheduler, with further options."""
        self.conf = self._configuration(sections)
        self.scheduler = NovaScheduler(self.conf)
        self.endpoint = SchedulerEndpoint(self.scheduler, self.recorder, Notifications(self.conf))
        self.refresh()

    def _configuration(self, sections):
        conf = configuration(
            DEFAULT={"transport_url": "fake://"},
            api_database={"connection": self._url("api")},
            nova_scheduler={"enabled": True, "ask_placement_below": 0},
            **sections,
        )
        options = {"auth_type": "admin_token", "endpoint": self.placement.url}
        for section in ("placement", "neutron", "nova_moves"):
            loading.register_auth_conf_options(conf, section)
            conf.register_opts(loading.get_auth_plugin_conf_options("admin_token"), section)
            for name, value in (options | {"token": PLACEMENT_TOKEN}).items():
                conf.set_override(name, value, section)
        return conf

    def nova_conf(self):
        """Returns the text of a file that names this cloud."""
        return (
            "[DEFAULT]\ntransport_url = rabbit://127.0.0.1:1/\n[nova_scheduler]\nenabled = true\n"
            f"[api_database]\nconnection = {self._url('api')}\n[placement]\n"
            f"auth_type = admin_token\nendpoint = {self.placement.url}\ntoken = {PLACEMENT_TOKEN}\n"
        )

    def _url(self, database):
        return f"sqlite:///{self.folder / database}"

    @contextlib.contextmanager
    def _open(self, database):
        with contextlib.closing(sqlite3.connect(self.folder / database)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            yield connection

    def sql(self, database, script):
        with self._open(database) as connection:
            connection.executescript(script)

    def insert(self, database, table, **row):
        marks = ", ".join("?" * len(row))
        with self._open(database) as connection:
            connection.execute(
                f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()]
            )

    def add_cell(self, uuid):
        self.sql(uuid, _CELL)
        self.insert("api", "cell_mappings", uuid=uuid, database_connection=self._url(uuid))

    def add_host(self, host, uuid, cell=CELL, free_ram_mb=8192):
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
        self.insert(cell, "services", host=host, created_at=now, last_seen_up=now)
        names = {"uuid": uuid, "host": host, "hypervisor_hostname": host}
        self.insert(cell, "compute_nodes", **names, created_at=now, free_ram_mb=free_ram_mb)
        inventory = {"VCPU": 8, "MEMORY_MB": 8192, "DISK_GB": 100}
        traits = {"OWNER_NOVA", "COMPUTE_IMAGE_TYPE_RAW"}
        self.placement.providers[uuid] = Provider(uuid, uuid, inventory, traits)

    def run_instance(self, uuid, host):
        self.insert(CELL, "instances", uuid=uuid, host=host, node=host)

    def set_metadata(self, **metadata):
        """Adds to the metadata of the zone's aggregate."""
        for key, value in metadata.items():
            self.insert("api", "aggregate_metadata", aggregate_id=1, key=key, value=value)

    def provider(self, host):
        return self.placement.providers[NODES[host]]

    def refresh(self):
        self.scheduler.refresh()
        self.placement.calls.clear()

    def send(self, message):
        """Gives the result, or raises what oslo.messaging would send back."""
        try:
            return getattr(self.endpoint, message["method"])(message["context"], **message["args"])
        except oslo_messaging.ExpectedException as expected:
            self.sent_failure = json.loads(serialize_remote_exception(expected.exc_info))
            raise expected.exc_info[1] from None

    def hosts(self, message):
        """For each instance, its host and then the alternates."""
        return [[each[DATA]["service_host"] for each in found] for found in self.send(message)]

    def decisions(self, uuid):
        self.recorder.backlog.flush()
        with self.app.store.reading():
            return history.notes(self.app.database.connection, "instance", uuid)
