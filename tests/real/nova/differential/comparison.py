"""Puts each random request to moorage and to Nova, from the same state, and prints differences."""

import collections
import json
import subprocess
import sys

import nova.conf
from nova import config, context

from tests import ROOT
from tests.real.nova.differential.clouds import CELL_ZERO, Cloud, Databases
from tests.real.nova.differential.dice import Dice
from tests.real.nova.differential.judge import Judge, fields_of
from tests.real.nova.differential.options import as_text, random_options
from tests.real.nova.differential.placement_server import Placement
from tests.real.nova.differential.specs import HANDS_OVER, random_request

_REQUESTS_PER_CLOUD = 50
_PATHS = {"the cache": 0, "asking Placement": 10**9}  # the value of ask_placement_below for each


class Comparison:
    def __init__(self, folder, python):
        self._config_file = folder / "nova.conf"
        self._databases, self._placement = Databases(folder), Placement(folder / "placement.db")
        urls, url = self._databases.urls, self._placement.url
        self._connections = {
            "DEFAULT": {"transport_url": "fake://"},
            "api_database": {"connection": urls["api"]},
            "database": {"connection": urls[CELL_ZERO]},
            "placement": {"auth_type": "admin_token", "token": "admin", "endpoint": url},
        }
        self._config_file.write_text(as_text(self._connections))
        config.parse_args(["nova", f"--config-file={self._config_file}"], default_config_files=[])
        self._context = context.RequestContext("caller", "admin", is_admin=True)
        self._moorage = subprocess.Popen(
            [python, "-m", f"{__package__}.stand_in"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
        )
        self._counts = collections.Counter(requests=0, differences=0)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._moorage.communicate()

    def run(self, first_seed, requests):
        for seed, done in enumerate(range(0, requests, _REQUESTS_PER_CLOUD), first_seed):
            self._run_in_one_cloud(seed, min(_REQUESTS_PER_CLOUD, requests - done))
            so_far = "{requests} requests, {placed} placed, {differences} differences"
            print(f"Seed {seed}:", so_far.format_map(self._counts), file=sys.stderr, flush=True)
        return self._counts

    def _run_in_one_cloud(self, seed, requests):
        dice = Dice(seed)
        cloud = Cloud(dice, self._databases, self._placement)
        options = random_options(dice, cloud.has_topology)
        self._placement.save()
        self._config_file.write_text(as_text(self._connections, options))
        nova.conf.CONF.reload_config_files()
        context.CELL_CACHE, context.CELLS = {}, []
        self._judge = Judge()
        self._tell_moorage("start", str(self._config_file))
        # After a full host, Nova's pick among several best hosts cannot be made to match. And its
        # ImagePropertiesWeigher crashes at a group's second instance.
        stated = options["filter_scheduler"]
        weighs_images = "image_props_weight_multiplier" in stated
        may_be_several = stated.get("host_subset_size", 1) == 1 and not weighs_images
        for number in range(requests):
            request = random_request(dice, cloud, self._context, may_be_several)
            self._run_one(dice, cloud, request, f"--seed {seed} --requests {number + 1}")

    def _run_one(self, dice, cloud, request, title):
        migration, keeps, changes = dice.uuid(), dice.chance(0.12), dice.chance(0.1)
        if request.kind in HANDS_OVER:
            self._placement.hand_over(request.uuids[0], migration)
        novas = self._compare(request, title)
        if keeps := keeps and "reply" in novas and request.kind != "rebuild":
            group = request.spec.instance_group
            for uuid, hosts in zip(request.uuids, novas["reply"], strict=True):
                cloud.keep(uuid, hosts[0]["compute_node_uuid"], group and group.uuid)
            self._placement.call("DELETE", f"/allocations/{migration}", allow=[404])
            self._placement.save()
        else:
            self._undo(request)
            if request.kind in HANDS_OVER:
                self._placement.hand_over(migration, request.uuids[0])
        if changes:
            cloud.change()
            self._placement.save()
        if keeps or changes:
            self._judge.reset()
            self._tell_moorage("refresh")
        elif "reply" in novas or len(request.uuids) > 1:
            self._tell_moorage("poll")

    def _compare(self, request, title):
        """Returns Nova's outcome. Placement is left with Nova's claims."""
        primitive = json.loads(json.dumps(request.spec.obj_to_primitive(), default=list))
        arguments = primitive, request.uuids, request.wants_alternates, self._context.user_id
        outcomes = {}
        for path, threshold in _PATHS.items():
            if outcomes:
                self._undo(request)
            outcomes[path] = self._outcome(self._tell_moorage("decide", *arguments, threshold))
        novas, differs = None, False
        for path, ours in outcomes.items():
            if novas is None or _essence(ours) != _essence(novas):
                self._placement.restore()
                novas = self._outcome(self._judge.decide(self._context, request, ours))
            if _essence(ours) != _essence(novas):
                differs = True
                self._report(f"{title}: a {request.kind}, by {path}", primitive, ours, novas)
            self._counts["decided from the cache"] += ours.get("cached", False)
        verdict = "placed" if "reply" in novas else "refused"
        self._counts.update(["requests", verdict, f"{request.kind} {verdict}"])
        self._counts.update([f"refused by {ours['step']}"] if "step" in ours else [])
        if request.spec.numa_topology or request.spec.pci_requests:
            self._counts[f"{verdict} with topology"] += 1
        self._counts["differences"] += differs
        return novas

    def _outcome(self, answer):
        if "reply" in answer:
            answer["reply"] = [list(map(fields_of, hosts)) for hosts in answer["reply"]]
        return answer | {"allocations": self._placement.allocations()}

    def _undo(self, request):
        self._placement.restore()
        self._tell_moorage("forget", request.uuids)

    def _tell_moorage(self, *call):
        print(json.dumps(call), file=self._moorage.stdin, flush=True)
        answer = json.loads(self._moorage.stdout.readline())
        assert call[0] == "decide" or answer is None, answer["crash"]
        return answer

    def _report(self, title, primitive, ours, novas):
        print(f"DIFFERENT {title}")
        is_subtle = _summary(ours) == _summary(novas)
        for name, outcome in (("moorage", ours), ("Nova", novas)):
            print(f"  {name}: {_essence(outcome) if is_subtle else _summary(outcome)}")
        print(f"  Nova's weights: {self._judge.weights}")
        print(f"  request: {json.dumps(_stated(primitive))}")
        print(f"  options: {self._config_file.read_text().splitlines()}", flush=True)


def _essence(outcome):
    return outcome.get("reply"), outcome.get("crash"), outcome["allocations"]


def _summary(outcome):
    hosts = [[each["nodename"] for each in hosts] for hosts in outcome.get("reply", ())]
    return hosts or outcome.get("refusal") or outcome["crash"]


def _stated(value):
    """Shortens a primitive to the fields that have a value."""
    if isinstance(value, dict):
        fields = value.get("nova_object.data", value)
        return {key: short for key, each in fields.items() if (short := _stated(each))}
    return [_stated(each) for each in value] if isinstance(value, list) else value
