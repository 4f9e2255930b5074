"""Database servers of the run's own, which it may crash."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import sqlalchemy as sa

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
            self.url = sa.URL.create(self.driver, "root", None, "127.0.0.1", self.port, self.name)
            self.engine = sa.create_engine(self.url, poolclass=sa.NullPool)
            assert self._spawn(self.install_command()).wait() == 0, self._log()
            undo.callback(self.crash)
            self.start()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def start(self):
        self._server = self._spawn(self.serve_command())
        wait(self._answers, 120)

    def crash(self):
        self._server.send_signal(self.crash_signal)
        self._server.wait()

    def _spawn(self, command):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, user=self._user
            )

    def _answers(self):
        assert self._server.poll() is None, self._log()
        with contextlib.suppress(sa.exc.OperationalError), self.engine.connect():
            return True

    def _log(self):
        return (self.folder / "log").read_text()[-2000:]


class MariaDB(PrivateDatabase):
    driver, name, user, crash_signal = "mysql+pymysql", "test", "mysql", signal.SIGKILL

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

    def install_command(self):
        return [self._program("initdb"), "-D", "data", "-U", "root", "-A", "trust", "-NE", "UTF8"]

    def serve_command(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", self.folder]
        return [self._program("postgres"), "-D", "data", *address]

    def _program(self, name):
        return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


DATABASES = {"mysql": MariaDB, "postgresql": PostgreSQL}
