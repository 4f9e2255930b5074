"""A real Placement on SQLite, whose database can be put back to a saved state.

Both schedulers mostly make the same calls from the same state. To save time, Placement computes
each answer once, and the answer and the database that it leaves are then reused.
"""

import dataclasses
import http.server
import json
import sqlite3
import threading
import urllib.parse

import webob
from oslo_config import cfg
from oslo_policy import opts as policy_options
from placement import conf, db_api, deploy
from placement.db.sqlalchemy import migration

_HEADERS = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.36"}


@dataclasses.dataclass
class _State:
    """The database's content, and the answer and next state for each call made from it."""

    content: sqlite3.Connection
    calls: dict = dataclasses.field(default_factory=dict)


class Placement:
    def __init__(self, path):
        self._app = _load_app(path)
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = OFF")
        self._empty = self._saved = self._state = self._snapshot()
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.answer = self._answer
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.server_port}"

    def call(self, method, path, body=None, allow=()):
        headers = _HEADERS | {"Content-Type": "application/json", "Accept": "application/json"}
        answer = self._answer(method, path, headers, json.dumps(body).encode() if body else b"")
        assert answer.status_code < 300 or answer.status_code in allow, answer.text
        return answer.json if answer.body else None

    def save(self):
        self._saved = self._state

    def restore(self):
        self._go_to(self._saved)

    def clear(self):
        self._go_to(self._empty)
        self._saved = self._state = self._snapshot()

    def hand_over(self, old, new):
        """Gives a consumer's allocations to another, in the saved state. No provider changes."""
        with self._database:
            for table, column in (("consumers", "uuid"), ("allocations", "consumer_id")):
                change = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                self._database.execute(change, (new, old))
        reads = {key: answer for key, (answer, after) in self._state.calls.items() if not after}
        self._saved = self._state = self._snapshot()
        self._state.calls = {k: (a, None) for k, a in reads.items() if "/allocations" not in k[1]}

    def allocations(self):
        """Every allocation with its owner, in an order that can be compared."""
        return self._database.execute(
            "SELECT c.uuid, r.uuid, a.resource_class_id, a.used, p.external_id, u.external_id "
            "FROM allocations a JOIN consumers c ON c.uuid = a.consumer_id "
            "JOIN resource_providers r ON r.id = a.resource_provider_id "
            "JOIN projects p ON p.id = c.project_id JOIN users u ON u.id = c.user_id "
            "ORDER BY 1, 2, 3"
        ).fetchall()

    def _answer(self, method, path, headers, body):
        address = urllib.parse.urlsplit(path)
        # No cloud here has as many candidates as Nova's limit.
        query = sorted(
            each for each in urllib.parse.parse_qsl(address.query, True) if each[0] != "limit"
        )
        content = json.dumps(json.loads(body or "null"), sort_keys=True)
        key = method, address.path, str(query), content, headers.get("OpenStack-API-Version")
        with self._lock:
            state = self._state
            if key in state.calls:
                self._go_to(state.calls[key][1] or state)
            else:
                request = webob.Request.blank(path, method=method, headers=dict(headers))
                request.body = body
                answer = request.get_response(self._app)
                after = None if method == "GET" else self._snapshot()
                state.calls[key], self._state = (answer, after), after or state
            return state.calls[key][0]

    def _snapshot(self):
        content = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.backup(content)
        return _State(content)

    def _go_to(self, state):
        if state is not self._state:
            state.content.backup(self._database)
            self._state = state


def _load_app(path):
    options = cfg.ConfigOpts()
    conf.register_opts(options)
    policy_options.set_defaults(options)
    options.set_override("connection", f"sqlite:///{path}", "placement_database")
    options.set_override("sqlite_synchronous", False, "placement_database")
    options.set_override("auth_strategy", "noauth2", "api")
    options([], default_config_files=[])
    db_api.configure(options)
    migration.create_schema()
    return deploy.loadapp(options)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def _relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.answer(self.command, self.path, self.headers, body)
        self.send_response(answer.status_code)
        for name, value in answer.headerlist:
            if name.lower() != "content-length":
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(answer.body)))
        self.end_headers()
        self.wfile.write(answer.body)

    do_GET = do_PUT = do_POST = do_DELETE = _relay

    def log_message(self, *arguments):
        pass
