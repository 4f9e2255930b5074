"""What may stand between a daemon and its data: PgBouncer, a ProxySQL stand-in, or Galera."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.chaos.databases import MariaDB
from tests.integration import services
from tests.integration.link import Link
from tests.integration.programs import write_config
from tests.integration.rig import wait

GALERA_LIBRARY = Path("/usr/lib/galera/libgalera_smm.so")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def pgbouncer(url):
    """Gives the URL of a PgBouncer in transaction mode, which resets a session after each."""
    if not (program := shutil.which("pgbouncer")):
        services.unavailable("Put pgbouncer on the PATH.")
    port, password = free_port(), f" password={url.password}" if url.password else ""
    sections = {
        "databases": {"*": f"host={url.host} port={url.port} user={url.username}{password}"},
        "pgbouncer": {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            # As if each transaction got another session, which on a busy pool it does.
            "server_reset_query_always": 1,
        },
    }

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as folder:
        config = write_config(Path(folder) / "pgbouncer.ini", sections)
        user = ["--user=nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        with subprocess.Popen([program, "--quiet", *user, config]) as process:
            try:
                wait(is_listening)
                yield url.set(host="127.0.0.1", port=port)
            finally:
                process.kill()


class LikeProxySql(Link):
    """Greets as MySQL 8, and drops a lone SET of the timeouts that ProxySQL 2.7 ignores."""

    def forwarded(self, data, is_client):
        sequence, payload = data[3:4], data[4:]
        if is_client and re.match(
            rb"\x03SET [^;]*\b(wait|net_read|net_write)_timeout[^;]*$", payload
        ):
            payload = b"\x03DO 0"
        elif not is_client and sequence == b"\0" and re.match(rb"\n[\d.-]+-MariaDB", payload):
            payload = b"\n8.0.30" + payload[payload.index(b"\0") :]
        else:
            return data
        return len(payload).to_bytes(3, "little") + sequence + payload


class GaleraNode(MariaDB):
    """A node that founds a cluster, or joins that of the node given."""

    make_user = ()  # the tests connect as root

    def __init__(self, peer=None):
        if not (GALERA_LIBRARY.exists() and shutil.which("rsync")):
            services.unavailable("Install galera-4 and rsync.")
        self.address = f"127.0.0.1:{free_port()}"
        self._peer = peer.address if peer else ""

    def serve_command(self):
        listening = f"gmcast.listen_addr=tcp://{self.address};ist.recv_addr=127.0.0.1:{free_port()}"
        return [
            *super().serve_command(),
            "--binlog-format=ROW",
            "--max-allowed-packet=8M",  # below the default, for a test of that limit
            "--wsrep-on=ON",
            f"--wsrep-provider={GALERA_LIBRARY}",
            f"--wsrep-provider-options={listening};gcache.size=32M",
            f"--wsrep-cluster-address=gcomm://{self._peer}",
            f"--wsrep-node-address={self.address}",
            f"--wsrep-sst-receive-address=127.0.0.1:{free_port()}",
        ]

    def status(self, name):
        with self.engine.connect() as connection:
            return connection.exec_driver_sql(f"SHOW STATUS LIKE '{name}'").one()[1]
