"""A RabbitMQ, or a cluster of three, that a test may stop, starve or reach through TLS."""

import concurrent.futures
import contextlib
import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

import amqp
import psutil

from tests.integration import rig, services

DEBIAN_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"
RABBITMQ4_VARIABLE = "MOORAGE_TEST_RABBITMQ4"
# What RabbitMQ 4.3 does by default.
NO_TRANSIENT_QUEUES = {"deprecated_features.permit.transient_nonexcl_queues": "false"}
FRUGAL = "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none"


def rabbitmq4():
    """The path of RabbitMQ 4's server."""
    if not (server := os.environ.get(RABBITMQ4_VARIABLE)):
        services.unavailable(f"Set {RABBITMQ4_VARIABLE} to the rabbitmq-server of RabbitMQ 4.")
    return server


def url_of(*ports):
    return "rabbit://" + ",".join(f"guest:guest@127.0.0.1:{port}" for port in ports) + "/"


def free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def certificate(folder, name, issuer=None):
    """Writes NAME.pem and NAME.key: a CA's, or with an issuer, those of localhost."""
    words = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
    ]
    words += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if issuer:
        words += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
        words += ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    else:
        words += ["-addext", "keyUsage=keyCertSign"]
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


class PrivateBroker:
    """It keeps its ports and data over a restart. With `tls`, `tls_port` serves beside `port`.

    `settings` are more lines for rabbitmq.conf. `ports` are for AMQP, TLS, Erlang and its mapper.
    """

    def __init__(self, folder, server=None, tls=False, settings=None, ports=None):
        self.folder, self._server = Path(folder), Path(server or DEBIAN_SERVER)
        if not self._server.exists():
            services.unavailable(f"No RabbitMQ at {self._server}. Install rabbitmq-server.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self.tls_port, dist_port, epmd_port = ports or free_ports(4)
        self.name, self.url = f"moorage{self.port}@localhost", url_of(self.port)
        self._process = None
        self._environment = self._own_environment(dist_port, epmd_port)
        self.configure({"listeners.tcp.1": f"127.0.0.1:{self.port}"})
        self.configure((self._tls() if tls else {}) | (settings or {}))

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.enter_context(self.port_mapper())
            undo.callback(self.stop, kill=True)
            self.start()
            self._cleanups = undo.pop_all()
        return self

    def __exit__(self, *details):
        self._cleanups.close()

    def configure(self, settings):
        """Adds lines to rabbitmq.conf, which count from the next start."""
        with (self.folder / "rabbitmq.conf").open("a") as file:
            file.writelines(f"{key} = {value}\n" for key, value in settings.items())

    @contextlib.contextmanager
    def port_mapper(self):
        """Runs Erlang's port mapper. One that Erlang started itself would outlive the test."""
        process = self._spawn(shutil.which("epmd", path=self._environment["PATH"]))
        try:
            yield
        finally:
            _kill(process)

    def start(self):
        """Returns once it lets a client in."""
        if self._process is None:
            self._process = self._spawn(self._server)
        rig.wait(self._answers, 120)

    def stop(self, kill=False):
        process, self._process = self._process, None
        if process and kill:
            _kill(process)
        elif process:
            process.terminate()
            process.wait(120)

    @contextlib.contextmanager
    def frozen(self):
        """Meanwhile the node accepts connections and says nothing, to clients or to its peers."""
        server = psutil.Process(self._process.pid)
        processes = [server, *server.children(recursive=True)]
        try:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    def ctl(self, *words):
        command = [self._server.with_name("rabbitmqctl"), "-q", *map(str, words)]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _own_environment(self, dist_port, epmd_port):
        return {
            "PATH": f"{self._server.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),  # for the Erlang cookie
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(dist_port),
            "RABBITMQ_CONF_ENV_FILE": os.devnull,
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "log"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": FRUGAL,
            "RABBITMQ_CTL_ERL_ARGS": FRUGAL,
        }

    def _tls(self):
        self.ca_file = certificate(self.folder, "ca")
        own = certificate(self.folder, "broker", issuer="ca")
        return {
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.cacertfile": self.ca_file,
            "ssl_options.certfile": own,
            "ssl_options.keyfile": own.with_suffix(".key"),
            "ssl_options.verify": "verify_peer",
            "ssl_options.fail_if_no_peer_cert": "false",
        }

    def _spawn(self, program):
        with (self.folder / "output.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen([program], cwd=self.folder, env=self._environment, **streams)

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "output.log").read_text()[-3000:]
        with (
            contextlib.suppress(OSError, amqp.exceptions.AMQPError),
            amqp.Connection(f"127.0.0.1:{self.port}", connect_timeout=5),
        ):
            return True


class PrivateCluster:
    """Three nodes of RabbitMQ 4. Each of `nodes` is a `PrivateBroker`, and `url` names them all."""

    def __init__(self, folder, settings=None):
        epmd_port, *ports = free_ports(10)
        self.nodes = [
            PrivateBroker(
                Path(folder, f"node-{number}"),
                rabbitmq4(),
                settings=settings,
                ports=[*ports[number::3], epmd_port],
            )
            for number in range(3)
        ]
        self.url = url_of(*(node.port for node in self.nodes))
        peers = {"cluster_formation.peer_discovery_backend": "classic_config"}
        for number, node in enumerate(self.nodes, 1):
            peers[f"cluster_formation.classic_config.nodes.{number}"] = node.name
        cookie = secrets.token_hex()
        for node in self.nodes:
            node.configure(peers)
            (node.folder / ".erlang.cookie").write_text(cookie)
            (node.folder / ".erlang.cookie").chmod(0o400)

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.enter_context(self.nodes[0].port_mapper())
            for node in self.nodes:
                undo.callback(node.stop, kill=True)
            self.start()
            members = self.nodes[0].ctl("eval", "length(rabbit_nodes:list_running()).")
            assert members.strip() == "3", f"the cluster has {members} nodes"
            self._cleanups = undo.pop_all()
        return self

    def __exit__(self, *details):
        self._cleanups.close()

    def start(self):
        """Starts the nodes that are down, all at once, since each may wait for the others."""
        with concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(PrivateBroker.start, self.nodes))


def _kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()
