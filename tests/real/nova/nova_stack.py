"""A real Nova control plane on loopback, to test whatever serves the `scheduler` topic.

Runs unmodified placement, nova-api, nova-conductor, nova-compute (fake virt driver) and,
optionally, nova-scheduler. Glance is a stub, and so is Neutron unless `--neutron` names a real
one; there is no Keystone. Use the python of a venv that has nova, openstack-placement and pymysql.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import json
import os
import random
import signal
import socketserver
import statistics
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path
from wsgiref import simple_server

import psutil
import sqlalchemy as sa

BIN = Path(sys.executable).parent
PROJECT, USER = "1" * 32, "2" * 32
NOAUTH_PROJECT = "fake_project_id"  # every caller's, to a Neutron without Keystone
TOKEN = "a-token-that-no-log-may-hold"
DATABASES = ("api", "cell0", "cell1", "placement")
PLAIN_IMAGE = "aaaaaaaa-0000-4000-8000-000000000001"
IMAGES = {  # id: properties
    PLAIN_IMAGE: {},
    "aaaaaaaa-0000-4000-8000-000000000002": {
        "hw_architecture": "x86_64",
        "img_hv_type": "fake",
        "hw_vm_mode": "hvm",
        "os_distro": "debian",
        "trait:COMPUTE_IMAGE_TYPE_RAW": "required",
    },
}
IMAGE_NAMES = dict(zip(("plain", "other"), IMAGES, strict=True))  # only in the listing
FLAVOR = {"id": "1", "name": "small", "vcpus": 1, "ram": 512, "disk": 1}
PASTE = """[pipeline:osapi_compute]
pipeline = request_id faults context api
[filter:request_id]
paste.filter_factory = nova.api.compute_req_id:ComputeReqIdMiddleware.factory
[filter:faults]
paste.filter_factory = nova.api.openstack:FaultWrapper.factory
[filter:context]
paste.filter_factory = nova.api.auth:NovaKeystoneContext.factory
[app:api]
paste.app_factory = nova.api.openstack.compute:APIRouterV21.factory
"""


class Stack:
    """The work directory: settings, configuration files, logs and recorded pids."""

    def __init__(self, directory):
        self.dir = directory
        self.settings = json.loads((directory / "stack.json").read_text())
        self._engines = {name: sa.create_engine(self.db_url(name)) for name in DATABASES}

    def db_url(self, name):
        return f"{self.settings['mysql']}_{name}"

    def db(self, name):
        return self._engines[name].begin()

    def url(self, service):
        return f"http://127.0.0.1:{self.settings['ports'][service]}"

    def write_conf(self, name, sections):
        (self.dir / name).write_text(
            "".join(
                f"[{section}]\n" + "".join(f"{k} = {v}\n" for k, v in options.items())
                for section, options in sections.items()
            )
        )

    def run(self, program, conf, *args):
        with (self.dir / "manage.log").open("a") as log:
            subprocess.run(
                [BIN / program, "--config-file", self.dir / conf, *args],
                stdout=log,
                stderr=log,
                check=True,
            )

    def start(self, name, *command):
        if name not in self.running():
            with (self.dir / f"{name}.log").open("a") as log:
                pid = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.dir,
                    start_new_session=True,
                ).pid
            (self.dir / f"{name}.pid").write_text(str(pid))

    def running(self):
        """Recorded processes by name. The directory check guards against a reused pid."""
        found = {}
        for path in self.dir.glob("*.pid"):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(int(path.read_text()))
                if any(str(self.dir) in word for word in process.cmdline()):
                    found[path.stem] = process
        return found

    def call(self, method, path, body=None, service="api"):
        version = {"api": "compute 2.74", "placement": "placement 1.36"}[service]
        request = urllib.request.Request(
            self.url(service) + path,
            body and json.dumps(body).encode(),
            method=method,
            headers={
                "Content-Type": "application/json",
                "Accept": "application/json",
                "X-Auth-Token": TOKEN if service == "api" else "admin",
                "OpenStack-API-Version": version,
            },
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=60) as response:
            return json.loads(response.read() or "null")


def wait_for(what, check, timeout=180):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := check():
                return result
        time.sleep(0.5)
    sys.exit(f"timed out waiting for {what}; see the logs in the work directory")


# HTTP services


def stub_app(environ, start_response):
    """As much Glance and Neutron as a server without networks needs."""
    path = environ["PATH_INFO"]
    is_snapshot = (environ["REQUEST_METHOD"], path) == ("POST", "/v2/images")
    last = PLAIN_IMAGE if is_snapshot else path.rsplit("/", 1)[-1]
    body = None
    if path == "/v2/schemas/image":
        body = {
            "name": "image",
            "additionalProperties": {"type": "string"},
            "properties": {
                key: {}
                for key in (
                    "id",
                    "name",
                    "status",
                    "visibility",
                    "size",
                    "min_ram",
                    "min_disk",
                    "disk_format",
                    "container_format",
                )
            },
        }
    elif path == "/":
        links = [{"rel": "self", "href": f"http://{environ['HTTP_HOST']}/v2/"}]
        body = {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}
    elif path == "/v2/images" and not is_snapshot:
        body = {"images": [{"id": id, "name": name} for name, id in IMAGE_NAMES.items()]}
    elif last in IMAGES:
        body = {
            "id": last,
            "name": "image",
            "status": "active",
            "visibility": "public",
            "size": 1 << 20,
            "min_ram": 0,
            "min_disk": 0,
            "disk_format": "raw",
            "container_format": "bare",
            **IMAGES[last],
        }
    elif path.startswith("/v2.0/"):
        body = {last.replace("-", "_"): []}
    start_response("200 OK" if body else "404 Not Found", [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]


def api_app(stack):
    os.environ["OS_NOVA_CONFIG_DIR"] = str(stack.dir)
    from nova.wsgi.osapi_compute import application

    identity = {
        "HTTP_X_USER_ID": USER,
        "HTTP_X_PROJECT_ID": NOAUTH_PROJECT if stack.settings.get("neutron") else PROJECT,
        "HTTP_X_ROLES": "admin,member,reader",
    }

    def app(environ, start_response):
        environ.update(
            identity, SCRIPT_NAME="/v2.1", PATH_INFO=environ["PATH_INFO"].removeprefix("/v2.1")
        )
        return application(environ, start_response)

    return app


def placement_app(stack):
    os.environ["OS_PLACEMENT_CONFIG_DIR"] = str(stack.dir)
    from placement.wsgi.api import application

    return application


def serve(stack, args):
    class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
        daemon_threads, request_queue_size = True, 128

    server = Server(
        ("127.0.0.1", stack.settings["ports"][args.service]), simple_server.WSGIRequestHandler
    )
    for _ in range(stack.settings["workers"] - 1 if args.service == "placement" else 0):
        if not os.fork():
            break
    del sys.argv[1:]  # nova parses the command line
    server.set_app(
        {"api": api_app, "placement": placement_app, "stubs": lambda _: stub_app}[args.service](
            stack
        )
    )
    server.serve_forever()


# Life cycle


def configure(stack, args):
    def endpoint(url):
        return {
            "auth_type": "admin_token",
            "token": "admin",
            "endpoint": url,
            "endpoint_override": url,
        }

    def nova(host, **defaults):
        (stack.dir / host).mkdir(exist_ok=True)
        return {
            "DEFAULT": {
                "host": host,
                "my_ip": "127.0.0.1",
                "transport_url": args.broker,
                "state_path": stack.dir / host,
                **defaults,
            },
            "oslo_concurrency": {"lock_path": stack.dir / host},
            "oslo_messaging_notifications": {"driver": "noop"},
            "vnc": {"enabled": False},
            "placement": endpoint(stack.url("placement")),
            "neutron": endpoint(args.neutron or stack.url("stubs")),
            "glance": {"endpoint_override": stack.url("stubs")},
        }

    control = nova("controller") | {
        "api_database": {"connection": stack.db_url("api")},
        "database": {"connection": stack.db_url("cell1")},
        "quota": {"driver": "nova.quota.NoopQuotaDriver"},
        "conductor": {"workers": 1},
        "scheduler": {"workers": args.workers},
    }
    for setting in args.set:
        name, value = setting.split("=", 1)
        section, key = name.split(".", 1)
        control.setdefault(section, {})[key] = value
    stack.write_conf("nova.conf", control)
    for n in range(1, args.nodes + 1):
        stack.write_conf(
            f"compute-{n}.conf",
            nova(f"compute-{n}", compute_driver="fake.FakeDriverWithoutFakeNodes"),
        )
    stack.write_conf(
        "placement.conf",
        {
            "api": {"auth_strategy": "noauth2"},
            "placement_database": {"connection": stack.db_url("placement")},
        },
    )
    (stack.dir / "api-paste.ini").write_text(PASTE)


def create_databases(stack):
    url = sa.make_url(stack.settings["mysql"])
    with sa.create_engine(url.set(database="")).begin() as db:
        for name in DATABASES:
            db.exec_driver_sql(f"DROP DATABASE IF EXISTS `{url.database}_{name}`")
            db.exec_driver_sql(f"CREATE DATABASE `{url.database}_{name}` CHARACTER SET utf8")
    stack.run("placement-manage", "placement.conf", "db", "sync")
    for command in (
        ["api_db", "sync"],
        ["cell_v2", "map_cell0", "--database_connection", stack.db_url("cell0")],
        ["cell_v2", "create_cell", "--name", "cell1"],
        ["db", "sync"],
    ):
        stack.run("nova-manage", "nova.conf", *command)
    (stack.dir / "databases.ready").touch()


def up(stack, args):
    configure(stack, args)
    if not (stack.dir / "databases.ready").exists():
        create_databases(stack)
    for service in ("placement", "stubs", "api"):
        stack.start(service, sys.executable, Path(__file__).resolve(), stack.dir, "serve", service)
    wait_for("placement", lambda: stack.call("GET", "/", service="placement"))
    stack.start("conductor", BIN / "nova-conductor", "--config-file", stack.dir / "nova.conf")
    hosts = [f"compute-{n}" for n in range(1, args.nodes + 1)]
    for host in hosts:
        stack.start(host, BIN / "nova-compute", "--config-file", stack.dir / f"{host}.conf")
    for host in hosts:
        path = f"/resource_providers?name={host}&resources=VCPU:1&required=COMPUTE_NODE"
        ask = functools.partial(stack.call, "GET", path, service="placement")
        wait_for(host, lambda ask=ask: ask()["resource_providers"])
    if not args.no_scheduler:
        scheduler(stack, args)
    if hosts:
        stack.run("nova-manage", "nova.conf", "cell_v2", "discover_hosts")
    if not wait_for("nova-api", lambda: stack.call("GET", "/flavors"))["flavors"]:
        stack.call("POST", "/flavors", {"flavor": FLAVOR})
    print("up:", *sorted(stack.running()))


def scheduler(stack, args):
    started = time.strftime("%F %T", time.gmtime())
    stack.start("scheduler", BIN / "nova-scheduler", "--config-file", stack.dir / "nova.conf")
    query = sa.text("SELECT id FROM services WHERE topic = 'scheduler' AND last_seen_up > :since")

    def has_reported():
        with stack.db("cell1") as db:
            return db.scalar(query, {"since": started})

    wait_for("nova-scheduler", has_reported)


def down(stack, args):
    for name, process in stack.running().items():
        if name in args.names or not args.names:
            family = [process, *process.children(recursive=True)]
            os.killpg(process.pid, signal.SIGKILL)  # a graceful stop takes minutes
            psutil.wait_procs(family, timeout=2)
            (stack.dir / f"{name}.pid").unlink()


def boot(stack, args):
    server = {
        "name": "vm",
        "imageRef": PLAIN_IMAGE,
        "flavorRef": FLAVOR["id"],
        "networks": "none",
        "min_count": args.count,
        "max_count": args.count,
        "return_reservation_id": True,
        **json.loads(args.server),
    }
    reservation = stack.call(
        "POST", "/servers", {"server": server, "os:scheduler_hints": json.loads(args.hints)}
    )["reservation_id"]

    def settled():
        servers = stack.call("GET", f"/servers/detail?reservation_id={reservation}")["servers"]
        done = [s for s in servers if s["status"] != "BUILD"]
        return len(done) == args.count and done

    servers = wait_for("the servers", settled, args.timeout)
    for s in servers:
        print(
            s["id"], s["status"], s["OS-EXT-SRV-ATTR:host"], s.get("fault", {}).get("message", "")
        )
    return int(any(s["status"] != "ACTIVE" for s in servers))


# Benchmark


def insert(db, table, rows):
    if rows:
        columns = list(rows[0])
        db.execute(sa.table(table, *map(sa.column, columns)).insert(), rows)


def seed(stack, args):
    """Replace the database-only hosts `seed-N`. Their row ids count down from `base`."""
    # Upwards they would meet a row that a service added since a smaller seed.
    base, rng, now = 1_000_000, random.Random(0), time.strftime("%F %T", time.gmtime())
    hosts = [
        (base - n, f"seed-{n}", str(uuid.uuid5(uuid.NAMESPACE_DNS, f"seed-{n}")), rng.randrange(48))
        for n in range(args.hosts)
    ]
    from nova.objects.service import SERVICE_VERSION

    with stack.db("cell1") as db:
        db.exec_driver_sql("DELETE FROM compute_nodes WHERE host LIKE 'seed-%%'")
        db.exec_driver_sql("DELETE FROM services WHERE host LIKE 'seed-%%'")
        insert(
            db,
            "services",
            [
                {
                    "id": i,
                    "uuid": node,
                    "host": name,
                    "binary": "nova-compute",
                    "topic": "compute",
                    "report_count": 1,
                    "disabled": 0,
                    "forced_down": 0,
                    "deleted": 0,
                    "version": SERVICE_VERSION,
                    "created_at": now,
                    "last_seen_up": now,
                }
                for i, name, node, _ in hosts
            ],
        )
        insert(
            db,
            "compute_nodes",
            [
                {
                    "id": i,
                    "service_id": i,
                    "uuid": node,
                    "host": name,
                    "hypervisor_hostname": name,
                    "deleted": 0,
                    "created_at": now,
                    "updated_at": now,
                    "mapped": 1,
                    "host_ip": "127.0.0.1",
                    "cpu_info": "{}",
                    "hypervisor_type": "fake",
                    "hypervisor_version": 1000,
                    "metrics": "[]",
                    "supported_instances": '[["x86_64", "fake", "hvm"]]',
                    "current_workload": 0,
                    "vcpus": 64,
                    "vcpus_used": used,
                    "memory_mb": 262144,
                    "memory_mb_used": used * 4096,
                    "free_ram_mb": 262144 - used * 4096,
                    "local_gb": 2000,
                    "local_gb_used": used * 20,
                    "free_disk_gb": 2000 - used * 20,
                    "disk_available_least": 2000 - used * 20,
                    "running_vms": used,
                    "stats": json.dumps({"num_instances": str(used), "io_workload": "0"}),
                    "cpu_allocation_ratio": 4,
                    "ram_allocation_ratio": 1,
                    "disk_allocation_ratio": 1,
                }
                for i, name, node, used in hosts
            ],
        )
    with stack.db("api") as db:
        db.exec_driver_sql("DELETE FROM host_mappings WHERE host LIKE 'seed-%%'")
        cell = db.scalar(sa.text("SELECT id FROM cell_mappings WHERE name = 'cell1'"))
        insert(
            db, "host_mappings", [{"cell_id": cell, "host": h[1], "created_at": now} for h in hosts]
        )
    with stack.db("placement") as db:
        seeded = "(SELECT id FROM resource_providers WHERE name LIKE 'seed-%%')"
        for table in ("allocations", "inventories", "resource_provider_traits"):
            db.exec_driver_sql(f"DELETE FROM {table} WHERE resource_provider_id IN {seeded}")
        db.exec_driver_sql("SET foreign_key_checks = 0")  # a root provider refers to itself
        db.exec_driver_sql("DELETE FROM resource_providers WHERE name LIKE 'seed-%%'")
        classes = dict(db.exec_driver_sql("SELECT name, id FROM resource_classes").all())
        traits = dict(db.exec_driver_sql("SELECT name, id FROM traits").all())
        insert(
            db,
            "resource_providers",
            [
                {
                    "id": i,
                    "root_provider_id": i,
                    "uuid": node,
                    "name": name,
                    "generation": 1,
                    "created_at": now,
                }
                for i, name, node, _ in hosts
            ],
        )
        insert(
            db,
            "inventories",
            [
                {
                    "resource_provider_id": h[0],
                    "resource_class_id": classes[name],
                    "total": total,
                    "reserved": 0,
                    "min_unit": 1,
                    "max_unit": total,
                    "step_size": 1,
                    "allocation_ratio": ratio,
                }
                for h in hosts
                for name, total, ratio in (
                    ("VCPU", 64, 4),
                    ("MEMORY_MB", 262144, 1),
                    ("DISK_GB", 2000, 1),
                )
            ],
        )
        insert(
            db,
            "resource_provider_traits",
            [
                {"resource_provider_id": h[0], "trait_id": traits[name]}
                for h in hosts
                for name in ("COMPUTE_NODE", "OWNER_NOVA", "COMPUTE_IMAGE_TYPE_RAW")
            ],
        )
    for name, tables in (
        ("cell1", "compute_nodes, services"),
        ("placement", "resource_providers, inventories, resource_provider_traits"),
    ):
        with stack.db(name) as db:
            db.exec_driver_sql(f"ANALYZE TABLE {tables}")


def load_nova(stack):
    from nova import monkey_patch

    monkey_patch.patch(backend="threading")
    from nova import config, context, objects

    config.parse_args(["bench"], default_config_files=[str(stack.dir / "nova.conf")])
    objects.register_all()
    return objects, context.RequestContext(USER, PROJECT, is_admin=True, roles=["admin"])


def plain_spec(objects, context):
    return objects.RequestSpec.from_components(
        context,
        str(uuid.uuid4()),
        objects.ImageMeta.from_dict({"id": PLAIN_IMAGE, "disk_format": "raw", "properties": {}}),
        objects.Flavor(
            id=1,
            flavorid="1",
            name="small",
            vcpus=1,
            memory_mb=512,
            root_gb=1,
            ephemeral_gb=0,
            swap=0,
            extra_specs={},
            rxtx_factor=1,
            vcpu_weight=0,
            disabled=False,
            is_public=True,
        ),
        None,
        objects.InstancePCIRequests(requests=[]),
        {"scheduler_hints": {}},
        None,
        None,
        project_id=PROJECT,
        user_id=USER,
    )


def heartbeat(stack):
    with stack.db("cell1") as db:
        db.exec_driver_sql(
            "UPDATE services SET last_seen_up = UTC_TIMESTAMP() WHERE host LIKE 'seed-%%'"
        )
        return db.scalars(sa.text("SELECT host FROM services WHERE host LIKE 'seed-%'")).all()


def bench(stack, args):
    """Time select_destinations with Nova's own RPC client, as the conductor calls it."""
    objects, context = load_nova(stack)
    from nova.scheduler import rpcapi

    scheduler, claimed = rpcapi.SchedulerAPI(), []
    watched = stack.running() | {f"pid {p}": psutil.Process(p) for p in args.pid}
    watched = {
        name: [p, *p.children(recursive=True)]
        for name, p in watched.items()
        if name in ("scheduler", "placement") or name.startswith("pid")
    }

    def cpu():
        return {
            name: sum(sum(p.cpu_times()[:2]) for p in family) for name, family in watched.items()
        }

    def keep_alive():
        while True:
            time.sleep(20)
            heartbeat(stack)

    def select(_):
        spec, start = plain_spec(objects, context), time.perf_counter()
        claimed.append(spec.instance_uuid)
        scheduler.select_destinations(context, spec, [spec.instance_uuid], True, True)
        return time.perf_counter() - start

    hosts = heartbeat(stack)
    threading.Thread(target=keep_alive, daemon=True).start()
    for host in hosts if args.announce else []:
        scheduler.update_instance_info(
            context,
            host,
            objects.InstanceList(
                objects=[
                    objects.Instance(uuid=str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{n}.{host}")))
                    for n in range(2)
                ]
            ),
        )
    try:
        with concurrent.futures.ThreadPoolExecutor(args.concurrency) as pool:
            list(pool.map(select, range(args.warmup)))
            before, start = cpu(), time.perf_counter()
            times = list(pool.map(select, range(args.requests)))
            wall, after = time.perf_counter() - start, cpu()
    finally:
        unclaimed = 0
        for consumer in claimed:
            try:
                stack.call("DELETE", f"/allocations/{consumer}", service="placement")
            except urllib.error.HTTPError:
                unclaimed += 1
    print(
        json.dumps(
            {
                "hosts": len(hosts),
                "requests": args.requests,
                "concurrency": args.concurrency,
                "p50_ms": round(statistics.median(times) * 1000),
                "max_ms": round(max(times) * 1000),
                "per_second": round(args.requests / wall, 2),
                "unclaimed": unclaimed,
                "cpu_ms_per_request": {
                    n: round((after[n] - before[n]) * 1000 / args.requests) for n in after
                },
                "rss_mib": {n: [p.memory_info().rss >> 20 for p in f] for n, f in watched.items()},
                "load": round(os.getloadavg()[0], 1),
            }
        )
    )
    return int(unclaimed > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=lambda p: Path(p).resolve(), help="work directory")
    commands = parser.add_subparsers(required=True)

    def command(function, text):
        sub = commands.add_parser(function.__name__, help=text)
        sub.set_defaults(function=function)
        return sub.add_argument

    option = command(up, "start whatever is not running")
    option("--broker", required=True, help="rabbit://USER:PASSWORD@127.0.0.1:5672/VHOST")
    option(
        "--mysql",
        required=True,
        help="mysql+pymysql://USER:PASSWORD@127.0.0.1/PREFIX; a new "
        "work directory drops and creates PREFIX_{api,cell0,cell1,placement}",
    )
    option(
        "--ports",
        type=int,
        nargs=3,
        default=[18774, 18778, 18292],
        metavar=("API", "PLACEMENT", "STUBS"),
    )
    option("--nodes", type=int, default=1, help="nova-compute processes")
    option("--workers", type=int, default=2, help="processes each for scheduler and placement")
    option("--neutron", metavar="URL", help="of neutron_stack.py, started with --bind-ports")
    option("--no-scheduler", action="store_true")
    option("--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="for nova.conf")
    command(scheduler, "start nova-scheduler")
    command(down, "kill all recorded processes, or the named ones")("names", nargs="*")
    option = command(boot, "create servers through nova-api; exit 0 if all become ACTIVE")
    option("--count", type=int, default=1)
    option("--server", default="{}", help="JSON merged into the server body")
    option("--hints", default="{}", help="JSON scheduler hints")
    option("--timeout", type=int, default=90)
    command(seed, "replace the database-only hosts")("--hosts", type=int, required=True)
    option = command(bench, "time select_destinations against whoever serves the topic")
    option("--requests", type=int, default=20)
    option("--concurrency", type=int, default=1)
    option("--warmup", type=int, default=4)
    option(
        "--announce", action="store_true", help="first cast update_instance_info per seeded host"
    )
    option("--pid", type=int, action="append", default=[], help="also report this process tree")
    command(serve, "(internal) one HTTP service")("service")
    args = parser.parse_args()
    if args.function is up:
        args.dir.mkdir(parents=True, exist_ok=True)
        (args.dir / "stack.json").write_text(
            json.dumps(
                {
                    "mysql": args.mysql,
                    "workers": args.workers,
                    "neutron": args.neutron,
                    "ports": dict(zip(("api", "placement", "stubs"), args.ports, strict=False)),
                }
            )
        )
    try:
        return args.function(Stack(args.dir), args)
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.url}: {error.code} {error.read().decode()}")


if __name__ == "__main__":
    sys.exit(main())
