"""As much of Placement 1.36 as scheduling uses, with real books, on a loopback port."""

import dataclasses
import itertools
import json
import threading
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import os_traits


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
        self.claims_on = Counter()
        self.calls = []  # (method, path, parameters, headers)
        self.claim_answers = []  # given to the next claims; None lets one through
        self.other_paths = {}  # answers by path, with which it also stands in for Neutron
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
            case "GET", ["traits"]:
                custom = {name for each in self.providers.values() for name in each.traits}
                return 200, {"traits": [*os_traits.get_traits(), *custom]}
            case "GET", ["resource_providers"]:
                return 200, {"resource_providers": [*map(self._listed, self.providers.values())]}
            case "GET", ["resource_providers", uuid, part] if uuid in self.providers:
                return 200, {part: self._part(self.providers[uuid], part)}
            case "POST", ["allocations"]:
                scripted = self.claim_answers and self.claim_answers.pop(0)
                return scripted or self._claim_all(body)
            case "GET", ["allocations", consumer]:
                known = {"consumer_generation": self.generations[consumer]}
                held = self.held.get(consumer, {})
                return 200, {"allocations": held} | (known if held else {})
            case "PUT", ["allocations", consumer]:
                scripted = self.claim_answers and self.claim_answers.pop(0)
                return scripted or self._claim(consumer, body)
            case "DELETE", ["allocations", consumer]:
                return (204, None) if self.held.pop(consumer, None) else error(404, "No consumer")
        return self.other_paths.get(path) or error(404, "No such path")

    def _listed(self, provider):
        state = [self._part(provider, part) for part in ("inventories", "traits", "aggregates")]
        return {
            "uuid": provider.uuid,
            "name": provider.uuid,
            "root_provider_uuid": provider.root,
            "parent_provider_uuid": None if provider.root == provider.uuid else provider.root,
            # Tests change providers in place. As in Placement, a deletion changes nothing.
            "generation": zlib.crc32(json.dumps(state).encode()) + self.claims_on[provider.uuid],
        }

    def _part(self, provider, part):
        if part == "usages":
            held = (each[provider.uuid] for each in self.held.values() if provider.uuid in each)
            return sum((Counter(each["resources"]) for each in held), Counter())
        if part == "inventories":
            fixed = {"reserved": 0, "allocation_ratio": 1.0, "min_unit": 1, "step_size": 1}
            return {c: fixed | {"total": n, "max_unit": n} for c, n in provider.inventory.items()}
        return sorted(getattr(provider, part))

    def _summary(self, provider):
        used = self._part(provider, "usages")
        resources = {c: {"capacity": n, "used": used[c]} for c, n in provider.inventory.items()}
        traits = sorted(provider.traits)
        return {"resources": resources, "traits": traits, "root_provider_uuid": provider.root}

    def _claim_all(self, body):
        before = dict(self.held), self.claims_on.copy()
        for consumer, claim in body.items():
            if (answer := self._claim(consumer, claim))[0] == 409:
                self.held, self.claims_on = before
                return answer
        self.claims_on = before[1] + Counter(set(self.claims_on - before[1]))
        return answer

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
        self.claims_on.update(list(wanted))
        if self.lost_answers:
            self.lost_answers -= 1
            return error(504, "Gateway timeout")
        return 204, None

    def _candidates(self, parameters):
        asked = dict(parameters)
        if "in_tree" in asked and "resources" not in asked:
            return error(400, "A group without resources must be in a same_subtree")
        known = {name for each in self.providers.values() for name in each.inventory}
        if any(
            n.startswith("CUSTOM_") for n in _amounts(asked.get("resources", "")).keys() - known
        ):
            return error(400, "No such resource class")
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
                uuid: self._summary(each) for uuid, each in self.providers.items()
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

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *words):
        """Silent: tests read `calls`."""
