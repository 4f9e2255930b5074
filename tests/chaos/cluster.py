"""Three daemons, each with links of its own to a private broker and a private database."""

import contextlib
import json
import subprocess
import time

import sqlalchemy as sa

from moorage.db import tables
from tests.chaos.databases import DATABASES
from tests.integration.link import Link
from tests.integration.private_broker import PrivateBroker, PrivateCluster, url_of
from tests.integration.programs import BIN, cli, write_config, write_tree

DAEMONS = ("daemon-a", "daemon-b", "daemon-c")
DOWN_SECONDS = 6
AGENT_TIMEOUT_SECONDS = 3
LOCK_WATCH_SECONDS = 1
SERVER = (BIN / "moorage-server",)
FENCE_LOG = "fences"  # each line is the context of one run of the hook

_FENCE = """#!/bin/sh
[ "$1" = --config ] && exec echo '{"configVersion": "v1", "beforeEvacuation": 1}'
echo "$(cat "$BINDING_CONTEXT_PATH")" >> LOG
"""


class Node:
    """One daemon's machine."""

    def __init__(self, name, folder, command, brokers, database):
        self.name, self._folder, self._command, self._lives = name, folder, command, 0
        self.broker_links = [Link(broker.port) for broker in brokers]
        self.database_links = [Link(database.port)]
        self._config = _configure(
            folder,
            name,
            url_of(*(link.port for link in self.broker_links)),
            database.url.set(port=self.database_links[0].port),
        )
        self.start()

    def start(self):
        self._lives += 1
        log_path = self._folder / f"{self.name}.{self._lives}.log"
        with log_path.open("w") as log:
            command = [*self._command, "--config-file", self._config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self._log_path, self._has_served = log_path, False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def has_served(self):
        """Whether this process has got far enough for a fault to matter."""
        self._has_served = self._has_served or "Consuming" in self._log_path.read_text()
        return self._has_served

    def close(self):
        self.kill()
        for link in self.broker_links + self.database_links:
            link.close()


class Cluster:
    def __init__(self, folder, kind, is_clustered, command, undo):
        broker = PrivateCluster if is_clustered else PrivateBroker
        self.broker = undo.enter_context(broker(folder / "broker"))
        self.brokers = self.broker.nodes if is_clustered else [self.broker]
        self.database = undo.enter_context(DATABASES[kind]())
        self.config = _configure(folder, "operator", self.broker.url, self.database.url)
        synced = cli("--config-file", self.config, "db", "sync")
        assert synced.returncode == 0, synced.stderr
        self.nodes = []
        for name in DAEMONS:
            self.nodes.append(Node(name, folder, command, self.brokers, self.database))
            undo.callback(self.nodes[-1].close)

    def rows(self, query):
        with self.database.engine.connect() as connection:
            return connection.execute(query).all()

    def leader(self):
        """The node that holds the lease, if the database says that one does."""
        daemons = tables.daemons.c
        with contextlib.suppress(sa.exc.DBAPIError):
            names = self.rows(sa.select(daemons.host).where(daemons.epoch.is_not(None)))
            assert len(names) <= 1, f"several leaders: {names}"
            return next((node for node in self.nodes if (node.name,) in names), None)

    def is_whole(self):
        """Whether the three daemons, and no dead ones, are consuming, and one leads."""
        rows = self.rows(sa.select(tables.daemons.c.record))
        daemons = [json.loads(text) for (text,) in rows]
        [(skew,)] = self.rows(sa.select(tables.revision.c.clock_skew))
        now = self.database.time() - (skew or 0)
        return (
            all(node.has_served() for node in self.nodes)
            and sorted(each["host"] for each in daemons) == [node.name for node in self.nodes]
            and all(each["listening_since"] and each["seen_at"] > now - 1.5 for each in daemons)
            and any(each["epoch"] for each in daemons)
        )

    def stays_write_locked(self):
        """Whether one transaction keeps the lock, and not several busy daemons in turn."""
        head = self.rows(sa.select(tables.revision))
        for _ in range(10):
            if not self._is_write_locked():
                return False
            time.sleep(LOCK_WATCH_SECONDS / 10)
        return head == self.rows(sa.select(tables.revision))

    def _is_write_locked(self):
        try:
            self.rows(sa.select(tables.revision).with_for_update(nowait=True))
        except sa.exc.OperationalError:
            return True
        return False

    def has_work(self):
        return any(self.rows(sa.select(table).limit(1)) for table in (tables.outbox, tables.tasks))

    def routers_on(self, host):
        """Gives None while the database is away."""
        bindings = tables.router_bindings.c
        with contextlib.suppress(sa.exc.DBAPIError):
            return self.rows(sa.select(bindings.router_id).where(bindings.host == host))


def _configure(folder, name, broker_url, database_url):
    own = {"host": name, "state_path": folder / name}
    own |= dict.fromkeys(["agent_down_time", "service_down_time"], DOWN_SECONDS)
    hooks = folder / "hooks"
    if not hooks.exists():
        write_tree(hooks, {"fence": _FENCE.replace("LOG", str(folder / FENCE_LOG))})
    sections = {
        "DEFAULT": own | {"transport_url": broker_url},
        "moorage_database": {"connection": database_url},
        "servers": {"agent_timeout": AGENT_TIMEOUT_SECONDS},
        "evacuation": {"mode": "act"},
        "modules": {"global_hooks_dir": hooks},
        "queues": {"retry_initial": 1, "retry_max": 3},
    }
    return write_config(folder / f"{name}.conf", sections)
