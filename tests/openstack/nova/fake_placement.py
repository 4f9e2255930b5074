"""As much of Placement 1.36 as scheduling uses, with real books, on a loopback port."""

import dataclasses
import itertools
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclasses.dataclass
class Provider:
    uuid: str
    root: str
    inventory: dict
    traits: set = dataclasses.field(default_factory=set)
    aggregates: set = dataclasses.field(default_factory=set)


def error(status, detail, code="placement.undefined_code"):
    return status, {"errors": [{"status": status, "detail": detail, "code": code}]}


class FakePlacement(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.providers, self.held, self.generations = {}, {}, Counter()
        self.calls = []  # (method, path, parameters, headers)
        self.claim_answers = []  # given to the next claims; None lets one through
        self.lost_answers = 0  # of claims that are made, as when a proxy times out
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def answer(self, method, path, parameters, body):
        match method, path.strip("/").split("/"):
            case "GET", [""]:
                version = {"id": "v1.0", "min_version": "1.0", "max_version": "1.39"}
                links = [{"rel": "self", "href": ""}]
                return 200, {"versions": [version | {"status": "CURRENT", "links": links}]}
            case "GET", ["allocation_candidates"]:
                return self._candidates(parameters)
            case "GET", ["resource_providers", uuid, part] if uuid in self.providers:
                return 200, {part: sorted(getattr(self.providers[uuid], part))}
            case "GET", ["allocations", consumer]:
                known = {"consumer_generation": self.generations[consumer]}
                held = self.held.get(consumer, {})
                return 200, {"allocations": held} | (known if held else {})
            case "PUT", ["allocations", consumer]:
                scripted = self.claim_answers and self.claim_answers.pop(0)
                return scripted or self._claim(consumer, body)
            case "DELETE", ["allocations", consumer]:
                return (204, None) if self.held.pop(consumer, None) else error(404, "No consumer")
        return error(404, "No such path")

    def _fits(self, uuid, resources, without=None):
        used = Counter(resources)
        for consumer, held in self.held.items():
            if consumer != without and uuid in held:
                used.update(held[uuid]["resources"])
        return all(used[name] <= self.providers[uuid].inventory.get(name, 0) for name in resources)

    def _claim(self, consumer, body):
        generation = self.generations[consumer] if consumer in self.held else None
        if body["consumer_generation"] != generation:
            return error(409, "consumer generation conflict", "placement.concurrent_update")
        wanted = body["allocations"]
        if not all(self._fits(uuid, wanted[uuid]["resources"], consumer) for uuid in wanted):
            return error(409, "The requested amount would exceed the capacity")
        self.held[consumer] = wanted
        self.generations[consumer] += 1
        if self.lost_answers:
            self.lost_answers -= 1
            return error(504, "Gateway timeout")
        return 204, None

    def _candidates(self, parameters):
        asked = dict(parameters)
        if "in_tree" in asked and "resources" not in asked:
            return error(400, "A group without resources must be in a same_subtree")
        # A numbered group comes from one provider; the unnumbered one may take each class apart.
        parts = [("", dict([each])) for each in _amounts(asked.get("resources", "")).items()]
        numbered = [key.removeprefix("resources") for key in asked if key.startswith("resources")]
        parts += [(suffix, _amounts(asked[f"resources{suffix}"])) for suffix in numbered if suffix]
        requests = [
            _allocation_request(parts, uuids)
            for root in self.providers.values()
            if root.uuid == root.root and _has(root.traits, asked.get("root_required", ""))
            for uuids in itertools.product(*(self._givers(root, *p, parameters) for p in parts))
        ]
        return 200, {
            "allocation_requests": requests[: int(asked.get("limit", len(requests)))],
            "provider_summaries": {
                uuid: {"root_provider_uuid": each.root} for uuid, each in self.providers.items()
            },
        }

    def _givers(self, root, suffix, resources, parameters):
        asked = dict(parameters)
        return [
            each.uuid
            for each in self.providers.values()
            if each.root == root.uuid == asked.get(f"in_tree{suffix}", root.uuid)
            and self._fits(each.uuid, resources)
            and _has((each if suffix else root).traits, asked.get(f"required{suffix}", ""))
            and _is_member(root, parameters, suffix)
        ]


def _allocation_request(parts, uuids):
    allocations, mappings = {}, {}
    for (suffix, resources), uuid in zip(parts, uuids, strict=True):
        allocations.setdefault(uuid, {"resources": Counter()})["resources"].update(resources)
        mappings[suffix] = sorted({*mappings.get(suffix, ()), uuid})
    return {"allocations": allocations, "mappings": mappings}


def _amounts(text):
    pairs = (each.split(":") for each in text.split(",") if each)
    return {name: int(amount) for name, amount in pairs}


def _has(traits, text):
    return all((each.lstrip("!") in traits) != (each[0] == "!") for each in text.split(",") if each)


def _is_member(provider, parameters, suffix):
    return all(
        provider.aggregates.isdisjoint(value.partition(":")[2].split(",")) == (value[0] == "!")
        for name, value in parameters
        if name == f"member_of{suffix}"
    )


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        call = self.command, url.path, parse_qsl(url.query)
        self.server.calls.append((*call, self.headers))
        status, answer = self.server.answer(*call, body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode() if answer else b"")

    do_GET = do_PUT = do_DELETE = serve

    def log_message(self, *words):
        """Silent: tests read `calls`."""
