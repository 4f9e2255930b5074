"""A RabbitMQ that a test may stop, starve or reach through TLS."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import amqp
import psutil

from tests.integration import rig, services

DEBIAN_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"
FRUGAL = "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none"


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
    """It keeps its ports and data over a restart. With `tls`, `tls_port` serves beside `port`."""

    def __init__(self, folder, server=None, tls=False):
        self.folder, self._server = Path(folder), Path(server or DEBIAN_SERVER)
        if not self._server.exists():
            services.unavailable(f"No RabbitMQ at {self._server}. Install rabbitmq-server.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self.tls_port, dist_port, epmd_port = free_ports(4)
        self.url = f"rabbit://guest:guest@127.0.0.1:{self.port}/"
        self._process = None
        self._environment = self._own_environment(dist_port, epmd_port)
        settings = {"listeners.tcp.1": f"127.0.0.1:{self.port}"} | (self._tls() if tls else {})
        lines = [f"{key} = {value}\n" for key, value in settings.items()]
        (self.folder / "rabbitmq.conf").write_text("".join(lines))

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            # Left to itself, Erlang would start a port mapper that outlives the test.
            epmd = shutil.which("epmd", path=self._environment["PATH"])
            undo.callback(_kill, self._spawn(epmd))
            undo.callback(self.stop, kill=True)
            self.start()
            self._cleanups = undo.pop_all()
        return self

    def __exit__(self, *details):
        self._cleanups.close()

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
            "RABBITMQ_NODENAME": f"moorage{self.port}@localhost",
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


def _kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()
