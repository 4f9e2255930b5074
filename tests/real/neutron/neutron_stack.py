"""Run real Neutron on loopback: server, L3 agents and failover benchmarks.

Run it with the python of a virtual environment that holds neutron, eventlet, pymysql and psutil.
`up` needs a vhost of its own and MySQL or MariaDB; every caller of its API is admin. `agent` needs
root, `unshare`, `ip`, `iptables` and, for HA, `keepalived`. No L2 agent runs, so no traffic flows.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import importlib.util
import json
import logging
import multiprocessing
import os
import re
import socket
import socketserver
import statistics
import subprocess
import sys
import time
import urllib.request
import warnings
from pathlib import Path
from wsgiref import simple_server

import psutil

BIN = Path(sys.executable).parent
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
SIMULATED = [f"sim-{n}" for n in range(11)]  # The first is the one that dies.
BENCH_ROUTERS = "SELECT id FROM routers WHERE name = 'bench'"

COMMON_CONF = """\
[DEFAULT]
host = {host}
transport_url = {broker}
state_path = {state}
{extra}
[oslo_concurrency]
lock_path = {state}/lock
"""
SERVER_CONF = """\
[DEFAULT]
auth_strategy = noauth
api_paste_config = {prefix}/etc/neutron/api-paste.ini
core_plugin = ml2
service_plugins = router
rpc_workers = 1
rpc_state_report_workers = 1
dhcp_agent_notification = false
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[database]
connection = {mysql}/{database}
[quotas]
quota_driver = neutron.db.quota.driver_null.DbQuotaDriverNull
[ml2]
type_drivers = flat,vxlan
project_network_types = vxlan
mechanism_drivers = {mechanisms}
[ml2_type_vxlan]
vni_ranges = 1:1000
[oslo_messaging_notifications]
driver = {notifications}
"""
AGENT_CONF = """\
[DEFAULT]
interface_driver = stub_veth.Driver
enable_metadata_proxy = false
[agent]
root_helper = env
report_interval = {report_interval}
availability_zone = {zone}
"""
# The stock null driver makes no device, so it cannot host a router with ports.
VETH_DRIVER = '''\
from neutron.agent.linux import interface, ip_lib


class Driver(interface.LinuxInterfaceDriver):
    """Each port is a veth pair with both ends in the router's namespace."""

    def plug_new(self, network_id, port_id, device_name, mac_address,
                 bridge=None, namespace=None, prefix=None, mtu=None):
        ip = ip_lib.IPWrapper(namespace)
        device, peer = ip.add_veth(device_name, "x" + device_name)
        device.link.set_address(mac_address)
        device.link.set_up()
        peer.link.set_up()

    def unplug(self, device_name, bridge=None, namespace=None, prefix=None):
        if ip_lib.device_exists(device_name, namespace):
            ip_lib.IPDevice(device_name, namespace).link.delete()
'''
# Nova refuses a port that is not bound, and every stock mechanism needs an L2 agent or OVN.
BINDING_DRIVER = '''\
from neutron_lib.plugins.ml2 import api


class Driver(api.MechanismDriver):
    """Binds a port on any host."""

    connectivity = "l2"

    def initialize(self):
        pass

    def bind_port(self, context):
        context.set_binding(context.segments_to_bind[0]["id"], "ovs", {}, status="ACTIVE")
'''


def install_binding_driver(directory):
    """ML2 loads drivers only from entry points, and the work directory is on the path."""
    (directory / "stub_binding.py").write_text(BINDING_DRIVER)
    info = directory / "stub_binding-1.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stub_binding\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[neutron.ml2.mechanism_drivers]\nanywhere = stub_binding:Driver\n"
    )


def write_conf(args, host, body):
    state = args.dir / host
    state.mkdir(parents=True, exist_ok=True)
    conf = state / "neutron.conf"
    conf.write_text(
        body
        + COMMON_CONF.format(host=host, broker=args.broker, state=state, extra="\n".join(args.set))
    )
    return conf


def recorded(pidfile):
    """Return the process in a pid file, or None if that very process is gone."""
    try:
        pid, born = pidfile.read_text().split()
        process = psutil.Process(int(pid))
        same = abs(process.create_time() - float(born)) < 2
        return process if same and process.status() != "zombie" else None
    except (FileNotFoundError, psutil.NoSuchProcess):
        return None


def spawn(args, name, *command):
    pidfile = args.dir / f"{name}.pid"
    if recorded(pidfile):
        sys.exit(f"{name} is already running")
    env = dict(
        os.environ,
        PATH=f"{BIN}:{os.environ['PATH']}",
        PYTHONPATH=str(args.dir),
        TMPDIR=str(args.dir),
    )
    with (args.dir / f"{name}.log").open("w") as log:
        child = psutil.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    pidfile.write_text(f"{child.pid} {child.create_time()}\n")
    return child


def wait_for(ready, children, what):
    deadline = time.monotonic() + 180
    while not ready():
        if time.monotonic() > deadline or any(c.poll() is not None for c in children):
            sys.exit(f"{what} did not start: see the logs in the work directory")
        time.sleep(0.5)


def up(args):
    """Start the API, the RPC server and the periodic workers."""
    import sqlalchemy

    if any(recorded(args.dir / f"{name}.pid") for name in ("api", "rpc", "periodic")):
        sys.exit("the server is already running: run `down` first")
    try:  # Else another directory's API would answer for this one.
        socket.create_server(("127.0.0.1", args.port)).close()
    except OSError as error:
        sys.exit(f"--port {args.port}: {error.strerror}")
    with sqlalchemy.create_engine(args.mysql).begin() as db:
        db.exec_driver_sql(f"CREATE DATABASE IF NOT EXISTS `{args.database}` CHARACTER SET utf8")
    body = SERVER_CONF.format(prefix=sys.prefix, **vars(args))
    conf = write_conf(args, "server", body)
    if args.mechanisms:
        install_binding_driver(args.dir)
        # Nova writes it as it unbinds a port, and without Keystone it lacks the role `service`.
        conf.with_name("policy.yaml").write_text('"update_port:binding:profile": "@"\n')
    flag = f"--config-file={conf}"
    with (args.dir / "migrate.log").open("w") as log:
        if subprocess.call(
            [BIN / "neutron-db-manage", flag, "upgrade", "heads"], stdout=log, stderr=log
        ):
            sys.exit(f"the migration failed: see {log.name}")
    children = [
        spawn(
            args, "api", sys.executable, __file__, "--dir", args.dir, "serve-api", str(args.port)
        ),
        spawn(args, "rpc", BIN / "neutron-rpc-server", flag),
        spawn(args, "periodic", BIN / "neutron-periodic-workers", flag),
    ]
    url = f"http://127.0.0.1:{args.port}/"

    def answers():
        try:
            return DIRECT.open(url + "v2.0/agents", timeout=30).status == 200
        except OSError:
            return False

    wait_for(answers, children, "the server")
    (args.dir / "url").write_text(url)
    print(url)


def serve_api(args):
    """Serve the API in the foreground (used by `up`)."""

    class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
        request_queue_size = 128

    sys.argv[1:] = [f"--config-file={args.dir}/server/neutron.conf"]
    from neutron.wsgi.api import application

    simple_server.make_server("127.0.0.1", args.port, application, Server).serve_forever()


def agent(args):
    """Start an unmodified neutron-l3-agent (needs root, does not need `up`)."""
    conf = write_conf(args, args.host, AGENT_CONF.format(**vars(args)))
    (args.dir / "stub_veth.py").write_text(VETH_DRIVER)
    # An agent deletes every qrouter-* namespace that is not its own, so each gets
    # a private /run/netns. Its namespaces and keepaliveds end with its PID namespace.
    child = spawn(
        args,
        f"agent-{args.host}",
        "unshare",
        "--mount",
        "--pid",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        'mkdir -p /run/netns && mount -t tmpfs none /run/netns && "$@" & wait $!',
        "sh",
        BIN / "neutron-l3-agent",
        f"--config-file={conf}",
    )
    log = args.dir / f"agent-{args.host}.log"
    # The last line that it logs without a server.
    wait_for(lambda: "multiprocessing start method" in log.read_text(), [child], "the agent")
    print(child.pid)


def namespaces(args):
    """List one agent's network namespaces."""
    process = recorded(args.dir / f"agent-{args.host}.pid") or sys.exit("no such agent")
    for path in sorted(Path(f"/proc/{process.pid}/root/run/netns").iterdir()):
        print(path.name)


def down(args):
    """Kill one agent, as a power cut would, or everything that is recorded."""
    for pidfile in args.dir.glob(f"agent-{args.host}.pid" if args.host else "*.pid"):
        if process := recorded(pidfile):
            family = [process, *process.children(recursive=True)]
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            psutil.wait_procs(family, timeout=3)
        pidfile.unlink()


def load_config(args):
    warnings.showwarning = lambda *_: None  # Dozens of lines, from libraries.
    from oslo_service import backend

    backend.init_backend(backend.BackendType.THREADING)
    from neutron.common import config

    config.register_common_config_options()
    logging.disable(logging.WARNING)  # Until the log file is set up.
    config.init(
        [f"--config-file={args.dir}/server/neutron.conf", f"--log-file={args.dir}/bench.log"]
    )
    config.setup_logging()
    logging.disable(logging.NOTSET)


def simulate_agents(args, hosts, registered, crashed):
    """Send heartbeats and acknowledge router_added_to_agent; fetch nothing."""
    load_config(args)
    import oslo_messaging
    from neutron.agent.rpc import PluginReportStateAPI
    from neutron.conf.agent.common import register_agent_state_opts_helper
    from neutron_lib import context, rpc
    from oslo_config import cfg

    class Endpoint:
        target = oslo_messaging.Target(version="1.4")

        def ignore(self, context, **kwargs):
            pass

        router_added_to_agent = router_removed_from_agent = ignore
        routers_updated = router_deleted = ignore

    register_agent_state_opts_helper(cfg.CONF)
    for host in hosts:
        rpc.get_server(oslo_messaging.Target(topic="l3_agent", server=host), [Endpoint()]).start()
    reports = PluginReportStateAPI("q-reports-plugin")
    while True:
        for host in hosts[1:] if crashed.is_set() else hosts:
            reports.report_state(
                context.get_admin_context_without_session(),
                {
                    "binary": "neutron-l3-agent",
                    "agent_type": "L3 agent",
                    "host": host,
                    "topic": "l3_agent",
                    "availability_zone": "nova",
                    "configurations": {"agent_mode": "legacy"},
                },
                use_call=True,
            )
        crashed.set()  # The first host reports once and falls silent.
        registered.set()
        time.sleep(30)


@contextlib.contextmanager
def dead_agent(args):
    """Untimed: bind N routers to a dead agent. Yield the L3 plugin and an SQL function."""
    if not recorded(args.dir / "api.pid"):
        sys.exit("run `up` first")
    mp = multiprocessing.get_context("spawn")
    registered, crashed = mp.Event(), mp.Event()
    sim = mp.Process(
        target=simulate_agents, args=(args, SIMULATED, registered, crashed), daemon=True
    )
    sim.start()
    try:
        load_config(args)
        import sqlalchemy
        from neutron import manager
        from neutron.api import extensions
        from neutron_lib import context
        from neutron_lib.api import attributes
        from neutron_lib.plugins import directory
        from oslo_config import cfg

        manager.init()
        extensions.PluginAwareExtensionManager.get_instance().extend_resources(
            "2.0", attributes.RESOURCES
        )
        l3 = directory.get_plugin("L3_ROUTER_NAT")
        sql = (
            sqlalchemy.create_engine(cfg.CONF.database.connection, isolation_level="AUTOCOMMIT")
            .connect()
            .exec_driver_sql
        )
        if others := set(sql("SELECT host FROM agents").scalars()) - set(SIMULATED):
            sys.exit(f"other agents would skew the result, use a new --database: {others}")
        if not registered.wait(90):
            sys.exit("the simulated agents could not register")
        for _ in range(args.routers - sql(BENCH_ROUTERS).rowcount):
            l3.create_router(
                context.get_admin_context(),
                {"router": {"name": "bench", "admin_state_up": True, "project_id": "bench"}},
            )
        sql(f"DELETE FROM routerl3agentbindings WHERE router_id IN ({BENCH_ROUTERS})")
        sql(
            "INSERT INTO routerl3agentbindings (router_id, l3_agent_id, binding_index) "
            f"SELECT r.id, a.id, 1 FROM ({BENCH_ROUTERS} LIMIT %s) r, agents a "
            "WHERE a.host = %s",
            (args.routers, SIMULATED[0]),
        )
        sql(
            "UPDATE agents SET heartbeat_timestamp = UTC_TIMESTAMP() - INTERVAL 1 HOUR "
            "WHERE host = %s",
            (SIMULATED[0],),
        )
        yield l3, sql
    finally:
        sim.kill()


def report(args, sql, wall, cpu, **more):
    placed = collections.Counter(
        sql(
            "SELECT host FROM routerl3agentbindings JOIN agents ON id = l3_agent_id "
            f"WHERE router_id IN ({BENCH_ROUTERS})"
        ).scalars()
    )
    print(
        json.dumps(
            {
                "routers": args.routers,
                "wall_s": round(wall, 2),
                "cpu_s": round(cpu, 2),
                "routers_per_s": round(args.routers / wall, 2),
                **more,
                "placed": placed,
            }
        )
    )
    if placed[SIMULATED[0]] or placed.total() != args.routers:
        sys.exit("not every router moved")


def bench_failover(args):
    """Time Neutron's own failover of N plain routers (needs `up`, no other agents)."""
    with dead_agent(args) as (l3, sql):
        if args.prepare_only:
            return
        # Counted here, since the server's own counter includes its other clients.
        import sqlalchemy

        sent = collections.Counter()
        for event in "before_cursor_execute", "commit", "rollback":
            sqlalchemy.event.listen(
                sqlalchemy.Engine, event, lambda *_, event=event: sent.update([event])
            )
        cpu, start = time.process_time(), time.monotonic()
        l3.reschedule_routers_from_down_agents()
        wall, cpu = time.monotonic() - start, time.process_time() - cpu
        report(
            args,
            sql,
            wall,
            cpu,
            sql_per_router=round(sent["before_cursor_execute"] / args.routers, 1),
            transactions_per_router=round((sent["commit"] + sent["rollback"]) / args.routers, 1),
        )


def bench_move(args):
    """Time the same failover as remove + add through the REST API (CPU is the API's)."""
    with dead_agent(args) as (_, sql):
        agents = dict(sql("SELECT host, id FROM agents").all())
        dead, *live = [
            f"{(args.dir / 'url').read_text()}v2.0/agents/{agents[host]}/l3-routers"
            for host in SIMULATED
        ]
        routers = (
            sql(
                "SELECT router_id FROM routerl3agentbindings WHERE l3_agent_id = %s",
                (agents[SIMULATED[0]],),
            )
            .scalars()
            .all()
        )

        def timed(method, url, body=None):
            start = time.monotonic()
            DIRECT.open(
                urllib.request.Request(
                    url,
                    body and json.dumps(body).encode(),
                    {"Content-Type": "application/json"},
                    method=method,
                ),
                timeout=60,
            ).read()
            return time.monotonic() - start

        def move(index, router):
            return (
                timed("DELETE", f"{dead}/{router}"),
                timed("POST", live[index % len(live)], {"router_id": router}),
            )

        api = recorded(args.dir / "api.pid")
        cpu, start = sum(api.cpu_times()[:2]), time.monotonic()
        with concurrent.futures.ThreadPoolExecutor(args.concurrency) as pool:
            removes, adds = zip(*pool.map(move, range(len(routers)), routers), strict=True)
        report(
            args,
            sql,
            time.monotonic() - start,
            sum(api.cpu_times()[:2]) - cpu,
            concurrency=args.concurrency,
            remove_median_ms=round(1000 * statistics.median(removes)),
            add_median_ms=round(1000 * statistics.median(adds)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dir",
        required=True,
        type=lambda p: Path(p).resolve(),
        help="work directory; keep it short, it holds Unix sockets",
    )
    commands = parser.add_subparsers(required=True)

    def command(function, daemon=False):
        sub = commands.add_parser(function.__name__.replace("_", "-"), help=function.__doc__)
        sub.set_defaults(function=function)
        if daemon:
            sub.add_argument("--broker", required=True, help="rabbit://USER:PW@HOST:PORT/VHOST")
            sub.add_argument(
                "--set",
                action="append",
                default=[],
                metavar="OPTION=VALUE",
                help="an extra [DEFAULT] option",
            )
        return sub.add_argument

    def host(name):
        if name == "server" or not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(name)
        return name

    option = command(up, daemon=True)
    option("--mysql", required=True, help="mysql+pymysql://USER:PW@HOST:PORT")
    option("--database", default="neutron")
    option("--port", type=int, default=9696)
    option("--notifications", default="noop", choices=["noop", "messagingv2"])
    option(
        "--bind-ports",
        dest="mechanisms",
        action="store_const",
        const="anywhere",
        default="",
        help="bind ports on any host, as Nova needs",
    )
    option = command(agent, daemon=True)
    option("--host", required=True, type=host)
    option("--zone", default="nova")
    option("--report-interval", type=float, default=30)
    command(namespaces)("--host", required=True, type=host)
    command(down)("--host", type=host)
    option = command(bench_failover)
    option("--routers", type=int, default=200)
    option("--prepare-only", action="store_true", help="only create the routers")
    option = command(bench_move)
    option("--routers", type=int, default=200)
    option("--concurrency", type=int, default=1)
    command(serve_api)("port", type=int)
    args = parser.parse_args()
    # Neutron 29 imports eventlet through oslo.service, and neither requires it.
    if not importlib.util.find_spec("eventlet"):
        sys.exit("install eventlet in this virtual environment")
    args.function(args)


if __name__ == "__main__":
    main()
