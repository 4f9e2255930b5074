"""A real Nova, and the words to drive it and to swap its scheduler."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import kombu
import requests
import sqlalchemy as sa

from tests import ROOT
from tests.integration import services
from tests.integration.programs import BIN, cli, cli_json, write_config
from tests.integration.rig import wait
from tests.real.nova.stack.contents import FLAVOR, IMAGES
from tests.real.nova.stack.directory import Stack

HOSTS = ["compute-1", "compute-2", "compute-3"]
PLAIN_IMAGE, OTHER_IMAGE = IMAGES
SMALL = FLAVOR["id"]
MOST_OF_A_HOST = 600_000  # MiB, of a fake compute's 800,000


def python_of(peer):
    return os.environ.get(f"{peer.upper()}_PYTHON") or ROOT / f".venv-{peer}/bin/python"


def command(folder, *words):
    """One of the stack's commands, in Nova's own environment."""
    words = [python_of("nova"), "-m", "tests.real.nova.nova_stack", folder, *map(str, words)]
    return subprocess.run(words, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def deployed_nova():
    """A Nova as operators run it: behind Keystone, with two cells and Kolla's broker options.

    All hosts have NUMA cells. compute-2 is in the second of Nova's cells. The other hosts are in
    the first, and have two GPUs each.
    """
    words = "--keystone", python_of("keystone"), "--kolla", "--topology", "--workers", 1
    return real_nova(*words, cells=2)


@contextlib.contextmanager
def real_nova(*words, cells=1):
    """The stack in NOVA_STACK (three computes, no scheduler), or else a new one."""
    with contextlib.ExitStack() as undo:
        words += "--nodes", len(HOSTS), "--no-scheduler"
        folder = os.environ.get("NOVA_STACK") or _bring_up(undo, *words, cells=cells)
        nova = Nova(Path(folder).resolve())
        if not nova.settings["kolla"]:  # where each scheduler's queue outlasts it
            _hold_the_fanout_exchange(nova, undo)
        yield nova


@contextlib.contextmanager
def nova_beside(neutron_url):
    """A new Nova, with one compute and its own scheduler, whose ports are in that Neutron."""
    with contextlib.ExitStack() as undo:
        words = "--neutron", neutron_url, "--workers", 1, "--ports", *_free_ports(4)
        # Nova would log a traceback for each answer, because of the name of Neutron's project.
        words += "--set", "api.response_validation=ignore"
        yield Nova(Path(_bring_up(undo, *words)).resolve())


def _free_ports(count):
    with contextlib.ExitStack() as undo:
        held = [undo.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def _bring_up(undo, *words, cells=1):
    folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
    brokers = [undo.enter_context(services.broker()) for _ in range(cells)]
    mysql = undo.enter_context(services.database("mysql"))
    undo.callback(_take_away, folder, mysql)
    places = ["--broker", *brokers, "--mysql", mysql.render_as_string(hide_password=False)]
    command(folder, "up", *places, *words)
    return folder


def _take_away(folder, mysql):
    command(folder, "down")
    with sa.create_engine(mysql, poolclass=sa.NullPool).begin() as db:
        for name in Stack(folder).databases:
            db.exec_driver_sql(f"DROP DATABASE IF EXISTS {mysql.database}_{name}")


def _hold_the_fanout_exchange(nova, undo):
    """It goes with the last scheduler's queue, and a nova-compute's next cast then fails."""
    amqp = undo.enter_context(services.amqp_connection(nova.brokers["cell1"]))
    exchange = kombu.Exchange("scheduler_fanout", "fanout", durable=False, auto_delete=True)
    kombu.Queue(services.private_name(), exchange, exclusive=True, max_length=1)(amqp).declare()


@contextlib.contextmanager
def locked(url):
    """Locks every table of a MariaDB database."""
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as holder:
        tables = sa.inspect(holder).get_table_names()
        holder.exec_driver_sql("LOCK TABLES " + ", ".join(f"`{t}` WRITE" for t in tables))
        yield


def moorage_on(nova, folder, url):
    """A daemon with that database, which is not running yet."""
    url = sa.make_url(url).render_as_string(hide_password=False)
    moorage = Moorage(nova, folder, moorage_database={"connection": url})
    assert cli(*moorage.options, "db", "sync").returncode == 0
    return moorage


def hosts_of(servers):
    assert [each["status"] for each in servers] == ["ACTIVE"] * len(servers)
    return sorted(each["host"] for each in servers)


class Moorage:
    """A moorage-server on Nova's own nova.conf."""

    def __init__(self, nova, folder, mode="serve", debug=False, **sections):
        """Without a `mode`, it takes no part in Nova's scheduling."""
        self._port, self._mode = _free_ports(1)[0], mode
        scheduling = {"enabled": True, "mode": mode} if mode else {}
        own = {
            **sections,
            "DEFAULT": {"state_path": folder, "debug": debug, **sections.get("DEFAULT", {})},
            "nova_scheduler": scheduling | sections.get("nova_scheduler", {}),
            "http": {"bind": f"127.0.0.1:{self._port}"},
        }
        files = nova.dir / "nova.conf", write_config(folder / "moorage.conf", own)
        self.options = [word for file in files for word in ("--config-file", file)]
        self.folder, self.log = folder, folder / "moorage.log"

    @contextlib.contextmanager
    def running(self):
        """The block begins when the daemon takes Nova's requests."""
        words = [BIN / "moorage-server", *self.options]
        with (
            self.log.open("w") as log,
            subprocess.Popen(words, stdout=log, stderr=log) as process,
        ):

            def is_ready():
                assert process.poll() is None, self.log.read_text()
                return (
                    "nova-scheduler for" if self._mode else "the leader"
                ) in self.log.read_text()

            try:
                wait(is_ready, 120)
                yield self
            finally:
                process.terminate()

    def ask(self, *words):
        return cli_json(*self.options, *words)

    def get(self, path):
        return requests.get(f"http://127.0.0.1:{self._port}{path}", timeout=30)

    def health(self):
        time.sleep(0.2)  # callers poll it
        return self.get("/healthcheck")


class Nova(Stack):
    def command(self, *words):
        return command(self.dir, *words)

    @contextlib.contextmanager
    def own_scheduler(self, **sections):
        try:
            self.command("scheduler", write_config(self.dir / "scheduler.conf", sections))
            yield
        finally:
            self.kill(["scheduler"])

    @contextlib.contextmanager
    def without(self, service):
        self.kill([service])
        try:
            yield
        finally:
            self.command("up")

    @contextlib.contextmanager
    def frozen(self, service):
        process = self.running()[service]
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    @contextlib.contextmanager
    def with_service(self, host, changed, restored):
        self.set_service(host, **changed)
        try:
            yield
        finally:
            self.set_service(host, **restored)

    def moorage(self, folder, mode="serve", **sections):
        return Moorage(self, folder, mode, **sections).running()

    def placement(self, method, path, body=None):
        return self.call(method, path, body, service="placement")

    def sql(self, database, statement, **values):
        with self.db(database) as db:
            result = db.execute(sa.text(statement), values)
            return result.all() if result.returns_rows else None

    def in_cells(self, query, **values):
        """The rows that the query finds in the cells that have hosts."""
        return [row for cell in self.cells for row in self.sql(cell, query, **values)]

    def boot(self, count=1, group=None, **fields):
        """The servers, once none of them is still building."""
        return self.built(self.begin_boot(count, group, **fields), count)

    def begin_boot(self, count=1, group=None, **fields):
        """The id of the reservation."""
        server = {"name": "vm", "imageRef": PLAIN_IMAGE, "flavorRef": SMALL, "networks": "none"}
        server |= {"min_count": count, "max_count": count, "return_reservation_id": True}
        body = {"server": server | fields, "os:scheduler_hints": {"group": group} if group else {}}
        return self.call("POST", "/servers", body)["reservation_id"]

    def built(self, reservation, count=1):
        # Polling the API would take more of the processor than the boot does.
        query = (
            "SELECT uuid FROM instances WHERE reservation_id = :id "
            "AND vm_state != 'building' AND task_state IS NULL"
        )

        def settled():
            time.sleep(0.2)
            rows = self.sql("cell0", query, id=reservation) + self.in_cells(query, id=reservation)
            return len(rows) == count and rows

        return [self.server(row.uuid) for row in wait(settled, 120)]

    def server(self, server_id):
        found = self.call("GET", f"/servers/{server_id}")["server"]
        return found | {"host": found["OS-EXT-SRV-ATTR:host"]}

    def act(self, server, action, arguments=None, until="ACTIVE"):
        self.call("POST", f"/servers/{server['id']}/action", {action: arguments})

        def settled():
            time.sleep(0.2)
            now = self.server(server["id"])
            is_idle = now["OS-EXT-STS:task_state"] is None
            return is_idle and now["status"] in (until, "ERROR") and now

        return wait(settled, 120)

    def flavor(self, extra_specs=None, **sizes):
        name = uuid.uuid4().hex
        flavor = FLAVOR | {"id": name, "name": name} | sizes
        self.call("POST", "/flavors", {"flavor": flavor})
        if extra_specs:
            self.call("POST", f"/flavors/{name}/os-extra_specs", {"extra_specs": extra_specs})
        return name

    def group(self, policy, **fields):
        body = {"server_group": {"name": policy, "policy": policy, **fields}}
        return self.call("POST", "/os-server-groups", body)["server_group"]["id"]

    def zone(self, *hosts):
        name = uuid.uuid4().hex
        body = {"aggregate": {"name": name, "availability_zone": name}}
        number = self.call("POST", "/os-aggregates", body)["aggregate"]["id"]
        for host in hosts:
            self.call("POST", f"/os-aggregates/{number}/action", {"add_host": {"host": host}})
        return name

    def set_service(self, host, **fields):
        [service] = self.call("GET", f"/os-services?host={host}&binary=nova-compute")["services"]
        self.call("PUT", f"/os-services/{service['id']}", fields)

    def provider(self, host):
        [found] = self.placement("GET", f"/resource_providers?name={host}")["resource_providers"]
        return found["uuid"]

    def allocations(self):
        """Every consumer in Placement, with the host that it holds room on."""
        return {
            tuple(row)
            for row in self.sql(
                "placement",
                "SELECT a.consumer_id, p.name FROM allocations a "
                "JOIN resource_providers p ON p.id = a.resource_provider_id",
            )
        }

    def servers(self):
        return self.call("GET", "/servers")["servers"]

    def clear(self):
        """Deletes every server and aggregate."""
        for server in self.servers():
            self.call("DELETE", f"/servers/{server['id']}")
        wait(lambda: not self.in_cells("SELECT 1 FROM instances WHERE deleted = 0"), 300)
        for aggregate in self.call("GET", "/os-aggregates")["aggregates"]:
            path = f"/os-aggregates/{aggregate['id']}"
            for host in aggregate["hosts"]:
                self.call("POST", f"{path}/action", {"remove_host": {"host": host}})
            self.call("DELETE", path)
