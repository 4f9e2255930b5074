"""Neutron's scheduling API on a loopback port, with the records and errors of a real one.

`tests/data/neutron-api.json` holds those, as Neutron 29 gave them.
"""

import datetime
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests import DATA

CAPTURES = json.loads((DATA / "neutron-api.json").read_text())
PAGE_SIZE = 2


def captured(name):
    return CAPTURES[name]["status"], CAPTURES[name]["body"]


class FakeNeutron(HTTPServer):
    def __init__(self, clock, down_time):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.clock, self.down_time = clock, down_time
        self.agents, self.routers, self.heard = {}, {}, {}  # agents by host
        self.hosting = {}  # by router: the HA state on each host
        self.changes, self.request_ids = [], set()
        # Gets the method, the host and a function that acts and gives the answer.
        self.meddle = lambda method, host, act: act()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def report(self, host):
        if host not in self.agents:
            model = captured("agents")[1]["agents"][0]
            self.agents[host] = model | {"id": str(uuid.uuid4()), "host": host}
        self.heard[host] = self.clock()

    def create(self, router_id, hosts, **fields):
        model = captured("routers_on")[1]["routers"][0]
        self.routers[router_id] = model | {"id": router_id, "ha": len(hosts) > 1} | fields
        self.hosting[router_id] = dict(hosts) if isinstance(hosts, dict) else dict.fromkeys(hosts)

    def on(self, host):
        return sorted(router for router, hosts in self.hosting.items() if host in hosts)

    def answer(self, method, path, query, body):
        words = path.split("/")[2:]
        host = next((h for h, a in self.agents.items() if words[1:2] == [a["id"]]), None)
        return self.meddle(method, host, lambda: self._act(method, words, host, query, body))

    def _act(self, method, words, host, query, body):
        match method, words:
            case "GET", ["agents"]:
                return self._page("agents", map(self._agent, self.agents), query)
            case "GET", ["routers"]:
                return self._page("routers", self.routers.values(), query)
            case "GET", ["routers", router, "l3-agents"]:
                if router not in self.routers:
                    return captured("RouterNotFound")
                states = self.hosting[router].items()
                return 200, {"agents": [self._agent(h) | {"ha_state": s} for h, s in states]}
            case _ if host is None:
                return captured("AgentNotFound")
            case "GET", _:
                return 200, {"routers": [self.routers[each] for each in self.on(host)]}
            case "PUT", _:
                self.changes.append(("enable", host, body["agent"]["admin_state_up"]))
                self.agents[host] |= body["agent"]
                return 200, {"agent": self._agent(host)}
            case "POST", _:
                return self._add(host, body["router_id"])
            case "DELETE", [*_, router]:
                self.changes.append(("remove", host, router))
                self.hosting.get(router, {}).pop(host, None)
                return captured("removed")

    def _add(self, host, router):
        if router not in self.routers:
            return captured("RouterNotFound")
        if not self.agents[host]["admin_state_up"]:
            return captured("InvalidL3Agent")
        is_ha = self.routers[router]["ha"]
        if self.hosting[router].keys() - {host} and not is_ha:
            return captured("RouterHostedByL3Agent")
        self.changes.append(("add", host, router))
        self.hosting[router].setdefault(host, "standby" if is_ha else None)
        return captured("added")

    def _agent(self, host):
        stamp = datetime.datetime.fromtimestamp(int(self.heard[host]), datetime.UTC)
        return self.agents[host] | {
            "alive": self.clock() - self.heard[host] <= self.down_time,
            "heartbeat_timestamp": f"{stamp:%Y-%m-%d %H:%M:%S}",
            "configurations": {"routers": len(self.on(host))},
        }

    def _page(self, kind, records, query):
        after = [each for each in records if each["id"] > query.get("marker", "")]
        page = sorted(after, key=lambda each: each["id"])[:PAGE_SIZE]
        # As behind a proxy, the link names a server that the client cannot reach.
        link = page and {"rel": "next", "href": f"/elsewhere/{kind}?marker={page[-1]['id']}"}
        return 200, {kind: page, f"{kind}_links": [link] if len(page) == PAGE_SIZE else []}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, text = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.request_ids.add(self.headers["X-OpenStack-Request-Id"])
        status, body = self.server.answer(
            self.command, url.path, dict(parse_qsl(url.query)), text and json.loads(text)
        )
        self.send_response(status)
        self.end_headers()
        if status != 204:
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
