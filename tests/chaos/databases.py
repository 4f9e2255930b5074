"""Database servers of the run's own, which it may crash, make read-only or give another time."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from tests.integration import services
from tests.integration.rig import wait


class PrivateDatabase:
    """A server on a free loopback port, in a scratch folder, with an empty database at `url`."""

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            # Not under pytest's folder, which the server's own user may not enter.
            self.folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
            self._user = self.user if os.geteuid() == 0 else None
            if self._user:
                shutil.chown(self.folder, self._user)
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
            url = sa.URL.create(self.driver, "root", None, "127.0.0.1", self.port, self.name)
            self.engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
            self.url = url.set(username="moorage")
            self.set_clock(0)
            assert self._spawn(self.install_command()).wait() == 0, self._log()
            undo.callback(self.crash)
            self.start()
            self._run(*self.make_user)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def start(self):
        self._server = self._spawn(self.serve_command(), self._with_own_clock())
        wait(self._answers, 120)

    def crash(self):
        self._server.send_signal(self.crash_signal)
        self._server.wait()

    def set_clock(self, offset):
        """From now on, the server's clock is that many seconds ahead of the machine's."""
        (self.folder / "clock.new").write_text(f"{offset:+d}\n")
        (self.folder / "clock.new").replace(self.folder / "clock")
        self.clock_offset = offset

    def time(self):
        return time.time() + self.clock_offset

    @contextlib.contextmanager
    def read_only(self):
        self._run(*(each.format("ON") for each in self.set_read_only))
        yield
        self._run(*(each.format("OFF") for each in self.set_read_only))

    def _run(self, *statements):
        with self.engine.connect() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def _with_own_clock(self):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        if not library:
            services.unavailable("Install libfaketime.")
        return os.environ | {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self.folder / "clock"),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def _spawn(self, command, environment=None):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, user=self._user, env=environment
            )

    def _answers(self):
        assert self._server.poll() is None, self._log()
        with contextlib.suppress(sa.exc.OperationalError), self.engine.connect():
            return True

    def _log(self):
        return (self.folder / "log").read_text()[-2000:]


class MariaDB(PrivateDatabase):
    driver, name, user, crash_signal = "mysql+pymysql", "test", "mysql", signal.SIGKILL
    # Not root, who could write to a read-only server.
    make_user = "CREATE USER moorage@localhost", "GRANT ALL ON test.* TO moorage@localhost"
    set_read_only = ("SET GLOBAL read_only = {}",)

    def install_command(self):
        return ["mariadb-install-db", *self._options(), "--auth-root-authentication-method=normal"]

    def serve_command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}"]
        return ["/usr/sbin/mariadbd", *self._options(), *address, f"--socket={self.folder}/socket"]

    def _options(self):
        folders = [f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        return ["--no-defaults", *folders, "--innodb-log-file-size=16M"]


class PostgreSQL(PrivateDatabase):
    # SIGQUIT also ends the server's children, with no checkpoint, so the next start recovers.
    driver, name, user, crash_signal = "postgresql+psycopg2", "postgres", "postgres", signal.SIGQUIT
    make_user = "CREATE USER moorage", "GRANT ALL ON SCHEMA public TO moorage"
    set_read_only = "ALTER SYSTEM SET default_transaction_read_only = {}", "SELECT pg_reload_conf()"

    def install_command(self):
        return [self._program("initdb"), "-D", "data", "-U", "root", "-A", "trust", "-NE", "UTF8"]

    def serve_command(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", self.folder]
        return [self._program("postgres"), "-D", "data", *address]

    def _program(self, name):
        return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


DATABASES = {"mysql": MariaDB, "postgresql": PostgreSQL}
