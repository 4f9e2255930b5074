"""Starts the services of a stack that are not running."""

import sys
import time
from pathlib import Path

import sqlalchemy as sa

from tests.real.nova.stack import keystone
from tests.real.nova.stack.configuration import configure
from tests.real.nova.stack.contents import FLAVOR, TOPOLOGY_FLAVORS
from tests.real.nova.stack.directory import wait_for

BIN = Path(sys.executable).parent


def start_all(stack):
    configure(stack)
    _once(stack, "databases", _create_databases)
    if stack.has_keystone:
        _start_keystone(stack)
    for service in ("placement", "stubs", "api"):
        _serve(stack, service)
    wait_for("placement", lambda: stack.call("GET", "/resource_providers", service="placement"))
    _start_conductors_and_computes(stack)
    if not stack.settings["no_scheduler"]:
        start_scheduler(stack)
    _add_flavors(stack)


def start_scheduler(stack, *more_files):
    since, files = _now(), [stack.dir / "nova.conf", *more_files]
    stack.start("scheduler", BIN / "nova-scheduler", *(f"--config-file={each}" for each in files))
    _wait_for_report(stack, "cell1", "controller", "nova-scheduler", since)


def _once(stack, name, step):
    if not (mark := stack.dir / f"{name}.ready").exists():
        step(stack)
        mark.touch()


def _create_databases(stack):
    url = sa.engine.make_url(stack.settings["mysql"])
    with sa.create_engine(url.set(database="")).begin() as db:
        for name in stack.databases:
            db.exec_driver_sql(f"DROP DATABASE IF EXISTS `{url.database}_{name}`")
            db.exec_driver_sql(f"CREATE DATABASE `{url.database}_{name}` CHARACTER SET utf8")
    stack.run(BIN / "placement-manage", "placement.conf", "db", "sync")
    _manage(stack, "api_db", "sync")
    _manage(stack, "cell_v2", "map_cell0", f"--database_connection={stack.db_url('cell0')}")
    for cell, broker in stack.brokers.items():
        places = f"--transport-url={broker}", f"--database_connection={stack.db_url(cell)}"
        _manage(stack, "cell_v2", "create_cell", f"--name={cell}", *places)
    _manage(stack, "db", "sync")
    for cell in stack.cells[1:]:
        _manage(stack, "db", "sync", "--local_cell", conf=f"conductor-{cell}.conf")
    if stack.has_keystone:
        keystone.bootstrap(stack)


def _manage(stack, *words, conf="nova.conf"):
    stack.run(BIN / "nova-manage", conf, *words)


def _serve(stack, service, python=sys.executable):
    stack.start(service, python, "-m", f"{__package__}.wsgi", stack.dir, service)


def _start_keystone(stack):
    _serve(stack, "keystone", stack.settings["keystone"])
    wait_for("keystone", stack.token)
    _once(stack, "keystone", keystone.fill)


def _start_conductors_and_computes(stack):
    running, since = stack.running(), _now()
    conductors = {"conductor": "nova.conf"}
    conductors |= {f"conductor-{cell}": f"conductor-{cell}.conf" for cell in stack.cells[1:]}
    for name, conf in conductors.items():
        stack.start(name, BIN / "nova-conductor", "--config-file", stack.dir / conf)
    plain, numa = [BIN / "nova-compute"], [sys.executable, "-m", f"{__package__}.topology_driver"]
    program = numa if stack.settings["topology"] else plain
    new = {host: cell for host, cell in stack.cell_of.items() if host not in running}
    for host in new:
        stack.start(host, *program, "--config-file", stack.dir / f"{host}.conf")
    for host, cell in new.items():
        _wait_for_report(stack, cell, host, "nova-compute", since)
        _wait_for_inventory(stack, host)
    with stack.db("api") as db:
        mapped = set(db.scalars(sa.text("SELECT host FROM host_mappings")))
    if new.keys() - mapped:
        _manage(stack, "cell_v2", "discover_hosts")


def _wait_for_report(stack, cell, host, binary, since):
    query = sa.text(
        "SELECT id FROM services WHERE host = :host AND `binary` = :binary "
        "AND last_seen_up > :since"
    )

    def has_reported():
        with stack.db(cell) as db:
            return db.scalar(query, {"host": host, "binary": binary, "since": since})

    wait_for(f"{binary} on {host}", has_reported)


def _wait_for_inventory(stack, host):
    path = f"/resource_providers?name={host}&resources=VCPU:1&required=COMPUTE_NODE"
    wait_for(host, lambda: stack.call("GET", path, service="placement")["resource_providers"])


def _add_flavors(stack):
    known = {
        f["id"] for f in wait_for("nova-api", lambda: stack.call("GET", "/flavors"))["flavors"]
    }
    if FLAVOR["id"] not in known:
        stack.call("POST", "/flavors", {"flavor": FLAVOR})
    for name, (vcpus, specs) in TOPOLOGY_FLAVORS.items():
        if stack.settings["topology"] and name not in known:
            flavor = {"id": name, "name": name, "vcpus": vcpus, "ram": 2048, "disk": 1}
            stack.call("POST", "/flavors", {"flavor": flavor})
            stack.call("POST", f"/flavors/{name}/os-extra_specs", {"extra_specs": specs})


def _now():
    return time.strftime("%F %T", time.gmtime())
