"""A real Placement on SQLite, whose database can be put back to a saved state."""

import http.server
import json
import sqlite3
import threading

import webob
from oslo_config import cfg
from oslo_policy import opts as policy_options
from placement import conf, db_api, deploy
from placement.db.sqlalchemy import migration

_HEADERS = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.36"}


class Placement:
    def __init__(self, path):
        self._app = _load_app(path)
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path)
        self._database.execute("PRAGMA synchronous = OFF")
        self._empty, self._saved = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
        self._database.backup(self._empty)
        self.save()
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
        self._database.backup(self._saved)
        self._answers, self._is_saved = {}, True

    def restore(self):
        if not self._is_saved:
            self._saved.backup(self._database)
            self._is_saved = True

    def clear(self):
        self._empty.backup(self._database)
        self.save()

    def hand_over(self, old, new):
        """Gives a consumer's allocations to another, in the saved state. No provider changes."""
        with self._database:
            for table, column in (("consumers", "uuid"), ("allocations", "consumer_id")):
                change = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
                self._database.execute(change, (new, old))
        self._database.backup(self._saved)
        self._answers = {k: v for k, v in self._answers.items() if "/allocations" not in k[0]}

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
        """Calls Placement. A read of the saved state is computed only once, to save time."""
        with self._lock:
            self._is_saved &= method == "GET"
            key = path, headers.get("OpenStack-API-Version")
            if self._is_saved and key in self._answers:
                return self._answers[key]
            request = webob.Request.blank(path, method=method, headers=dict(headers))
            request.body = body
            answer = request.get_response(self._app)
            if self._is_saved:
                self._answers[key] = answer
            return answer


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
